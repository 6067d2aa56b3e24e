"""What each finding shows, and which findings answer a run's question."""

from collections.abc import Iterable, Mapping
from typing import Literal

from sotlab.stats.finding import AUDITED_SUFFIX, Finding

NEGLIGIBLE = 0.1
"""A difference within this share of the control's level counts as none."""

Verdict = Literal["higher", "lower", "in doubt", "no effect", "cannot tell"]
Leaning = Literal[
    "higher", "lower", "higher in doubt", "lower in doubt", "no effect", "cannot tell"
]
"""A verdict, in which one that is in doubt keeps its direction."""


def verdict(finding: Finding) -> Verdict:
    """What a finding shows. An interval that holds zero is "no effect" only if it is also
    narrow."""
    if finding.is_clear:
        return direction(finding)
    if without_caveat(finding).is_clear:
        return "in doubt"
    if finding.low is None or finding.high is None or finding.excludes_zero or finding.caveat:
        return "cannot tell"
    margin = NEGLIGIBLE * abs(finding.control_level or 0)
    return "no effect" if max(-finding.low, finding.high) < margin else "cannot tell"


def leaning(finding: Finding) -> Leaning:
    """Its verdict, with its direction if it is in doubt."""
    shown = verdict(finding)
    if shown != "in doubt":
        return shown
    return "higher in doubt" if direction(finding) == "higher" else "lower in doubt"


def direction(finding: Finding) -> Literal["higher", "lower"]:
    return "higher" if (finding.estimate or 0) > 0 else "lower"


def without_caveat(finding: Finding) -> Finding:
    return finding.model_copy(update={"caveat": ""})


def standing(findings: Iterable[Finding]) -> list[Finding]:
    """The findings, less each one that an audit has corrected. Its twin stands for it."""
    findings = list(findings)
    corrected = {f.name.replace(AUDITED_SUFFIX, "") for f in findings if f.is_audited}
    return [f for f in findings if f.is_audited or f.name not in corrected]


def planned_among(findings: Mapping[str, Finding]) -> list[Finding]:
    """The planned findings. Where an audit has corrected one, only the corrected one."""
    return [finding for finding in standing(findings.values()) if finding.planned]
