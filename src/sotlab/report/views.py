"""What a study can put in a report. Stored as views.json, so a report can be redrawn alone."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field

from sotlab.report.transcripts import Viewer


class Series(BaseModel):
    name: str
    x: list[float]
    y: list[float | None]
    low: list[float | None] | None = None
    high: list[float | None] | None = None

    @classmethod
    def of(cls, name: str, x: Sequence[float], levels: Sequence[Any]) -> Self:
        """From anything with an estimate and an interval."""
        y, low, high = ([getattr(own, k) for own in levels] for k in ("estimate", "low", "high"))
        return cls(name=name, x=list(x), y=y, low=low, high=high)


class Mark(BaseModel):
    label: str
    x: float
    y: float


class Curve(BaseModel):
    kind: Literal["curve"] = "curve"
    title: str
    x_label: str
    series: list[Series]
    y_range: tuple[float, float] | None = None
    marks: list[Mark] = []
    """Single labelled points."""


class Overlay(BaseModel):
    """One curve as several runs drew it. Made by a comparison, and never stored."""

    title: str
    x_label: str
    y_range: tuple[float, float] | None
    runs: list[str]
    panels: dict[str, dict[str, Series]]
    """For each series that several runs have, its line in each."""


class Grid(BaseModel):
    kind: Literal["grid"] = "grid"
    title: str
    columns: list[str]
    rows: list[list[str]]


class Highlight(BaseModel):
    start: int
    end: int
    label: str


class Turn(BaseModel):
    heading: str
    text: str
    note: str = ""
    highlights: list[Highlight] = []


class Exchange(BaseModel):
    """Several replies to one prompt, side by side."""

    prompt: str
    turns: list[Turn]


class Transcripts(BaseModel):
    """Stored by earlier releases, as `Browser` and `Replay` were, and drawn as a `Viewer`."""

    kind: Literal["transcripts"] = "transcripts"
    title: str
    exchanges: list[Exchange]


class Coefficients(BaseModel):
    """Findings on one axis, with any published values beside them."""

    kind: Literal["coefficients"] = "coefficients"
    title: str
    x_label: str
    rows: dict[str, dict[str, str]]
    """For each row's label, each series' name with its finding's name."""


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


class BrowsedTrace(BaseModel):
    model: str
    text: str
    note: str
    correct: bool | None
    highlights: dict[str, list[tuple[int, int, str]] | None]
    """By judge. None where it failed."""


class BrowsedProblem(BaseModel):
    id: str
    group: str
    question: str
    traces: list[BrowsedTrace]


class ShelvedTrace(BaseModel):
    """What the filters need to know of a trace, without its text."""

    model: str
    correct: bool | None
    labels: dict[str, list[int]]
    """By judge, the places in the browser's `labels` of those that it found."""


class ShelvedProblem(BaseModel):
    id: str
    group: str
    traces: list[ShelvedTrace]


class Shelf(BaseModel):
    """A file beside the report, which the page loads when a problem in it is wanted."""

    name: str = Field(pattern="^[0-9a-f]{32}$")
    problems: list[ShelvedProblem]


class Browser(BaseModel):
    """Two models side by side on one problem, with filters."""

    kind: Literal["browser"] = "browser"
    title: str
    sides: tuple[str, str]
    labels: list[str]
    shown_first: list[str]
    """The labels that are highlighted at the start."""
    problems: list[BrowsedProblem]
    """Held in the page itself."""
    shelves: list[Shelf] = []


class HeatMap(BaseModel):
    """A table of values, shaded from 0 to 1."""

    kind: Literal["heat_map"] = "heat_map"
    title: str
    rows: list[str]
    columns: list[str]
    values: list[list[float | None]]
    reach: float | None = None
    """For differences: shade up to this size, in one colour for each sign."""


class ReplayStep(BaseModel):
    author: str
    text: str
    cells: list[tuple[int, int]]
    """The route so far."""


class ReplayedGame(BaseModel):
    title: str
    maps: dict[str, list[str]]
    steps: list[ReplayStep]
    ending: str


class Replay(BaseModel):
    """Maze games, message by message."""

    kind: Literal["replay"] = "replay"
    title: str
    games: list[ReplayedGame]


View = Annotated[
    Curve
    | Coefficients
    | Histogram
    | Grid
    | Viewer
    | Transcripts
    | Passages
    | Link
    | Browser
    | HeatMap
    | Replay,
    Field(discriminator="kind"),
]


class Section(BaseModel):
    title: str
    text: str
    warnings: list[str] = []
    findings: list[str] = []
    """Names in summary.json."""
    views: list[View] = []
    folded: bool = False


class Page(BaseModel):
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
