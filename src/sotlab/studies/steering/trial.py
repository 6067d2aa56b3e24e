"""The test: every dose and every control on each held-out problem, in one continuous batch."""

from typing import Any

from sotlab.engines.thinking import limited
from sotlab.runs.concurrency import together
from sotlab.runs.stages import Cost, PerItem, Rows, Stage
from sotlab.studies.features.outcomes import UNSTEERED
from sotlab.studies.steering.arms import FEATURE, FORCED, PROMPTED, RESAMPLED, Design
from sotlab.studies.steering.asking import Asker
from sotlab.studies.steering.config import SteeringStudyConfig
from sotlab.studies.steering.selection import problems_of
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.benchmarks.sampling import most_problems
from sotlab.text.reasoning import CLOSE, OPEN

_FORCED_WORDS = "\nWait,"
_ARMS_BY_CONTROL = {"matched": 2, "ablation": 3, "vote": 0}


def most_traces(config: SteeringStudyConfig) -> int:
    own = config.steering
    doses = 1 + sum(map(len, own.doses.values()))
    arms = 2 + 2 * doses + sum(_ARMS_BY_CONTROL.get(control, 1) for control in own.controls)
    return arms * (most_problems(config.problems) - config.selection.problems)


def stage(design: Design, asker: Asker) -> Stage:
    config, controls = design.config, design.config.steering.controls

    def items() -> list[Problem]:
        asker.model.expect_steering(design.feature.layer)
        return problems_of(design.run, "test")

    async def pushed(problem: Problem, arm: str) -> dict[str, Any]:
        push = design.pushes[arm]
        if push.dose is None:
            return await asker.ask(problem, arm, design.steering(arm, problem.id))
        direction = design.direction(push.kind, problem.id)
        return await asker.add(problem, arm, direction, design.doses[push.dose].raw)

    async def forced(problem: Problem) -> dict[str, Any]:
        """The unsteered reply, made to go on where its reasoning ends, in the same budget."""
        first = await asker.ask(problem, FORCED)
        if first["failed"] or first["forced"]:
            return first
        if (left := config.sampling.max_tokens - first["tokens"]) < 1:
            return first
        text = first["text"].removeprefix(OPEN) if first["opened"] else first["text"]
        prefill = text.partition(CLOSE)[0].rstrip() + _FORCED_WORDS
        rest = limited(config.sampling, left, thought=first["tokens"])
        more = await asker.ask(problem, FORCED, prefill=prefill, sampling=rest)
        return more if more["failed"] else more | {"tokens": first["tokens"] + more["tokens"]}

    async def voters(problem: Problem, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Unsteered samples, until they have spent as much as the longest steered reply."""
        steered = [arm for arm, push in design.pushes.items() if push.kind == FEATURE]
        budget = max(row["tokens"] or 0 for row in rows if row["arm"] in steered)
        drawn, most = rows[:2], config.steering.most_votes
        while sum(row["tokens"] or 0 for row in drawn) < budget and len(drawn) < most:
            more = range(len(drawn), min(2 * len(drawn), most))
            drawn += await together(asker.ask(problem, UNSTEERED, sample=i) for i in more)
        kept = ("problem", "sample", "tokens", "correct", "answer", "failed", "unparseable")
        return [{key: row[key] for key in kept} for row in drawn]

    async def steer(problem: Problem) -> Rows:
        rows = await together(
            [
                asker.ask(problem, UNSTEERED),
                asker.ask(problem, RESAMPLED, sample=1),
                *(pushed(problem, arm) for arm in design.pushes),
                *([asker.ask(problem, PROMPTED, prompted=True)] if "prompted" in controls else []),
                *([forced(problem)] if "forced" in controls else []),
            ]
        )
        return {"traces": rows, "votes": await voters(problem, rows) if "vote" in controls else []}

    problems = most_problems(config.problems) - config.selection.problems
    calls = most_traces(config) + problems * (config.steering.most_votes - 2) * ("vote" in controls)
    return Stage(
        "steer",
        f"the feature and its controls steer up to {problems:,} held-out problems",
        PerItem(items, steer),
        inputs=("feature", "directions", "test-problems"),
        outputs=("traces", "votes"),
        models=(asker.model,),
        cost=Cost(calls, calls * config.sampling.max_tokens),
    )
