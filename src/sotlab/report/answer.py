"""A run's answer to its study's question, written from the planned findings."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, Self

from sotlab.report.views import Page
from sotlab.stats.finding import AUDITED_SUFFIX, Finding

SMOKE_WARNING = "This is a smoke run. It tests the machinery, and its numbers mean nothing."
NEGLIGIBLE = 0.1
"""A difference within this share of the control's level counts as none."""

Verdict = Literal["higher", "lower", "in doubt", "no effect", "cannot tell"]


def verdict(finding: Finding) -> Verdict:
    """What a finding shows. An interval that holds zero is "no effect" only if it is also
    narrow."""
    if finding.is_clear:
        return _direction(finding)
    if finding.model_copy(update={"caveat": ""}).is_clear:
        return "in doubt"
    if finding.low is None or finding.high is None or finding.excludes_zero or finding.caveat:
        return "cannot tell"
    margin = NEGLIGIBLE * abs(finding.control_level or 0)
    return "no effect" if max(-finding.low, finding.high) < margin else "cannot tell"


def _direction(finding: Finding) -> Literal["higher", "lower"]:
    return "higher" if (finding.estimate or 0) > 0 else "lower"


def sentence(finding: Finding) -> str:
    """One finding in words: the effect, its control and its interval."""
    subject, control = f"“{finding.description or finding.name}”", f"“{finding.control}”"
    match verdict(finding):
        case "cannot tell":
            claim = f"The run could not tell whether {subject} differs from {control}"
            claim += f", since {_doubt(finding)}"
        case "in doubt":
            claim = f"{subject} is {_direction(finding)} than {control} ({_figures(finding)})"
            return f"{claim}, but a caveat puts that in doubt: {finding.caveat}."
        case "no effect":
            claim = f"There was no effect: {subject} is within {NEGLIGIBLE:.0%} of {control}"
        case direction:
            claim = f"{subject} is clearly {direction} than {control}"
    return f"{claim}." if finding.estimate is None else f"{claim} ({_figures(finding)})."


def _doubt(finding: Finding) -> str:
    """Why a finding cannot tell."""
    if finding.estimate is None:
        return "there are no data"
    if finding.low is None or finding.high is None:
        return "the data give no interval"
    if finding.excludes_zero:
        return f"the difference may be chance among so many comparisons, at q = {finding.q_text}"
    if finding.caveat:
        return f"it has a caveat: {finding.caveat}"
    return "the interval allows both an effect and none"


def _figures(finding: Finding) -> str:
    """A finding's levels, difference, interval and size, in words."""
    size, _, interval = finding.difference_text.removesuffix("]").partition(" [")
    parts, kind = [], "a difference"
    if finding.level is not None and finding.control_level is not None:
        parts.append(finding.levels_text.replace(" vs ", " against "))
        raw = finding.level - finding.control_level
        if not math.isclose(raw, finding.estimate or 0, rel_tol=0.01, abs_tol=0.005):
            kind = "an adjusted difference"
    parts.append(f"{kind} of {size}")
    if finding.low is not None and finding.high is not None:
        parts.append(f"95% interval {interval.replace(', ', ' to ')}")
    parts.append(f"from {finding.n:,} {finding.unit}{'' if finding.n == 1 else 's'}")
    if finding.published is not None:
        parts.append(f"published {finding.published:+g}")
    return ", ".join(parts)


def planned_among(findings: Mapping[str, Finding]) -> list[Finding]:
    """The planned findings. Where an audit has corrected one, only the corrected one."""
    corrected = {
        finding.name.replace(AUDITED_SUFFIX, "")
        for finding in findings.values()
        if finding.is_audited
    }
    return [
        finding
        for finding in findings.values()
        if finding.planned and finding.name not in corrected
    ]


@dataclass(frozen=True)
class Answer:
    """What the first screen of a report says, and what the terminal prints."""

    question: str
    text: str
    planned: list[Finding]
    method: str
    judge: str
    paper: str
    caveats: list[str]
    """Every warning: first the run's, then those of the sections with a planned finding."""

    @classmethod
    def of(cls, page: Page, findings: Mapping[str, Finding]) -> Self:
        planned, is_smoke = planned_among(findings), SMOKE_WARNING in page.warnings
        names = {finding.name for finding in planned}
        sections = sorted(page.sections, key=lambda section: names.isdisjoint(section.findings))
        warnings = [*page.warnings, *(text for section in sections for text in section.warnings)]
        return cls(
            question=page.title,
            text=SMOKE_WARNING if is_smoke else _in_short(planned, findings),
            planned=[] if is_smoke else planned,
            method=page.method,
            judge=" ".join(_on_judges(page, planned)),
            paper=" ".join(_on_the_paper(page, findings)),
            caveats=[text for text in dict.fromkeys(warnings) if text != SMOKE_WARNING],
        )


def _in_short(planned: list[Finding], findings: Mapping[str, Finding]) -> str:
    """The answer in a sentence or two: each planned finding, or a tally if there are many."""
    if not findings:
        return "This run compared nothing with a control, so it gives no answer."
    if not planned:
        clear = sum(finding.is_clear for finding in findings.values())
        return (
            "This run has no planned finding, so it gives no single answer. "
            f"Of its exploratory findings, {clear:,} of {len(findings):,} differ clearly from "
            "their controls."
        )
    if len(planned) <= 2:
        return " ".join(map(sentence, planned))
    tally = Counter(map(verdict, planned))
    outcomes = {
        "{} came out clearly higher than the control": tally["higher"],
        "{} came out clearly lower than the control": tally["lower"],
        "{} differed from the control but with a caveat": tally["in doubt"],
        "{} showed no effect": tally["no effect"],
        "the run could not tell for {}": tally["cannot tell"],
    }
    *first, last = (
        form.format("all of them" if count == len(planned) else count)
        for form, count in outcomes.items()
        if count
    )
    listed = f"{', '.join(first)}, and {last}" if first else last.replace("for all", "for any")
    # The first that the study named, and not the largest, which would flatter the run.
    example = sentence(planned[0])
    return (
        f"Of {len(planned)} planned comparisons, {listed}. "
        f"In the first, {example[0].lower()}{example[1:]}"
    )


def _on_judges(page: Page, planned: list[Finding]) -> Iterator[str]:
    judged = [finding for finding in planned if finding.labelled_by]
    if page.judges:
        yield f"Labels come from {'; '.join(page.judges)}."
    if any(not finding.is_audited for finding in judged):
        yield "No audit has corrected the labels, so findings that rest on them measure the judge."
    elif judged:
        yield "The planned findings that rest on labels are corrected by an audit."
    elif planned and not page.judges:
        yield "The study names no judge."


def _on_the_paper(page: Page, findings: Mapping[str, Finding]) -> Iterator[str]:
    if page.paper:
        yield page.paper
    if count := sum(finding.published is not None for finding in findings.values()):
        yield f"A published figure stands beside {count:,} of this run's findings."
    elif page.paper:
        yield "This run sets no published figure beside its findings."
