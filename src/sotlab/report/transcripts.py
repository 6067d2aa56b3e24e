"""What the viewer shows: entries, each with transcripts side by side, each a list of messages."""

from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

Span = tuple[int, int, str]
"""A label over the characters from start to end."""
Cell = tuple[int, int]


class Readings(BaseModel):
    """A probe's value at each token of a message."""

    edges: list[int]
    """Token t is the characters from `edges[t]` to `edges[t + 1]`."""
    values: list[float]


class Message(BaseModel):
    """One turn of a transcript, with all that is drawn over its text."""

    text: str
    heading: str = ""
    note: str = ""
    kind: Literal["said", "prompt", "notice"] = "said"
    """A `prompt` was given to the model. A `notice`, of a crash or a failure, is nobody's words."""
    spans: list[Span] = []
    """The spans that need no judge, such as marker words and steered tokens."""
    judged: dict[str, list[Span] | None] = {}
    """Each judge's spans. None where it gave no verdict."""
    flags: dict[str, dict[str, str]] = {}
    """By judge, the labels on the whole message, each with any detail such as its level."""
    readings: dict[str, Readings] = {}
    """Each probe's readings."""
    moves: list[Cell] = []
    """In a maze, the cells that this message added to the route."""


class Transcript(BaseModel):
    """One column: a model's trace, an arm's reply, a rollout, or a whole chat."""

    name: str
    messages: list[Message]
    note: str = ""
    correct: bool | None = None
    maps: list[tuple[str, list[str]]] = []
    """In a maze, the name and the rows of each view of it."""


class Entry(BaseModel):
    """What is on screen at one time, such as a problem with every arm's reply to it."""

    id: str
    transcripts: list[Transcript]
    prompt: str = ""
    facets: dict[str, str] = {}
    """What it can be filtered by, such as its source."""

    def texts(self) -> list[str]:
        return [
            self.prompt,
            *(message.text for transcript in self.transcripts for message in transcript.messages),
        ]


class TranscriptCard(NamedTuple):
    """What the filters need of one transcript."""

    name: str
    correct: bool | None
    labels: list[list[int]]
    """For each judge, or once if there is none, the places of its labels among the viewer's."""


class Card(NamedTuple):
    """What the filters need of an entry, without its text. A page holds many, so it is a tuple."""

    id: str
    facets: dict[str, str]
    transcripts: list[TranscriptCard]


class ShelfIndex(BaseModel):
    """A file beside the report, which the page loads when an entry in it is wanted."""

    name: str = Field(pattern="^[0-9a-f]{32}$")
    cards: list[Card]


class Viewer(BaseModel):
    """Transcripts of any kind, with filters and a search."""

    kind: Literal["viewer"] = "viewer"
    title: str
    sides: list[str] = []
    """The transcripts that stand side by side at first. With none, all of an entry's are shown."""
    controls: dict[str, str] = {}
    """For an arm, the one that comes to stand beside it when it is chosen."""
    names: dict[str, str] = {}
    """For an arm, its name for people. A link still holds its key."""
    kept: str = ""
    """The id of an entry that stands beside the others at first, such as a late rollout."""
    labels: dict[str, str] = {}
    """Each label, with its definition."""
    shown_first: list[str] | None = None
    """The labels that are highlighted at first. By default, all."""
    judges: list[str] = []
    probes: dict[str, str] = {}
    """Each probe, with what it reads."""
    entries: list[Entry] = []
    """The entries that the page itself holds. The rest are on its `shelves`."""
    shelves: list[ShelfIndex] = []

    def cards(self) -> list[Card]:
        """A card for every entry, in the page or on a shelf."""
        shelved = (card for shelf in self.shelves for card in shelf.cards)
        return [*map(self.card, self.entries), *shelved]

    def card(self, entry: Entry) -> Card:
        places = {label: place for place, label in enumerate(self.labels)}
        transcripts = [
            TranscriptCard(
                transcript.name,
                transcript.correct,
                [
                    sorted(places[label] for label in _labels(transcript, judge))
                    for judge in self.judges or [""]
                ],
            )
            for transcript in entry.transcripts
        ]
        return Card(entry.id, entry.facets, transcripts)


def _labels(transcript: Transcript, judge: str) -> set[str]:
    labels: set[str] = set()
    for message in transcript.messages:
        labels.update(label for _, _, label in (*message.spans, *(message.judged.get(judge) or ())))
        labels.update(message.flags.get(judge, ()))
    return labels
