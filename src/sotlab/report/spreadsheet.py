"""Findings as CSV that a spreadsheet will not run."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f\ufeff]*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def to_csv(rows: Sequence[Mapping[str, Any]], first_columns: Sequence[str]) -> str:
    """Rows as CSV. Numbers keep every digit and their sign, and a missing value is an empty
    cell."""
    columns = list(dict.fromkeys([*first_columns, *(column for row in rows for column in row)]))
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _inert(value: Any) -> Any:
    """A cell's value, behind an apostrophe if a spreadsheet would take it for a formula."""
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value
