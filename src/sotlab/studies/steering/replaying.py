"""Every reply is read again, for its perplexity and for the features that it drew."""

import asyncio
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from sotlab.engines.calls import Request, user_turn
from sotlab.engines.chat import Chat
from sotlab.engines.config import Sampling
from sotlab.features.hooks import sink_norm
from sotlab.runs.hashing import digest
from sotlab.runs.stages import PerItem, Rows, Stage
from sotlab.studies.features.lab import FeatureLab
from sotlab.studies.steering.arms import Design
from sotlab.studies.steering.explaining import CLASS_CUT, CLASSES


class _Replayer:
    """Stands as a stage's model, so that its memory is freed when the stage ends."""

    def __init__(self, lab: FeatureLab) -> None:
        self._lab, self.name = lab, lab.model.name
        # The model blocks the loop, so problems that took turns would all finish at the very end.
        self.one_problem = asyncio.Lock()

    def weight_bytes(self) -> int | None:
        return self._lab.model.weight_bytes()

    async def close(self) -> None:
        self.__dict__.pop("_model", None)
        for name in self._lab.saes:
            self._lab.bench(name).release()

    async def read(
        self, trace: dict[str, Any], key: dict[str, Any], reading: Callable[..., dict[str, Any]]
    ) -> dict[str, Any]:
        """Through the journal, so that it resumes and shards as generation does."""
        request = Request(user_turn(trace["prompt"]), Sampling(), prefill=trace["prefill"])
        ids = [self._chat.render(request, None).ids, trace["token_ids"].tolist()]

        async def make() -> dict[str, Any]:
            return reading(self._model, *ids)

        call = {"replay": await self._lab.model.identity(), "ids": digest(ids), **key}
        found = await self._lab.run.journal.once(call, make)
        # A model finds its own sound text far more predictable than anyone else's.
        garbled = found["log_perplexity"] > self._corpus_loss
        return {"problem": trace["problem"], "arm": trace["arm"], **found, "garbled": garbled}

    @cached_property
    def _corpus_loss(self) -> float:
        return float(self._lab.run.table("saes")["loss"].iloc[0])

    @cached_property
    def _chat(self) -> Chat:
        return Chat(self._lab.model.files)

    @cached_property
    def _model(self) -> Any:
        from sotlab.engines.transformers_engine.loading import load_for_inference

        return load_for_inference(self._lab.model.files)


def fluency_stage(lab: FeatureLab) -> Stage:
    replayer = _Replayer(lab)

    def perplexity(model: Any, prompt_ids: list[int], reply_ids: list[int]) -> dict[str, Any]:
        from sotlab.features.replay import log_perplexity

        return {"log_perplexity": log_perplexity(model, prompt_ids, reply_ids)}

    async def work(traces: list[dict[str, Any]]) -> Rows:
        async with replayer.one_problem:
            return {"fluency": [await replayer.read(trace, {}, perplexity) for trace in traces]}

    return Stage(
        "fluency",
        "the plain model reads those replies, to tell word salad from text",
        PerItem(lambda: _by_problem(lab, "selection"), work),
        inputs=("selection", "saes"),
        outputs=("fluency",),
        models=(replayer,),
    )


def stage(design: Design, lab: FeatureLab) -> Stage:
    replayer = _Replayer(lab)

    @cache
    def classes() -> dict[str, list[int]]:
        found = {"all": list(range(lab.bench(design.chosen["sae"]).sae.cfg.d_sae))}
        if design.config.explainer:
            rated = lab.run.table("explanations")
            for name in CLASSES:
                found[name] = rated.loc[rated[name].astype(float) > CLASS_CUT, "feature"].tolist()
        return {name: features for name, features in found.items() if features}

    @cache
    def sae_key() -> str:
        return digest([lab.bench(design.chosen["sae"]).identity, classes()])

    async def read(trace: dict[str, Any]) -> dict[str, Any]:
        steering = design.steering(trace["arm"], trace["problem"])

        def reading(model: Any, *ids: list[int]) -> dict[str, Any]:
            from sotlab.features.replay import replay

            sae, sinks = (
                lab.bench(design.chosen["sae"]).sae,
                sink_norm(design.chosen["median_norm"]),
            )
            prompt_ids, reply_ids = ids
            layer = design.feature.layer
            return replay(model, sae, layer, sinks, prompt_ids, reply_ids, steering, classes())

        key = {"sae": sae_key(), "steering": steering and steering.identity}
        return await replayer.read(trace, key, reading)

    async def work(traces: list[dict[str, Any]]) -> Rows:
        async with replayer.one_problem:
            return {"replays": [await read(trace) for trace in traces]}

    return Stage(
        "replay",
        "each reply is read by the plain model, and by the SAE under its own steering",
        PerItem(lambda: _by_problem(lab, "traces"), work),
        inputs=("traces", "feature", *(["explanations"] if design.config.explainer else [])),
        outputs=("replays",),
        models=(replayer,),
    )


def _by_problem(lab: FeatureLab, table: str) -> list[list[dict[str, Any]]]:
    traces = lab.run.table(table).drop(columns="text")
    return [own.to_dict("records") for _, own in traces[~traces["failed"]].groupby("problem")]
