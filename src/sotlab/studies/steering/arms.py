"""The arms of the test, and the steering of each on a problem."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sotlab.engines.steering import Steering
from sotlab.features.doses import RecordedDose, random_direction
from sotlab.runs.folder import Run
from sotlab.runs.hashing import derive_seed
from sotlab.studies.features.direction import CONVERSATIONAL, MEANS, OTHER, Direction
from sotlab.studies.steering.config import SteeringStudyConfig

FEATURE, RANDOM = "feature", "random"
RESAMPLED, PROMPTED, FORCED = "unsteered, another seed", "prompted “Wait”", "forced “Wait”"
ABLATED, RANDOM_ABLATED = "feature ablated", "random direction ablated"
OTHERS_ABLATED = "other features ablated"


@dataclass(frozen=True)
class Push:
    """An arm that changes the stream."""

    kind: str
    dose: str | None
    """The name of one of the design's doses. None for an ablation."""


def arm_name(kind: str, dose: str) -> str:
    return f"{kind} at {dose}"


@dataclass(frozen=True)
class Design:
    """It reads its tables when first asked."""

    config: SteeringStudyConfig
    run: Run

    @cached_property
    def chosen(self) -> dict[str, Any]:
        return self.run.table("feature").to_dict("records")[0]

    @cached_property
    def feature(self) -> Direction:
        return Direction.of(self.chosen)

    @property
    def main_dose(self) -> str:
        return f"{self.chosen['dose']:g} {self.config.selection.unit}"

    @cached_property
    def doses(self) -> dict[str, RecordedDose]:
        """By name, from the lowest."""
        listed = [(d, unit) for unit, own in self.config.steering.doses.items() for d in own]
        listed.append((self.chosen["dose"], self.config.selection.unit))
        found = {f"{dose:g} {unit}": self.feature.dose(dose, unit) for dose, unit in listed}
        return dict(sorted(found.items(), key=lambda pair: pair[1].raw))

    @cached_property
    def pushes(self) -> dict[str, Push]:
        wanted = self.config.steering.controls
        kinds = [CONVERSATIONAL, OTHER] * ("matched" in wanted) + [MEANS] * (
            "difference_of_means" in wanted
        )
        added = [(kind, dose) for dose in self.doses for kind in (FEATURE, RANDOM)]
        added += [(kind, self.main_dose) for kind in kinds if kind in self._pools]
        ablated = {ABLATED: Push(FEATURE, None), RANDOM_ABLATED: Push(RANDOM, None)}
        ablated |= {OTHERS_ABLATED: Push(OTHER, None)} if OTHER in self._pools else {}
        return {arm_name(*a): Push(*a) for a in added} | (ablated if "ablation" in wanted else {})

    def direction(self, kind: str, problem: str) -> Direction:
        """Controls change with the problem, so that an interval covers the luck of the draw."""
        if kind == FEATURE:
            return self.feature
        if kind == RANDOM:
            return self.feature.towards(
                random_direction(self.feature.vector, self.config.seed, problem)
            )
        pool = self._pools[kind]
        return self.feature.towards(pool[derive_seed(self.config.seed, problem) % len(pool)])

    def steering(self, arm: str, problem: str) -> Steering | None:
        if (push := self.pushes.get(arm)) is None:
            return None
        own, tokens = self.direction(push.kind, problem), self.config.steering.tokens
        if push.dose is None:
            return Steering(own.layer, own.vector, mode="ablate", tokens=tokens)
        return Steering(own.layer, own.vector, self.doses[push.dose].raw, tokens=tokens)

    @cached_property
    def _pools(self) -> dict[str, list[Any]]:
        pools: dict[str, list[Any]] = {}
        for row in self.run.table("directions").to_dict("records"):
            pools.setdefault(row["kind"], []).append(row["vector"])
        return pools
