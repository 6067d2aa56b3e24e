"""A codebook is a data file: labels, what they mean, and the cues that stand in for them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from sotlab.errors import UserError, suggest
from sotlab.runs.config import Tree, merge, read_config, validate
from sotlab.runs.settings import Settings

_BUILT_IN = Path(__file__).parent / "codebooks"


class Cue(Settings):
    """Holds for a sentence when all that it states is true. Patterns see lower-case text."""

    opens: str | None = None
    """A pattern at the start, after any speaker's name and fillers such as "okay, so"."""
    has: str | None = None
    """A pattern that starts at a word anywhere."""
    lacks: str | None = None
    """A pattern that must not."""
    not_after: str | None = None
    """A pattern that must not be in the sentence before."""
    skip: int = Field(0, ge=0)
    """How many opening sentences it does not apply to."""
    question: bool | None = None
    """Whether it ends in a question mark."""
    answered: bool = False
    """The next sentence exists, and is not a question."""
    after: tuple[str, ...] = ()
    """One of these labels is on an earlier sentence, at most `within` sentences back."""
    within: int = Field(3, ge=1)

    @field_validator("opens", "has", "lacks", "not_after")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        # Long patterns are folded over lines in YAML, which leaves a space after each bar.
        pattern = pattern and pattern.replace("| ", "|")
        if re.search(r"\\[1-9]|\(\?P", pattern or ""):
            raise ValueError("patterns are joined, so they cannot name or refer back to groups")
        try:
            re.compile(f"(?:{pattern})")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.opens or self.has or self.question):
            raise ValueError("a cue needs opens, has or question")
        return self


class Label(Settings):
    group: str
    definition: str
    paper: str = ""
    strict: str = ""
    """What each wording adds to the definition."""
    instrument: str | None = None
    """The labels of an instrument go to an llm judge in one call. By default, it is the group."""
    aliases: tuple[str, ...] = ()
    """What labelled files call it."""
    cues: tuple[Cue, ...] = ()

    def worded(self, wording: str) -> str:
        return f"{self.definition} {self.strict if wording == 'strict' else self.paper}".strip()


class Codebook(Settings):
    labels: dict[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")], Label] = Field(min_length=1)

    @model_validator(mode="after")
    def _references_exist(self) -> Self:
        for name, label in self.labels.items():
            for other in (other for cue in label.cues for other in cue.after):
                if other not in self.labels:
                    raise ValueError(f"{name} follows {other!r}. {suggest(other, self.labels)}")
        return self

    def group(self, name: str) -> list[str]:
        return [key for key, label in self.labels.items() if label.group == name]

    @property
    def instruments(self) -> dict[str, dict[str, Label]]:
        found: dict[str, dict[str, Label]] = {}
        for name, label in self.labels.items():
            found.setdefault(label.instrument or label.group, {})[name] = label
        return found

    def only(self, instruments: Sequence[str] | None) -> Self:
        if instruments is None:
            return self
        known = self.instruments
        for name in (name for name in instruments if name not in known):
            raise UserError(f"The codebook has no instrument {name!r}. {suggest(name, known)}")
        kept = {key: label for name in instruments for key, label in known[name].items()}
        return self.model_copy(update={"labels": kept})


def load_codebook(name: str) -> Codebook:
    """A built-in codebook by name, or a YAML file, which may add to another with `extends`."""
    return validate(Codebook, _read(codebook_path(name), ()), name)


def _read(path: Path, children: tuple[Path, ...]) -> Tree:
    if path.resolve() in children:
        raise UserError(f"{path}: extends itself.")
    tree = read_config(path)
    if (base := tree.pop("extends", None)) is None:
        return tree
    beside = path.parent / str(base)
    base_path = beside if beside.is_file() else codebook_path(str(base))
    return merge(_read(base_path, (*children, path.resolve())), tree)


def codebook_path(name: str) -> Path:
    built_in = {path.stem: path for path in _BUILT_IN.glob("*.yaml")}
    path = built_in.get(name, Path(name))
    if not path.is_file():
        raise UserError(
            f"The codebook {name!r} is not a file or built in. {suggest(name, built_in)}"
        )
    return path
