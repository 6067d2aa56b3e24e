"""The row of totals that a spreadsheet may have under its data."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from sotlab.errors import UserError

Line = tuple[str, list[str]]
"""A row's place, and its cells."""
_TITLE = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)
_FIGURE = re.compile(r"[-+]?\d[\d.,]*%?")


def without_totals(lines: Iterable[Line]) -> Iterator[Line]:
    """The rows of data. A last row that is called "Total" and does not add up is refused."""
    sums: dict[int, float] = defaultdict(float)
    last: Line | None = None
    # Each row is held back until the next one shows that it was not the last.
    for line in lines:
        if last:
            yield last
            for column, cell in enumerate(last[1]):
                sums[column] += _number(cell)
        last = line
    if last and not _is_totals(last, sums):
        yield last


def _is_totals(line: Line, sums: dict[int, float]) -> bool:
    place, cells = line
    (_, title), *figures = (
        (column, cell.strip()) for column, cell in enumerate(cells) if cell.strip()
    )
    if not _TITLE.fullmatch(title) or not all(_FIGURE.fullmatch(cell) for _, cell in figures):
        return False
    if not all(math.isclose(_number(cell), sums[column], abs_tol=0.01) for column, cell in figures):
        raise UserError(
            f"{place}: {title!r} may be data or a row of totals. Remove it, or if it is data, "
            "move it up."
        )
    return True


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return 0
