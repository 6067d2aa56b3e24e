"""Where a run disagrees with the published figures that stand beside its findings."""

from collections.abc import Mapping
from dataclasses import replace

from sotlab.report.quantities import Scale
from sotlab.report.subjects import Subject, listed, subjects_of
from sotlab.report.verdicts import standing
from sotlab.report.views import Page
from sotlab.stats.finding import Finding

_MOST_IN_FULL = 3


def disagreeing(findings: Mapping[str, Finding], page: Page) -> list[Subject]:
    """The findings, planned or not, whose intervals exclude a comparable published figure.

    Those that do not even bear out its direction come first.
    """
    subjects = [s for s in _comparable(findings, page) if _excludes_published(s.finding)]
    return sorted(subjects, key=lambda s: (_has_its_direction(s.finding), not s.finding.planned))


def against_paper(findings: Mapping[str, Finding], page: Page) -> str:
    """Those findings in a sentence or two. Empty if there are none."""
    if not (subjects := disagreeing(findings, page)):
        return ""
    contrary = [subject for subject in subjects if not _has_its_direction(subject.finding)]
    in_full = (contrary or subjects)[:_MOST_IN_FULL]
    text = f"The 95% interval excludes the published figure for {'; '.join(map(_told, in_full))}."
    if others := subjects[len(in_full) :]:
        by_arm: dict[str, list[str]] = {}
        for subject in others:
            by_arm.setdefault(_where(subject), []).append(subject.what)
        named = "; ".join(listed(outcomes, "outcomes") + arm for arm, outcomes in by_arm.items())
        if len(by_arm) > _MOST_IN_FULL:
            named = f"{len(others):,} more, which the tables mark"
        are_alike = all(_has_its_direction(subject.finding) for subject in others)
        text += (
            f" It does so too{', though the direction agrees,' if are_alike else ''} for {named}."
        )
    return text


def _comparable(findings: Mapping[str, Finding], page: Page) -> list[Subject]:
    beside = (finding for finding in standing(findings.values()) if finding.published is not None)
    return [subject for subject in subjects_of(beside, page) if subject.saying.comparable]


def _excludes_published(finding: Finding) -> bool:
    low, high, published = finding.low, finding.high, finding.published
    # An interval of no width comes from data that do not vary, and rules nothing out.
    if low is None or high is None or published is None or low == high:
        return False
    return not low <= published <= high


def _has_its_direction(finding: Finding) -> bool:
    return finding.excludes_zero and (finding.estimate or 0) * (finding.published or 0) > 0


def _told(subject: Subject) -> str:
    finding = subject.finding
    low, high, published = finding.low or 0, finding.high or 0, finding.published or 0
    nearest = min(abs(published - low), abs(published - high))
    gap = finding.model_copy(update={"estimate": nearest, "low": None, "high": None})
    scale = replace(Scale.of([gap], subject.unit), reach=Scale.of([finding], subject.unit).reach)
    figures = f"{scale.differences([low, high])} here, {scale.differences([published])} published"
    doubt = ", though this run's has a caveat" if finding.caveat else ""
    return f"{subject.what}{_where(subject)} ({figures}{doubt})"


def _where(subject: Subject) -> str:
    arm = f" in {subject.arm}" if subject.arm else ""
    return f"{arm} at {subject.place}" if subject.place else arm
