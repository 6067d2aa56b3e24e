"""A run's answer to its study's question, written from the planned findings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from sotlab.report.abstract import abstract
from sotlab.report.names import Names
from sotlab.report.picture import Panel, picture
from sotlab.report.published import against_paper, disagreeing
from sotlab.report.subjects import listed, subjects_of
from sotlab.report.verdicts import planned_among, standing
from sotlab.report.views import Page
from sotlab.stats.finding import Finding

SMOKE_WARNING = "This is a smoke run. It tests the machinery, and its numbers mean nothing."


@dataclass(frozen=True)
class Answer:
    """What the first screen of a report says, and what the terminal prints."""

    question: str
    headline: str
    """The study's conclusion, if the verdicts allow one."""
    sentences: str
    against_paper: str
    disagreeing: set[str]
    """The names of the findings whose intervals exclude a comparable published figure."""
    picture: list[Panel]
    planned: list[Finding]
    method: str
    judge: str
    paper: str
    caveats: list[str]
    """Every warning: first the run's, then those of the sections with a planned finding."""

    @classmethod
    def of(cls, page: Page, findings: Mapping[str, Finding]) -> Self:
        """From a page and findings as they are stored. It gives the arms their names."""
        names, planned = Names(page.arm_names), planned_among(findings)
        named, is_smoke = names.page(page), SMOKE_WARNING in page.warnings
        answering = [] if is_smoke else planned
        sentences = SMOKE_WARNING if is_smoke else _in_short(planned, findings, page)
        shown = list(map(names.finding, answering))
        keys = {finding.name for finding in planned}
        sections = sorted(named.sections, key=lambda section: keys.isdisjoint(section.findings))
        warnings = [*named.warnings, *(text for section in sections for text in section.warnings)]
        conclusions = (c.text for c in page.conclusions if answering and c.holds(answering))
        return cls(
            question=page.title,
            headline=names.prose(next(conclusions, "")),
            sentences=sentences,
            against_paper="" if is_smoke else against_paper(findings, page),
            disagreeing={subject.finding.name for subject in disagreeing(findings, page)},
            picture=picture(named, answering) if answering else [],
            planned=shown,
            method=named.method,
            judge=" ".join(_on_judges(page, planned, findings)),
            paper=" ".join(_on_the_paper(page, findings)),
            caveats=[text for text in dict.fromkeys(warnings) if text != SMOKE_WARNING],
        )

    @property
    def text(self) -> str:
        """The headline and the sentences."""
        return f"{self.headline} {self.sentences}".strip()


def _in_short(planned: list[Finding], findings: Mapping[str, Finding], page: Page) -> str:
    if not findings:
        return "This run compared nothing with a control, so it gives no answer."
    if not planned:
        return (
            "This run has no planned finding, so it gives no single answer. "
            "The findings below are exploratory."
        )
    return abstract(planned, page)


def _on_judges(
    page: Page, planned: list[Finding], findings: Mapping[str, Finding]
) -> Iterator[str]:
    if page.judges:
        yield f"Labels come from {'; '.join(page.judges)}."
    judged = [finding for finding in planned if finding.labelled_by]
    unaudited = [finding for finding in judged if not finding.is_audited]
    if not unaudited:
        if judged:
            yield "The planned findings that rest on labels are corrected by an audit."
    elif len(unaudited) < len(judged):
        left = listed([subject.what for subject in subjects_of(unaudited, page)], "outcomes")
        yield (
            f"An audit corrects {len(judged) - len(unaudited):,} of the {len(judged):,} planned "
            f"findings that rest on labels. The rest, on {left}, measure the judge."
        )
    elif any(finding.is_audited for finding in findings.values()):
        yield (
            "An audit corrects some exploratory findings, but no planned one, so those that rest "
            "on labels measure the judge."
        )
    else:
        yield "No audit has corrected the findings that rest on labels, so they measure the judge."


def _on_the_paper(page: Page, findings: Mapping[str, Finding]) -> Iterator[str]:
    if page.paper:
        yield page.paper
    if count := sum(finding.published is not None for finding in standing(findings.values())):
        yield f"A published figure stands beside {count:,} of this run's findings."
