"""A finished run's answer, as it is and as it would be had its findings come out otherwise."""

from pathlib import Path

from sotlab.report.answer import Answer
from sotlab.report.stored import Stored
from sotlab.runs.folder import Run


def answer_of(folder, change=lambda finding: finding, only="*"):
    """Its answer, with `change` made to the planned findings whose names fit."""
    stored = Stored.read(Run(Path(folder)))
    findings = {
        name: change(finding) if finding.planned and finding.is_named([only]) else finding
        for name, finding in stored.findings.items()
    }
    return Answer.of(stored.page, findings)


def came_out(level, control_level, margin=0.01, caveat=""):
    """A change that gives a finding these levels, and an interval of this half width."""
    estimate = level - control_level
    figures = {"estimate": estimate, "low": estimate - margin, "high": estimate + margin}
    figures |= {"level": level, "control_level": control_level, "q": None, "caveat": caveat}
    return lambda finding: finding.model_copy(update=figures)


HIGHER, LOWER = came_out(0.7, 0.4), came_out(0.2, 0.4)
NO_EFFECT, CANNOT_TELL = came_out(0.4, 0.4), came_out(0.5, 0.4, margin=0.3)
LOWER_IN_DOUBT = came_out(0.2, 0.4, caveat="calls failed")
