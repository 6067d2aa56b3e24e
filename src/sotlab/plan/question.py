"""An experiment's `question` and `outcomes`, which take the place of its study's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Self

from sotlab.errors import UserError
from sotlab.plan.analysis import Analysis, Report, as_lead
from sotlab.plan.config import StudyConfig
from sotlab.report.views import Coefficients, Curve, Page, View
from sotlab.runs.plugins import plugin_file
from sotlab.runs.stages import Stage
from sotlab.stats.finding import Finding

_TITLE = "The planned outcomes"


@dataclass(frozen=True)
class Question:
    """What an experiment asks. With no text and no outcomes, its study's report stands as it is."""

    text: str
    patterns: dict[str, list[str]]
    """Each outcome, with the patterns of its findings' names."""
    is_built_in: bool
    """Whether the study is one of sotlab's, whose title and method are about a paper's claim."""

    @classmethod
    def put_to(cls, steps: list[Stage | Report], config: StudyConfig) -> Self:
        """Refuse an outcome that no report has, and have the reports plan those that they have."""
        reports = {place: step for place, step in enumerate(steps) if isinstance(step, Report)}
        known = list(dict.fromkeys(name for report in reports.values() for name in report.outcomes))
        _check_names(config, known)
        patterns: dict[str, list[str]] = {}
        planned: dict[int, list[str]] = {place: [] for place in reports}
        text = config.of_the_report("question")
        # A question that names no outcomes is taken to be about the experiment's metrics.
        by_default = config.metrics if text else ()
        for name in dict.fromkeys(config.of_the_report("outcomes") or by_default):
            places = [place for place, report in reports.items() if name in report.outcomes]
            main_places = [place for place in places if not reports[place].is_secondary]
            for place in main_places or places:
                patterns.setdefault(name, []).extend(reports[place].outcomes[name])
                planned[place] += reports[place].outcomes[name]
        if patterns:
            for place, report in reports.items():
                steps[place] = replace(report, planned=planned[place], plans_only_those=True)
        return cls(text, patterns, not plugin_file(config.study))

    def arranged(self, analyses: Sequence[Analysis]) -> list[Analysis]:
        """The sections, with the outcomes' findings in a first one, and nothing that has no data.

        Findings are corrected by section, so that makes those of the outcomes a family.
        """
        if not (self.text or self.patterns):
            return list(analyses)
        analyses = _with_data(analyses)
        if not self.patterns:
            return analyses
        # The study's picture is of the findings that it planned.
        analyses = [replace(a, views=[as_lead(view, False) for view in a.views]) for a in analyses]
        sources = [analysis for analysis in analyses if _planned_in(analysis)]
        others = [analysis for analysis in analyses if not _planned_in(analysis)]
        return [
            self._first_section(sources),
            *(replace(source, findings=_exploratory_in(source)) for source in sources),
            *(replace(other, folded=other.folded or bool(other.findings)) for other in others),
        ]

    def opening(self, page: Page, findings: Sequence[Finding], is_reworded: bool) -> Page:
        """The page under this question, with the study's method and paper only if they apply.

        `is_reworded` says that the study has fitted its title and method to this experiment.
        """
        if not (self.text or self.patterns):
            return page
        title, method = page.title, page.method
        if self.patterns and self.is_built_in and not is_reworded:
            title = f"How do the arms differ in {self._listed}?"
            method = f"Each arm is compared with its controls in {self._listed}."
        follows_paper = any(
            finding.planned and finding.published is not None for finding in findings
        )
        paper = page.paper if follows_paper or not self.is_built_in else ""
        opening = {"title": self.text or title, "method": method, "paper": paper}
        # The study's conclusions answer the study's question.
        page = page.model_copy(update={"conclusions": []})
        return page.model_copy(update=opening)

    @property
    def _listed(self) -> str:
        *first, last = (f"“{name}”" for name in self.patterns)
        return f"{', '.join(first)} and {last}" if first else last

    def _first_section(self, sources: Sequence[Analysis]) -> Analysis:
        planned = [finding for source in sources for finding in _planned_in(source)]
        ordered: list[Finding] = []
        warnings = []
        for name, patterns in self.patterns.items():
            findings = [finding for finding in planned if finding.is_named(patterns)]
            ordered += [finding for finding in findings if finding not in ordered]
            if not findings:
                warnings.append(f"outcomes: nothing in this run has a value for {name!r}.")
        # Whatever was said against a finding's section goes with the finding.
        warnings += dict.fromkeys(text for source in sources for text in source.warnings)
        text = f"The findings on {self._listed}, corrected for multiple tests as one family."
        if sources:
            titles = ", ".join(f"“{source.title}”" for source in sources)
            text += f" How they were measured is told under {titles}."
        uncorrected = [finding.model_copy(update={"q": None}) for finding in ordered]
        return Analysis(_TITLE, text, uncorrected, warnings=warnings)


def _check_names(config: StudyConfig, known: Sequence[str]) -> None:
    for name in config.of_the_report("outcomes"):
        if name not in known:
            nearest = get_close_matches(name, known, n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            choices = f"Choose from: {', '.join(known)}." if known else "It has none to choose."
            raise UserError(
                f"outcomes: the study {config.study} has no outcome {name!r}.{hint} {choices}"
            )


def _planned_in(analysis: Analysis) -> list[Finding]:
    return [finding for finding in analysis.findings if finding.planned]


def _exploratory_in(analysis: Analysis) -> list[Finding]:
    return [finding for finding in analysis.findings if not finding.planned]


def _with_data(analyses: Sequence[Analysis]) -> list[Analysis]:
    """Without the exploratory findings that have no estimate, or the plots and sections of them."""
    findings = (finding for analysis in analyses for finding in _exploratory_in(analysis))
    empty = {finding.name for finding in findings if finding.estimate is None}
    kept = []
    for analysis in analyses:
        with_data = [finding for finding in analysis.findings if finding.name not in empty]
        views = [shown for view in analysis.views if (shown := _drawn_without(view, empty))]
        is_emptied = (analysis.findings or analysis.views) and not (with_data or views)
        if analysis.warnings or not is_emptied:
            kept.append(replace(analysis, findings=with_data, views=views))
    return kept


def _drawn_without(view: View, names: set[str]) -> View | None:
    """The view without the findings of those names, or None if it has nothing left to draw."""
    if isinstance(view, Curve):
        has_points = any(y is not None for series in view.series for y in series.y)
        return view if has_points or view.marks else None
    if not isinstance(view, Coefficients):
        return view
    rows = {}
    for label, row in view.rows.items():
        if kept := {series: name for series, name in row.items() if name not in names}:
            rows[label] = kept
    return view.model_copy(update={"rows": rows}) if rows else None
