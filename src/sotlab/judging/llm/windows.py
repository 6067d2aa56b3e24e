"""A long trace as windows that together hold all of it."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from sotlab.text.reasoning import Span
from sotlab.text.sentences import sentences

LEAD_SHARE = 12
SMALLEST = 200


@dataclass(frozen=True)
class Window:
    """Owns `start` to `end`. From `lead` on is shown too, so that an exchange is not torn apart."""

    lead: int
    start: int
    end: int


def windows(text: str, parts: Sequence[Span], size: int) -> list[Window]:
    """Of even size, ending where a sentence does unless one is longer than a window."""
    found = []
    for first, stop in parts:
        cuts = [start for start, _ in sentences(text, (first, stop))]
        start = first
        while start < stop:
            left = stop - start
            end = start + -(-left // -(-left // size))
            if end < stop:
                nearby = cuts[
                    bisect_right(cuts, (start + end) // 2) : bisect_right(cuts, start + size)
                ]
                end = min(nearby, key=lambda cut, aim=end: abs(cut - aim), default=end)  # type: ignore[misc]
            earlier = cuts[bisect_right(cuts, start - size // LEAD_SHARE - 1) :][:1]
            found.append(Window(min([start, *earlier]), start, end))
            start = end
    return found


def halves(text: str, window: Window) -> list[Window]:
    size = (window.end - window.start) * 3 // 5
    first, *rest = windows(text, [(window.start, window.end)], size)
    return [
        Window(max(window.lead, first.start - size // LEAD_SHARE), first.start, first.end),
        *rest,
    ]
