"""Polynomials with coefficients of 1 and -1 that are flat on the unit circle."""

from typing import Any

import numpy as np

from sotlab.tasks.optimisation.reading import Invalid, integers
from sotlab.tasks.optimisation.task import Random, Task, array_schema

_POINTS, _PAPER_POINTS = 100, 100_000


class FlatPolynomial(Task):
    """The signs with the lowest peak. A seed fixes the first tenth, and the hidden evaluator looks
    at more points."""

    pattern, sizes, key = "flat-poly-deg{}", range(4, 501), "coefficients"
    maximise = False

    def build(self, rng: Random | None) -> None:
        self.count = self.size + 1
        self.fixed = rng.choice([-1, 1], -(-self.count // 10)) if rng else np.empty(0, dtype=int)
        self._points = _POINTS * self.count if rng else _PAPER_POINTS

    def describe(self) -> str:
        fixed = self.worded("fixed", signs=", ".join(map(str, self.fixed)))
        fields = {"size": self.size, "count": self.count, "fixed": fixed if len(self.fixed) else ""}
        return self.worded("polynomial", **fields)

    def field_schema(self) -> dict[str, Any]:
        begins = [{"const": sign} for sign in self.fixed.tolist()]
        return array_schema({"enum": [-1, 1]}, self.count) | (
            {"prefixItems": begins} if begins else {}
        )

    def read(self, value: Any) -> Any:
        if not (signs := integers(value, -1, 1, self.count)).all():
            raise Invalid("a coefficient is 0, and each must be 1 or -1")
        return signs

    def visible(self, solution: Any) -> float:
        if (solution[: len(self.fixed)] != self.fixed).any():
            raise Invalid(f"the coefficients do not begin {self.fixed.tolist()}")
        return float(self._moduli(solution, self._points).max())

    def hidden(self, solution: Any) -> float:
        self.visible(solution)
        moduli = self._moduli(solution, 5 * self._points)
        # The other half of the circle is the mirror image, so these are the 100 highest points.
        peaks = 2 * np.pi * np.argpartition(moduli, -50)[-50:] / (5 * self._points)
        near = np.exp(1j * (peaks[:, None] + np.linspace(-0.001, 0.001, 150)))
        refined = np.abs(np.polyval(solution[::-1], near)).max() / self.count**0.5
        return float(max(moduli.max(), refined))

    def _moduli(self, signs: Any, points: int) -> Any:
        return np.abs(np.fft.rfft(signs, points)) / self.count**0.5

    def distance(self, a: Any, b: Any) -> float:
        """The share of signs that differ, up to negation, reversal and z to -z unless some are
        fixed."""
        if len(self.fixed):
            return np.count_nonzero(a != b) / self.count
        alternating = (-1) ** np.arange(self.count)
        images = np.array([b, b[::-1], b * alternating, b[::-1] * alternating])
        return 1 - int(np.abs(images @ a).max()) / self.count

    def random(self, rng: Random) -> Any:
        return np.concatenate([self.fixed, rng.choice([-1, 1], self.count - len(self.fixed))])

    def trivial(self) -> Any:
        """The Rudin-Shapiro signs."""
        signs = np.array([(-1) ** (n & n >> 1).bit_count() for n in range(self.count)])
        return np.concatenate([self.fixed, signs[len(self.fixed) :]])

    def search(self, rng: Random) -> Any:
        """Single flips until none helps, from many starts."""
        flips = 1 - 2 * np.eye(self.count, dtype=int)[len(self.fixed) :]
        optima = []
        for _ in range(max(4, min(100, 400_000 // self.count**2))):
            signs, peak = self.random(rng), np.inf
            while (peaks := self._moduli(signs * flips, 16 * self.count).max(1)).min() < peak:
                signs, peak = signs * flips[peaks.argmin()], peaks.min()
            optima.append((peak, signs))
        return min(optima, key=lambda optimum: optimum[0])[1]
