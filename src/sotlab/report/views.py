"""What a study can put in a report. Stored as views.json, so a report can be redrawn alone."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field


class Series(BaseModel):
    name: str
    x: list[float]
    y: list[float | None]
    low: list[float | None] | None = None
    high: list[float | None] | None = None


class Curve(BaseModel):
    kind: Literal["curve"] = "curve"
    title: str
    x_label: str
    series: list[Series]
    y_range: tuple[float, float] | None = None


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
    kind: Literal["transcripts"] = "transcripts"
    title: str
    exchanges: list[Exchange]


View = Annotated[Curve | Grid | Transcripts, Field(discriminator="kind")]


class Section(BaseModel):
    title: str
    text: str
    warnings: list[str] = []
    findings: list[str] = []
    """Names in summary.json."""
    views: list[View] = []


class Page(BaseModel):
    title: str
    warnings: list[str] = []
    sections: list[Section]
