"""Surprise markers, such as "wait"."""

import re
from collections.abc import Sequence

from sotlab.text.reasoning import Span

SURPRISE_MARKERS = ("oh", "wait", "hmm", "wow", "ah", "aha", "huh", "whoa", "oops")
_LOOK_BACK = 40
# What may stand before a clause: punctuation or a line's bullet, then quotes or emphasis.
_OPENING = re.compile(r"(?:[.,?!:;>—…]|\n[ \t]*(?:[-•]|\d+\))?)[ \t\"'“‘*_(]*\Z")
_LINKER = re.compile(r"\b(?:but|no|oh|so|okay) \Z", re.IGNORECASE)
_AS_A_VERB = re.compile(r" (?:for|until|till|times?)\b")


def marker_spans(
    text: str, markers: Sequence[str] = SURPRISE_MARKERS, anywhere: bool = False
) -> list[Span]:
    """Where a marker is used as an interjection: "Wait, no" counts and "we wait for it" does not.

    Unless `anywhere`, it must open a clause, or stand between a linking word and a pause.
    """
    # "Hmmm" and "Ohh" are drawn out.
    words = "|".join(
        re.escape(marker) + ("+" if marker.endswith(("h", "m")) else "") for marker in markers
    )
    spans = []
    for match in re.finditer(rf"(?<![\w-])(?:{words})(?![\w-])", text, re.IGNORECASE):
        start, end = match.span()
        # The start of the text counts as the start of a line.
        before = ("\n" if start <= _LOOK_BACK else "") + text[max(0, start - _LOOK_BACK) : start]
        opens = anywhere or (_OPENING.search(before) and not _AS_A_VERB.match(text, end))
        if opens or (_LINKER.search(before) and text[end : end + 1] in tuple(",.!?…")):
            spans.append((start, end))
    return spans
