"""Prediction-powered estimates: what a better labeller would have found on all traces.

A cheap judge labels every trace, and a better labeller a random few. Each trace's outcome becomes
a prediction from the judge, and each audited one also gets its error, times the number of traces
that it stands for. A difference or regression on those outcomes is unbiased, whatever the judge's
bias (Angelopoulos et al., arXiv 2311.01453).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
import pandas as pd
from scipy import stats

from sotlab.stats.bootstrap import Interval

AUDITED = "audited_"
"""Starts the column with the better labeller's value of an outcome. NaN outside the audit."""
FEWEST_PROBLEMS = 10
"""With fewer audited, the judge's errors have not shown their spread, and there is no interval."""


@dataclass(frozen=True)
class Corrected:
    """An estimate that an audit has corrected for the judge's errors."""

    interval: Interval
    outcomes: pd.Series
    """Each trace's corrected outcome. Their mean over an arm is its corrected level."""
    audited: int
    """The number of traces that the better labeller read."""
    traces: int
    """The number that the judge read."""
    audit_share: float
    """Of the estimate's variance, the part that a larger audit would shrink."""

    def traces_for(self, width: float) -> int | None:
        """How many to audit for an interval of that width. None if all would be too few."""
        if self.interval.low is None or self.interval.high is None:
            return None
        # Variances are shares of today's, and only the audit's part falls as the audit grows.
        wanted = (width / (self.interval.high - self.interval.low)) ** 2
        room = wanted - (1 - self.audit_share)
        needed = ceil(self.audited * self.audit_share / room) if room > 0 else None
        return needed if needed is not None and needed <= self.traces else None


def prediction_powered(
    rows: pd.DataFrame,
    outcome: str,
    arm: str,
    cluster: str,
    estimator: Callable[[pd.Series], Interval],
) -> Corrected | None:
    """The estimator's result for the better labeller. None unless every arm has audited traces.

    `estimator` takes an outcome for each row, is linear in it, and clusters its interval.
    """
    if AUDITED + outcome not in rows:
        return None
    judged, better = rows[outcome].astype(float), rows[AUDITED + outcome].astype(float)
    is_judged = judged.notna()
    is_audited = is_judged & better.notna()
    by_arm = is_audited[is_judged].groupby(rows[arm]).sum()
    if by_arm.empty or by_arm.min() < 2:
        return None
    predicted, outcomes = judged.copy(), judged.copy()
    for _, group in rows[is_judged].groupby(arm):
        weights = _weights(is_audited[group.index], group[cluster])
        predicted[group.index] = line = _fitted(judged[group.index], better, weights)
        # An audited trace adds its error, for itself and for the traces that it stands for.
        outcomes[group.index] = line + (weights * (better[group.index] - line)).fillna(0)
    powered, without_audit = estimator(outcomes), estimator(predicted)
    audited, traces = int(is_audited.sum()), int(is_judged.sum())
    problems = int(rows[cluster][is_audited].groupby(rows[arm]).nunique().min())
    if powered.estimate is None or problems < FEWEST_PROBLEMS:
        return Corrected(
            replace(powered, low=None, high=None, p=None), outcomes, audited, traces, 1
        )
    # A small audit may meet no error at all. One imagined error in each arm keeps that honest.
    error_size = 1 if judged.dropna().between(0, 1).all() else better.var()
    unseen = (1 - audited / traces) * error_size * float((1 / by_arm**2).sum())
    # Fitting the line has used up two degrees of freedom.
    variance = _variance(powered) * problems / (problems - 2) + unseen
    if not variance > 0:
        return Corrected(powered, outcomes, audited, traces, 0)
    student = stats.t(problems - 2)
    reach = float(student.ppf(0.975) * variance**0.5)
    p = float(2 * student.sf(abs(powered.estimate) / variance**0.5))
    interval = Interval(
        powered.estimate, powered.estimate - reach, powered.estimate + reach, powered.n, p
    )
    share = max(0, 1 - _variance(without_audit) / variance)
    return Corrected(interval, outcomes, audited, traces, share)


def _weights(is_audited: pd.Series, clusters: pd.Series) -> pd.Series:
    """How many of an arm's traces each audited trace stands for.

    Problems are drawn first, and then traces within them.
    """
    in_problem = is_audited.groupby(clusters)
    problems = in_problem.any()
    weights = in_problem.transform("size") / in_problem.transform("sum") / problems.mean()
    return weights.where(is_audited, 0)


def _fitted(judged: pd.Series, better: pd.Series, weights: pd.Series) -> pd.Series:
    """The better label as a line in the judge's, so that a useless judge costs no precision."""
    audited = weights.index[weights > 0]
    x, y, weight = judged[audited], better[audited], weights[audited]
    covariance = np.cov(x, y, aweights=weight)
    slope = np.clip(covariance[0, 1] / covariance[0, 0], 0, 1) if x.nunique() > 1 else 1
    return slope * judged + np.average(y - slope * x, weights=weight)


def _variance(interval: Interval) -> float:
    """The variance of an estimate, read back from its 95% interval."""
    if interval.low is None or interval.high is None:
        return 0
    return float(((interval.high - interval.low) / 2 / stats.t.ppf(0.975, interval.n - 1)) ** 2)
