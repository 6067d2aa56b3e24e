"""Intervals for a few training runs that are each tested on the same problems.

An interval over seeds alone would shrink to nothing where all runs learn the same, though other
problems would give another figure. These add the variances of both, with Satterthwaite's degrees
of freedom. The noise of single replies is in both parts, so they err on the wide side.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from sotlab.stats.bootstrap import Interval


def crossed_mean(values: NDArray[np.float64]) -> Interval:
    """The mean of values [seeds, problems], less any problem with a NaN. `n` counts the seeds."""
    values = values[:, ~np.isnan(values).any(0)]
    seeds, problems = values.shape
    if problems == 0:
        return Interval(None, None, None, 0)
    mean = float(values.mean())
    margins = [means for means in (values.mean(1), values.mean(0)) if len(means) > 1]
    variances = np.array([means.var(ddof=1) / len(means) for means in margins])
    if problems < 2 or variances.sum() < 1e-24:
        return Interval(mean, None, None, seeds)
    freedoms = np.array([len(means) - 1 for means in margins])
    student = stats.t(variances.sum() ** 2 / (variances**2 / freedoms).sum())
    error = float(np.sqrt(variances.sum()))
    reach = float(student.ppf(0.975)) * error
    return Interval(
        mean, mean - reach, mean + reach, seeds, float(2 * student.sf(abs(mean) / error))
    )


def crossed_ratio(above: NDArray[np.float64], below: NDArray[np.float64]) -> Interval:
    """The ratio of two such means, by the delta method. It has no value unless `below` is positive.

    below: [seeds, problems], or [1, problems] if no training enters it.
    """
    is_whole = ~np.isnan(above + below).any(0)
    above, below = above[:, is_whole], below[:, is_whole]
    if not is_whole.any() or below.mean() <= 0:
        return Interval(None, None, None, 0)
    ratio = above.mean() / below.mean()
    # To first order, the ratio varies as the mean of these values does.
    return crossed_mean(ratio + (above - ratio * below) / below.mean())
