"""The cluster bootstrap. Replies to one problem are not independent, so problems are resampled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

Bounds = tuple[float, float]
_RESAMPLES = 4000
_BATCH = 250
_FEW_VALUES = 4
_FEW_CLUSTERS = 5


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval, from `n` clusters. None where the data give none."""

    estimate: float | None
    low: float | None
    high: float | None
    n: int
    p: float | None = None
    """The two-sided p-value against zero."""

    @property
    def text(self) -> str:
        """The estimate and its interval, for a table's cell."""
        if self.estimate is None:
            return "no data"
        ends = "" if self.low is None else f" [{self.low:z.2f},\u00a0{self.high:z.2f}]"
        return f"{self.estimate:z.2f}{ends}"


@dataclass(frozen=True)
class Difference:
    """An arm minus its control, with the level of each."""

    interval: Interval
    level: float | None
    control_level: float | None

    @property
    def levels(self) -> tuple[float | None, float | None]:
        """The arm's level, and then its control's."""
        return self.level, self.control_level


def cluster_mean(
    values: ArrayLike, clusters: Sequence[Any], bounds: Bounds | None = None
) -> Interval:
    """The mean over clusters, each weighted equally. NaN is missing, never zero.

    Give `bounds` for an outcome with a known range, such as (0, 1) for a rate.
    """
    return _bootstrap(np.array(list(_means(values, clusters).values())), bounds)


def paired_difference(
    values: ArrayLike,
    clusters: Sequence[Any],
    control_values: ArrayLike,
    control_clusters: Sequence[Any],
    bounds: Bounds | None = None,
) -> Difference:
    """An arm minus its control, over the clusters that have a value in both."""
    arm, control = _means(values, clusters), _means(control_values, control_clusters)
    pairs = np.array([(mean, control[key]) for key, mean in arm.items() if key in control])
    if not len(pairs):
        return Difference(_bootstrap(pairs, None), None, None)
    widest = (bounds[0] - bounds[1], bounds[1] - bounds[0]) if bounds else None
    level, control_level = pairs.mean(axis=0).tolist()
    differences = pairs[:, 0] - pairs[:, 1]
    interval = _bootstrap(differences, widest)
    return Difference(
        interval if bounds else _at_least_student(interval, differences), level, control_level
    )


def unpaired_difference(
    values: ArrayLike,
    clusters: Sequence[Any],
    control_values: ArrayLike,
    control_clusters: Sequence[Any],
    bounds: Bounds | None = None,
) -> Difference:
    """An arm minus its control, where each has clusters of its own."""
    sides = [_means(values, clusters), _means(control_values, control_clusters)]
    if not all(sides):
        return Difference(Interval(None, None, None, 0), None, None)
    groups = [np.array(list(side.values()))[:, None] for side in sides]
    interval = bootstrap_by_group(groups, lambda means: means[:, 0, 0] - means[:, 1, 0])
    return Difference(interval, float(groups[0].mean()), float(groups[1].mean()))


def _means(values: ArrayLike, clusters: Sequence[Any]) -> dict[Any, float]:
    """Each cluster's mean, over its values that are not missing."""
    grouped: dict[Any, list[float]] = {}
    for value, cluster in zip(np.asarray(values, dtype=float), clusters, strict=True):
        if not np.isnan(value):
            grouped.setdefault(cluster, []).append(value)
    return {cluster: sum(members) / len(members) for cluster, members in grouped.items()}


