"""A finished run in the terminal: its answer, or every table of findings."""

import shutil
from collections.abc import Sequence
from textwrap import fill

from sotlab.cli.printing import show, show_table
from sotlab.report.answer import Answer
from sotlab.report.stored import Stored
from sotlab.report.verdicts import verdict
from sotlab.stats.finding import Finding

_MOST_ROWS = 12


def show_answer(stored: Stored) -> None:
    """Print a run's question, its answer, the planned findings and the caveats."""
    answer = Answer.of(stored.page, stored.findings)
    show(f"\n{answer.question}\n")
    _show_wrapped(answer.text)
    if answer.against_paper:
        _show_wrapped(answer.against_paper)
    if len(answer.planned) > 2:
        show()
        _show_findings(answer.planned[:_MOST_ROWS], ("finding", "control", "difference [95%]"))
        if more := answer.planned[_MOST_ROWS:]:
            show(f"The report has the other {len(more):,}.")
    show()
    doubts = (
        f"{finding.caveat}."
        for finding in answer.planned
        if finding.caveat and finding.caveat not in answer.text
    )
    caveats = [*dict.fromkeys(doubts), *answer.caveats]
    if others := caveats[_MOST_ROWS:]:
        caveats[_MOST_ROWS:] = [f"The report has {len(others):,} more."]
    notes = [("Method", answer.method), ("Judge", answer.judge)]
    notes += [*(("Caveat", text) for text in caveats), ("Paper", answer.paper)]
    for heading, text in notes:
        if text:
            _show_wrapped(f"{heading}: {text}", indent="  ")


def show_sections(stored: Stored) -> None:
    """Print the findings and warnings of every section that is not folded."""
    for section in stored.named.page.sections:
        if section.folded:
            continue
        show(f"\n{section.title}")
        if section.findings:
            _show_findings([stored.named.findings[name] for name in section.findings])
        else:
            show(section.text)
        for warning in section.warnings:
            show(f"Note: {warning}")


def _show_wrapped(text: str, indent: str = "") -> None:
    """Print text wrapped to the terminal. A pipe has no width, and gets whole lines to search
    in."""
    width = shutil.get_terminal_size((0, 0)).columns
    show(fill(text, min(width, 110), subsequent_indent=indent) if width else text)


def _show_findings(findings: Sequence[Finding], only: Sequence[str] = ()) -> None:
    rows = [
        {
            "finding": finding.description or finding.name,
            "control": finding.control,
            "levels": finding.levels_text,
            "difference [95%]": finding.difference_text,
            "verdict": verdict(finding),
            "q": finding.q_text,
            "n": str(finding.n),
            "counts": finding.counts_text,
            "planned": "yes" if finding.planned else "",
        }
        for finding in findings
    ]
    columns = (
        [*only, "verdict"] if only else [name for name in rows[0] if any(row[name] for row in rows)]
    )
    show_table(columns, ([row[column] for column in columns] for row in rows))
