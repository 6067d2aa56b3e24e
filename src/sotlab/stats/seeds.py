"""Intervals over training seeds, and summaries of a learning curve."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from sotlab.stats.bootstrap import Interval


def seed_mean(values: ArrayLike) -> Interval:
    """The mean over seeds with Student's t interval. A bootstrap could never leave their range."""
    by_seed = np.asarray(values, dtype=float)
    by_seed = by_seed[~np.isnan(by_seed)]
    if len(by_seed) < 2 or np.ptp(by_seed) < 1e-12:
        return Interval(float(by_seed.mean()) if len(by_seed) else None, None, None, len(by_seed))
    test = stats.ttest_1samp(by_seed, 0)
    low, high = test.confidence_interval()
    return Interval(
        float(by_seed.mean()), float(low), float(high), len(by_seed), float(test.pvalue)
    )


def mean_height(x: ArrayLike, y: ArrayLike, until: float) -> float:
    """The area under a curve up to `until`, divided by its width."""
    xs, ys = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
    cut = np.append(xs[xs < until], until)
    return float(np.trapezoid(np.interp(cut, xs, ys), cut) / (until - xs[0]))


def first_crossing(x: ArrayLike, y: ArrayLike, level: float) -> float | None:
    """Where the curve, drawn in straight lines, first reaches `level`."""
    xs, ys = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
    if not (ys >= level).any():
        return None
    at = int(np.argmax(ys >= level))
    return float(np.interp(level, ys[at - 1 : at + 1], xs[at - 1 : at + 1]) if at else xs[0])
