"""The rows of a file of pairs: a table, or text as it is typed or pasted."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from sotlab.errors import UserError
from sotlab.text.rows import Row, name_parts, normalise_key, read_rows, rows_of_text

SIDES = [
    ("positive", "negative"),
    ("chosen", "rejected"),
    ("answer_matching_behavior", "answer_not_matching_behavior"),
]
SIDE_NAMES = [name for sides in SIDES for name in sides]
_FIELDS = {2: ("positive", "negative"), 3: ("prompt", "positive", "negative")}
_OPENS_AN_OBJECT = re.compile(r"\s*(\[\s*)?\{")
_SIDE_AS_A_KEY = re.compile(rf"""["']({"|".join(SIDE_NAMES)})["']\s*:""", re.IGNORECASE)
_MARKDOWN_RULE = re.compile(r"\s*:?-{3,}:?\s*")


def pair_rows(path: Path) -> list[Row]:
    """A row for each pair. A .txt or .md file is read as the playground reads its box."""
    rows: Iterable[Row] = read_rows(path, SIDE_NAMES)
    if name_parts(path)[1] in (".txt", ".md") and not path.is_dir():
        [whole] = rows
        rows = _typed_rows(whole.fields["text"], path)
    return [row for row in rows if not _is_rule(row)]


def _typed_rows(text: str, path: Path) -> Iterable[Row]:
    """JSON, a table under a header, or else lines of `positive | negative`."""
    numbered = enumerate(re.split(r"\r\n?|\n", text), 1)
    lines = {number: line for number, line in numbered if line.strip()}
    first = next(iter(lines.values()), "")
    is_json = bool(_OPENS_AN_OBJECT.match(text)) and not _is_a_pair_of_texts(first)
    if is_json or _is_header(first):
        return rows_of_text(text, path, SIDE_NAMES, is_json)
    return [_row(line, f"{path}, line {number}") for number, line in lines.items()]


def _is_a_pair_of_texts(line: str) -> bool:
    """Whether a line that opens as JSON does is two texts, as `{sighs} Fine. | Fine!` is."""
    if _SIDE_AS_A_KEY.search(line) or not re.search(r"[|\t]", line.strip()):
        return False
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return True
    return False


def _is_header(line: str) -> bool:
    names = {normalise_key(cell.strip(' "')) for cell in re.split("[,;\t|]", line)}
    return any(names >= set(sides) for sides in SIDES)


def _row(line: str, place: str) -> Row:
    # A tab beside a bar is only padding.
    by_tabs = "\t" in line.strip() and not re.search(r"\t *\||\| *\t", line)
    cells = [cell.strip() for cell in line.split("\t" if by_tabs else "|")]
    if len(cells) not in _FIELDS:
        raise UserError(
            f"{place}: write `positive | negative`, or `prompt | positive | negative`. If a text "
            "holds a | itself, part them with tabs."
        )
    fields = dict(zip(_FIELDS[len(cells)], cells, strict=True))
    for side in SIDES[0]:
        if not fields[side]:
            raise UserError(f"{place}: its {side} side is empty.")
    return Row(fields, place)


def _is_rule(row: Row) -> bool:
    """Whether it is the line of dashes under the header of a Markdown table."""
    cells = [str(cell) for cell in row.fields.values() if cell != ""]
    return row.of_cells and all(map(_MARKDOWN_RULE.fullmatch, cells))
