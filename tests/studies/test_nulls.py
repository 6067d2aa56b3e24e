"""With speakers who are alike, a study must find next to nothing. benchmarks/ has the large run."""

import pytest
from support.models import linked
from support.nulls import null_findings, worlds

from sotlab.plan.loading import STUDIES


# A diff has no speakers that could be alike. Its nulls are in test_diff.py.
@pytest.mark.parametrize("study", [name for name in STUDIES if name != "diff"])
def test_few_findings_are_marked_clear(tiny, tmp_path, monkeypatch, study):
    monkeypatch.chdir(tmp_path)
    world = worlds(6, linked(tiny(layers=2), tmp_path))[study]
    findings = [finding for seed in range(3) for finding in null_findings(world, seed)]
    # One chance event shows in several related findings, so 5% of a few dozen would allow none.
    for seed in range(3, 8):
        findings += null_findings(world, seed) if len(findings) < 100 else []
    assert len(findings) >= 24
    assert all(finding.q is not None for finding in findings)
    assert 0 < sum(finding.planned for finding in findings) < len(findings) / 2
    clear = [finding.name for finding in findings if finding.is_clear]
    assert len(clear) <= 0.05 * len(findings), clear
