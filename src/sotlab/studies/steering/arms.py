"""The arms of the test, and one problem put to the model in one of them."""

from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from typing import Any

from sotlab.engines.calls import user_turn
from sotlab.engines.speaker import Speaker
from sotlab.engines.steering import Steering
from sotlab.features.doses import Direction
from sotlab.plan.features.config import CONVERSATIONAL, MEANS, OTHER
from sotlab.plan.plan import Plan
from sotlab.plan.replies import graded, reply_row
from sotlab.runs.hashing import derive_seed
from sotlab.studies.steering.config import SteeringStudyConfig
from sotlab.tasks.benchmarks.problem import Problem

FEATURE, RANDOM = "feature", "random"
RESAMPLED, PROMPTED, FORCED = "unsteered, another seed", "prompted “Wait”", "forced “Wait”"
ABLATED, RANDOM_ABLATED = "feature ablated", "random direction ablated"
OTHERS_ABLATED = "other features ablated"


def arm_name(kind: str, dose: str) -> str:
    return f"{kind} at {dose}"


async def ask(
    speaker: Speaker, problem: Problem, arm: str, *, sample: int = 0, prefill: str = ""
) -> dict[str, Any]:
    """All arms of a problem share their random numbers."""
    prompt = problem.question
    if arm == PROMPTED:
        prompt = files(__package__).joinpath("wait.txt").read_text().strip().format(question=prompt)
    reply = await reply_row(
        speaker, user_turn(prompt), (problem.id, sample), prefill, keep_ids=True
    )
    # Stored runs key their labels by `model`.
    keys = {"problem": problem.id, "arm": arm, "model": arm, "sample": sample}
    asked = {"question": problem.question, "prompt": prompt, "prefill": prefill}
    return graded(keys | asked | reply, problem.grade if problem.grader else None)


@dataclass(frozen=True)
class Design:
    """The chosen feature, its doses and its controls, read from the tables when first asked."""

    config: SteeringStudyConfig
    plan: Plan

    @cached_property
    def chosen(self) -> dict[str, Any]:
        return self.plan.table("feature").records()[0]

    @cached_property
    def feature(self) -> Direction:
        return Direction.of(self.chosen)

    @property
    def main_dose(self) -> str:
        return f"{self.chosen['dose']:g} {self.config.selection.unit}"

    @cached_property
    def doses(self) -> dict[str, float]:
        """Raw doses by name, from the lowest."""
        listed = [
            (dose, unit) for unit, doses in self.config.steering.doses.items() for dose in doses
        ]
        listed.append((self.chosen["dose"], self.config.selection.unit))
        found = {f"{dose:g} {unit}": self.feature.raw(dose, unit) for dose, unit in listed}
        return dict(sorted(found.items(), key=lambda pair: pair[1]))

    @cached_property
    def steered_arms(self) -> dict[str, tuple[str, float | None]]:
        """Each arm's kind of direction and its raw dose, which is None for an ablation."""
        wanted = self.config.steering.controls
        added = [(kind, dose) for dose in self.doses for kind in (FEATURE, RANDOM)]
        controls = {CONVERSATIONAL: "matched", OTHER: "matched", MEANS: "difference_of_means"}
        for kind, control in controls.items():
            if control in wanted and kind in self._pools:
                added.append((kind, self.main_dose))
        arms: dict[str, tuple[str, float | None]] = {
            arm_name(kind, dose): (kind, self.doses[dose]) for kind, dose in added
        }
        if "ablation" in wanted:
            arms |= {ABLATED: (FEATURE, None), RANDOM_ABLATED: (RANDOM, None)}
            if OTHER in self._pools:
                arms[OTHERS_ABLATED] = (OTHER, None)
        return arms

    def direction(self, kind: str, problem: str) -> Direction:
        """Controls change with the problem, so that an interval covers the luck of the draw."""
        if kind == FEATURE:
            return self.feature
        if kind == RANDOM:
            return self.feature.towards(self.feature.random(self.config.seed, problem).vector)
        pool = self._pools[kind]
        return self.feature.towards(pool[derive_seed(self.config.seed, problem) % len(pool)])

    def steering(self, arm: str, problem: str) -> Steering | None:
        if arm not in self.steered_arms:
            return None
        kind, raw = self.steered_arms[arm]
        direction, tokens = self.direction(kind, problem), self.config.steering.tokens
        return direction.ablated(tokens) if raw is None else direction.at(raw, tokens)

    @cached_property
    def _pools(self) -> dict[str, list[Any]]:
        pools: dict[str, list[Any]] = {}
        for row in self.plan.table("directions").records():
            pools.setdefault(row["kind"], []).append(row["vector"])
        return pools
