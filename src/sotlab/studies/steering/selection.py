"""All that is chosen from replies is chosen here, on problems that the test never sees."""

from collections import Counter
from dataclasses import asdict
from functools import cache
from typing import Any

import pandas as pd

from sotlab.errors import UserError
from sotlab.report.views import Grid
from sotlab.runs.concurrency import together
from sotlab.runs.folder import Run
from sotlab.runs.stages import Cost, PerItem, Rows, Stage
from sotlab.studies.features.direction import Direction
from sotlab.studies.features.lab import FeatureLab
from sotlab.studies.features.outcomes import UNSTEERED, with_markers
from sotlab.studies.features.pages import feature_name
from sotlab.studies.steering.asking import Asker
from sotlab.studies.steering.config import SteeringStudyConfig
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.benchmarks.sampling import load_problems

_TRIED = ["sae", "feature", "dose"]


def problems_of(run: Run, split: str) -> list[Problem]:
    return [Problem(**row) for row in run.table(f"{split}-problems").to_dict("records")]


def problems_stage(config: SteeringStudyConfig) -> Stage:
    def split() -> Rows:
        # The first of every subtask, so that more problems leave the split as it was.
        ranks: Counter[tuple[str, str]] = Counter()
        ranked = []
        for name, own in config.problems.items():
            for problem in load_problems(name, own, config.seed):
                ranks[name, problem.subtask] += 1
                ranked.append((ranks[name, problem.subtask], asdict(problem)))
        rows, size = (
            [row for _, row in sorted(ranked, key=lambda pair: pair[0])],
            config.selection.problems,
        )
        if len(rows) <= size:
            raise UserError(f"There are {len(rows)} problems, and selection.problems takes {size}.")
        return {"selection-problems": rows[:size], "test-problems": rows[size:]}

    description = f"problems from {', '.join(config.problems)} are split into selection and test"
    outputs = ("selection-problems", "test-problems")
    return Stage("problems", description, split, outputs, uses=(config.problems,))


def baseline_stage(config: SteeringStudyConfig, asker: Asker) -> Stage:
    async def answer(problem: Problem) -> Rows:
        return {"baseline": [await asker.ask(problem, UNSTEERED)]}

    calls = config.selection.problems
    return Stage(
        "baseline",
        f"{asker.model.name} answers the selection problems, which gives the screen its text",
        PerItem(lambda: problems_of(asker.run, "selection"), answer),
        inputs=("selection-problems",),
        outputs=("baseline",),
        models=(asker.model,),
        cost=Cost(calls, calls * config.sampling.max_tokens),
    )


def screening_texts(run: Run) -> list[str]:
    """The questions fill up the screen where the replies are short."""
    replies = run.table("baseline")
    return [*replies["text"], *replies["question"]]


def select_stage(config: SteeringStudyConfig, lab: FeatureLab, asker: Asker) -> Stage:
    own = config.selection

    @cache
    def tried() -> list[tuple[dict[str, Any], Direction]]:
        best = lab.run.table("candidates").groupby("sae", sort=False).head(own.features)
        return [(row, Direction.of(row)) for row in best.to_dict("records")]

    def items() -> list[Problem]:
        for _, direction in tried():
            lab.model.expect_steering(direction.layer)
        return problems_of(lab.run, "selection")

    async def one(problem: Problem, row: dict[str, Any], direction: Direction, dose: float) -> Any:
        arm = f"{feature_name(row)} at {dose:g}"
        reply = await asker.add(problem, arm, direction, direction.dose(dose, own.unit).raw)
        return reply | {"sae": row["sae"], "feature": row["feature"], "dose": dose}

    async def steer(problem: Problem) -> Rows:
        arms = (one(problem, *pair, dose) for pair in tried() for dose in own.doses)
        return {"selection": await together(arms)}

    features = 1 if config.search.feature is not None else own.features * len(lab.saes)
    calls = own.problems * features * len(own.doses)
    return Stage(
        "select",
        "the best candidates steer the selection problems at each dose",
        PerItem(items, steer),
        inputs=("candidates", "selection-problems"),
        outputs=("selection",),
        models=(lab.model,),
        cost=Cost(calls, calls * config.sampling.max_tokens),
    )


def tried_replies(lab: FeatureLab) -> pd.DataFrame:
    return lab.run.table("selection").merge(lab.run.table("fluency"), on=["problem", "arm"])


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
