"""A study with its config and its run folder."""

from collections.abc import Callable, Sequence
from pathlib import Path

from sotlab.errors import UserError, suggest
from sotlab.report.html import write_report
from sotlab.report.views import Page
from sotlab.runs.atomic import write_text
from sotlab.runs.config import Tree, apply_overrides, merge, validate
from sotlab.runs.folder import Run
from sotlab.runs.stages import Shard, run_stage
from sotlab.stats.finding import Summary
from sotlab.studies.demo.study import DEMO
from sotlab.studies.emergence.study import EMERGENCE
from sotlab.studies.maze.study import COLLABORATION_GAP
from sotlab.studies.norms.study import NORMS
from sotlab.studies.steering.study import STEERING
from sotlab.studies.study import Analysis
from sotlab.studies.teams.study import INTERACTION_TAX
from sotlab.studies.traces.study import TRACES
from sotlab.studies.war_room.study import WAR_ROOM

STUDIES = {
    "demo": DEMO,
    "traces": TRACES,
    "steering": STEERING,
    "emergence": EMERGENCE,
    "interaction-tax": INTERACTION_TAX,
    "collaboration-gap": COLLABORATION_GAP,
    "norms": NORMS,
    "war-room": WAR_ROOM,
}
_SMOKE_WARNING = "This is a smoke run. It tests the machinery, and its numbers mean nothing."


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
        self.config = validate(self.study.config, apply_overrides(tree, overrides), source)
        self.run = Run(out)
        self._parts = self.study.parts(self.config, self.run)
        self.stages = {stage.name: stage for part in self._parts for stage in part.stages}

    def run_all(self, show: Callable[[Analysis], None]) -> Path:
        """Run or resume every stage, showing each part's findings as they come."""
        analyses = []
        with self.run.opened(self.config):
            for part in self._parts:
                for stage in part.stages:
                    run_stage(stage, self.run)
                for analysis in part.analyse():
                    analyses.append(analysis)
                    show(analysis)
            summary = Summary(findings=[f for analysis in analyses for f in analysis.findings])
            page = Page(
                title=self.study.title,
                warnings=[_SMOKE_WARNING] if self.config.smoke else [],
                sections=[analysis.section() for analysis in analyses],
            )
            write_text(self.run.views_path, page.model_dump_json())
            write_text(self.run.summary_path, summary.model_dump_json(indent=2) + "\n")
            return write_report(self.run)

    def run_until(self, last: str) -> None:
        with self.run.opened(self.config):
            for name in list(self.stages)[: list(self.stages).index(last) + 1]:
                run_stage(self.stages[name], self.run)

    def run_one(self, name: str, shard: Shard | None) -> None:
        if name not in self.stages:
            raise UserError(f"Unknown stage {name!r}. {suggest(name, self.stages)}")
        with self.run.opened(self.config, shared=shard is not None):
            run_stage(self.stages[name], self.run, shard)
