"""The stages in which both models read the texts, a block at a time.

Each block's totals are stored in the run folder, so the reading resumes, and can be sharded.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sotlab.engines.files import ModelFiles
from sotlab.engines.interventions.gates import Gate, Gatekeeper
from sotlab.engines.model import Model
from sotlab.errors import UserError
from sotlab.features.config import SaeConfig
from sotlab.features.downloads import sae_downloads
from sotlab.plan.diff.config import REPLY
from sotlab.plan.diff.texts import Subject, read_texts
from sotlab.plan.gates import GateConfig
from sotlab.plan.tables import Items, Table
from sotlab.runs.artefacts import Artefact
from sotlab.runs.hashing import digest_bytes
from sotlab.runs.inputs import input_digests
from sotlab.runs.progress import progress

if TYPE_CHECKING:
    from sotlab.features.sae import Sae
    from sotlab.vectors.diffing import Text

Arrays = dict[str, NDArray[Any]]
SAE = "sae."
"""Starts the names of a block's arrays that come from `FeatureChanges`."""
_FILE = "totals.safetensors"
# Until the KL is known, the stream is summed at each of this many of the commonest tokens. That
# spares a second reading, and a rarer token would give a shift from few places.
_WATCHED_TOKENS = 512
_LEAST_EXCESS = 0.01  # Of all the KL. A token with less is not worth a gate.


@dataclass(frozen=True)
class Readings:
    """Each checkpoint's difference from the base model, by block."""

    subject: Subject
    table: Table

    @cached_property
    def texts(self) -> pd.DataFrame:
        return read_texts(self.table)

    @cached_property
    def blocks(self) -> dict[int, pd.DataFrame]:
        return {int(block): rows for block, rows in self.texts.groupby("block")}

    @cached_property
    def named_gates(self) -> dict[str, GateConfig]:
        return {REPLY: GateConfig(), **self.subject.config.gates}

    @cached_property
    def found_tokens(self) -> list[int]:
        """The tokens after which the last checkpoint differs most, in the first block."""
        return self.block(self.subject.models.last_step, 0)["tokens"].tolist()

    def block(self, step: int | None, number: int) -> Arrays:
        """A block's totals. It is read first if they are not stored."""
        from safetensors.numpy import load_file

        models, rows = self.subject.models, self.blocks[number]
        trained, is_survey = models.checkpoints[step], (step, number) == (models.last_step, 0)
        sae = self.subject.config.sae if step == models.last_step else None
        ids = np.concatenate(
            [[*row.prompt_ids, -1, *row.reply_ids, -2] for row in rows.itertuples()]
        )
        search = {
            "most": self.subject.config.found_tokens,
            "watched": _WATCHED_TOKENS,
            "least_excess": _LEAST_EXCESS,
        }
        inputs = {
            "models": [[m.files.fingerprint, m.config.dtype] for m in (models.base, trained)],
            "texts": digest_bytes(ids.astype("<i4").tobytes()),
            "gates": [vars(gate) for gate in self._gates],
            "think_marks": self.subject.plan.config.think_marks,
            "tokens": search if is_survey else self.found_tokens,
            "sae": [sae.model_dump(mode="json"), *input_digests([sae]).values()] if sae else None,
        }
        artefact = Artefact(self.subject.plan.run.path / "readings", "block", inputs)
        if not artefact.path.is_dir():
            artefact.ensure(lambda folder: self._read(trained, rows, is_survey, bool(sae), folder))
        return load_file(artefact.path / _FILE)

    def text_of(self, row: Any) -> "Text":
        """A row's tokens, with where each named gate is open."""
        from sotlab.vectors.diffing import Text

        prompt, reply = row.prompt_ids.tolist(), row.reply_ids.tolist()
        marks, masks = self.subject.models.prompter.chat.marks, []
        for first in range(0, len(self._gates), 8):  # A keeper has a byte for each token.
            gates = self._gates[first : first + 8]
            keeper = Gatekeeper(gates, marks, prompt, bool(row.in_reasoning))
            opened = np.concatenate([keeper.in_prompt, keeper.follow(reply)])
            masks += [opened >> bit & 1 for bit in range(len(gates))]
        return Text(np.array(prompt + reply), len(prompt), np.array(masks, bool))

    @cached_property
    def _gates(self) -> list[Gate]:
        return [gate.for_model(self.subject.models.trained) for gate in self.named_gates.values()]

    @cached_property
    def _one_at_a_time(self) -> bool:
        chosen = self.subject.config.one_at_a_time
        return not self.subject.models.fit_together() if chosen is None else chosen

    @cached_property
    def _sae(self) -> "Sae":
        assert self.subject.config.sae
        return fitting_sae(self.subject.config.sae, self.subject.models.base.files)

    def _read(
        self, trained: Model, rows: pd.DataFrame, is_survey: bool, with_sae: bool, folder: Path
    ) -> None:
        from safetensors.numpy import save_file

        from sotlab.features.changes import FeatureChanges
        from sotlab.vectors.diffing import read_difference

        models, texts = self.subject.models, list(map(self.text_of, rows.itertuples()))
        tokens = _commonest(rows["reply_ids"]) if is_survey else self.found_tokens
        for other in models.checkpoints.values():
            if other not in (trained, models.base):
                other.reader.close()
        features = FeatureChanges(self._sae) if with_sae else None
        with progress(f"reading {trained.name}", 2 * len(texts)) as advance:
            difference = read_difference(
                models.base.reader,
                trained.reader,
                texts,
                tokens,
                spool=folder if self._one_at_a_time else None,
                features=features,
                advance=advance,
            )
        kl, gates = np.concatenate(difference.kl), len(self._gates)
        if not (np.isfinite(kl).all() and np.isfinite(difference.sums).all()):
            raise UserError(
                f"{models.base.name} or {trained.name} gives numbers that are not finite. If its "
                "dtype is float16, set bfloat16 or float32."
            )
        kept = list(tokens)
        if is_survey and rows["held_out"].any():  # No other reply could be read.
            kept = []
        elif is_survey:
            excess = by_preceding_token(rows["reply_ids"], difference.kl)["excess"]
            ranked = excess[excess.index.isin(tokens) & (excess > _LEAST_EXCESS * kl.sum())]
            kept = ranked.index[: self.subject.config.found_tokens].tolist()
        groups = [*range(gates), *(gates + tokens.index(token) for token in kept)]
        arrays: Arrays = {
            "kl": kl,
            "tokens": np.array(kept, np.int64),
            "sums": difference.sums[groups],
            "counts": difference.counts[groups],
            "norms": difference.norms,
        }
        if features:
            arrays |= {SAE + name: array for name, array in features.arrays().items()}
        save_file(arrays, folder / _FILE)


