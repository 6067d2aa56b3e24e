import numpy as np
import pandas as pd
import pytest

from sotlab.stats import bootstrap
from sotlab.stats.bootstrap import bootstrap_by_group, cluster_mean, paired_difference
from sotlab.stats.contrasts import RATE, Arms, Outcome


@pytest.fixture
def few_resamples(monkeypatch):
    monkeypatch.setattr(bootstrap, "_RESAMPLES", 500)


def coverage(intervals, truth):
    return np.mean([interval.low <= truth <= interval.high for interval in intervals])


def test_intervals_cover_95_percent_when_replies_cluster(few_resamples):
    random, clusters = np.random.default_rng(0), np.repeat(np.arange(20), 8)
    samples = [random.normal(size=20)[clusters] + random.normal(0, 0.3, 160) for _ in range(300)]
    assert 0.92 <= coverage([cluster_mean(values, clusters) for values in samples], 0) <= 0.98


@pytest.mark.parametrize("n", [2, 3, 5])
@pytest.mark.parametrize(
    "interval_of",
    [
        lambda values: cluster_mean(values, range(len(values))),
        lambda values: bootstrap.bootstrap_sums(values[:, None], lambda sums: sums)[0],
        lambda values: bootstrap_by_group([values[:, None]], lambda means: means[:, 0, 0]),
    ],
    ids=["mean", "sums", "groups"],
)
def test_a_handful_of_clusters_is_covered_too(few_resamples, interval_of, n):
    samples = np.random.default_rng(0).normal(size=(300, n))
    assert 0.92 <= coverage(map(interval_of, samples), 0) <= 0.99


def test_a_handful_of_rates_stays_within_its_bounds():
    found = cluster_mean([0, 0.01, 0.02, 0.03, 0.9], range(5), RATE)
    assert found.low == 0 and found.high == pytest.approx(0.684, abs=0.001)


@pytest.mark.parametrize("rate", [0.03, 0.1, 0.5])
def test_rare_events_are_covered_too(few_resamples, rate):
    samples = np.random.default_rng(0).random((200, 24)) < rate
    assert coverage([cluster_mean(values, range(24), RATE) for values in samples], rate) >= 0.93


def test_two_arms_of_one_distribution_rarely_differ(few_resamples):
    samples = np.random.default_rng(0).random((200, 2, 24)) < 0.3
    found = [paired_difference(a, range(24), b, range(24), RATE).interval for a, b in samples]
    assert coverage(found, 0) >= 0.93


def test_nothing_seen_is_not_certainty():
    none_of_thirty = cluster_mean([0] * 30, range(30), RATE)
    assert (none_of_thirty.estimate, none_of_thirty.low) == (0, 0)
    assert 0.08 < none_of_thirty.high < 0.15
    assert cluster_mean([0] * 30, range(30)).high is None
    assert cluster_mean([1, 0], ["one", "one"], RATE).high is None
    assert cluster_mean([np.nan], [0]).estimate is None


def test_a_small_steady_gain_in_a_bounded_outcome_is_seen():
    gains = np.linspace(0.05, 0.07, 24)
    assert paired_difference(gains, range(24), [0] * 24, range(24), RATE).interval.low > 0.05


def test_pairing_removes_the_difference_between_problems():
    random = np.random.default_rng(0)
    control = random.normal(0, 10, 30)
    arm = control + random.normal(1, 0.1, 30)
    found = paired_difference(arm[::-1], range(29, -1, -1), control, range(30)).interval
    assert 0.9 < found.low < found.estimate < found.high < 1.1


def test_a_failed_call_is_counted_and_is_not_a_zero():
    rows = [("a", 1, 1, False), ("a", 2, 0, True), ("b", 1, 0, False), ("b", 2, 1, False)]
    replies = pd.DataFrame(rows, columns=["arm", "problem", "won", "failed"])
    arms = Arms(replies.assign(truncated=True, unparseable=False), "problem", "puzzle")
    finding = arms.contrast("wins", Outcome("won", "Wins"), "a", "b")
    assert (finding.estimate, finding.level, finding.control_level, finding.n) == (1, 1, 0, 1)
    assert finding.counts == {"replies": 4, "failed": 1, "truncated": 4, "unparseable": 0}


def test_resampling_within_tasks_covers_the_mean_of_unlike_tasks():
    rng = np.random.default_rng(0)
    found = [
        bootstrap_by_group(
            [rng.normal(0, 1, (6, 1)), rng.normal(10, 1, (9, 1))], lambda means: means.mean((1, 2))
        )
        for _ in range(120)
    ]
    assert 0.9 <= np.mean([own.low <= 5 <= own.high for own in found]) < 1
    assert max(own.high - own.low for own in found) < 2.5
