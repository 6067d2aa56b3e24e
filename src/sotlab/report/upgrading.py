"""The three kinds of transcript view that earlier releases stored, each as a `Viewer`."""

from collections.abc import Iterable
from functools import cache

from sotlab.judging.codebook import load_codebook
from sotlab.report.shelves import filled
from sotlab.report.transcripts import (
    Card,
    Entry,
    Message,
    ShelfIndex,
    Transcript,
    TranscriptCard,
    Viewer,
)
from sotlab.report.views import Browser, Replay, ReplayedGame, ShelvedProblem, Transcripts, Turn

_SOURCE = "Source"


def upgraded(view: Viewer | Transcripts | Browser | Replay) -> Viewer:
    match view:
        case Transcripts():
            return _from_transcripts(view)
        case Browser():
            return _from_browser(view)
        case Replay():
            return filled(Viewer(title=view.title), map(_game, view.games), None)
    return view


def _from_transcripts(view: Transcripts) -> Viewer:
    def transcript(turn: Turn) -> Transcript:
        spans = [(own.start, own.end, own.label) for own in turn.highlights]
        message = Message(text=turn.text, spans=spans)
        return Transcript(name=turn.heading, note=turn.note, messages=[message])

    turns = (turn for exchange in view.exchanges for turn in exchange.turns)
    labels = _defined(sorted({own.label for turn in turns for own in turn.highlights}))
    entries = (
        Entry(id=own.prompt[:80], prompt=own.prompt, transcripts=list(map(transcript, own.turns)))
        for own in view.exchanges
    )
    return filled(Viewer(title=view.title, labels=labels), entries, None)


def _from_browser(view: Browser) -> Viewer:
    """Its shelves stay as they are, and the page upgrades each one as it reads it."""
    shelved = (trace for shelf in view.shelves for own in shelf.problems for trace in own.traces)
    names = [judge for own in view.problems for trace in own.traces for judge in trace.highlights]
    judges = list(dict.fromkeys([*names, *(judge for trace in shelved for judge in trace.labels)]))

    def card(problem: ShelvedProblem) -> Card:
        transcripts = [
            TranscriptCard(own.model, own.correct, [own.labels.get(name, []) for name in judges])
            for own in problem.traces
        ]
        return Card(problem.id, {_SOURCE: problem.group}, transcripts)

    entries = [
        Entry(
            id=problem.id,
            prompt=problem.question,
            facets={_SOURCE: problem.group},
            transcripts=[
                Transcript(
                    name=trace.model,
                    note=trace.note,
                    correct=trace.correct,
                    messages=[Message(text=trace.text, judged=trace.highlights)],
                )
                for trace in problem.traces
            ],
        )
        for problem in view.problems
    ]
    return Viewer(
        title=view.title,
        sides=list(view.sides),
        labels=_defined(view.labels),
        shown_first=view.shown_first,
        judges=judges,
        entries=entries,
        shelves=[
            ShelfIndex(name=shelf.name, cards=list(map(card, shelf.problems)))
            for shelf in view.shelves
        ],
    )


def _game(game: ReplayedGame) -> Entry:
    messages, walked = [], 0
    for number, step in enumerate(game.steps, 1):
        heading = f"{number}. {step.author}"
        messages.append(Message(heading=heading, text=step.text, moves=step.cells[walked:]))
        walked = len(step.cells)
    played = Transcript(
        name=game.title, note=game.ending, messages=messages, maps=list(game.maps.items())
    )
    return Entry(id=game.title, transcripts=[played])


def _defined(labels: Iterable[str]) -> dict[str, str]:
    unknown = "This report stored no definition. Resume the run to add it."
    return {label: _built_in_definitions().get(label, unknown) for label in labels}


@cache
def _built_in_definitions() -> dict[str, str]:
    """The run may have had a codebook of its own, so each says where it comes from."""
    labels = load_codebook("default").labels
    return {name: f"In the default codebook: {own.definition}" for name, own in labels.items()}
