"""What a finished run has stored for its report."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from sotlab.errors import UserError
from sotlab.report import shelves
from sotlab.report.names import Names
from sotlab.report.views import Page
from sotlab.runs import upgrade
from sotlab.runs.folder import Run
from sotlab.stats.finding import Finding, Summary, point_suffix

COLUMNS = (
    *("name", "description", "control", "estimate", "low", "high", "n", "unit"),
    *("level", "control_level", "p", "q", "published", "caveat"),
)


@dataclass(frozen=True)
class Stored:
    """A finished run's page and findings."""

    run: Run
    page: Page
    findings: dict[str, Finding]

    @classmethod
    def read(cls, run: Run) -> Self:
        run.manifest()
        try:
            summary = Summary.model_validate_json(run.summary_path.read_bytes())
            page = _page_of(run)
            findings = {finding.name: finding for finding in summary.findings}
            complete = all(name in findings for part in page.sections for name in part.findings)
        except (FileNotFoundError, ValueError):
            complete = False
        if not complete:
            raise UserError(
                f"{run.path} has no complete findings. Finish it with: "
                f"sotlab run {run.config_path} --out {run.path}"
            )
        return cls(run, page, findings)

    @cached_property
    def named(self) -> "Stored":
        """The same as people read it, with the arms' names in place of their keys."""
        names = Names(self.page.arm_names)
        findings = {name: names.finding(finding) for name, finding in self.findings.items()}
        return replace(self, page=names.page(self.page), findings=findings)

    def records(self) -> list[dict[str, Any]]:
        """A flat row for each finding. It takes along the warnings that stand above it."""
        homes = {name: section for section in self.page.sections for name in section.findings}
        rows = []
        for name, finding in self.findings.items():
            home = homes.get(name)
            rows.append(
                {column: getattr(finding, column) for column in COLUMNS}
                | {
                    "planned": finding.planned,
                    "labelled_by": finding.labelled_by,
                    "section": home.title if home else "",
                    "warnings": " ".join([*self.page.warnings, *(home.warnings if home else [])]),
                }
                | _point_columns(finding)
                | {f"count_{kind}": count for kind, count in finding.counts.items()}
            )
        return rows


def _page_of(run: Run) -> Page:
    stored = run.views_path.read_bytes()
    if run.results.is_outdated:
        return Page.model_validate(upgrade.page(json.loads(stored), run.path / shelves.FOLDER))
    return Page.model_validate_json(stored)


def _point_columns(finding: Finding) -> dict[str, Any]:
    """In a sweep: the name that the finding has at every point, and a column for each key."""
    if not finding.point:
        return {}
    cells = {
        key if key not in COLUMNS else f"sweep.{key}": json.dumps(value)
        if isinstance(value, dict | list)
        else value
        for key, value in finding.point.items()
    }
    return {"finding": finding.name.removesuffix(point_suffix(finding.point)), **cells}
