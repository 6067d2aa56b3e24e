"""The correction for multiple tests."""

from collections.abc import Sequence

from sotlab.stats.finding import Finding


def corrected(findings: Sequence[Finding]) -> list[Finding]:
    """With Benjamini and Hochberg's q, over all of them that have a p."""
    from statsmodels.stats.multitest import multipletests

    tested = {finding.name: finding.p for finding in findings if finding.p is not None}
    values = multipletests(list(tested.values()), method="fdr_bh")[1].tolist() if tested else []
    q = dict(zip(tested, values, strict=True))
    return [finding.model_copy(update={"q": q.get(finding.name)}) for finding in findings]
