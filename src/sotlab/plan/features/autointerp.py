"""What a judge or an explainer makes of features' max-activating contexts."""

import random
from collections.abc import Callable, Mapping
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
from sotlab.plan.features.config import ExplainerConfig, FeatureStudyConfig
from sotlab.plan.features.lab import FeatureLab
from sotlab.plan.tables import Items, Table
from sotlab.runs.hashing import derive_seed

_CLASSES = ("personality", "expertise")
_CLASS_CUT = 50  # On the explainer's scale of 0 to 100.


def add_ratings(lab: FeatureLab) -> None:
    """The stage that writes `ratings`: how conversational each feature's strongest contexts are."""
    config, judge, plan = lab.config, lab.config.judge, lab.plan
    speaker = plan.speaker(judge.model, judge.sampling) if judge.model else None

    def items() -> list[tuple[str, int, list[str]]]:
        from sotlab.features.contexts import top_contexts

        to_rate = []
        for name, features in plan.table("features").read().groupby("sae", sort=False):
            with lab.using(name) as bench:
                scan, tokenizer = bench.scan("selection"), bench.batcher.tokenizer
            for feature in _to_rate(features, config):
                texts = [context.text for context in top_contexts(scan, feature, tokenizer)]
                to_rate.append((name, feature, texts))
        return to_rate

    async def rate(item: tuple[str, int, list[str]]) -> dict[str, Any]:
        name, feature, texts = item
        row: dict[str, Any] = {"sae": name, "feature": feature, "conversation_ratio": None}
        # A rating that fails stays missing, and the report counts it.
        with suppress(CallFailed):
            if speaker:
                lines = [" ".join(text.split()) for text in texts]
                row["conversation_ratio"] = await conversation_ratio(speaker, lines)
            else:
                row["conversation_ratio"] = fmean(map(sounds_spoken, texts))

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


def _to_rate(features: pd.DataFrame, config: FeatureStudyConfig) -> list[int]:
    """A seeded sample of the live features, with any that the search was given first."""
    live = features[features["density"] > 0]
    live = live.iloc[np.argsort([derive_seed(config.seed, index) for index in live["feature"]])]
    # Those that fire at onset take turns with the rest, which the controls need too.
    turn = live.groupby(live["onset_share"] > 0.5).cumcount()
    turn = turn.mask(live["feature"] == config.search.feature, -1)
    first = turn.sort_values(kind="stable").index[: config.rating.features]
    return live.loc[first, "feature"].tolist()


@dataclass(frozen=True)
class _Contexts:
    """The passages from which a feature is explained, and those on which that is scored."""

    feature: int
    shown: list[str]
    held_out: list[str]
    others: list[str]
    """Held-out peaks of other features."""


def add_explanations(
    lab: FeatureLab, config: ExplainerConfig, chosen: Callable[[], Mapping[str, Any]]
) -> Table:
    """Add a stage in which a model explains the `chosen` feature, and others of its SAE.

    Each explanation is scored on contexts that the model was not shown.
    """
    plan, seed = lab.plan, lab.config.seed
    speaker = plan.speaker(config.model, config.sampling)

    def items() -> list[_Contexts]:
        from sotlab.plan.features.records import Records

        name, candidates = chosen()["sae"], lab.candidates()
        with lab.using(name) as bench:
            records = Records(name, bench)
        live = [index for index, density in enumerate(records.columns["density"]) if density]
        live.sort(key=lambda index: derive_seed("explain", seed, index))
        first = [chosen()["feature"], *candidates.loc[candidates["sae"] == name, "feature"]]
        densities = records.columns["density"]
        wanted = [feature for feature in dict.fromkeys([*first, *live]) if densities[feature]]
        strongest = cache(lambda feature: records.marked(feature, held_out=True)[:1])
        contexts = []
        for feature in wanted[: config.features]:
            held_out = records.marked(feature, held_out=True)
            rng = random.Random(derive_seed("others", seed, feature))
            drawn = rng.sample(live, min(len(live), 3 * config.contexts))
            others = [text for other in drawn for text in strongest(other) if text not in held_out]
            shown = records.marked(feature)[: config.contexts]
            size = min(len(held_out), config.contexts)  # As many of the others' as of its own.
            contexts.append(_Contexts(int(feature), shown, held_out[:size], others[:size]))
        return contexts

    async def work(item: _Contexts) -> dict[str, Any]:
        row: dict[str, Any] = dict.fromkeys(("explanation", *_CLASSES, "score"))
        # What fails stays missing, and the report counts it.
        with suppress(CallFailed):
            row |= asdict(await explain(speaker, item.shown))
            if item.held_out and item.others:
                row["score"] = await detection_score(
                    speaker, row["explanation"], item.held_out, item.others
                )
        return {"feature": item.feature, "held_out": len(item.held_out), **row}

    return plan.stage(
        "explain",
        work,
        Items(items, config.features),
        speakers=[speaker],
        calls=2,
        tables=["explanations"],
        about=f"{config.model.name} explains up to {config.features:,} features",
    )


def feature_classes(explanations: pd.DataFrame) -> dict[str, list[int]]:
    """The explained features in each class that has any."""
    classes = {
        name: explanations.loc[explanations[name].astype(float) > _CLASS_CUT, "feature"].tolist()
        for name in _CLASSES
    }
    return {name: features for name, features in classes.items() if features}
