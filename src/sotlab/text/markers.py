"""Surprise markers, such as "wait"."""

import re
from collections.abc import Sequence

from sotlab.text.reasoning import Span

SURPRISE_MARKERS = ("oh", "wait", "hmm", "wow", "ah", "aha", "huh", "whoa", "oops")
_LOOK_BACK = 40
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
    words = "|".join(re.escape(m) + ("+" if m.endswith(("h", "m")) else "") for m in markers)
    found = []
    for match in re.finditer(rf"(?<![\w-])(?:{words})(?![\w-])", text, re.IGNORECASE):
        start, end = match.span()
        before = ("\n" if start <= _LOOK_BACK else "") + text[max(0, start - _LOOK_BACK) : start]
        opens = anywhere or (_OPENING.search(before) and not _AS_A_VERB.match(text, end))
        if opens or (_LINKER.search(before) and text[end : end + 1] in tuple(",.!?…")):
            found.append((start, end))
    return found
