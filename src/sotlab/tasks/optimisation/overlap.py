"""The paper's "Erdős" task, which is a circular autocorrelation, and Erdős's own problem."""

from typing import Any

import numpy as np
from scipy.optimize import minimize

from sotlab.tasks.optimisation.reading import Invalid, numbers
from sotlab.tasks.optimisation.task import Random, Task, array_schema, bounded

_MOST_VALUES = 10_000


class _Profile(Task):
    """A function given by its values. The size is their least number, and a seed fixes one above
    it."""

    sizes, key, maximise = range(2, 1001), "values", False
    wording: str

    def build(self, rng: Random | None) -> None:
        self.least = self.size + (int(rng.integers(self.size // 2 + 1)) if rng else 0)
        self.most = self.least if rng else _MOST_VALUES

    def describe(self) -> str:
        count = self.least if self.least == self.most else f"{self.least} to {self.most}"
        return self.worded(self.wording, count=count)

    def field_schema(self) -> dict[str, Any]:
        return array_schema(bounded("number", 0, 1), self.least, self.most)

    def read(self, value: Any) -> Any:
        if (values := numbers(value, 0, 1, self.least, self.most)).mean() < 1e-12:
            raise Invalid("the values are all 0")
        return values

    def random(self, rng: Random) -> Any:
        return rng.uniform(size=self.least)

    def trivial(self) -> Any:
        return np.full(self.least, 0.5)


def _scaled(values: Any) -> Any:
    return values * 0.5 / values.mean()


def _on_grid(values: Any, points: int, wraps: bool = True) -> Any:
    places = np.arange(len(values)) / len(values)
    return np.interp(np.arange(points) / points, places, values, period=1 if wraps else None)


class Autocorrelation(_Profile):
    """The profile with the least peak of circular autocorrelation. The constant one is all but
    optimal. The hidden evaluator uses finer grids. The paper's holds the last value where it should
    join the first, which a profile can exploit."""

    pattern, wording = "erdos-overlap-{}", "autocorrelation"

    def visible(self, solution: Any) -> float:
        return float(self._by_shift(solution, 1000)[1:].max())

    def hidden(self, solution: Any) -> float:
        coarse, fine = self._by_shift(solution, 10_000)[1:], self._by_shift(solution, 50_000)
        near = 1 + np.flatnonzero(coarse >= coarse.max() - 0.001)[:20]
        scanned = (5 * near[:, None] + np.arange(-50, 51)) % len(fine)
        return float(max(coarse.max(), fine[scanned].max()))

    def _by_shift(self, values: Any, points: int) -> Any:
        """The circular autocorrelation at each shift, by the Fourier transform."""
        power = np.abs(np.fft.rfft(_on_grid(_scaled(values), points, self.seed is not None))) ** 2
        return np.fft.irfft(power, points) / points

    def distance(self, a: Any, b: Any) -> float:
        """The mean gap between two profiles, up to scale, rotation and reflection."""
        points = len(a) if len(a) == len(b) <= 500 else 200
        first, second = (_scaled(_on_grid(profile, points) + 1e-300) for profile in (a, b))
        turns = (np.arange(points)[:, None] + np.arange(points)) % points
        gaps = (np.abs(first - image[turns]).mean(1).min() for image in (second, second[::-1]))
        return min(1.0, float(min(gaps)))

    def search(self, rng: Random) -> Any:
        return self.trivial()


class Overlap(_Profile):
    """Erdős's minimum overlap, for step functions. It is exact, so both evaluators agree."""

    pattern, wording = "erdos-min-overlap-true-{}", "overlap"

    def visible(self, solution: Any) -> float:
        if (steps := _scaled(solution)).max() > 1 + 1e-6:
            raise Invalid(f"at a mean of 0.5, a value is {steps.max():.4g}, which is above 1")
        return float(_overlaps(steps).max())

    def distance(self, a: Any, b: Any) -> float:
        """The mean gap between two step functions, up to reflection and to swapping h with 1 -
        h."""
        points = max(len(a), len(b))
        middles = (np.arange(points) + 0.5) / points
        first, second = (
            _scaled(profile)[(middles * len(profile)).astype(int)] for profile in (a, b)
        )
        images = (second, second[::-1], 1 - second, 1 - second[::-1])
        return min(1.0, *(float(np.abs(first - image).mean()) for image in images))

    def search(self, rng: Random) -> Any:
        """A solution on at most 64 steps, which are then spread over the number asked for."""
        count, candidates = min(self.least, 64), [self.trivial()]
        # The last variable is a bound on every overlap, which makes the minimax smooth.
        constraints = [
            {"type": "ineq", "fun": lambda x: x[-1] - _overlaps(x[:-1])},
            {"type": "eq", "fun": lambda x: x[:-1].mean() - 0.5},
        ]
        for _ in range(6):
            start, bounds = rng.uniform(0.2, 0.8, count + 1), [(0, 1)] * (count + 1)
            best = minimize(lambda x: x[-1], start, bounds=bounds, constraints=constraints).x[:-1]
            steps = best[np.arange(self.least) * count // self.least]
            centred = steps - steps.mean()
            candidates.append(0.5 + centred / max(1, 2 * np.abs(centred).max()))
        return min(candidates, key=self.visible)

    def record(self) -> tuple[float, str] | None:
        return (0.380924, "AlphaEvolve") if self.seed is None else None


def _overlaps(steps: Any) -> Any:
    return np.correlate(steps, 1 - steps, "full") * 2 / len(steps)
