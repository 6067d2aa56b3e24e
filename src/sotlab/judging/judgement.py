"""What a judge says of one trace. Every count rests on spans of the text."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LabelledSpan:
    start: int
    end: int
    label: str


@dataclass(frozen=True)
class Judgement:
    words: int
    """In the text that was judged."""
    counts: dict[str, int]
    voices: int | None
    """None where the judge cannot tell."""
    spans: list[LabelledSpan]
