"""What a study can put in a report. Stored as views.json, so a report can be redrawn alone."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field

from sotlab.report.transcripts import Viewer
from sotlab.report.wording import Conclusion, Saying
from sotlab.stats.contrasts import Arms, Outcome


class Series(BaseModel):
    """One line of a `Curve`, with a band from `low` to `high` if they are given."""

    name: str
    x: list[float]
    y: list[float | None]
    low: list[float | None] | None = None
    high: list[float | None] | None = None

    @classmethod
    def of(cls, name: str, x: Sequence[float], levels: Sequence[Any]) -> Self:
        """The line through `levels`, each of which has an `estimate`, a `low` and a `high`."""
        return cls(
            name=name,
            x=list(x),
            y=[level.estimate for level in levels],
            low=[level.low for level in levels],
            high=[level.high for level in levels],
        )


class Mark(BaseModel):
    """A single labelled point."""

    label: str
    x: float
    y: float


class Curve(BaseModel):
    """A line plot."""

    kind: Literal["curve"] = "curve"
    title: str
    x_label: str
    y_label: str = ""
    series: list[Series]
    y_range: tuple[float, float] | None = None
    marks: list[Mark] = []
    is_share: bool = False
    """Whether its values are shares, which are drawn as percentages."""
    lead: bool = False
    """Whether it is the picture on the report's first screen."""

    @classmethod
    def of(
        cls,
        arms: Arms,
        outcome: Outcome,
        lines: Mapping[str, Mapping[float, str]],
        x_label: str = "dose",
        lead: bool = False,
    ) -> Self:
        """The outcome's levels, with 95% bands. `lines` gives each line's arm at each x."""
        series = [
            Series.of(name, sorted(line), [arms.level(outcome, line[x]) for x in sorted(line)])
            for name, line in lines.items()
        ]
        return cls(
            title=outcome.label,
            x_label=x_label,
            y_label=outcome.label,
            series=series,
            y_range=outcome.bounds,
            is_share=arms.is_share(outcome),
            lead=lead,
        )


class Overlay(BaseModel):
    """One curve as several runs drew it. Made by a comparison, and never stored."""

    title: str
    x_label: str
    y_label: str = ""
    y_range: tuple[float, float] | None
    runs: list[str]
    panels: dict[str, dict[str, Series]]
    """For each series that several runs have, its line in each."""


class Grid(BaseModel):
    """A table of text."""

    kind: Literal["grid"] = "grid"
    title: str
    columns: list[str]
    rows: list[list[str]]

    @classmethod
    def of(
        cls, arms: Arms, outcomes: Sequence[Outcome], names: Iterable[str] | None = None
    ) -> Self:
        """Each outcome's level and 95% interval in the named arms, by default all."""
        names = arms.replies["arm"].unique() if names is None else names
        return cls(
            title="Levels, with 95% intervals",
            columns=["", *(outcome.label for outcome in outcomes)],
            rows=[[arm, *(arms.level(outcome, arm).text for outcome in outcomes)] for arm in names],
        )


class Coefficients(BaseModel):
    """Findings on one axis, with any published values beside them."""

    kind: Literal["coefficients"] = "coefficients"
    title: str
    x_label: str
    rows: dict[str, dict[str, str]]
    """For each row's label, each series' name with its finding's name."""
    y_label: str = ""
    """What the rows are."""
    lead: bool = False
    """Whether it is the picture on the report's first screen."""


class Bar(BaseModel):
    """One arm's level."""

    label: str
    value: float
    text: str
    """The value as the answer gives it."""
    base: float | None = None
    """Its control's level. None for a control."""
    whisker: tuple[float, float] | None = None
    """The 95% interval of its difference, counted from `base`."""


class Levels(BaseModel):
    """One outcome in arms and their controls. Made for the first screen, and never stored."""

    kind: Literal["levels"] = "levels"
    title: str
    unit: str
    y_label: str = ""
    bars: list[Bar]


class Histogram(BaseModel):
    kind: Literal["histogram"] = "histogram"
    title: str
    x_label: str
    edges: list[float]
    counts: list[int]


class Passage(BaseModel):
    tokens: list[str]
    values: list[float]


class Passages(BaseModel):
    """Text in which each token is shaded by its value."""

    kind: Literal["passages"] = "passages"
    title: str
    passages: list[Passage]


class Link(BaseModel):
    kind: Literal["link"] = "link"
    title: str
    url: str = Field(pattern="^https://")


class HeatMap(BaseModel):
    """A table of values, shaded from 0 to 1."""

    kind: Literal["heat_map"] = "heat_map"
    title: str
    rows: list[str]
    columns: list[str]
    values: list[list[float | None]]
    reach: float | None = None
    """For differences: shade up to this size, in one colour for each sign."""
    x_label: str = ""
    y_label: str = ""
    value_label: str = ""
    """What the columns, the rows and the values are."""
    lead: bool = False
    """Whether it is the picture on the report's first screen."""


View = Annotated[
    Curve | Coefficients | Histogram | Grid | Viewer | Passages | Link | HeatMap,
    Field(discriminator="kind"),
]


class Section(BaseModel):
    """A part of a report: its text, findings and views."""

    title: str
    text: str
    warnings: list[str] = []
    findings: list[str] = []
    """Names in summary.json."""
    views: list[View] = []
    folded: bool = False


class Page(BaseModel):
    """A whole report, but for the findings' numbers, which summary.json holds."""

    title: str
    warnings: list[str] = []
    sections: list[Section]
    method: str = ""
    """How the planned findings answer the question in the title."""
    definitions: dict[str, str] = {}
    """Each label of its judges' codebooks, with what it means."""
    paper: str = ""
    """The paper that it follows, and what may be compared with it."""
    judges: list[str] = []
    """Each judge that labelled text for the findings, in a sentence."""
    sayings: list[Saying] = []
    conclusions: list[Conclusion] = []
    arm_names: dict[str, str] = {}
    """The name for people of each arm that has one, by key."""
