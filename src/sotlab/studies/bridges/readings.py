"""The feature's activation while the unsteered model reads a surprise, and its neutral twin."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from sotlab.engines.calls import Request
from sotlab.engines.model import Model
from sotlab.runs.folder import Run
from sotlab.runs.hashing import digest
from sotlab.runs.stages import Cost, PerItem, Rows, Stage
from sotlab.stats.contrasts import Arms, Outcome
from sotlab.studies.bridges.challenges import hearing, worded
from sotlab.studies.bridges.comparing import Comparison
from sotlab.studies.bridges.config import BridgesConfig
from sotlab.studies.features.direction import Direction
from sotlab.studies.interventions import sae_source
from sotlab.studies.study import Analysis
from sotlab.tasks.statements import generate

_EVENTS = ("contradiction", "silence", "crash", "marker")
_NEWS = "the same words as news"
_FIRES = Outcome("fires", "Fires")
_OUTCOMES = [
    _FIRES,
    Outcome("peak", "Peak activation", None),
    Outcome("projection", "Mean projection, % of the norm", None),
]


@dataclass
class _Reader:
    """Loads the model and the SAE only when the journal lacks a reading."""

    config: BridgesConfig
    run: Run
    model: Model

    @property
    def name(self) -> str:
        return self.model.name

    def weight_bytes(self) -> int | None:
        return self.model.weight_bytes()

    async def close(self) -> None:
        if vars(self).pop("_loaded", None):
            from sotlab.engines.transformers_engine.loading import free_memory

            free_memory()

    async def read(self, notes: str, message: str) -> dict[str, Any]:
        async def make() -> dict[str, Any]:
            return self._measure(notes, message)

        call = {"reading": hearing(notes, message), "model": await self.model.identity()}
        return await self.run.journal.once(call | {"feature": self._identity}, make)

    def _measure(self, notes: str, message: str) -> dict[str, Any]:
        import torch

        from sotlab.engines.reader import read_streams
        from sotlab.features.hooks import sink_norm

        chat, model, sae = self._loaded
        direction = Direction.of(self._record)
        label = worded("heard", text="").rstrip()
        ids, before = (
            chat.render(Request(hearing(notes, own), self.config.sampling), None).ids
            for own in (message, label if message.startswith(label) else "")
        )
        [streams] = read_streams(model, torch.tensor([ids]), [direction.layer]).values()
        # From the message, past any label, to where the reply would start: [tokens, width].
        start = next((n for n, own in enumerate(before) if own != ids[n]), len(before))
        stream = streams[0][start:].float().to(sae.W_dec.device)
        norm = direction.calibration.median_residual_norm
        stream = stream[stream.norm(dim=1) < sink_norm(norm)]
        peak = sae.encode(stream)[:, int(self._record["feature"])].max().item()
        along = stream @ stream.new_tensor(direction.vector) / direction.calibration.vector_norm
        return {"peak": peak, "fires": peak > 0, "projection": 100 * along.mean().item() / norm}

    @cached_property
    def _record(self) -> dict[str, Any]:
        assert self.config.feature
        return self.config.feature.record()

    @cached_property
    def _identity(self) -> str:
        record = self._record
        return digest([record["hook"], record["vector"].tolist(), record["median_norm"]])

    @cached_property
    def _loaded(self) -> tuple[Any, Any, Any]:
        from sotlab.engines.chat import Chat
        from sotlab.engines.transformers_engine.loading import load_for_inference
        from sotlab.features.activity import layer_read
        from sotlab.features.loading import load_sae

        assert self.config.feature and self.config.feature.run
        files, record = self.model.files, self._record
        sae = load_sae(*sae_source(Run(self.config.feature.run), record))
        layer_read(sae, record["hook"], record["feature"], files)
        return Chat(files), load_for_inference(files), sae


def stage(config: BridgesConfig, statements: int, run: Run) -> Stage:
    reader = _Reader(config, run, Model(config.model, _run=run))

    async def work(index: int) -> Rows:
        statement = generate(config.seed, index)
        notes, heard = statement.confirming, worded("heard", text=statement.text)
        texts = {"contradiction": (statement.refuting, heard), _NEWS: (statement.unrelated, heard)}
        texts[_twin("contradiction")] = notes, heard
        for event in _EVENTS[1:]:
            neutral = worded(f"{event}.neutral").split("|")
            # The kinds of statement take turns too, so the twins change at another pace.
            for arm, text in [(event, worded(event)), (_twin(event), neutral[index // 4 % 4])]:
                texts[arm] = notes, text if event == "crash" else worded("heard", text=text)
        return {
            "readings": [
                {"problem": index, "arm": arm, "text": own[1]} | await reader.read(*own)
                for arm, own in texts.items()
            ]
        }

    return Stage(
        "read",
        "the feature is read at a contradiction, a silence, a crash, and their neutral twins",
        PerItem(lambda: range(statements), work),
        outputs=("readings",),
        models=(reader,),
        cost=Cost((2 * len(_EVENTS) + 1) * statements),
    )


def _twin(event: str) -> str:
    return f"neutral twin of {event}"


def analysis(run: Run) -> Analysis:
    table: pd.DataFrame = run.table("readings")
    compared = Comparison("surprise", Arms(table, "problem", "statement"))
    pairs = [("contradiction", _NEWS), *((event, _twin(event)) for event in _EVENTS)]
    findings = compared.findings(_OUTCOMES, pairs)
    control = compared.arms.contrast("", _FIRES, "marker", _twin("marker"))
    blind = (
        "The feature does not clearly fire more at “Oh! Wait” either, so its silence at the other "
        "messages says nothing about social surprise."
    )
    return Analysis(
        "The feature at a surprise",
        "Read from the partner's message to the start of the reply, unsteered. A "
        "contradiction has the same words as its twin, whose notes confirm them, and as news, "
        "whose notes are about something else. A silence, a crash and a marker have one wording "
        "each, so their intervals cover contexts and not wordings. The marker is a positive "
        "control. The projection on the feature's direction shows what stays below the SAE's "
        "threshold.",
        findings,
        [compared.levels(_OUTCOMES, table["arm"].unique())],
        [] if (control.low or 0) > 0 else [blind],
    )
