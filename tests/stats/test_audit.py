import runpy

import numpy as np
import pytest
from support.manual import ROOT

from sotlab.stats.audit import prediction_powered
from sotlab.stats.bootstrap import cluster_mean

simulation = runpy.run_path(str(ROOT / "benchmarks" / "audit_coverage.py"))
world, OUTCOMES = simulation["world"], simulation["OUTCOMES"]


def audited(arms, outcome="count"):
    return arms.contrast("", OUTCOMES[outcome], "arm", "control").audited


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_the_plain_interval_misses_the_truth_and_the_corrected_one_covers_it(outcome):
    truth, covers = simulation["TRUTH"][outcome], simulation["covers"]
    plain, corrected = zip(*simulation["findings"](outcome, 150, 120, 60), strict=True)
    assert np.mean([covers(finding, truth) for finding in plain]) < 0.2
    # Three standard errors below 95%, for 150 worlds.
    assert 0.896 <= np.mean([covers(finding, truth) for finding in corrected]) < 1


def test_the_advised_audit_gives_about_the_wanted_width():
    widths = []
    for seed in range(8):
        pilot = world(seed, 1500, 100)
        note = audited(type(pilot)(**vars(pilot) | {"audit_width": 0.25})).labelled_by
        found = audited(world(seed, 1500, int(note.rpartition(" ")[2].replace(",", ""))))
        widths.append(found.high - found.low)
    assert np.mean(widths) == pytest.approx(0.25, rel=0.12)


def test_a_whole_audit_gives_the_better_labeller_s_own_estimate():
    arms = world(0, 50, 100, samples=1)
    means = arms.replies.groupby("arm")["audited_count"].mean()
    assert audited(arms).estimate == pytest.approx(means["arm"] - means["control"])


def test_a_tiny_audit_gives_no_interval_and_none_says_so():
    assert (audited(world(0, 50, 10)).low, "too few" in audited(world(0, 50, 10)).labelled_by) == (
        None,
        True,
    )
    plain = world(0, 50, 0).contrast("", OUTCOMES["has"], "arm", "control")
    assert (plain.audited, plain.labelled_by) == (None, "measures the judge, with no audit")


def test_an_audit_that_meets_no_error_does_not_vouch_for_the_judge():
    rows = world(0, 2000, 30).replies
    rows["audited_has"] = rows["has"].where(rows["audited_has"].notna())
    found = prediction_powered(
        rows, "has", "arm", "problem", lambda y: cluster_mean(y, rows["problem"])
    )
    assert found.interval.high - found.interval.low > 0.3
