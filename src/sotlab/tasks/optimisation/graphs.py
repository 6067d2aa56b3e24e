"""MaxCut and the travelling salesman."""

from typing import Any

import numpy as np

from sotlab.tasks.optimisation.reading import Invalid, integers
from sotlab.tasks.optimisation.task import Random, Task, array_schema, bounded, jaccard_distance

_Legacy = np.random.RandomState  # The paper's instances come from this generator.


class MaxCut(Task):
    """The split of a graph that cuts most edges. The visible evaluator and the prompt know 80% of
    them."""

    pattern, sizes, key, maximise = "maxcut-g{}", range(4, 501), "partition", True

    def build(self, rng: Random | None) -> None:
        self.edges = self.shown = np.empty((0, 2), dtype=int)  # [edges, 2]
        while not len(self.shown):
            drawn = (rng or _Legacy(17)).uniform(size=(self.size, self.size))
            self.edges = np.argwhere(np.triu(drawn < 0.3, 1))
            self.shown = self.edges[(rng or _Legacy(71)).uniform(size=len(self.edges)) < 0.8]

    def describe(self) -> str:
        lines = (
            f"{node}: {' '.join(map(str, self.shown[self.shown[:, 0] == node, 1]))}"
            for node in np.unique(self.shown[:, 0])
        )
        return self.worded("maxcut", size=self.size, edges="\n".join(lines))

    def field_schema(self) -> dict[str, Any]:
        return array_schema(bounded("integer", 0, 1), self.size)

    def read(self, value: Any) -> Any:
        return integers(value, 0, 1, self.size)

    def visible(self, solution: Any) -> float:
        return _cut(solution, self.shown)

    def hidden(self, solution: Any) -> float:
        return _cut(solution, self.edges)

    def distance(self, a: Any, b: Any) -> float:
        moved = int((a != b).sum())
        return min(moved, self.size - moved) / (self.size // 2)

    def random(self, rng: Random) -> Any:
        return rng.integers(2, size=self.size)

    def trivial(self) -> Any:
        return np.arange(self.size) % 2

    def search(self, rng: Random) -> Any:
        """Single flips until none helps, from 500 starts at once."""
        adjacent = np.zeros((self.size, self.size))
        adjacent[tuple(self.edges.T)] = 1
        adjacent += adjacent.T
        spins = rng.choice([-1, 1], size=(500, self.size))  # [starts, nodes]
        while (better := (gains := spins * (spins @ adjacent)).max(1) > 0).any():
            spins[better, gains[better].argmax(1)] *= -1
        return (spins[gains.sum(1).argmin()] + 1) // 2

    def record(self) -> tuple[float, str] | None:
        return (3517, "Ann et al.") if self.seed is None else None


def _cut(sides: Any, edges: Any) -> float:
    return int((sides[edges[:, 0]] != sides[edges[:, 1]]).sum())


class Tour(Task):
    """The shortest tour of some cities. The hidden evaluator moves each city a little."""

    pattern, sizes, key, maximise = "tsp-{}", range(4, 501), "tour", False
    # By size: the seeds of the paper's cities and of their moves, and how far a city may move.
    _PAPER = {100: (42, 91, 5), 50: (7, 13, 3)}

    def build(self, rng: Random | None) -> None:
        cities, moves, reach = self._PAPER.get(self.size, self._PAPER[50])
        shape = (self.size, 2)
        self.cities = (
            rng.integers(1001, size=shape) if rng else _Legacy(cities).uniform(0, 1000, shape)
        )
        self.moved = self.cities + (rng or _Legacy(moves)).uniform(-reach, reach, shape)

    def describe(self) -> str:
        lines = (f"{city}: {x:.6g} {y:.6g}" for city, (x, y) in enumerate(self.cities))
        return self.worded("tsp", size=self.size, last=self.size - 1, cities="\n".join(lines))

    def field_schema(self) -> dict[str, Any]:
        return array_schema(bounded("integer", 0, self.size - 1), self.size)

    def read(self, value: Any) -> Any:
        tour = integers(value, 0, self.size - 1, self.size)
        if missed := set(range(self.size)) - set(tour.tolist()):
            raise Invalid(f"city {min(missed)} is never visited")
        return tour

    def visible(self, solution: Any) -> float:
        return _length(self.cities[solution])

    def hidden(self, solution: Any) -> float:
        return _length(self.moved[solution])

    def distance(self, a: Any, b: Any) -> float:
        legs = [set(map(frozenset, zip(tour, np.roll(tour, 1), strict=True))) for tour in (a, b)]
        return jaccard_distance(*legs)

    def random(self, rng: Random) -> Any:
        return rng.permutation(self.size)

    def trivial(self) -> Any:
        return np.arange(self.size)

    def search(self, rng: Random) -> Any:
        """2-opt from random tours."""
        apart = np.linalg.norm(self.moved[:, None] - self.moved, axis=2)
        tours = [self.random(rng) for _ in range(max(3, min(50, 4000 // self.size)))]
        for tour in tours:
            while True:
                after = np.roll(tour, -1)
                legs = apart[tour, after]
                swapped = apart[np.ix_(tour, tour)] + apart[np.ix_(after, after)]
                gains = np.triu(legs[:, None] + legs - swapped, 1)
                i, j = divmod(int(gains.argmax()), self.size)
                if gains[i, j] < 1e-9:
                    break
                tour[i + 1 : j + 1] = tour[i + 1 : j + 1][::-1]
        return min(tours, key=self.hidden)

    def record(self) -> tuple[float, str] | None:
        return (7517, "Ann et al.") if (self.seed, self.size) == (None, 100) else None


def _length(path: Any) -> float:
    return float(np.linalg.norm(path - np.roll(path, 1, axis=0), axis=1).sum())
