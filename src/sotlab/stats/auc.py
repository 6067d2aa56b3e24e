"""The area under the ROC curve, with an interval that counts problems and not examples."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import stats

_UPPER = 0.975


@dataclass(frozen=True)
class Auc:
    """How often a positive example scores above a negative one. A tie counts as half."""

    value: float
    influence: NDArray[Any]
    """Each problem's part in its error, as in Obuchowski's clustered form of DeLong's variance."""
    problems: int
    """The number of problems on the side that has fewer."""

    @classmethod
    def of(cls, scores: NDArray[Any], is_positive: NDArray[np.bool_], groups: NDArray[Any]) -> Self:
        """The AUC of examples of both sides. `groups` names each one's problem."""
        problem = np.unique(groups, return_inverse=True)[1]
        positives, negatives = is_positive.sum(), (~is_positive).sum()
        # An example's rank among all, less its rank on its side, counts the others that it beats.
        ranks = stats.rankdata(scores)
        beats = (ranks[is_positive] - stats.rankdata(scores[is_positive])) / negatives
        is_beaten = 1 - (ranks[~is_positive] - stats.rankdata(scores[~is_positive])) / positives
        value, parts = float(beats.mean()), np.zeros(len(scores))
        parts[is_positive] = (beats - value) / positives
        parts[~is_positive] = (is_beaten - value) / negatives
        fewer = min(len(set(problem[side])) for side in (is_positive, ~is_positive))
        return cls(value, np.bincount(problem, parts), fewer)

    def interval(self) -> tuple[float, float]:
        """A 95% interval: Clopper and Pearson's, at Korn and Graubard's effective sample size."""
        if self.problems < 2:
            return 0.0, 1.0
        # With a perfect score no error shows, and each problem counts as one trial.
        size = float(self.problems)
        if (margin := self._margin(self.influence)) > 1e-9:
            size = self.value * (1 - self.value) * (stats.norm.ppf(_UPPER) / margin) ** 2
        wins, losses = size * self.value, size * (1 - self.value)
        low = stats.beta.ppf(1 - _UPPER, wins, losses + 1) if wins else 0
        high = stats.beta.ppf(_UPPER, wins + 1, losses) if losses else 1
        return float(low), float(high)

    def is_above(self, other: "Auc") -> bool:
        """Whether the 95% interval of its lead over other scores of these examples is above 0."""
        if self.interval()[0] <= 0.5:
            return False
        return self.value - other.value > self._margin(self.influence - other.influence) + 1e-9

    def _margin(self, influence: NDArray[Any]) -> float:
        variance = np.square(influence).sum() * self.problems / (self.problems - 1)
        return float(stats.t.ppf(_UPPER, self.problems - 1) * np.sqrt(variance))
