"""What a finding is about, in the words that a sentence or a picture needs."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from sotlab.report.names import Names
from sotlab.report.quantities import PERCENT, has_levels_within_one
from sotlab.report.views import Page
from sotlab.report.wording import Saying
from sotlab.stats.finding import AUDITED_NOTE, Finding, point_suffix

_PER = re.compile(r",? (per (?:[^,:()]|,(?=\d))+)$")
_SHARES = re.compile(r"\baccuracy( at step \d+| over steps)?$", re.IGNORECASE)
_PREVALENCE = ", prevalence"
_NO_SAYING = Saying()
MOST_LISTED = 5


@dataclass(frozen=True)
class Subject:
    """A finding, with what it measures, in which arm and where."""

    finding: Finding
    saying: Saying
    outcome: str
    """What it measures, as its table has it."""
    what: str
    """The same within a sentence, and without its unit."""
    unit: str
    arm: str
    control: str
    caveat: str
    place: str
    """Its point in a sweep, or its section where nothing else tells it from another."""

    @classmethod
    def of(cls, finding: Finding, page: Page, names: Names) -> Self:
        saying = next((s for s in page.sayings if finding.is_named(s.patterns)), _NO_SAYING)
        outcome, arm = _outcome_and_arm(finding)
        what, unit = outcome, ""
        if per := _PER.search(outcome):
            what, unit = outcome[: per.start()], per[1]
        elif outcome.endswith(_PREVALENCE):
            what, unit = (
                f"the prevalence of {uncapitalised(outcome.removesuffix(_PREVALENCE))}",
                PERCENT,
            )
        elif finding.is_share or (_SHARES.search(outcome) and has_levels_within_one(finding)):
            unit = PERCENT
        return cls(
            finding=finding,
            saying=saying,
            outcome=outcome,
            what=saying.what or uncapitalised(what),
            unit=saying.unit or unit,
            arm=names.label(arm),
            control=names.label(finding.control),
            caveat=names.prose(finding.caveat),
            place=point_suffix(finding.point)[2:-1],
        )


def subjects_of(findings: Iterable[Finding], page: Page) -> list[Subject]:
    names = Names(page.arm_names)
    return [Subject.of(finding, page, names) for finding in findings]


def _outcome_and_arm(finding: Finding) -> tuple[str, str]:
    """The two halves of its description. Either may hold a colon."""
    text = finding.description or finding.name
    text = text.removesuffix(point_suffix(finding.point)).removesuffix(AUDITED_NOTE)
    for arm in finding.counts_by_arm:
        if text.endswith(f": {arm}"):
            return text.removesuffix(f": {arm}"), arm
    outcome, _, arm = text.partition(": ")
    return outcome, arm


def uncapitalised(text: str) -> str:
    """The text for the middle of a sentence. A first word such as "KL" or "R1" stays."""
    return text[0].lower() + text[1:] if re.match(r"(A|[A-Z][a-z]+)(?![\w])", text) else text


def listed(words: Sequence[str], plural: str = "") -> str:
    """The words as "a, b and c". With a `plural`, too many to read are counted instead."""
    *first, last = distinct = list(dict.fromkeys(words))
    if plural and len(distinct) > MOST_LISTED:
        return f"{len(distinct):,} {plural}"
    comma = "; " if any(", " in word for word in distinct) else ", "
    return f"{comma.join(first)} and {last}" if first else last
