"""All that is chosen from replies is chosen here, on problems that the test never sees."""

from collections import Counter
from dataclasses import asdict, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from sotlab.engines.speaker import Speaker
from sotlab.engines.steering import Steering
from sotlab.errors import UserError
from sotlab.features.doses import Direction
from sotlab.plan.features.config import CONVERSATIONAL, MEANS, OTHER
from sotlab.plan.features.lab import FeatureLab
from sotlab.plan.features.outcomes import with_markers
from sotlab.plan.features.pages import feature_name
from sotlab.plan.features.stages import conversation_ratios
from sotlab.plan.plan import Plan
from sotlab.plan.tables import Items, Table, problems_in
from sotlab.report.views import Grid
from sotlab.runs.concurrency import together
from sotlab.runs.stages import Rows
from sotlab.studies.steering.arms import ask
from sotlab.studies.steering.config import SteeringStudyConfig
from sotlab.tasks.benchmarks.problem import Problem

_TRIED = ["sae", "feature", "dose"]
_MOST_DENSITY_RATIO = 10


def split_problems(config: SteeringStudyConfig, plan: Plan) -> tuple[Items, Items]:
    """The selection problems and the test problems."""
    sample, size = plan.problems(config.problems), config.selection.problems

    def split() -> Rows:
        # The first of every subtask, so that more problems leave the split as it was.
        ranks: Counter[tuple[str, str]] = Counter()
        ranked = []
        for problem in sample.load():
            ranks[problem.benchmark, problem.subtask] += 1
            ranked.append((ranks[problem.benchmark, problem.subtask], asdict(problem)))
        rows = [row for _, row in sorted(ranked, key=lambda pair: pair[0])]
        if len(rows) <= size:
            raise UserError(f"There are {len(rows)} problems, and selection.problems takes {size}.")
        return {"selection-problems": rows[:size], "test-problems": rows[size:]}

    tables = {"selection-problems": size, "test-problems": sample.most - size}
    about = f"problems from {', '.join(config.problems)} are split into selection and test"
    plan.stage("problems", split, tables=list(tables), about=about, downloads=sample.downloads)
    selection, test = (
        problems_in(replace(plan.table(name), most_rows=most)) for name, most in tables.items()
    )
    return selection, test


def add_trials(config: SteeringStudyConfig, plan: Plan, plain: Speaker, problems: Items) -> Table:
    """The best candidates steer the selection problems at each dose."""
    settings = config.selection

    @cache
    def tried() -> list[tuple[dict[str, Any], Steering]]:
        best = plan.read("candidates").groupby("sae", sort=False).head(settings.features)
        found = []
        for row in best.to_dict("records"):
            direction = Direction.of(row)
            for dose in settings.doses:
                raw = direction.raw(dose, settings.unit)
                keys = {"sae": row["sae"], "feature": row["feature"], "dose": dose}
                found.append(
                    (direction.units(raw) | keys, direction.at(raw, config.steering.tokens))
                )
        return found

    async def one(problem: Problem, keys: dict[str, Any], steering: Steering) -> dict[str, Any]:
        arm = f"{feature_name(keys)} at {keys['dose']:g}"
        return await ask(replace(plain, steering=steering), problem, arm) | keys

    async def steer(problem: Problem) -> list[dict[str, Any]]:
        """the best candidates steer the selection problems at each dose"""
        return await together(one(problem, *trial) for trial in tried())

    features = 1 if config.search.feature is not None else settings.features * len(config.saes())
    every = plan.steered(plain, lambda _: [steering for _, steering in tried()])
    calls = features * len(settings.doses)
    return plan.stage(
        "select", steer, problems, speakers=[every], calls=calls, tables=["selection"]
    )


def add_choice(config: SteeringStudyConfig, lab: FeatureLab) -> None:
    def choose() -> Rows:
        """one feature and dose are chosen, with features of like density as controls"""
        best, candidates = ranking(lab).iloc[0], lab.plan.read("candidates")
        is_best = (candidates["sae"] == best["sae"]) & (candidates["feature"] == best["feature"])
        (chosen,) = candidates[is_best].to_dict("records")
        features = lab.plan.read("features")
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

    lab.plan.stage("choose", choose, tables=["feature", "directions"])


def tried_replies(lab: FeatureLab) -> pd.DataFrame:
    return lab.plan.read("selection").merge(lab.plan.read("fluency"), on=["problem", "arm"])


def ranking(lab: FeatureLab) -> pd.DataFrame:
    """The best first. Accuracy plays no part, so that it cannot be chosen for.

    Where every long reply has a marker anyway, their density decides.
    """
    replies = with_markers(tried_replies(lab), lab.target)
    replies["marker_density"] = replies["marker_density"].mask(replies["degenerate"])
    rates = replies.groupby(_TRIED, sort=False)[["fluent_marker", "degenerate", "marker_density"]]
    found = rates.mean().reset_index()
    found["score"] = (found["fluent_marker"] - found["degenerate"]).round(9)
    order = {"score": False, "marker_density": False, "dose": True}
    return found.sort_values(list(order), ascending=list(order.values()), kind="stable")


def ranking_grid(ranked: pd.DataFrame, unit: str) -> Grid:
    return Grid(
        title=f"The best of {len(ranked)} on the selection problems",
        columns=["", f"Dose ({unit})", "Marker, not degenerate", "Degenerate"],
        rows=[
            [
                feature_name(r),
                f"{r['dose']:g}",
                f"{r['fluent_marker']:.0%}",
                f"{r['degenerate']:.0%}",
            ]
            for r in ranked.head(10).to_dict("records")
        ],
    )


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
