"""Behaviours in one window, as quotes."""

from collections.abc import Mapping
from dataclasses import dataclass

from sotlab.engines.speaker import Speaker
from sotlab.engines.structured import object_of
from sotlab.judging.codebook import Label
from sotlab.judging.config import Wording
from sotlab.judging.judgement import LabelledSpan
from sotlab.judging.llm.asking import ask
from sotlab.judging.llm.quotes import QUOTE_SCHEMA, locate
from sotlab.judging.llm.windows import Window
from sotlab.text.sentences import sentences


@dataclass(frozen=True)
class Evidence:
    """The labelled spans of one window, and how many quotes were not found in it."""

    spans: list[LabelledSpan]
    discarded: int


async def read_behaviours(
    speaker: Speaker, labels: Mapping[str, Label], wording: Wording, text: str, window: Window
) -> Evidence:
    """Ask for a quote of each instance of the labels in a window, and find the quotes in the
    text."""
    shown = (window.lead, window.end)
    # The bound stops a loop, and cannot bind: a label counts once per sentence.
    places = list(sentences(text, shown))
    quotes = {"type": "array", "items": QUOTE_SCHEMA, "maxItems": len(places)}
    verdict = await ask(
        speaker,
        "behaviours",
        object_of(dict.fromkeys(labels, quotes)),
        definitions={name: label.worded(wording) for name, label in labels.items()},
        strict=wording == "strict",
        text=text[slice(*shown)].strip(),
    )
    spans, discarded = [], 0
    for name in labels:
        located = locate(text, window, verdict[name])
        discarded += located.count(None)
        # In reverse order, so that the first quote in each sentence is the one that stays.
        by_sentence = {
            next((place for place in places if place[1] > span[0]), span): span
            for span in sorted(filter(None, located), reverse=True)
        }
        # What starts in the lead belongs to the window before.
        spans += [
            LabelledSpan(*span, name) for span in by_sentence.values() if span[0] >= window.start
        ]
    return Evidence(spans, discarded)
