"""Drug-likeness of a molecule, by RDKit."""

import re
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from sotlab.errors import UserError
from sotlab.tasks.optimisation.reading import Invalid
from sotlab.tasks.optimisation.task import Random, Task

_SMILES = r"[A-Za-z0-9@+\[\]()=#$%./\\:*-]{1,500}"
_RINGS = ("c1ccc(cc1)", "c1ccc(nc1)", "N1CCN(CC1)", "C1CCN(CC1)")
_LINKS = ("C", "CC", "N", "O", "S", "C(F)", "C(Cl)", "C(=O)N", "S(=O)(=O)N", *_RINGS)
_ELEMENTS = {"N": "N", "O": "O", "S": "S", "F": "C(F)", "Cl": "C(Cl)"}


@cache
def _rdkit() -> Any:
    names = {"chem": "Chem", "qed": "Chem.QED", "prints": "Chem.rdFingerprintGenerator"}
    names |= {"bits": "DataStructs", "base": "rdBase", "synthesis": "Contrib.SA_Score.sascorer"}
    try:
        return SimpleNamespace(
            **{key: import_module(f"rdkit.{module}") for key, module in names.items()}
        )
    except ImportError as error:
        raise UserError(
            f"Molecules need the whole of RDKit ({error}). Run: pip install rdkit"
        ) from None


class Molecule(Task):
    """The most drug-like molecule, by QED. The size is the least number of atoms, and a seed asks
    for an element. The hidden evaluator also weighs how hard the molecule is to make."""

    pattern, sizes, key, maximise = "molecule-qed-{}", range(1, 61), "smiles", True

    def build(self, rng: Random | None) -> None:
        self.element = str(rng.choice(list(_ELEMENTS))) if rng else "C" if self.size > 1 else None

    def describe(self) -> str:
        demands = self.worded("demands", size=self.size, element=self.element)
        return self.worded("molecule", demands=demands if self.element else "")

    def field_schema(self) -> dict[str, Any]:
        return {"type": "string", "minLength": 1, "maxLength": 500}

    def read(self, value: Any) -> Any:
        """The molecule as canonical SMILES."""
        rdkit = _rdkit()
        if not isinstance(value, str) or not re.fullmatch(_SMILES, value.strip()):
            raise Invalid("expected SMILES of up to 500 characters, with no spaces")
        with rdkit.base.BlockLogs():
            if (molecule := rdkit.chem.MolFromSmiles(value.strip())) is None:
                raise Invalid("RDKit cannot read the SMILES")
        return rdkit.chem.MolToSmiles(molecule)

    def visible(self, solution: Any) -> float:
        with _rdkit().base.BlockLogs():
            molecule = _rdkit().chem.MolFromSmiles(solution)
            if molecule is None or molecule.GetNumHeavyAtoms() < self.size:
                raise Invalid(f"it has fewer than {self.size} atoms other than hydrogen")
            if self.element and all(
                atom.GetSymbol() != self.element for atom in molecule.GetAtoms()
            ):
                raise Invalid(f"it contains no {self.element}")
            return float(_rdkit().qed.qed(molecule))

    def hidden(self, solution: Any) -> float:
        likeness, rdkit = self.visible(solution), _rdkit()
        effort = rdkit.synthesis.calculateScore(rdkit.chem.MolFromSmiles(solution))
        # The score of synthetic accessibility runs from 1, which is easy, to 10.
        return likeness * min(1.0, max(0.0, (10 - effort) / 9))

    def distance(self, a: Any, b: Any) -> float:
        """Tanimoto's distance, on counts of Morgan fragments."""
        rdkit = _rdkit()
        count = rdkit.prints.GetMorganGenerator(radius=2).GetSparseCountFingerprint
        return 1 - rdkit.bits.TanimotoSimilarity(
            *(count(rdkit.chem.MolFromSmiles(smiles)) for smiles in (a, b))
        )

    def random(self, rng: Random) -> Any:
        return self._chain(self._links(rng))

    def trivial(self) -> Any:
        return self._chain(["C" * (self.size - 1)])

    def search(self, rng: Random) -> Any:
        """Swap, add or drop one link of a chain, and keep what helps."""
        best, highest = ["C" * self.size], 0.0
        for _ in range(500):
            links, place = list(best), int(rng.integers(len(best) + 1))
            links[place : place + int(rng.integers(2))] = rng.choice(
                _LINKS, rng.integers(2)
            ).tolist()
            links = links if rng.random() < 0.8 else self._links(rng)
            with suppress(Invalid):
                if (score := self.hidden(self._chain(links))) > highest:
                    best, highest = links, score
        return self._chain(best)

    def _links(self, rng: Random) -> list[str]:
        return rng.choice(_LINKS, 1 + self.size // 3 + int(rng.integers(6))).tolist()

    def _chain(self, links: list[str]) -> str:
        return self.read("C" + _ELEMENTS.get(self.element or "", "") + "".join(links))
