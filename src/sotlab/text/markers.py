"""Surprise markers, and the repetition that can fake them."""

import re
from collections.abc import Sequence

from sotlab.text.reasoning import Span

SURPRISE_MARKERS = ("oh", "wait", "hmm", "wow", "ah", "aha", "huh", "whoa", "oops")


def marker_spans(text: str, markers: Sequence[str] = SURPRISE_MARKERS) -> list[Span]:
    """Where a marker is used as an interjection: "Wait, no" counts and "we wait for it" does not.

    It must open a sentence or clause, or stand between a linking word and a pause.
    """
    words = "|".join(re.escape(marker) for marker in markers)
    found = []
    for match in re.finditer(rf"(?<![\w-])(?:{words})(?![\w-])", text, re.IGNORECASE):
        before = text[max(0, match.start() - 8) : match.start()].rstrip(" \t\"'“‘*_(")
        opens = not before or before[-1] in ".,?!:;>—\n"
        after_linker = before.lower().endswith(("but", "no", "oh", "so", "okay"))
        if opens or (after_linker and text[match.end() : match.end() + 1] in ",.!?…"):
            found.append(match.span())
    return found


def is_degenerate(text: str) -> bool:
    """Whether a reply is empty, or loops: over half of its word triples are repeats."""
    words = re.findall(r"\w+", text.lower())
    triples = list(zip(words, words[1:], words[2:], strict=False))
    return not words or len(set(triples)) < len(triples) / 2
