"""One section of a report."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from sotlab.errors import UserError
from sotlab.report.views import Coefficients, Curve, Grid, HeatMap, Section, View
from sotlab.stats.finding import AUDITED_SUFFIX, Finding


@dataclass(frozen=True)
class Analysis:
    """Findings and views under a title, with the text that explains them."""

    title: str
    text: str
    findings: Sequence[Finding] = ()
    views: Sequence[View] = ()
    warnings: Sequence[str] = ()
    folded: bool = False
    """Whether it is detail, which the report keeps closed."""
    published: Sequence[str] = ()
    """Names in the experiment's `published` that its views show, though no finding has them."""

    def section(self) -> Section:
        """The section as it is stored, with its findings by name."""
        return Section(
            title=self.title,
            text=self.text,
            warnings=list(self.warnings),
            findings=[finding.name for finding in self.findings],
            views=list(self.views),
            folded=self.folded,
        )


@dataclass(frozen=True)
class Report:
    """A step that makes sections from the tables of the stages before it."""

    analyse: Callable[[], Iterable[Analysis]]
    planned: Sequence[str] = ()
    """Patterns for the names of the few findings that answer the study's question."""
    outcomes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Each outcome that an experiment may ask about, with the patterns that are then planned."""
    is_secondary: bool = False
    """Its findings on such an outcome are planned only if no other report has the outcome."""
    plans_only_those: bool = False
    """The patterns are the experiment's, and overrule any marks that the study puts on findings."""

    def sections(self, published: Mapping[str, float]) -> Iterator[Analysis]:
        """Its sections, with the planned findings marked and any published figures beside them."""
        for analysis in self.analyse():
            findings = [twin for finding in analysis.findings for twin in finding.with_audited()]
            yield replace(analysis, findings=[self._marked(f, published) for f in findings])

    def _marked(self, finding: Finding, published: Mapping[str, float]) -> Finding:
        stays_planned = finding.planned and not self.plans_only_those
        plain = finding.name.removesuffix(AUDITED_SUFFIX)
        marks = {
            "planned": stays_planned or finding.is_named(self.planned),
            "published": published.get(finding.name, published.get(plain, finding.published)),
        }
        return finding.model_copy(update=marks)


def as_lead(view: View, lead: bool = True) -> View:
    """The view as the picture of the first screen, or as none."""
    is_plot = isinstance(view, Curve | Coefficients | HeatMap)
    return view.model_copy(update={"lead": lead}) if is_plot else view


def as_view(title: str, shown: object) -> View:
    """What a study's function returned, as something that a report can draw."""
    if isinstance(shown, Curve | Grid | HeatMap):
        return shown
    if not isinstance(shown, pd.DataFrame | pd.Series):
        raise UserError(
            f"The view {title!r} gave {shown!r:.40}. Give a DataFrame, a Curve or text."
        )
    table = pd.DataFrame(shown).reset_index(drop=isinstance(shown.index, pd.RangeIndex))
    rows = [[_cell(value) for value in row] for row in table.itertuples(index=False)]
    return Grid(title=title, columns=list(map(str, table.columns)), rows=rows)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.4g}"
    return "" if value is None else str(value)
