"""The feature and dose that go on to the test, and the directions that control for them."""

from typing import Any

import numpy as np
import pandas as pd

from sotlab.runs.stages import Rows, Stage
from sotlab.studies.features.direction import CONVERSATIONAL, MEANS, OTHER
from sotlab.studies.features.lab import FeatureLab
from sotlab.studies.features.stages import conversation_ratios
from sotlab.studies.steering.config import SteeringStudyConfig
from sotlab.studies.steering.selection import ranking

_MOST_DENSITY_RATIO = 10


def stage(config: SteeringStudyConfig, lab: FeatureLab) -> Stage:
    def choose() -> Rows:
        best, candidates = ranking(lab).iloc[0], lab.run.table("candidates")
        own = candidates[candidates["sae"] == best["sae"]]
        (chosen,) = own[own["feature"] == best["feature"]].to_dict("records")
        features = lab.run.table("features")
        features = features[features["sae"] == best["sae"]].set_index("feature")
        features["ratio"] = pd.Series(conversation_ratios(lab, best["sae"]), dtype=float)
        pools = matched(features, chosen["feature"], config.steering.matched_features)
        with lab.using(best["sae"]) as bench:
            controls: list[dict[str, Any]] = [
                {"kind": kind, "feature": index, "density": features.at[index, "density"]}
                | {"vector": bench.sae.W_dec[index].tolist()}
                for kind, pool in pools.items()
                for index in pool
            ]
            means = bench.scan("selection").difference_of_means
        if means.isfinite().all():
            controls.append(
                {"kind": MEANS, "feature": None, "density": None, "vector": means.tolist()}
            )
        return {"feature": [chosen | {"dose": best["dose"]}], "directions": controls}

    description = "one feature and dose are chosen, with features of like density as controls"
    inputs = ("selection", "fluency", "candidates", "features", "ratings")
    return Stage("choose", description, choose, ("feature", "directions"), inputs)


def matched(features: pd.DataFrame, chosen: int, count: int) -> dict[str, list[int]]:
    """The rated features nearest to the chosen one in log density, and within a factor of ten.

    As in the paper, a conversational one has a ratio above the mean and fires at sentence onset.
    """
    rated = features.dropna(subset="ratio").drop(index=chosen, errors="ignore")
    aim = max(features.at[chosen, "density"], rated["density"].min())
    rated = rated.assign(distance=np.abs(np.log(rated["density"] / aim)))
    mean, rated = rated["ratio"].mean(), rated[rated["distance"] <= np.log(_MOST_DENSITY_RATIO)]
    above = rated["ratio"] > mean
    pools = {CONVERSATIONAL: rated[above & (rated["onset_share"] > 0.5)], OTHER: rated[~above]}
    return {kind: own.nsmallest(count, "distance").index.tolist() for kind, own in pools.items()}
