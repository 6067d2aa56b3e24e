import numpy as np
import pytest

from sotlab.stats.seeds import first_crossing, mean_height, seed_mean


def test_an_interval_over_three_seeds_covers_the_truth_95_times_in_100():
    draws = np.random.default_rng(0).normal(0.3, 0.05, size=(600, 3))
    covered = [found.low <= 0.3 <= found.high for found in map(seed_mean, draws)]
    assert 0.92 < np.mean(covered) < 0.98


def test_one_seed_or_equal_seeds_give_no_interval():
    for values in ([0.4], [0.4, 0.4, np.nan]):
        found = seed_mean(values)
        assert (found.estimate, found.low, found.high) == (0.4, None, None)
    assert seed_mean([np.nan]).estimate is None


def test_a_curve_s_summaries_mind_uneven_steps():
    x, y = [0, 10, 40], [0.0, 0.4, 0.4]
    assert mean_height(x, y, 40) == pytest.approx((2 + 12) / 40)
    assert mean_height(x, y, 5) == pytest.approx(0.1)
    assert [first_crossing(x, y, level) for level in (0, 0.1, 0.4, 0.5)] == [0, 2.5, 10, None]
