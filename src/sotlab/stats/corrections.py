"""The correction for multiple tests."""

from collections.abc import Sequence

from scipy import stats

from sotlab.stats.finding import Finding


def corrected(findings: Sequence[Finding]) -> list[Finding]:
    """The findings with Benjamini and Hochberg's q, over those with an interval and no q yet."""
    from statsmodels.stats.multitest import multipletests

    findings = [_with_p(finding) for finding in findings]
    tested = {f.name: f.p for f in findings if f.p is not None and f.q is None}
    values = multipletests(list(tested.values()), method="fdr_bh")[1].tolist() if tested else []
    q = dict(zip(tested, values, strict=True))
    return [
        finding.model_copy(update={"q": q.get(finding.name, finding.q)}) for finding in findings
    ]


def _with_p(finding: Finding) -> Finding:
    """The finding with a p that agrees with its interval, whose half nearer zero is Student's."""
    estimate, low, high = finding.estimate, finding.low, finding.high
    if finding.p is not None or estimate is None or low is None or high is None:
        return finding
    half, degrees = estimate - low if estimate > 0 else high - estimate, finding.n - 1
    if half <= 0:
        return finding
    t = stats.t.ppf(0.975, degrees) * abs(estimate) / half
    return finding.model_copy(update={"p": float(2 * stats.t.sf(t, degrees))})