def _bootstrap(means: NDArray[np.float64], bounds: Bounds | None) -> Interval:
    """The mean of the clusters' means, with its interval."""
    n = len(means)
    if n == 0:
        return Interval(None, None, None, 0)
    estimate = float(means.mean())
    if n == 1 or (bounds is None and np.ptp(means) == 0):
        return Interval(estimate, None, None, n)
    # Resampling never draws a value that it has not seen, so 0 of 30 would give [0, 0]. One
    # imagined cluster at each bound keeps rare events honest, and fades as n grows. Means that
    # take many values have shown their spread, and the bounds would only swamp it.
    imagined = bounds if bounds and len(np.unique(means)) <= _FEW_VALUES else ()
    if n <= _FEW_CLUSTERS and not imagined:
        return replace(_student(estimate, float(means.std()) / n**0.5, n, bounds), p=None)
    # Sorted, so that the order of the clusters cannot change the interval.
    pool = np.sort(np.concatenate([means, imagined]))
    random = np.random.default_rng(0)
    draws = (
        random.integers(len(pool), size=(_BATCH, len(pool))) for _ in range(_RESAMPLES // _BATCH)
    )
    return _percentiles(estimate, np.concatenate([pool[drawn].mean(1) for drawn in draws]), n)


def _at_least_student(interval: Interval, differences: NDArray[np.float64]) -> Interval:
    """The interval, widened to hold Student's. An outlier skews percentiles away from zero."""
    if interval.estimate is None or interval.low is None or interval.high is None:
        return interval
    student = _student(interval.estimate, float(differences.std()) / interval.n**0.5, interval.n)
    ends = [
        end for end in (interval.low, interval.high, student.low, student.high) if end is not None
    ]
    return replace(interval, low=min(ends), high=max(ends))


def bootstrap_sums(
    per_cluster: NDArray[np.float64], statistic: Callable[[Any], Any]
) -> list[Interval]:
    """Intervals for any statistics of sums over clusters, such as ratios or regressions.

    per_cluster: [clusters, ...]. `statistic` takes sums [draws, ...] to values [draws, k], with
    NaN where a draw leaves one undefined.
    """
    n, random = len(per_cluster), np.random.default_rng(0)
    estimates = statistic(per_cluster.sum(0)[None])[0]
    if n < 2:
        return [Interval(None if np.isnan(e) else float(e), None, None, n) for e in estimates]
    # A resample is how many times each cluster is drawn, so its sums are one matrix product.
    batches = (random.multinomial(n, [1 / n] * n, _BATCH) for _ in range(_RESAMPLES // _BATCH))
    draws = np.concatenate([statistic(np.tensordot(times, per_cluster, 1)) for times in batches])
    return [_tested(estimate, draws[:, k], n) for k, estimate in enumerate(estimates.tolist())]


def bootstrap_by_group(
    groups: Sequence[NDArray[np.float64]], statistic: Callable[[Any], Any]
) -> Interval:
    """An interval for a statistic of each group's means, resampling within each group.

    groups: each [clusters, k]. `statistic` takes means [draws, groups, k] to values [draws].
    """
    n, random = sum(map(len, groups)), np.random.default_rng(0)
    estimate = float(statistic(np.array([[group.mean(0) for group in groups]]))[0])
    if min(map(len, groups)) < 2:
        return Interval(estimate, None, None, n)

    def resampled(group: NDArray[np.float64]) -> NDArray[np.float64]:
        size = len(group)
        # Drawing one fewer than there are gives the mean its unbiased variance.
        return random.multinomial(size - 1, [1 / size] * size, _BATCH) @ group / (size - 1)

    batches = (np.stack(list(map(resampled, groups)), 1) for _ in range(_RESAMPLES // _BATCH))
    return _tested(estimate, np.concatenate(list(map(statistic, batches))), n)


def _tested(estimate: float, draws: NDArray[np.float64], n: int) -> Interval:
    """An interval and a p from a statistic's resamples. Neither if many are undefined."""
    defined = draws[~np.isnan(draws)]
    if np.isnan(estimate) or len(defined) < 0.95 * len(draws) or np.ptp(defined) < 1e-12:
        return Interval(None if np.isnan(estimate) else estimate, None, None, n)
    if n <= _FEW_CLUSTERS:
        return _student(estimate, float(defined.std()), n)
    # The share of resamples beyond zero, read as Student's t so that p agrees with the interval.
    tail = (min((defined <= 0).sum(), (defined >= 0).sum()) + 1) / (len(defined) + 1)
    t = stats.norm.ppf(min(tail, 0.5)) / np.sqrt(n / (n - 1))
    return replace(_percentiles(estimate, defined, n), p=float(2 * stats.t.cdf(t, n - 1)))


def _student(estimate: float, spread: float, n: int, bounds: Bounds | None = None) -> Interval:
    """Student's interval, from the spread of resamples.

    It is for few clusters: percentiles never leave their range, and the range of three misses the
    truth one time in four.
    """
    error = spread * np.sqrt(n / (n - 1))
    ends = estimate + error * stats.t.ppf([0.025, 0.975], n - 1)
    low, high = (np.clip(ends, *bounds) if bounds else ends).tolist()
    return Interval(estimate, low, high, n, float(2 * stats.t.sf(abs(estimate) / error, n - 1)))


def _percentiles(estimate: float, resampled: NDArray[np.float64], n: int) -> Interval:
    # Plain percentiles are too narrow for small n; widen them as Student's t widens the normal.
    tail = stats.norm.cdf(stats.t.ppf(0.025, n - 1) * np.sqrt(n / (n - 1)))
    low, high = np.quantile(resampled, [tail, 1 - tail])
    return Interval(estimate, min(float(low), estimate), max(float(high), estimate), n)
