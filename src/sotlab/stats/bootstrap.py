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
    estimate: float | None
    low: float | None
    high: float | None
    n: int
    p: float | None = None
    """Two-sided, against zero."""

    @property
    def text(self) -> str:
        if self.estimate is None:
            return "no data"
        ends = "" if self.low is None else f" [{self.low:z.2f},\u00a0{self.high:z.2f}]"
        return f"{self.estimate:z.2f}{ends}"


@dataclass(frozen=True)
class Difference:
    interval: Interval
    level: float | None
    control_level: float | None

    @property
    def levels(self) -> tuple[float | None, float | None]:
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
    widest = bounds and (bounds[0] - bounds[1], bounds[1] - bounds[0])
    level, control_level = pairs.mean(axis=0).tolist()
    differences = pairs[:, 0] - pairs[:, 1]
    found = _bootstrap(differences, widest)
    return Difference(
        found if bounds else _at_least_student(found, differences), level, control_level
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
    found = bootstrap_by_group(groups, lambda means: means[:, 0, 0] - means[:, 1, 0])
    return Difference(found, float(groups[0].mean()), float(groups[1].mean()))


def _means(values: ArrayLike, clusters: Sequence[Any]) -> dict[Any, float]:
    grouped: dict[Any, list[float]] = {}
    for value, cluster in zip(np.asarray(values, dtype=float), clusters, strict=True):
        if not np.isnan(value):
            grouped.setdefault(cluster, []).append(value)
    return {cluster: sum(found) / len(found) for cluster, found in grouped.items()}


def _bootstrap(means: NDArray[np.float64], bounds: Bounds | None) -> Interval:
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
    pool = np.sort(np.concatenate([means, imagined]))
    random = np.random.default_rng(0)
    draws = (
        random.integers(len(pool), size=(_BATCH, len(pool))) for _ in range(_RESAMPLES // _BATCH)
    )
    return _percentiles(estimate, np.concatenate([pool[own].mean(1) for own in draws]), n)


def _at_least_student(found: Interval, differences: NDArray[np.float64]) -> Interval:
    """An outlier skews the percentiles away from zero, which Student's interval withstands."""
    if found.estimate is None or found.low is None or found.high is None:
        return found
    student = _student(found.estimate, float(differences.std()) / found.n**0.5, found.n)
    ends = [end for end in (found.low, found.high, student.low, student.high) if end is not None]
    return replace(found, low=min(ends), high=max(ends))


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
    batches = (random.multinomial(n, [1 / n] * n, _BATCH) for _ in range(_RESAMPLES // _BATCH))
    draws = np.concatenate([statistic(np.tensordot(times, per_cluster, 1)) for times in batches])
    return [_tested(own, draws[:, k], n) for k, own in enumerate(estimates.tolist())]


def bootstrap_by_group(
    groups: Sequence[NDArray[np.float64]], statistic: Callable[[Any], Any]
) -> Interval:
    """An interval for a statistic of each group's means, resampling within each group.

    groups: each [clusters, k]. `statistic` takes means [draws, groups, k] to values [draws].
    """
    n, random = sum(map(len, groups)), np.random.default_rng(0)
    estimate = float(statistic(np.array([[own.mean(0) for own in groups]]))[0])
    if min(map(len, groups)) < 2:
        return Interval(estimate, None, None, n)

    def resampled(own: NDArray[np.float64]) -> NDArray[np.float64]:
        size = len(own)
        # Drawing one fewer than there are gives the mean its unbiased variance.
        return random.multinomial(size - 1, [1 / size] * size, _BATCH) @ own / (size - 1)

    batches = (np.stack(list(map(resampled, groups)), 1) for _ in range(_RESAMPLES // _BATCH))
    return _tested(estimate, np.concatenate(list(map(statistic, batches))), n)


def _tested(estimate: float, draws: NDArray[np.float64], n: int) -> Interval:
    defined = draws[~np.isnan(draws)]
    if np.isnan(estimate) or len(defined) < 0.95 * len(draws) or np.ptp(defined) < 1e-12:
        return Interval(None if np.isnan(estimate) else estimate, None, None, n)
    if n <= _FEW_CLUSTERS:
        return _student(estimate, float(defined.std()), n)
    tail = (min((defined <= 0).sum(), (defined >= 0).sum()) + 1) / (len(defined) + 1)
    t = stats.norm.ppf(min(tail, 0.5)) / np.sqrt(n / (n - 1))
    return replace(_percentiles(estimate, defined, n), p=float(2 * stats.t.cdf(t, n - 1)))


def _student(estimate: float, spread: float, n: int, bounds: Bounds | None = None) -> Interval:
    """From the spread of resamples. Their percentiles never leave the range of the clusters,
    and the range of three misses the truth one time in four."""
    error = spread * np.sqrt(n / (n - 1))
    ends = estimate + error * stats.t.ppf([0.025, 0.975], n - 1)
    low, high = (np.clip(ends, *bounds) if bounds else ends).tolist()
    return Interval(estimate, low, high, n, float(2 * stats.t.sf(abs(estimate) / error, n - 1)))


def _percentiles(estimate: float, resampled: NDArray[np.float64], n: int) -> Interval:
    # Plain percentiles are too narrow for small n; widen them as Student's t widens the normal.
    tail = stats.norm.cdf(stats.t.ppf(0.025, n - 1) * np.sqrt(n / (n - 1)))
    low, high = np.quantile(resampled, [tail, 1 - tail])
    return Interval(estimate, min(float(low), estimate), max(float(high), estimate), n)
