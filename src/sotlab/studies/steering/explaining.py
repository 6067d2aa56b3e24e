"""A model explains features, and each explanation is scored on contexts that it was not shown."""

import random
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

from sotlab.engines.model import Model
from sotlab.engines.speaker import Speaker
from sotlab.errors import CallFailed
from sotlab.judging.llm.features import detection_score, explain
from sotlab.runs.hashing import derive_seed
from sotlab.runs.stages import Cost, PerItem, Rows, Stage
from sotlab.studies.features.lab import FeatureLab
from sotlab.studies.steering.arms import Design
from sotlab.studies.steering.config import ExplainerConfig

CLASSES = ("personality", "expertise")
CLASS_CUT = 50


@dataclass(frozen=True)
class _Item:
    feature: int
    shown: list[str]
    held_out: list[str]
    others: list[str]
    """Held-out peaks of other features."""


def stage(config: ExplainerConfig, design: Design, lab: FeatureLab) -> Stage:
    run, seed = lab.run, design.config.seed
    speaker = Speaker(Model(config.model, _run=run), run.journal, config.sampling, seed=seed)

    def items() -> list[_Item]:
        from sotlab.studies.features.records import Records

        name, candidates = design.chosen["sae"], run.table("candidates")
        with lab.using(name) as bench:
            records = Records(name, bench)
        live = [index for index, density in enumerate(records.columns["density"]) if density]
        live.sort(key=lambda index: derive_seed("explain", seed, index))
        first = [design.chosen["feature"], *candidates.loc[candidates["sae"] == name, "feature"]]
        wanted = [f for f in dict.fromkeys([*first, *live]) if records.columns["density"][f]]
        strongest = cache(lambda feature: records.marked(feature, held_out=True)[:1])
        found = []
        for feature in wanted[: config.features]:
            own = records.marked(feature, held_out=True)
            rng = random.Random(derive_seed("others", seed, feature))
            drawn = rng.sample(live, min(len(live), 3 * config.contexts))
            others = [text for f in drawn for text in strongest(f) if text not in own]
            shown, size = records.marked(feature)[: config.contexts], min(len(own), config.contexts)
            found.append(_Item(int(feature), shown, own[:size], others[:size]))
        return found

    async def work(item: _Item) -> Rows:
        row: dict[str, Any] = dict.fromkeys(("explanation", *CLASSES, "score"))
        # What fails stays missing, and the report counts it.
        with suppress(CallFailed):
            row |= asdict(await explain(speaker, item.shown))
            if item.held_out and item.others:
                row["score"] = await detection_score(
                    speaker, row["explanation"], item.held_out, item.others
                )
        return {"explanations": [{"feature": item.feature, "held_out": len(item.held_out), **row}]}

    calls = 2 * config.features
    return Stage(
        "explain",
        f"{config.model.name} explains up to {config.features:,} features",
        PerItem(items, work),
        inputs=("feature", "candidates"),
        outputs=("explanations",),
        models=(speaker.model,),
        cost=Cost(calls, calls * config.sampling.max_tokens),
    )
