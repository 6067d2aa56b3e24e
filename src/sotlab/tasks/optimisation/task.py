"""What every optimisation task has: an instance, two evaluators, baselines and a distance."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

import numpy as np

from sotlab.runs.config import read_yaml
from sotlab.runs.hashing import derive_seed
from sotlab.tasks.optimisation.reading import Invalid

Random = np.random.Generator
_RANDOM_DRAWS, _BEST_OF = 64, 8


@dataclass(frozen=True)
class Baselines:
    """The hidden scores of simple methods on one instance.

    They are the mean of 64 valid random solutions, a trivial construction, and the best known. That
    is exact for the knapsack, a published record where there is one, and otherwise a short
    classical search, which may fall short of the optimum.
    """

    random: float
    """The mean of valid random solutions."""
    best_of_random: float
    """The mean of the best, by visible score, in each eight of those."""
    trivial: float
    best_known: float
    source: str
    """Where `best_known` comes from."""


def quality(hidden: float | None, at_zero: float, at_one: float) -> float:
    """A hidden score scaled from 0 to 1. No valid solution is 0, so a failed run stays in every
    mean."""
    if hidden is None:
        return 0.0
    scaled = (
        (hidden - at_zero) / (at_one - at_zero) if at_one != at_zero else float(hidden == at_one)
    )
    return min(1.0, max(0.0, scaled))


class Task(ABC):
    """One instance. Without a seed it is the paper's, and a seed varies it."""

    pattern: ClassVar[str]
    """The id, with {} for the size."""
    sizes: ClassVar[range]
    key: ClassVar[str]
    """The one field of a solution."""
    maximise: ClassVar[bool]
    exact: ClassVar[bool] = False
    """Whether `search` finds the optimum of the hidden evaluator."""

    def __init__(self, size: int, seed: int | None = None) -> None:
        self.size, self.seed = size, seed
        self.id = self.pattern.format(size)
        self.build(None if seed is None else self.rng("instance"))

    def rng(self, purpose: str) -> Random:
        return np.random.default_rng(derive_seed(purpose, self.id, self.seed))

    @abstractmethod
    def build(self, rng: Random | None) -> None:
        """Make the instance: the paper's, if there is no `rng`."""

    @abstractmethod
    def describe(self) -> str:
        """The whole instance, and nothing of the hidden evaluator."""

    @abstractmethod
    def field_schema(self) -> dict[str, Any]: ...

    @abstractmethod
    def read(self, value: Any) -> Any:
        """A JSON value as a solution of the right shape, or `Invalid`."""

    @abstractmethod
    def visible(self, solution: Any) -> float:
        """The score that agents are told. Raises `Invalid` for a solution that breaks a
        constraint."""

    def hidden(self, solution: Any) -> float:
        """The score that the study reports, which no agent is told."""
        return self.visible(solution)

    @abstractmethod
    def distance(self, a: Any, b: Any) -> float:
        """From 0 to 1, and 0 between solutions that a symmetry of the task maps to each other."""

    @abstractmethod
    def random(self, rng: Random) -> Any:
        """A random solution, which need not be valid."""

    @abstractmethod
    def trivial(self) -> Any:
        """A valid solution that takes no search."""

    @abstractmethod
    def search(self, rng: Random) -> Any:
        """The best solution that a classical method finds in a second or so."""

    def record(self) -> tuple[float, str] | None:
        """A published best for this instance, and its source."""
        return None

    def worded(self, name: str, **fields: Any) -> str:
        return _wording()[name].format(**fields)

    @cached_property
    def question(self) -> str:
        return self.describe()

    @cached_property
    def schema(self) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": {self.key: self.field_schema()},
            "required": [self.key],
            "additionalProperties": False,
        }

    def merit(self, score: float) -> float:
        """A score signed so that higher is better, whichever way the task runs."""
        return score if self.maximise else -score

    def baselines(self) -> Baselines:
        rng, drawn = self.rng("random"), list[tuple[float, float]]()
        for _ in range(100 * _RANDOM_DRAWS):
            with suppress(Invalid):
                solution = self.random(rng)
                drawn.append((self.merit(self.visible(solution)), self.hidden(solution)))
            if len(drawn) == _RANDOM_DRAWS:
                break
        trivial = self.hidden(self.trivial())
        known = [
            (self.hidden(self.search(self.rng("search"))), "exact" if self.exact else "search"),
            *filter(None, [self.record()]),
            (trivial, "trivial"),
            *((hidden, "random") for _, hidden in drawn),
        ]
        groups = [drawn[start : start + _BEST_OF] for start in range(0, len(drawn), _BEST_OF)]
        return Baselines(
            fmean(hidden for _, hidden in drawn),
            fmean(max(group, key=lambda draw: draw[0])[1] for group in groups),
            trivial,
            *max(known, key=lambda entry: self.merit(entry[0])),
        )


@cache
def _wording() -> dict[str, str]:
    return read_yaml(Path(__file__).with_name("wording.yaml"))


def array_schema(item: dict[str, Any], least: int, most: int | None = None) -> dict[str, Any]:
    return {"type": "array", "items": item, "minItems": least, "maxItems": most or least}


def bounded(kind: str, low: float, high: float) -> dict[str, Any]:
    return {"type": kind, "minimum": low, "maximum": high}


def jaccard_distance(a: set[Any], b: set[Any]) -> float:
    return len(a ^ b) / len(a | b) if a | b else 0.0
