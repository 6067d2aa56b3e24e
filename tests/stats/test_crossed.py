import numpy as np
import pytest
from scipy import stats

from sotlab.stats.crossed import crossed_mean, crossed_ratio


def test_runs_that_agree_get_the_interval_of_their_problems():
    scores = np.array([0.0, 1, 1, 0, 1, np.nan])
    interval = crossed_mean(np.array([scores] * 3))
    expected = stats.ttest_1samp(scores[:-1], 0).confidence_interval()
    assert (interval.low, interval.high, interval.n) == pytest.approx((*expected, 3))


def test_problems_that_agree_get_the_interval_of_their_runs():
    interval = crossed_mean(np.array([[0.2] * 9, [0.5] * 9, [0.6] * 9]))
    expected = stats.ttest_1samp([0.2, 0.5, 0.6], 0).confidence_interval()
    assert (interval.low, interval.high) == pytest.approx(tuple(expected))


def test_a_ratio_s_interval_covers_the_truth_when_runs_and_problems_both_vary():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(300):
        gap = rng.normal(0.4, 0.3, (1, 100))
        gain = 0.5 * gap + rng.normal(0, 0.02, (3, 1)) + rng.normal(0, 0.2, (1, 100))
        interval = crossed_ratio(gain + rng.normal(0, 0.1, (3, 100)), gap)
        covered += interval.low < 0.5 < interval.high
    assert 0.92 < covered / 300 < 0.99


def test_no_gap_gives_no_ratio():
    assert crossed_ratio(np.ones((3, 4)), np.zeros((1, 4))).estimate is None
