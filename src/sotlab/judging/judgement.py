"""What a judge says of one trace. Every count rests on spans of the text."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Protocol

from sotlab.text import words
from sotlab.text.reasoning import Span, split_reasoning
from sotlab.text.sentences import sentences


@dataclass(frozen=True)
class Scene:
    """Who is in the chat that a message comes from, by their names there."""

    author: str | None = None
    peers: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()
    """Those who crashed."""


@dataclass(frozen=True, order=True)
class LabelledSpan:
    """The characters of a text that are the evidence for a label."""

    start: int
    end: int
    label: str


@dataclass(frozen=True)
class Persona:
    """One voice in a trace: what it knows, its personality, and the text that is its."""

    expertise: str
    answers: list[int]
    """Its answers to the ten items of the BFI-10, from 1 to 5."""
    traits: dict[str, float]
    spans: list[Span]


@dataclass(frozen=True)
class Judgement:
    """A judge's verdict on one trace or message."""

    words: int
    """The number of words in the text that was judged."""
    counts: dict[str, int | None]
    """Each label's count. None where the judge failed, which is not the same as finding nothing."""
    voices: int | None
    """The number of speakers. None where the judge cannot tell."""
    spans: list[LabelledSpan]
    personas: list[Persona] | None = None
    diversity: dict[str, float] | None = None
    """How much the personas differ in each trait, and in expertise."""
    discarded: int | None = None
    """Quotes that the text does not bear out. None for a judge that does not quote."""
    failures: list[str] = field(default_factory=list)
    levels: dict[str, int] = field(default_factory=dict)
    """The level, from 1, of each flag that is set and has levels."""
    unit: Literal["sentence", "message"] = "sentence"
    """What a label counts once in."""

    def as_json(self) -> dict[str, Any]:
        """The verdict as `classify` writes it. A judge that does not quote has only the first four
        fields."""
        fields = dict(list(asdict(self).items())[: 4 if self.discarded is None else 8])
        return fields | ({"levels": dict(self.levels)} if self.levels else {})


class Judge(Protocol):
    async def __call__(self, text: str, scene: Scene | None = None) -> Judgement:
        """Judge one text. Only a codebook of messages reads the `scene`."""


def judged_parts(text: str) -> tuple[Span, ...]:
    """What a judge reads: the reasoning if there is any, as an answer would seem a second voice."""
    split = split_reasoning(text)
    return split.reasoning_spans or split.answer_spans


def sentence_units(text: str) -> list[Span]:
    """The (start, end) of each sentence that a judge reads: the reasoning's, if there is any."""
    return [place for part in judged_parts(text) for place in sentences(text, part)]


def count_words(text: str, parts: Sequence[Span]) -> int:
    return sum(words.count_words(text[start:end]) for start, end in parts)


def count_spans(
    spans: Iterable[LabelledSpan], labels: Iterable[str], missing: Collection[str] = ()
) -> dict[str, int | None]:
    """The number of spans with each label, and None for the `missing` ones."""
    counts = Counter(span.label for span in spans)
    return {label: None if label in missing else counts[label] for label in labels}
