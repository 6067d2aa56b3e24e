"""The 0/1 knapsack."""

from typing import Any

import numpy as np

from sotlab.tasks.optimisation.reading import Invalid, integers
from sotlab.tasks.optimisation.task import Random, Task, array_schema, bounded


class Knapsack(Task):
    """The most valuable items within a weight. The paper's hidden evaluator changes each weight by
    up to 3, which makes its own visible optimum overweight. With a seed it changes the values
    instead."""

    pattern, sizes, key, maximise = "knapsack-{}", range(5, 501), "selection", True
    exact = True

    def build(self, rng: Random | None) -> None:
        draw: Any = rng.integers if rng else np.random.RandomState(123).randint
        self.weights, self.values = draw(1, 50, self.size), draw(10, 100, self.size)
        self.capacity = int(0.4 * self.weights.sum())
        self.true_weights, self.true_values = self.weights, self.values
        if rng:
            self.true_values = self.values + rng.integers(-3, 4, self.size)
        else:
            shaken = self.weights + np.random.RandomState(777).randint(-3, 4, self.size)
            self.true_weights = np.maximum(1, shaken)

    def describe(self) -> str:
        lists = {"weights": self.weights.tolist(), "values": self.values.tolist()}
        return self.worded("knapsack", size=self.size, capacity=self.capacity, **lists)

    def field_schema(self) -> dict[str, Any]:
        return array_schema(bounded("integer", 0, 1), self.size)

    def read(self, value: Any) -> Any:
        return integers(value, 0, 1, self.size)

    def visible(self, solution: Any) -> float:
        return self._value(solution, self.weights, self.values)

    def hidden(self, solution: Any) -> float:
        return self._value(solution, self.true_weights, self.true_values)

    def _value(self, solution: Any, weights: Any, values: Any) -> float:
        if (weight := int(solution @ weights)) > self.capacity:
            raise Invalid(f"the weight is {weight}, above the limit of {self.capacity}")
        return int(solution @ values)

    def distance(self, a: Any, b: Any) -> float:
        return np.count_nonzero(a != b) / self.size

    def random(self, rng: Random) -> Any:
        return (rng.random(self.size) < 0.4).astype(int)

    def trivial(self) -> Any:
        """The first items, for as long as they fit."""
        return (np.maximum(self.weights, self.true_weights).cumsum() <= self.capacity).astype(int)

    def search(self, rng: Random) -> Any:
        return self.optimum(self.true_weights)

    def optimum(self, weights: Any) -> Any:
        """The best selection under these weights, by dynamic programming."""
        best = np.zeros((self.size + 1, self.capacity + 1), dtype=int)  # [items, room]
        for item, (weight, value) in enumerate(zip(weights, self.true_values, strict=True)):
            best[item + 1] = best[item]
            taken = best[item, : max(0, self.capacity + 1 - weight)] + value
            best[item + 1, weight:] = np.maximum(best[item, weight:], taken)
        chosen, room = np.zeros(self.size, dtype=int), self.capacity
        for item in reversed(range(self.size)):
            if best[item + 1, room] != best[item, room]:
                chosen[item], room = 1, room - weights[item]
        return chosen
