"""The paper's conversation ratio of a feature's strongest contexts, by either judge."""

from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from sotlab.engines.model import Model
from sotlab.engines.speaker import Speaker
from sotlab.errors import CallFailed
from sotlab.judging.conversation import sounds_spoken
from sotlab.judging.llm.features import conversation_ratio
from sotlab.runs.hashing import derive_seed
from sotlab.runs.stages import Cost, PerItem, Rows, Stage
from sotlab.studies.features.lab import FeatureLab
from sotlab.studies.steering.config import SteeringStudyConfig


def stage(config: SteeringStudyConfig, lab: FeatureLab) -> Stage:
    judge, run = config.judge, lab.run
    model = judge.model and Model(judge.model, _run=run)
    speaker = model and Speaker(model, run.journal, judge.sampling, seed=config.seed)

    def items() -> list[tuple[str, int, list[str]]]:
        from sotlab.features.contexts import top_contexts

        found = []
        for name, features in run.table("features").groupby("sae", sort=False):
            with lab.using(name) as bench:
                scan, tokenizer = bench.scan("selection"), bench.batcher.tokenizer
            for feature in _to_rate(features, config):
                texts = [context.text for context in top_contexts(scan, feature, tokenizer)]
                found.append((name, feature, texts))
        return found

    async def rate(item: tuple[str, int, list[str]]) -> Rows:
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
        return {"ratings": [row]}

    calls = config.rating.features * len(lab.saes) if speaker else 0
    return Stage(
        "rate",
        f"{judge.description} rates features' contexts as conversation",
        PerItem(items, rate),
        inputs=("features",),
        outputs=("ratings",),
        models=(model,) if model else (),
        cost=Cost(calls, calls * judge.sampling.max_tokens),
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
