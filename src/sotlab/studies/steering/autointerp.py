"""What a judge or an explainer makes of features' max-activating contexts."""

import random
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from sotlab.errors import CallFailed
from sotlab.judging.config import CUES_DESCRIPTION
from sotlab.judging.conversation import sounds_spoken
from sotlab.judging.llm.features import conversation_ratio, detection_score, explain
from sotlab.plan.features.lab import FeatureLab
from sotlab.plan.tables import Items
from sotlab.runs.hashing import derive_seed
from sotlab.studies.steering.arms import Design
from sotlab.studies.steering.config import ExplainerConfig, SteeringStudyConfig

CLASSES = ("personality", "expertise")
CLASS_CUT = 50


def add_ratings(config: SteeringStudyConfig, lab: FeatureLab) -> None:
    """The paper's conversation ratio of a feature's strongest contexts, by either judge."""
    judge, plan = config.judge, lab.plan
    speaker = plan.speaker(judge.model, judge.sampling) if judge.model else None

    def items() -> list[tuple[str, int, list[str]]]:
        from sotlab.features.contexts import top_contexts

        found = []
        for name, features in plan.read("features").groupby("sae", sort=False):
            with lab.using(name) as bench:
                scan, tokenizer = bench.scan("selection"), bench.batcher.tokenizer
            for feature in _to_rate(features, config):
                texts = [context.text for context in top_contexts(scan, feature, tokenizer)]
                found.append((name, feature, texts))
        return found

    async def rate(item: tuple[str, int, list[str]]) -> dict[str, Any]:
        name, feature, texts = item
        row: dict[str, Any] = {"sae": name, "feature": feature, "conversation_ratio": None}
        try:
            if speaker:
                lines = [" ".join(text.split()) for text in texts]
                row["conversation_ratio"] = await conversation_ratio(speaker, lines)
            else:
                row["conversation_ratio"] = fmean(map(sounds_spoken, texts))
        except CallFailed:
            pass  # It stays missing, and the report counts it.
        return row

    plan.stage(
        "rate",
        rate,
        Items(items, config.rating.features * len(lab.saes)),
        speakers=[speaker] if speaker else [],
        tables=["ratings"],
        about=f"{judge.description if speaker else CUES_DESCRIPTION} rates "
        "features' contexts as conversation",
    )


def _to_rate(features: pd.DataFrame, config: SteeringStudyConfig) -> list[int]:
    """Those that fire at onset take turns with the rest, which the controls need too."""
    live = features[features["density"] > 0]
    live = live.iloc[np.argsort([derive_seed(config.seed, index) for index in live["feature"]])]
    turn = live.groupby(live["onset_share"] > 0.5).cumcount()
    turn = turn.mask(live["feature"] == config.search.feature, -1)
    return live.loc[
        turn.sort_values(kind="stable").index[: config.rating.features], "feature"
    ].tolist()


@dataclass(frozen=True)
class _Contexts:
    feature: int
    shown: list[str]
    held_out: list[str]
    others: list[str]
    """Held-out peaks of other features."""


def add_explanations(config: ExplainerConfig, design: Design, lab: FeatureLab) -> None:
    """A model explains features. Each explanation is scored on contexts that it was not shown."""
    plan, seed = lab.plan, design.config.seed
    speaker = plan.speaker(config.model, config.sampling)

    def items() -> list[_Contexts]:
        from sotlab.plan.features.records import Records

        name, candidates = design.chosen["sae"], plan.read("candidates")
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
            found.append(_Contexts(int(feature), shown, own[:size], others[:size]))
        return found

    async def work(item: _Contexts) -> dict[str, Any]:
        row: dict[str, Any] = dict.fromkeys(("explanation", *CLASSES, "score"))
        # What fails stays missing, and the report counts it.
        with suppress(CallFailed):
            row |= asdict(await explain(speaker, item.shown))
            if item.held_out and item.others:
                row["score"] = await detection_score(
                    speaker, row["explanation"], item.held_out, item.others
                )
        return {"feature": item.feature, "held_out": len(item.held_out), **row}

    plan.stage(
        "explain",
        work,
        Items(items, config.features),
        speakers=[speaker],
        calls=2,
        tables=["explanations"],
        about=f"{config.model.name} explains up to {config.features:,} features",
    )
