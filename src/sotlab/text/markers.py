"""Surprise markers, and the repetition that can fake them."""

import re
from collections.abc import Sequence

from sotlab.text.reasoning import Span

SURPRISE_MARKERS = ("oh", "wait", "hmm", "wow", "ah", "aha", "huh", "whoa", "oops")
_LOOK_BACK = 40
_OPENING = re.compile(r"(?:[.,?!:;>—…]|\n[ \t]*(?:[-•]|\d+\))?)[ \t\"'“‘*_(]*\Z")
_LINKER = re.compile(r"\b(?:but|no|oh|so|okay) \Z", re.IGNORECASE)
_WORD_OR_CRY = re.compile(r"\w+(?:\s*[-+*/=^]\s*\w+)*|[!?](?=[!?]{2})")  # A sum is one word.
_STUTTERS = ((4, 1), (8, 3), (12, 5))  # So many words in a row, of which so few differ.
# Markdown's rules and tables repeat their dashes, and are no loop.
_RUN = re.compile(r"(?![-=_|:─])(?:(.)\1{15,}|(.{2,8}?)\2{7,})")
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


def repetition(text: str) -> float:
    """The share of word triples that are repeats."""
    words = re.findall(r"\w+", text.lower())
    triples = list(zip(words, words[1:], words[2:], strict=False))
    return 1 - len(set(triples)) / len(triples) if triples else 0.0


def is_degenerate(text: str) -> bool:
    """Whether a reply is empty or loops.

    It loops if most triples repeat, a fifth of its words stutter, or a fifth of its characters are
    one short piece over and over, as in a row of dots or digits.
    """
    packed = "".join(text.split())
    if sum(len(run[0]) for run in _RUN.finditer(packed)) > len(packed) / 5:
        return True
    words = _WORD_OR_CRY.findall(text.lower())
    stuttered = {
        place
        for size, distinct in _STUTTERS
        for start in range(len(words) - size + 1)
        if len(set(words[start : start + size])) <= distinct
        for place in range(start, start + size)
    }
    return not words or repetition(text) > 0.5 or len(stuttered) > len(words) / 5
