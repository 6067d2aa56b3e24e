import numpy as np
import pytest

from sotlab.stats.matching import at_matched_skill, doubt_about_match


def ladder(extra, seed=0, items=400, skills=((0.9, 0.7), (0.7, 0.5), (0.5, 0.3), (0.3, 0.1))):
    """Each player's pair keeps half of its skill. The first also loses `extra`."""
    rng = np.random.default_rng(seed)

    def player(skill, loss):
        solo, alone = rng.random((2, items)) < skill
        return [solo, (rng.random(items) < skill / 2) - loss - alone]

    return [np.column_stack([*player(a, extra), *player(b, 0.0)]) for a, b in skills]


def test_a_gap_that_only_follows_skill_vanishes_and_a_real_one_stays():
    raw = np.mean([(own[:, 1] - own[:, 3]).mean() for own in ladder(0.0)])
    assert raw == pytest.approx(-0.1, abs=0.04)
    found = [at_matched_skill(ladder(0.0, seed)) for seed in range(10)]
    assert sum(own.low < 0 < own.high for own in found) >= 9
    real = at_matched_skill(ladder(0.2))
    assert real.low < -0.2 < real.high < 0


def test_it_says_when_there_is_nothing_to_match_on():
    assert not doubt_about_match(ladder(0.0))
    assert "meet at no" in doubt_about_match(ladder(0.0, skills=((0.9, 0.2), (0.8, 0.1))))
    close = ((0.6, 0.45), (0.55, 0.43), (0.5, 0.41))
    assert all(doubt_about_match(ladder(0.0, seed, 60, close)) for seed in range(50))
    flat = [np.tile([1.0, 0.5, 0.0, 0.0], (5, 1))] * 2
    assert at_matched_skill(flat).estimate is None
    assert at_matched_skill([own[:1] for own in flat]).estimate is None
    assert at_matched_skill([np.empty((0, 4)), flat[0]]).n == 0
    assert at_matched_skill([np.tile([0.0, 0.5, 0.0, 0.25], (5, 1))] * 2).estimate == 0.25
