"""What a page needs to show transcripts."""

from collections.abc import Iterator
from itertools import pairwise

from sotlab.report.shelves import FOLDER
from sotlab.report.views import Transcripts, Turn

SCRIPTS = ("shelves", "browser", "replay")


def _pieces(turn: Turn) -> Iterator[tuple[str, list[str]]]:
    """The text cut wherever a highlight starts or ends, each piece with the labels over it."""
    cuts = {0, len(turn.text), *(edge for h in turn.highlights for edge in (h.start, h.end))}
    for start, end in pairwise(sorted(cuts)):
        over = [h.label for h in turn.highlights if h.start <= start and end <= h.end]
        yield turn.text[start:end], over


def _labels(view: Transcripts) -> list[str]:
    turns = (turn for exchange in view.exchanges for turn in exchange.turns)
    return sorted({highlight.label for turn in turns for highlight in turn.highlights})


FILTERS = {"pieces": _pieces, "labels": _labels}
GLOBALS = {"shelf_folder": FOLDER, "viewer_kinds": ("transcripts", "browser", "passages", "replay")}
