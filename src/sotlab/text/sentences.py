"""Sentence boundaries in model-written text, in linear time."""

import re
from collections.abc import Iterator

from sotlab.text.reasoning import Span

_BOUNDARY = re.compile(r"""[.?!…]["'”’)*]{0,3}(?=\s)|\n""")
# A full stop that ends no sentence: after an abbreviation, initials or a list item's number.
_ABBREVIATION = re.compile(
    r"(?:\b(?:e\.g|i\.e|vs|cf|Mr|Mrs|Ms|Dr|Prof|Fig|Eq|approx|[A-Z]\.[A-Z])|^\s*\d+)\.\Z"
)
_LOOK_BACK = 12


def sentences(text: str, within: Span | None = None) -> Iterator[Span]:
    """The span of each sentence, without its surrounding white space. A line ends a sentence."""
    start, stop = within or (0, len(text))
    for boundary in _BOUNDARY.finditer(text, start, stop):
        end = boundary.end()
        if boundary[0] == "." and _ABBREVIATION.search(text[max(start, end - _LOOK_BACK) : end]):
            continue
        yield from _trimmed(text, start, end)
        start = end
    yield from _trimmed(text, start, stop)


def _trimmed(text: str, start: int, end: int) -> Iterator[Span]:
    piece = text[start:end]
    if stripped := piece.strip():
        start += len(piece) - len(piece.lstrip())
        yield start, start + len(stripped)


def prose_sentence_count(text: str) -> int:
    """The sentences as a reader of prose counts them. Only a stop ends one, so a poem's lines do
    not."""
    return sum(1 for _ in sentences(text.replace("\n", " ")))


def passages(text: str, size: int) -> Iterator[str]:
    """Runs of whole sentences of up to `size` characters. A longer sentence is cut."""
    first = last = None
    for start, end in sentences(text):
        if first is not None and end - first > size:
            yield text[first:last]
            first = None
        first, last = start if first is None else first, end
        while last - first > size:
            yield text[first : first + size]
            first += size
    if first is not None:
        yield text[first:last]
