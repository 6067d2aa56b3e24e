"""A study with its config and its run folder."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from sotlab.engines.thinking import MOST_CLOSING_TOKENS
from sotlab.errors import UserError, suggest
from sotlab.report.html import write_report
from sotlab.report.views import Page
from sotlab.runs.atomic import write_text
from sotlab.runs.config import Tree, apply_overrides, merge, validate
from sotlab.runs.folder import Run
from sotlab.runs.logfile import append_warnings, collecting_warnings
from sotlab.runs.progress import announce
from sotlab.runs.sections import View
from sotlab.runs.sources import collecting_sources
from sotlab.runs.stages import Shard, run_stage
from sotlab.stats.corrections import corrected
from sotlab.stats.finding import Summary
from sotlab.studies.bridges.study import BRIDGES
from sotlab.studies.demo.study import DEMO
from sotlab.studies.emergence.study import EMERGENCE
from sotlab.studies.maze.study import COLLABORATION_GAP
from sotlab.studies.needs import check_resumable, on_smoke_runs, unbuilt
from sotlab.studies.norms.study import NORMS
from sotlab.studies.preflight import check_problem_files, check_settings
from sotlab.studies.steering.study import STEERING
from sotlab.studies.study import Analysis
from sotlab.studies.teams.study import INTERACTION_TAX
from sotlab.studies.traces.study import TRACES
from sotlab.studies.war_room.study import WAR_ROOM
from sotlab.text.think_marks import set_think_marks

log = logging.getLogger(__name__)

STUDIES = {
    "demo": DEMO,
    "traces": TRACES,
    "steering": STEERING,
    "emergence": EMERGENCE,
    "interaction-tax": INTERACTION_TAX,
    "collaboration-gap": COLLABORATION_GAP,
    "norms": NORMS,
    "war-room": WAR_ROOM,
    "bridges": BRIDGES,
}
_SMOKE_WARNING = "This is a smoke run. It tests the machinery, and its numbers mean nothing."


def _smoke_budgets(tree: Tree, sizes: Mapping[str, Any]) -> Tree:
    """Where a smoke run cuts `max_tokens`, a thinking budget shrinks too, and leaves room."""
    tokens = sizes.get("max_tokens")
    if tokens and tree.get("thinking_budget") and tree["max_tokens"] == tokens:
        return {"thinking_budget": tokens, "max_tokens": 2 * tokens + MOST_CLOSING_TOKENS}
    return {
        key: changes
        for key, own in sizes.items()
        if isinstance(own, dict) and isinstance(tree.get(key), dict)
        if (changes := _smoke_budgets(tree[key], own))
    }


class Experiment:
    def __init__(
        self, tree: Tree, source: str, overrides: Sequence[str], out: Path, smoke: bool = False
    ) -> None:
        name = apply_overrides(tree, overrides).get("study")
        if not isinstance(name, str) or name not in STUDIES:
            problem = f"unknown study {name!r}" if name else "the key 'study' is required"
            raise UserError(f"{source}: {problem}. {suggest(str(name), STUDIES)}")
        self.study = STUDIES[name]
        if smoke:
            whole = apply_overrides(tree, overrides)
            sizes = self.study.smoke(validate(self.study.config, whole, source))
            tree = merge(whole, {**sizes, "smoke": True})
        tree = apply_overrides(tree, overrides)
        if smoke:
            tree = merge(tree, _smoke_budgets(tree, sizes))
        self.config = validate(self.study.config, tree, source)
        if smoke:
            self.config = validate(
                self.study.config, on_smoke_runs(tree, self.config.needs), source
            )
        self.run = Run(out)
        self._direct = [
            Experiment(own, f"{source}, needs {folder}", [], folder, self.config.smoke)
            for folder, own in unbuilt(self.config, out)
        ]
        for earlier in self._direct:
            check_resumable(earlier.run, earlier.config)
        self._declare()

    @property
    def missing(self) -> list["Experiment"]:
        """The earlier experiments that must finish first, in order."""
        found = [own for direct in self._direct for own in (*direct.missing, direct)]
        return list({own.run.path.resolve(): own for own in found}.values())

    def run_all(self, show: Callable[[Analysis], None]) -> Path:
        """Run or resume every stage, showing each part's findings as they come."""
        self._build_missing()
        return self._report(show, run_stages=True)

    def analyse(self, show: Callable[[Analysis], None]) -> Path:
        """The findings of the tables as they stand. No call is made, or tried again."""
        self._refuse_missing()
        for path in self.run.edited_inputs(self.config):
            raise UserError(
                f"{path} has changed since the tables of {self.run.path} were made from it. Run "
                "without --analyse to make them again, or restore it."
            )
        return self._report(show, run_stages=False)

    def run_until(self, last: str) -> None:
        self._build_missing()
        with self._opened():
            for name in list(self.stages)[: list(self.stages).index(last) + 1]:
                run_stage(self.stages[name], self.run)

    def run_one(self, name: str, shard: Shard | None) -> None:
        if name not in self.stages:
            raise UserError(f"Unknown stage {name!r}. {suggest(name, self.stages)}")
        self._refuse_missing()
        self.check()
        with self._opened(shared=shard is not None):
            run_stage(self.stages[name], self.run, shard)

    def _report(self, show: Callable[[Analysis], None], run_stages: bool) -> Path:
        analyses = []
        with self._opened():
            for part in self._parts:
                for stage in part.stages if run_stages else ():
                    run_stage(stage, self.run)
                for analysis in map(self._finished, part.analyse()):
                    analyses.append(analysis)
                    show(analysis)
            warnings = [*[_SMOKE_WARNING] * self.config.smoke, *dict.fromkeys(self._notices)]
            summary = Summary(
                findings=[finding for own in analyses for finding in own.findings],
                warnings=[*warnings, *(text for own in analyses for text in own.warnings)],
            )
            page = Page(
                title=self.study.title,
                warnings=warnings,
                sections=[analysis.section() for analysis in analyses],
            )
            write_text(self.run.views_path, page.model_dump_json())
            write_text(self.run.summary_path, summary.model_dump_json(indent=2) + "\n")
            return write_report(self.run)

    def _finished(self, analysis: Analysis) -> Analysis:
        """With its planned findings marked, and the correction for their number."""
        patterns = self.study.planned(self.config)
        findings = [finding.marked_planned(patterns) for finding in analysis.findings]
        return replace(analysis, findings=corrected(findings))

    @contextmanager
    def _opened(self, shared: bool = False) -> Iterator[None]:
        set_think_marks(self.config.think_marks)
        with self.run.opened(self.config, shared=shared):
            announce(self.run, self.stages)
            append_warnings(self.run.path / "log.txt", self._notices)
            yield

    def _refuse_missing(self) -> None:
        for earlier in self._direct:
            raise UserError(
                f"{earlier.run.path} must be finished first. Without --stage, it is built."
            )

    def _declare(self) -> None:
        set_think_marks(self.config.think_marks)
        awaited = [own.run.path for own in self._direct]
        run = View(self.run, awaited=awaited) if awaited else self.run
        with collecting_warnings() as self._notices, collecting_sources(self.run.sources):
            self._parts = self.study.parts(self.config, run)
            check_problem_files(self.config, self.config.seed)
        self.stages = {stage.name: stage for part in self._parts for stage in part.stages}

    def check(self) -> None:
        """Before any work, since opening a run under new settings removes its old results."""
        check_settings(self.config)

    def _build_missing(self) -> None:
        self.check()
        if self._direct:
            for earlier in self._direct:
                log.info("Building %s, which this run needs", earlier.run.path)
                earlier.run_all(lambda _: None)
            self._direct = []
            self._declare()