def add_readings(subject: Subject, texts: Table) -> Readings:
    """Declare the stages. The first block comes alone, since it finds the tokens for the rest."""
    readings, models, plan = Readings(subject, texts), subject.models, subject.plan
    options: dict[str, Any] = {
        "after": [texts],
        "reads_weights": True,
        "stores_results": True,
        "downloads": sae_downloads(subject.config.sae) if subject.config.sae else (),
    }

    def read(job: tuple[int | None, int]) -> dict[str, Any]:
        step, block = job
        return {"step": step, "block": block, "tokens": len(readings.block(step, block)["kl"])}

    def jobs() -> list[tuple[int | None, int]]:
        return [(step, block) for step in models.checkpoints for block in readings.blocks]

    plan.stage(
        "survey",
        read,
        Items(lambda: [(models.last_step, 0)], 1),
        models=[models.base, models.trained],
        about="both models read the first block, to find the tokens after which they differ",
        **options,
    )
    count = len(models.checkpoints)
    plan.stage(
        "read",
        read,
        Items(
            jobs, count * (2 + texts.most_rows * texts.most_tokens // subject.config.block_tokens)
        ),
        tables=["blocks"],
        models=[models.base, *models.checkpoints.values()],
        about="both models read the rest" + (f", at {count} checkpoints" if count > 1 else ""),
        **options,
    )
    return readings


def fitting_sae(config: SaeConfig, files: ModelFiles) -> "Sae":
    """The SAE, once it is known to read a stream that the model has."""
    from sotlab.features.sae import open_sae

    sae = open_sae(config, config.folder)
    if sae.module.cfg.d_in != files.width or sae.layer >= files.depth:
        raise UserError(
            f"The SAE takes {sae.module.cfg.d_in} numbers at layer {sae.layer}, and the models "
            f"have {files.width} at layers 0 to {files.depth - 1}. Was it made for another?"
        )
    return sae


def by_preceding_token(replies: Sequence[NDArray[Any]], kl: Sequence[NDArray[Any]]) -> pd.DataFrame:
    """For each token id, the `tokens` that follow it in the replies and their `kl`.

    `excess` is that KL less what so many tokens have on average. The largest comes first.
    """
    preceding = np.concatenate([ids[:-1] for ids in replies])
    following = np.concatenate([values[1:] for values in kl])
    mean = np.concatenate(list(kl)).mean(dtype=float)
    counts, sums = np.bincount(preceding), np.bincount(preceding, following)
    rows = pd.DataFrame({"tokens": counts, "kl": sums, "excess": sums - mean * counts})
    return rows[counts > 0].sort_values("excess", ascending=False, kind="stable")


def _commonest(replies: Sequence[NDArray[Any]]) -> list[int]:
    tokens, counts = np.unique(np.concatenate(list(replies)), return_counts=True)
    return tokens[np.argsort(-counts, kind="stable")[:_WATCHED_TOKENS]].tolist()
