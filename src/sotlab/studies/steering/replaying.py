"""Every reply is read again, for its perplexity and for the features that it drew."""

import asyncio
from collections.abc import Callable
from functools import cache
from typing import Any

from sotlab.engines.calls import Request
from sotlab.engines.config import Sampling
from sotlab.features.hooks import sink_norm
from sotlab.plan.features.gates import open_in_reply
from sotlab.plan.tables import Items, Table
from sotlab.runs.hashing import digest
from sotlab.studies.steering.arms import Design
from sotlab.studies.steering.autointerp import CLASS_CUT, CLASSES
from sotlab.studies.steering.setting import Setting

Trace = dict[str, Any]
Reading = Callable[[Trace, Any, list[int], list[int]], dict[str, Any]]
"""From a trace, the model, and the tokens of the prompt and the reply."""


_OWN_TEXT_MARGIN = 1.0  # Nats a token.
_BY_ORDER = "by_order"


def _perplexity(_: Trace, model: Any, prompt: list[int], reply: list[int]) -> dict[str, Any]:
    from sotlab.features.replay import log_perplexity

    return {"log_perplexity": log_perplexity(model, prompt, reply)}


def add_fluency(setting: Setting, selection: Table) -> None:
    about = "the plain model reads those replies, to tell word salad from text"
    _add_reading(setting, "fluency", "fluency", about, selection, _perplexity, lambda _: {})


def add_replays(design: Design, traces: Table) -> None:
    setting, lab = design.setting, design.setting.lab
    if design.config.direction:
        about = "each reply is read by the plain model"
        return _add_reading(setting, "replay", "replays", about, traces, _perplexity, lambda _: {})

    @cache
    def classes() -> dict[str, list[int]]:
        found = {"all": list(range(lab.bench(design.chosen["sae"]).sae.cfg.d_sae))}
        if design.config.explainer:
            rated = lab.plan.read("explanations")
            for name in CLASSES:
                found[name] = rated.loc[rated[name].astype(float) > CLASS_CUT, "feature"].tolist()
        return {name: features for name, features in found.items() if features}

    @cache
    def sae_key() -> str:
        return digest([lab.bench(design.chosen["sae"]).identity, classes()])

    def key(trace: Trace) -> dict[str, Any]:
        steering = design.steering(trace["arm"], trace["problem"])
        return {"sae": sae_key(), "steering": steering and steering.identity}

    def features(trace: Trace, model: Any, prompt: list[int], reply: list[int]) -> dict[str, Any]:
        from sotlab.features.replay import replay

        sae, sinks = lab.bench(design.chosen["sae"]).sae, sink_norm(design.chosen["median_norm"])
        steering = design.steering(trace["arm"], trace["problem"])
        asked = setting.prompt(trace["prompt"])
        chat = lab.model.reader.chat
        at = open_in_reply([steering.gate], chat, asked, reply).tolist() if steering else []
        layer = design.feature.layer
        return replay(model, sae, layer, sinks, prompt, reply, steering, at, classes())

    about = "each reply is read by the plain model, and by the SAE under its own steering"
    return _add_reading(setting, "replay", "replays", about, traces, features, key)


def _with_verdicts(readings: list[dict[str, Any]], limit: float) -> list[dict[str, Any]]:
    """The readings of one problem's replies, each with whether it is `garbled`.

    Readings that were stored with only their loss are judged by it, since another verdict could
    change the run's choice and so void its generations. All arms of a problem are judged alike.
    """
    from sotlab.features.word_order import is_salad

    by_order, rows = all(_BY_ORDER in reading for reading in readings), []
    for reading in readings:
        loss = reading["log_perplexity"]
        garbled = loss > limit and (not by_order or is_salad(loss, reading["order_gain"]))
        rows.append({k: v for k, v in reading.items() if k != _BY_ORDER} | {"garbled": garbled})
    return rows


def _add_reading(
    setting: Setting,
    name: str,
    table: str,
    about: str,
    replies: Table,
    reading: Reading,
    key: Callable[[Trace], dict[str, Any]],
) -> None:
    """Through the journal, so that it resumes and shards as generation does."""
    plan, model, one_problem = setting.plan, setting.model, asyncio.Lock()

    @cache
    def limit() -> float:
        """The loss above which a reply is unusual. A model's own text is the most predictable."""
        on_own_text = bool(setting.config.direction) or setting.lab.corpus.has_own
        loss = plan.read("candidates" if setting.config.direction else "saes")["loss"].iloc[0]
        return float(loss) + _OWN_TEXT_MARGIN * on_own_text

    def by_problem() -> list[list[Trace]]:
        traces = replies.read().drop(columns="text")
        return [rows.to_dict("records") for _, rows in traces[~traces["failed"]].groupby("problem")]

    async def read(trace: Trace) -> dict[str, Any]:
        from sotlab.features.word_order import order_gain

        request = Request(setting.prompt(trace["prompt"]), Sampling(), prefill=trace["prefill"])
        prompt, reply = model.reader.chat.render(request, None).ids, trace["token_ids"].tolist()

        def with_order(found: dict[str, Any]) -> dict[str, Any]:
            """Only an unusual reply is worth shuffling, and the limit may change between runs."""
            if found["log_perplexity"] <= limit() or "order_gain" in found:
                return found
            return found | {"order_gain": order_gain(model.reader.model(), prompt, reply)}

        async def make() -> dict[str, Any]:
            return with_order(reading(trace, model.reader.model(), prompt, reply)) | {
                _BY_ORDER: True
            }

        call = {"replay": await model.identity(), "ids": digest([prompt, reply]), **key(trace)}
        found = await plan.run.journal.once(call, make)
        place = {"problem": trace["problem"], "arm": trace["arm"]}
        return place | {"order_gain": None} | (with_order(found) if _BY_ORDER in found else found)

    async def read_all(traces: list[Trace]) -> list[dict[str, Any]]:
        # The model blocks the loop, so problems that took turns would all finish at the very end.
        async with one_problem:
            return _with_verdicts([await read(trace) for trace in traces], limit())

    problems = Items(by_problem, replies.most_rows)
    plan.stage(
        name, read_all, problems, tables=[table], about=about, models=[model], reads_weights=True
    )
