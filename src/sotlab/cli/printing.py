"""Results on stdout, with models' and users' text kept from acting on the terminal."""

import shutil
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from textwrap import wrap

from sotlab.text.terminal import printable as printable

_NARROWEST = 32


def show(text: str = "") -> None:
    """Print a line at once, with anything that a terminal would obey escaped."""
    print(printable(text), flush=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Plain aligned columns. Nothing is cut to fit the window, so no figure loses a digit."""
    lines = [[_on_one_line(cell) for cell in line] for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        show(
            "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
        )


def _on_one_line(cell: str) -> str:
    """A cell with its line breaks escaped, since one would pass for a row of its own."""
    return printable(cell).replace("\n", r"\n").replace("\t", r"\t")


def show_columns(columns: Sequence[tuple[str, str]]) -> None:
    """Headed texts side by side, on as many rows as the window needs."""
    window = shutil.get_terminal_size((120, 24)).columns
    across = max(1, min(len(columns), window // _NARROWEST))
    width = window // across - 3
    for start in range(0, len(columns), across):
        wrapped = [
            [title, "-" * width]
            + [
                piece
                for line in printable(text).splitlines()
                for piece in wrap(line, width) or [""]
            ]
            for title, text in columns[start : start + across]
        ]
        for cells in zip_longest(*wrapped, fillvalue=""):
            show("   ".join(cell.ljust(width) for cell in cells).rstrip())
        show()
