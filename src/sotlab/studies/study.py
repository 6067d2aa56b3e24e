"""The shape of a study: parts, each a few stages and the analysis of their tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from sotlab.errors import suggest
from sotlab.report.views import Section, View
from sotlab.runs.folder import Run
from sotlab.runs.settings import ADDED, Role, Settings
from sotlab.runs.stages import Stage
from sotlab.stats.finding import Finding


class StudyConfig(Settings):
    study: Annotated[str, Role.FIXED]
    """Which study to run."""
    seed: Annotated[int, Role.FIXED] = 0
    """Every random choice in the run follows from it."""
    smoke: Annotated[bool, Role.FIXED] = False
    """Set by `--smoke`. Marks the report as a test of the machinery."""
    think_marks: Annotated[tuple[tuple[str, str], ...], ADDED] = ()
    """Pairs of marks that open and close reasoning, beside the known ones."""
    checkpoints: Annotated[Path, Role.EXECUTION] = Path("checkpoints")
    """Where SAEs and policies are stored, and looked for."""
    needs: Annotated[dict[str, dict[str, Any]], Role.EXECUTION] = {}
    """Earlier runs that this one reads, by folder. Each has the experiment that builds it if it
    is missing, such as `{from: small.yaml}`."""


@dataclass(frozen=True)
class Analysis:
    title: str
    text: str
    findings: Sequence[Finding] = ()
    views: Sequence[View] = ()
    warnings: Sequence[str] = ()
    folded: bool = False
    """Detail: closed in the report, and not printed."""

    def section(self) -> Section:
        return Section(
            title=self.title,
            text=self.text,
            warnings=list(self.warnings),
            findings=[finding.name for finding in self.findings],
            views=list(self.views),
            folded=self.folded,
        )


@dataclass(frozen=True)
class Part:
    stages: Sequence[Stage]
    analyse: Callable[[], Sequence[Analysis]]


@dataclass(frozen=True)
class Study:
    title: str
    config: type[StudyConfig]
    parts: Callable[[Any, Run], list[Part]]
    """Only declares the work: it loads nothing and writes nothing."""
    smoke: Callable[[Any], Mapping[str, Any]]
    """For a config, the settings that take every stage through a few items and tokens."""
    planned: Callable[[Any], Sequence[str]]
    """Patterns for the names of the few findings that answer its question."""


def with_published(analyses: list[Analysis], published: dict[str, float]) -> list[Analysis]:
    """Names can depend on what a run finds, so one that fits nothing is only a warning."""
    names = [finding.name for analysis in analyses for finding in analysis.findings]
    unused = [
        f"published: no finding is called {name!r}. {suggest(name, names):.120}"
        for name in published
        if name not in names
    ]
    analyses[0] = replace(analyses[0], warnings=[*analyses[0].warnings, *unused])
    return [
        replace(
            a,
            findings=[
                f.model_copy(update={"published": published.get(f.name)}) for f in a.findings
            ],
        )
        for a in analyses
    ]
