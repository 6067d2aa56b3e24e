"""A long trace as windows that together hold all of it."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from sotlab.text.reasoning import Span
from sotlab.text.sentences import sentences

LEAD_SHARE = 12  # A window is shown with up to a twelfth of its size from before it.
SMALLEST = 200  # Characters. A window this small is not halved again.


@dataclass(frozen=True)
class Window:
    """The text from `start` to `end`. It is shown from `lead` on, so that an exchange is not
    torn."""

    lead: int
    start: int
    end: int


def windows(text: str, parts: Sequence[Span], size: int) -> list[Window]:
    """Windows of even size, which end where a sentence does unless one is longer than a window."""
    pieces = []
    for first, stop in parts:
        cuts = [start for start, _ in sentences(text, (first, stop))]
        start = first
        while start < stop:
            left = stop - start
            end = start + math.ceil(left / math.ceil(left / size))
            if end < stop:
                # The sentence starts in the window's second half, up to its largest size.
                nearby = cuts[
                    bisect_right(cuts, (start + end) // 2) : bisect_right(cuts, start + size)
                ]
                end = min(nearby, key=lambda cut, aim=end: abs(cut - aim), default=end)  # type: ignore[misc]
            earlier = cuts[bisect_right(cuts, start - size // LEAD_SHARE - 1) :][:1]
            pieces.append(Window(min([start, *earlier]), start, end))
            start = end
    return pieces


def halves(text: str, window: Window) -> list[Window]:
    """A window as smaller ones, usually two."""
    # A little over half, which leaves room to cut between sentences.
    size = (window.end - window.start) * 3 // 5
    first, *rest = windows(text, [(window.start, window.end)], size)
    return [
        Window(max(window.lead, first.start - size // LEAD_SHARE), first.start, first.end),
        *rest,
    ]
