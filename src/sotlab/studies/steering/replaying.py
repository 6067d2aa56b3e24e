"""Every reply is read again, for its perplexity and for the features that it drew."""

import asyncio
from functools import cached_property
from typing import Any

from sotlab.engines.calls import Request
from sotlab.engines.chat import Chat
from sotlab.features.hooks import sink_norm
from sotlab.runs.hashing import digest
from sotlab.runs.stages import PerItem, Rows, Stage
from sotlab.studies.answering import user_turn
from sotlab.studies.features.lab import FeatureLab
from sotlab.studies.steering.arms import Design
from sotlab.studies.steering.explaining import CLASS_CUT, CLASSES


class _Replayer:
    """Stands as the stage's model, so that its memory is freed when the stage ends."""

    def __init__(self, design: Design, lab: FeatureLab) -> None:
        self._design, self._lab, self.name = design, lab, lab.model.name
        self._one_at_a_time = asyncio.Lock()

    def weight_bytes(self) -> int | None:
        return self._lab.model.weight_bytes()

    async def close(self) -> None:
        self.__dict__.pop("_model", None)
        self._bench.release()

    async def read(self, trace: dict[str, Any]) -> dict[str, Any]:
        """Through the journal, so that it resumes and shards as generation does."""
        design, ids = self._design, trace["token_ids"].tolist()
        request = Request(
            user_turn(trace["prompt"]), design.config.sampling, prefill=trace["prefill"]
        )
        prompt_ids = self._chat.render(request, None).ids
        steering = design.steering(trace["arm"], trace["problem"])
        call = self._identity | {"ids": digest([prompt_ids, ids])}

        async def make() -> dict[str, Any]:
            from sotlab.features.replay import replay

            reading = (self._model, self._bench.sae, design.feature.layer, self._sink_norm)
            return replay(*reading, prompt_ids, ids, steering, self._classes)

        async with self._one_at_a_time:
            found = await self._lab.run.journal.once(
                call | {"steering": steering and steering.identity}, make
            )
        return {"problem": trace["problem"], "arm": trace["arm"], **found}

    @property
    def _bench(self) -> Any:
        return self._lab.bench(self._design.chosen["sae"])

    @property
    def _sink_norm(self) -> float:
        return sink_norm(self._design.chosen["median_norm"])

    @cached_property
    def _chat(self) -> Chat:
        return Chat(self._lab.model.files)

    @cached_property
    def _model(self) -> Any:
        from sotlab.engines.transformers_engine.loading import load_model

        return load_model(self._lab.model.files)

    @cached_property
    def _classes(self) -> dict[str, list[int]]:
        classes = {"all": list(range(self._bench.sae.cfg.d_sae))}
        if self._design.config.explainer:
            rated = self._lab.run.table("explanations")
            for name in CLASSES:
                classes[name] = rated.loc[rated[name].astype(float) > CLASS_CUT, "feature"].tolist()
        return {name: features for name, features in classes.items() if features}

    @cached_property
    def _identity(self) -> dict[str, Any]:
        return {"replay": digest([self._bench.identity, self._classes, self._sink_norm])}


def stage(design: Design, lab: FeatureLab) -> Stage:
    replayer = _Replayer(design, lab)

    def items() -> list[list[dict[str, Any]]]:
        traces = lab.run.table("traces").drop(columns="text")
        return [own.to_dict("records") for _, own in traces[~traces["failed"]].groupby("problem")]

    async def work(traces: list[dict[str, Any]]) -> Rows:
        return {"replays": [await replayer.read(trace) for trace in traces]}

    return Stage(
        "replay",
        "each reply is read by the plain model, and by the SAE under its own steering",
        PerItem(items, work),
        inputs=("traces", "feature", *(["explanations"] if design.config.explainer else [])),
        outputs=("replays",),
        models=(replayer,),
    )
