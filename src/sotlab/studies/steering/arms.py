"""The arms of the test: the chosen direction, its doses and its controls."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sotlab.engines.interventions.gates import Gate
from sotlab.engines.speaker import Speaker
from sotlab.engines.steering import Steering
from sotlab.features.doses import Direction
from sotlab.plan.features.config import CONVERSATIONAL, MEANS, OTHER
from sotlab.plan.features.outcomes import UNSTEERED
from sotlab.runs.hashing import derive_seed
from sotlab.studies.steering.setting import Setting

FEATURE, VECTOR, RANDOM = "feature", "vector", "random"
RESAMPLED, PROMPTED, FORCED = "unsteered, another seed", "prompted “Wait”", "forced “Wait”"
RANDOM_ABLATED, OTHERS_ABLATED = "random direction ablated", "other features ablated"


def arm_name(kind: str, dose: str, condition: str = "") -> str:
    return under(f"{kind} at {dose}", condition)


def under(arm: str, condition: str) -> str:
    return f"{arm}, {condition}" if condition else arm


def budget_name(tokens: int) -> str:
    return f"thinking budget {tokens}"


@dataclass(frozen=True)
class Arm:
    kind: str
    """Of direction, or `UNSTEERED`."""
    raw: float | None
    """The dose. None for an ablation."""
    gate: Gate
    thinking_budget: int | None = None
    """In place of the study's own."""


class Design:
    """Read from the tables when first asked."""

    def __init__(self, setting: Setting) -> None:
        self.setting, self.config, self.plan = setting, setting.config, setting.plan
        self.kind = VECTOR if self.config.direction else FEATURE
        self.ablated = f"{self.kind} ablated"

    @cached_property
    def chosen(self) -> dict[str, Any]:
        return self.plan.table("feature").records()[0]

    @cached_property
    def feature(self) -> Direction:
        return Direction.of(self.chosen)

    @cached_property
    def gate(self) -> Gate:
        """The runs of an earlier release chose none."""
        stored = self.chosen.get("gate")
        return Gate.checked(**json.loads(stored)) if stored else Gate(self.config.steering.tokens)

    @property
    def gate_name(self) -> str:
        return self.chosen.get("gate_name") or self.config.steering.name

    @property
    def main_dose(self) -> str:
        return f"{self.chosen['dose']:g} {self.config.selection.unit}"

    @cached_property
    def doses(self) -> dict[str, float]:
        """Raw doses by name, from the lowest."""
        settings, main, main_unit = (
            self.config.steering,
            self.chosen["dose"],
            self.config.selection.unit,
        )
        listed = [(dose, unit) for unit, doses in settings.doses.items() for dose in doses]
        listed += [(main * factor, main_unit) for factor in (*settings.multiples, 1)]
        found = {f"{dose:g} {unit}": self.feature.raw(dose, unit) for dose, unit in listed}
        return dict(sorted(found.items(), key=lambda pair: pair[1]))

    @cached_property
    def arms(self) -> dict[str, Arm]:
        """By name, all that differ from the plain speaker."""
        settings = self.config.steering
        arms = self._at_every_dose([self.kind, RANDOM, *self.config.beside], "", self.gate)
        controls = {CONVERSATIONAL: "matched", OTHER: "matched", MEANS: "difference_of_means"}
        for kind, control in controls.items():
            if control in settings.controls and kind in self._pools:
                arms[arm_name(kind, self.main_dose)] = Arm(
                    kind, self.doses[self.main_dose], self.gate
                )
        if "ablation" in settings.controls:
            ablated = {self.ablated: self.kind, RANDOM_ABLATED: RANDOM}
            ablated |= {OTHERS_ABLATED: OTHER} if OTHER in self._pools else {}
            arms |= {name: Arm(kind, None, self.gate) for name, kind in ablated.items()}
        for name, gate in settings.other_gates.items():
            arms |= self._at_every_dose(
                [self.kind, RANDOM], name, gate.for_model(self.setting.model)
            )
        for budget in settings.thinking_budgets:
            own = self._at_every_dose([self.kind, RANDOM], budget_name(budget), self.gate)
            own[under(UNSTEERED, budget_name(budget))] = Arm(UNSTEERED, None, self.gate)
            arms |= {name: replace(arm, thinking_budget=budget) for name, arm in own.items()}
        return arms

    def direction(self, kind: str, problem: str) -> Direction:
        """Controls change with the problem, so that an interval covers the luck of the draw."""
        if kind == self.kind:
            return self.feature
        if kind == RANDOM:
            return self.feature.towards(self.feature.random(self.config.seed, problem).vector)
        pool = self._pools[kind]
        return self.feature.towards(pool[derive_seed(self.config.seed, problem) % len(pool)])

    def steering(self, name: str, problem: str) -> Steering | None:
        arm = self.arms.get(name)
        if arm is None or arm.kind == UNSTEERED:
            return None
        direction = self.direction(arm.kind, problem)
        return direction.ablated(arm.gate) if arm.raw is None else direction.at(arm.raw, arm.gate)

    def speaker(self, name: str, problem: str) -> Speaker:
        plain, budget = self.setting.plain, self.arms[name].thinking_budget
        sampling = plain.sampling.model_copy(update={"thinking_budget": budget} if budget else {})
        return replace(plain, sampling=sampling, steering=self.steering(name, problem))

    def _at_every_dose(self, kinds: list[str], condition: str, gate: Gate) -> dict[str, Arm]:
        return {
            arm_name(kind, dose, condition): Arm(kind, raw, gate)
            for dose, raw in self.doses.items()
            for kind in kinds
        }

    @cached_property
    def _pools(self) -> dict[str, list[Any]]:
        pools: dict[str, list[Any]] = {}
        for table in ["directions", *["beside"] * self.config.has_vectors_beside]:
            for row in self.plan.table(table).records():
                pools.setdefault(row["kind"], []).append(row["vector"])
        return pools
