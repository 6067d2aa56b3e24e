"""A study with its config and its run folder."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from sotlab.errors import UserError, suggest
from sotlab.plan.analysis import Analysis, Report
from sotlab.plan.core import Shared
from sotlab.plan.loading import load_study
from sotlab.plan.needs import check_resumable, unbuilt
from sotlab.plan.plan import Plan
from sotlab.plan.preflight import check_problem_files, check_vectors
from sotlab.plan.question import Question
from sotlab.plan.resuming import check_same_experiment, study_places
from sotlab.plan.sweep import merged_stages, points_of
from sotlab.plan.sweep_report import sweep_sections
from sotlab.report.abstract import abstract
from sotlab.report.answer import SMOKE_WARNING
from sotlab.report.html import write_report
from sotlab.report.names import is_shown
from sotlab.report.shelves import remove_unused
from sotlab.report.verdicts import planned_among
from sotlab.report.views import Page
from sotlab.runs.atomic import write_text
from sotlab.runs.config import Tree, apply_overrides
from sotlab.runs.folder import Run
from sotlab.runs.identity import Sweep
from sotlab.runs.logfile import append_warnings, collecting_warnings
from sotlab.runs.plugins import plugin_file
from sotlab.runs.progress import announce
from sotlab.runs.records import recording_inputs, stage_warnings
from sotlab.runs.replaying import only_replaying
from sotlab.runs.sources import collecting_sources
from sotlab.runs.stages import Shard, Stage, run_stage
from sotlab.stats.corrections import corrected
from sotlab.stats.finding import Finding, Summary, point_suffix
from sotlab.text.think_marks import set_think_marks

log = logging.getLogger(__name__)


class Experiment:
    """A study at one config, or at each point of a sweep. Making it declares the stages."""

    def __init__(
        self,
        tree: Tree,
        source: str,
        overrides: Sequence[str],
        out: Path,
        smoke: bool = False,
        *,
        on_cluster: bool = False,
    ) -> None:
        self.study = load_study(apply_overrides(tree, overrides).get("study"), source)
        tree, self._grid = self.study.settled(tree, overrides, source, smoke, on_cluster)
        self._points = points_of(self._grid)
        self._configs = [self.study.at(tree, point, source) for point in self._points]
        self.config = self._configs[0].model_copy(update={"sweep": self._grid})
        self.run = Run(out)
        if self._grid:
            self.run.sweep = Sweep(tree | {"sweep": self._grid}, self._configs)
        # The experiments that this one needs directly, and that are not finished.
        self._direct = [
            Experiment(
                needed,
                f"{source}, needs {folder}",
                [],
                folder,
                self.config.smoke,
                on_cluster=on_cluster,
            )
            for folder, needed in unbuilt(self.config, out)
        ]
        for earlier in self._direct:
            check_resumable(earlier.run, earlier.config)
        self._declare()

    @property
    def missing(self) -> list["Experiment"]:
        """The earlier experiments that must finish first, in order."""
        in_order = [earlier for direct in self._direct for earlier in (*direct.missing, direct)]
        return list({earlier.run.path.resolve(): earlier for earlier in in_order}.values())

    def run_all(self, show: Callable[[Analysis], None] = lambda _: None) -> Path:
        """Run or resume every stage, and pass each section of the report to `show`."""
        self._build_missing()
        return self._report(show, run_stages=True)

    def analyse(self) -> Path:
        """The findings of the tables as they stand. No call is made, or tried again."""
        self._refuse_missing()
        check_same_experiment(self.run, self.config)
        if edited := self.run.edited_inputs(self.config):
            raise UserError(
                f"{edited[0]} has changed since the tables of {self.run.path} were made from it. "
                "Run without --analyse to make them again, or restore it."
            )
        if self.run.results.is_outdated:  # Today's analyses need today's tables.
            with only_replaying():
                return self._report(lambda _: None, run_stages=True)
        return self._report(lambda _: None, run_stages=False)

    def run_until(self, last: str) -> None:
        """Run or resume the stages up to the one named, and write no report."""
        self._build_missing()
        with self._opened():
            for name in list(self.stages)[: list(self.stages).index(last) + 1]:
                self._run_stage(self.stages[name])

    def run_one(self, name: str, shard: Shard | None) -> None:
        """Run one stage, or a shard of it, as a cluster's job does."""
        if name not in self.stages:
            raise UserError(f"Unknown stage {name!r}. {suggest(name, self.stages)}")
        self._refuse_missing()
        self.check()
        with self._opened(shared=shard is not None):
            self._run_stage(self.stages[name], shard)

    def check(self) -> None:
        """Refuse, before any work, what can be found wrong with the inputs."""
        check_same_experiment(self.run, self.config)
        with collecting_warnings() as warnings:
            for plan in self.plans:
                check_problem_files(plan.config, plan.seed)
                for settings in (plan.config, *plan.to_check):
                    check_vectors(settings)
                for check in plan.checks:
                    check()
        self._notices += warnings

    def _run_stage(self, stage: Stage, shard: Shard | None = None) -> None:
        before = takewhile(lambda other: other.name != stage.name, self.stages.values())
        run_stage(stage, self.run, shard, [name for other in before for name in other.outputs])

    def _declare(self) -> None:
        """Have the study declare its steps, for each point of any sweep."""
        set_think_marks(self.config.think_marks)
        shared = Shared(self.run, frozenset(earlier.run.path.resolve() for earlier in self._direct))
        self.plans = [
            Plan(config, shared, f"point-{number}." if self._grid else "")
            for number, config in enumerate(self._configs)
        ]
        with collecting_warnings() as self._notices, collecting_sources(self.run.sources):
            for plan in self.plans:
                # To learn their files. `check` refuses a bad one, and --analyse needs none.
                with suppress(UserError):
                    check_problem_files(plan.config, plan.seed)
                self.study.declare(plan.config, plan)
                if plan.config.metrics and not plan.uses_metrics:
                    raise UserError(
                        f"metrics: the study {plan.config.study} compares no single replies."
                    )
                if plan.config.audit and not plan.audits:
                    raise UserError(f"audit: the study {plan.config.study} labels no sentences.")
        self._questions = [Question.put_to(plan.steps, plan.config) for plan in self.plans]
        by_point = [[step for step in plan.steps if isinstance(step, Stage)] for plan in self.plans]
        chain = merged_stages(by_point) if self._grid else by_point[0]
        self.stages = {stage.name: stage for stage in chain}
        self._judges, self._words = shared.judges, shared.words
        if scripted := [model.name for model in shared.models if model.config.script]:
            self._notices.append(
                f"No model spoke for {', '.join(scripted)}: the replies are scripted."
            )
        self.run.turn_to(self.config)

    def _sections(self, run_stages: bool) -> list[Analysis]:
        """The report's sections, corrected for multiple tests."""
        if not self._grid:
            analyses = self._stages_and_reports(run_stages)
            _check_names(analyses)
            arranged = self._questions[0].arranged(analyses)
            return [replace(section, findings=corrected(section.findings)) for section in arranged]
        if run_stages:
            for stage in self.stages.values():
                self._run_stage(stage)
        by_point = []
        for plan, question in zip(self.plans, self._questions, strict=True):
            reports = (step for step in plan.steps if isinstance(step, Report))
            analyses = [analysis for report in reports for analysis in self._analyses(report)]
            _check_names(analyses)
            by_point.append(question.arranged(analyses))
        return sweep_sections(self._grid, self._points, by_point)

    def _stages_and_reports(self, run_stages: bool) -> list[Analysis]:
        """Take the steps in order. Before a stage, log the planned findings that have come in."""
        analyses: list[Analysis] = []
        unlogged: dict[str, Finding] = {}
        for step in self.plans[0].steps:
            if isinstance(step, Report):
                for analysis in self._analyses(step):
                    analyses.append(analysis)
                    unlogged |= {finding.name: finding for finding in corrected(analysis.findings)}
            elif run_stages:
                if not self.config.smoke and (planned := planned_among(unlogged)):
                    log.info("So far: %s", abstract(planned, self._page(analyses, [])))
                unlogged.clear()
                self._run_stage(step)
        return analyses

    def _analyses(self, report: Report) -> list[Analysis]:
        with collecting_warnings() as warnings, recording_inputs(self.run):
            analyses = list(report.sections(self.config.published))
        self._notices += warnings
        return analyses

    def _report(self, show: Callable[[Analysis], None], run_stages: bool) -> Path:
        with self._opened():
            self.run.revise()
            analyses = self._sections(run_stages)
            for analysis in analyses:
                show(analysis)
            findings = {f.name: f for analysis in analyses for f in analysis.findings}
            self._note_unused_published(analyses)
            self._note_unused_names(analyses)
            warnings = [SMOKE_WARNING] if self.config.smoke else []
            warnings += dict.fromkeys([*self._notices, *stage_warnings(self.run, self.stages)])
            of_sections = [text for analysis in analyses for text in analysis.warnings]
            append_warnings(self.run.path / "log.txt", dict.fromkeys(of_sections))
            summary = Summary(
                findings=list(findings.values()),
                warnings=list(dict.fromkeys(warnings + of_sections)),
            )
            page = self._questions[0].opening(
                self._page(analyses, warnings), summary.findings, bool(self._words.question)
            )
            write_text(self.run.views_path, page.model_dump_json())
            write_text(self.run.summary_path, summary.model_dump_json(indent=2) + "\n")
            write_report(self.run)
            self.run.publish()
            remove_unused(page, self.run.path)
            return self.run.report_path

    def _page(self, analyses: Sequence[Analysis], warnings: list[str]) -> Page:
        """The report, under what the study has said or else what its file says."""
        study, words = self.study, self._words
        paper = "" if words.question else study.paper  # It was about the file's question.
        return Page(
            title=words.question or study.title,
            warnings=warnings,
            sections=[analysis.section() for analysis in analyses],
            method=study.method if words.method is None else words.method,
            paper=paper if words.paper is None else words.paper,
            judges=list(self._judges),
            definitions={k: v for labels in self._judges.values() for k, v in labels.items()},
            sayings=words.sayings,
            conclusions=words.conclusions,
            arm_names=words.arm_names | self.config.of_the_report("arm_names"),
        )

    def _note_unused_names(self, analyses: Sequence[Analysis]) -> None:
        """Warn of each of the experiment's `arm_names` that the report has no place for."""
        findings = [finding for analysis in analyses for finding in analysis.findings]
        views = [view for analysis in analyses for view in analysis.views]
        for key in self.config.of_the_report("arm_names"):
            if not is_shown(key, findings, views):
                arms = dict.fromkeys(arm for finding in findings for arm in finding.counts_by_arm)
                notice = f"arm_names: the report has no arm {key!r}. {suggest(key, arms):.120}"
                log.warning("%s", notice)
                self._notices.append(notice)

    def _note_unused_published(self, analyses: Sequence[Analysis]) -> None:
        """Names can depend on what a run finds, so one that fits nothing is only a warning."""
        names = [name for analysis in analyses for name in analysis.published]
        for analysis in analyses:
            names += [f.name.removesuffix(point_suffix(f.point)) for f in analysis.findings]
        for name in self.config.published:
            if name not in names:
                notice = f"published: no finding is called {name!r}. {suggest(name, names):.120}"
                log.warning("%s", notice)
                self._notices.append(notice)

    @contextmanager
    def _opened(self, shared: bool = False) -> Iterator[None]:
        set_think_marks(self.config.think_marks)
        with self.run.opened(self.config, shared=shared):
            announce(self.run, self.stages)
            if file := plugin_file(self.config.study):
                with self.run.changing_manifest() as manifest:
                    manifest.study_places = study_places(self.run, file)
            append_warnings(self.run.path / "log.txt", dict.fromkeys(self._notices))
            yield

    def _refuse_missing(self) -> None:
        if self._direct:
            first = self._direct[0].run.path
            raise UserError(f"{first} must be finished first. Without --stage, it is built.")

    def _build_missing(self) -> None:
        """Run the earlier experiments, and declare this one again now that they can be read."""
        self.check()
        if self._direct:
            for earlier in self._direct:
                log.info("Building %s, which this run needs", earlier.run.path)
                earlier.run_all()
            self._direct = []
            self._declare()


def _check_names(analyses: Sequence[Analysis]) -> None:
    """Refuse two findings of one name."""
    names = Counter(finding.name for analysis in analyses for finding in analysis.findings)
    for name, count in names.items():
        if count > 1:
            raise UserError(f"Two findings are called {name!r}. Give one comparison a `prefix`.")
