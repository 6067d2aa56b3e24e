"""Rows from a user's file, folder or pipe, read as a stream."""

import ast
import codecs
import csv
import io
import json
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any, TextIO

from sotlab.errors import UserError
from sotlab.text import containers
from sotlab.text.agent_chats import turn_records
from sotlab.text.lfs import refuse_lfs_pointer
from sotlab.text.limits import DEPTH, DOCUMENT_CHARS, ROW_CHARS, too_deep
from sotlab.text.totals import Line, without_totals
from sotlab.text.unicode import well_formed

_HEADER_SEARCH_ROWS = 20
_USUAL_COLUMNS = ("id", "model", "question", "prompt", "answer", "label", "target", "options")
_COMPRESSED = (".gz", ".zst", ".bz2")
_PROSE = (".txt", ".md")
_TABLES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".xlsx", ".eval")
_FENCE = "```"
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


@dataclass(frozen=True)
class Row:
    """One record, with its keys normalised, and its place for error messages."""

    fields: dict[str, Any]
    place: str
    of_cells: bool = False
    """Whether it is from a CSV or a sheet, where a list or an object can only be text."""
    origin: str = field(default="", compare=False)
    """The stem of its file, or the name of its folder of plain texts."""

    def need(self, name: str) -> Any:
        """A field that must exist."""
        if name not in self.fields:
            raise UserError(f"{self.place}: no {name!r} field. It has: {', '.join(self.fields)}.")
        return self.fields[name]

    def decoded(self, name: str) -> Any:
        """A field that must exist, parsed if it is text that spells a number, a list or an
        object."""
        return decode_cell(self.need(name))

    def text(self, name: str) -> str:
        """A field that may not be blank. A number is read as it would be written."""
        value = self.need(name)
        # Only NaN differs from itself.
        if type(value) not in (str, int, float) or value != value or not str(value).strip():
            raise UserError(f"{self.place}: {name!r} is {value!r:.40}. Give text or a number.")
        return format(Decimal(str(value)), "f") if type(value) is float else str(value).strip()

    def items(self, name: str, example: str) -> list[Any]:
        """A field that must be a list with something in it. An error shows the `example`."""
        value = self.decoded(name)
        if not isinstance(value, list) or not value:
            raise UserError(f"{self.place}: {name!r} is {value!r:.40}. Give a list: {example}.")
        return value

    def whole(self, name: str, value: Any) -> int:
        """A value from the field `name`, as a whole number."""
        number = decode_cell(value)
        # In much of Europe, 1.000 is a thousand.
        is_whole_float = (
            type(number) is float and number.is_integer() and not str(value).endswith(".000")
        )
        if type(number) is int or is_whole_float:
            return int(number)
        raise UserError(f"{self.place}: {name!r} holds {value!r:.40}, which is not a whole number.")


def decode_cell(value: Any) -> Any:
    """The value that a cell's text spells in JSON or in Python's notation, or else the text."""
    if isinstance(value, str):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return value if too_deep(decoded := parse(value)) else well_formed(decoded)
    return value


def normalise_key(key: str) -> str:
    """A field's name in lower case, with underscores for spaces."""
    return "_".join(key.lower().split())


def read_rows(path: Path, expected: Collection[str]) -> Iterator[Row]:
    """The rows of a file, of a folder's files, or of stdin as `-`, in order.

    A file's name says its format. A table's header is the row that best fits `expected`.
    """
    for file in files_in(path) if path.is_dir() else [path]:
        stem, suffix = name_parts(file)
        origin = path.resolve().name if path.is_dir() and suffix in _PROSE else stem
        try:
            refuse_lfs_pointer(file)
            yield from (replace(row, origin=origin) for row in _rows(file, suffix, expected))
        except UnicodeError as error:
            raise UserError(
                f"{file}: not UTF-8 text ({error}). Save it as UTF-8, or end its name in what it "
                f"is: {', '.join((*_TABLES[-3:], *_COMPRESSED))}."
            ) from None
        except OSError as error:
            raise UserError(f"{file}: cannot be read: {error.strerror or error}.") from None


def rows_of_text(text: str, path: Path, expected: Collection[str], is_json: bool) -> Iterator[Row]:
    """The rows of JSON or of a table that a file of plain text holds."""
    file = io.StringIO(text, newline="")
    return _json_rows(path, file) if is_json else _csv_rows(path, _lines(path, file), expected)


def files_in(folder: Path) -> list[Path]:
    """A folder's tables and logs, or else its plain texts. For a run folder, its table of
    traces."""
    if (traces := folder / "tables" / "traces.parquet").is_file():
        return [traces]
    # Office's lock files start with a tilde.
    visible = [file for file in folder.iterdir() if file.is_file() and file.name[0] not in ".~"]
    for suffixes in (_TABLES, _PROSE):
        if files := sorted(file for file in visible if name_parts(file)[1] in suffixes):
            return files
    raise UserError(f"{folder}: holds no file that ends in {', '.join(_TABLES + _PROSE)}.")


def name_parts(path: Path) -> tuple[str, str]:
    """The stem and the suffix, without any that says how it is compressed."""
    plain = Path(path.stem) if path.suffix.lower() in _COMPRESSED else path
    return "stdin" if str(path) == "-" else plain.stem, plain.suffix.lower()


def _rows(path: Path, suffix: str, expected: Collection[str]) -> Iterator[Row]:
    if suffix == ".parquet":
        for number, record in enumerate(containers.parquet_records(path), 1):
            if any(isinstance(cell, str) and len(cell) > ROW_CHARS for cell in record.values()):
                raise _too_long(f"{path}, row {number}")
            yield make_row(record, f"{path}, row {number}")
    elif suffix == ".xlsx":
        yield from _sheet_rows(path, expected)
    elif suffix == ".eval":
        for name, sample in containers.inspect_samples(path):
            yield make_row(_parse(sample.decode(), path, 1), f"{path}, {name}")
    else:
        with _open_text(path) as file:
            if suffix in (".csv", ".tsv"):
                yield from _csv_rows(path, _lines(path, file), expected)
            elif suffix in _PROSE:
                yield Row({"text": _whole(path, file, ROW_CHARS, "Split it")}, str(path))
            else:
                yield from _json_rows(path, file)


def _open_text(path: Path) -> TextIO:
    raw: Any
    if (suffix := path.suffix.lower()) in _COMPRESSED:
        import pyarrow

        codec = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}[suffix]
        raw = io.BufferedReader(pyarrow.input_stream(path, compression=codec))
    else:
        raw = io.BufferedReader(sys.stdin.buffer) if str(path) == "-" else path.open("rb")
    is_utf16 = raw.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return io.TextIOWrapper(raw, encoding="utf-16" if is_utf16 else "utf-8-sig", newline="")


def _lines(path: Path, file: TextIO) -> Iterator[str]:
    """A file's lines, each within the limit. A JSON array on one line has a document's limit."""
    for number, line in enumerate(iter(lambda: file.readline(ROW_CHARS + 1), ""), 1):
        if len(line) > ROW_CHARS and not (number == 1 and line.startswith("[")):
            raise _too_long(f"{path}, line {number}")
        yield line


def _whole(path: Path, file: TextIO, limit: int, fix: str, start: str = "") -> str:
    """The rest of a file after the `start` that was read already, up to a limit on both
    together."""
    if len(text := start + file.read(limit + 1 - len(start))) > limit:
        raise UserError(f"{path}: longer than {limit:,} characters. {fix}.")
    return text


def _too_long(place: str) -> UserError:
    return UserError(f"{place}: longer than {ROW_CHARS:,} characters. Remove or split the row.")


def make_row(record: Any, place: str) -> Row:
    """A parsed record as a `Row`. Keys that would collide once normalised are refused."""
    if not isinstance(record, dict):
        raise UserError(f"{place}: expected an object with named fields, not {record!r:.40}.")
    fields = {normalise_key(key): value for key, value in record.items()}
    if len(fields) < len(record):
        raise UserError(f"{place}: two fields differ only in case or spacing. Rename one.")
    return Row(fields, place)


def _json_rows(path: Path, file: TextIO) -> Iterator[Row]:
    """JSON lines, or one JSON document, whatever the file is called."""
    first = True
    for number, line in enumerate(_lines(path, file), 1):
        if not line.strip():
            continue
        if first and (line.strip() == "{" or line.lstrip().startswith("[")):
            fix = "Save it with one object on each line"
            document = _parse(_whole(path, file, DOCUMENT_CHARS, fix, line), path, number)
            for index, record in enumerate(_records(document)):
                yield from starmap(make_row, turn_records(record, f"{path}, item {index + 1}"))
            return
        first = False
        parsed = _parse(line.rstrip(), path, number)
        for record in _records(parsed) if isinstance(parsed, dict) else [parsed]:
            yield from starmap(make_row, turn_records(record, f"{path}, line {number}"))


def _records(document: Any) -> list[Any]:
    """The records in a JSON document: its samples or examples, its items, or itself."""
    match document:
        case {"eval": _, "samples": list() as records} | {
            "canary": _,
            "examples": list() as records,
        }:
            return records  # A log of Inspect, or a task as BBH's authors keep it.
        case {"examples": list() as records} if len(document) == 1:
            return records
    return document if isinstance(document, list) else [document]


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        value = json.loads(text)
        # Counting brackets is cheap, and spares most rows the walk.
        if text.count("[") + text.count("{") > DEPTH and too_deep(value):
            raise RecursionError
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {first_line + error.lineno - 1}: not valid JSON ({error.msg}, column "
            f"{error.colno}). Give one object per line, or name the file .csv, .parquet or .txt."
        ) from None
    except (RecursionError, ValueError) as error:
        deep = f"too deep, with more than {DEPTH} levels"
        problem = deep if isinstance(error, RecursionError) else "a number too long to read"
        raise UserError(f"{path}, line {first_line}: {problem}. Mend or remove the row.") from None
    return well_formed(value) if _SURROGATE.search(text) else value


def _sheet_rows(path: Path, expected: Collection[str]) -> Iterator[Row]:
    """The rows of the one sheet that has an expected header, read as its CSV would be."""
    tables = containers.sheets(path)
    fitting = [
        name
        for name, rows in tables.items()
        if any(
            normalise_key(cell) in expected for row in rows[:_HEADER_SEARCH_ROWS] for cell in row
        )
    ]
    if len(fitting) > 1:
        raise UserError(f"{path}: the sheets {' and '.join(fitting)} both fit. Keep one.")
    text = io.StringIO(newline="")
    csv.writer(text).writerows(tables[fitting[0]] if fitting else ())
    yield from _csv_rows(path, io.StringIO(text.getvalue(), newline=""), expected)


def _csv_rows(path: Path, lines: Iterator[str], expected: Collection[str]) -> Iterator[Row]:
    """The rows under a table's header, without titles above it, blank rows or a row of totals."""
    csv.field_size_limit(ROW_CHARS + 1)
    opening = list(islice(lines, _HEADER_SEARCH_ROWS))
    skip, delimiter = _find_header(path, opening, expected)
    # A header that was typed with a space after each comma shows that the rows were too.
    is_spaced = opening[skip].count(delimiter) == opening[skip].count(f"{delimiter} ") > 0
    reader = csv.reader(
        chain(opening[skip:], lines), delimiter=delimiter, skipinitialspace=is_spaced, strict=True
    )
    line = skip + 1
    # A table that was pasted from a chat stands in a code fence.
    is_fenced = any(above.startswith(_FENCE) for above in opening[:skip])

    def filled_lines() -> Iterator[Line]:
        nonlocal line
        line = skip + reader.line_num + 1
        for cells in reader:
            # A quoted cell may span lines, so a row's place is the line on which it starts.
            place, line = f"{path}, line {line}", skip + reader.line_num + 1
            ends_fence = is_fenced and [cell.strip() for cell in cells] == [_FENCE]
            if any(cell.strip() for cell in cells) and not ends_fence:
                yield place, cells

    try:
        header = [normalise_key(cell) for cell in next(reader)]
        if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
            raise UserError(f"{path}, line {line}: two columns are called {repeated[0]!r}.")
        # A row may omit its last cells, unless one of them is expected.
        needed = max(index for index, name in enumerate(header) if name in expected) + 1
        for place, cells in without_totals(filled_lines()):
            if len(cells) < needed or any(cells[len(header) :]):
                raise UserError(
                    f"{place}: {len(cells)} cells under {len(header)} columns. "
                    f"Put quotes around text that holds {delimiter!r} or a line break."
                )
            yield Row(dict(zip(header, cells, strict=False)), place, of_cells=True)
    except csv.Error as error:
        if "field limit" in str(error):
            raise _too_long(f"{path}, line {line}") from None
        raise UserError(
            f"{path}, line {line}: not valid CSV ({error}). Check its quotes."
        ) from None


def _find_header(path: Path, opening: Iterable[str], expected: Collection[str]) -> tuple[int, str]:
    """How many lines lie above the header, and the delimiter that splits it best."""
    known, candidates = {*expected, *_USUAL_COLUMNS}, []
    for skip, line in enumerate(opening):
        for delimiter in ",;\t|":
            written = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            cells = list(map(normalise_key, written))
            if any(cell in expected for cell in cells):
                candidates.append(((len(known.intersection(cells)), len(cells)), skip, delimiter))
        if candidates and line.count('"') % 2:
            break  # What follows is the inside of a cell.
    if not candidates:
        raise UserError(
            f"{path}: no header in the first {_HEADER_SEARCH_ROWS} lines. "
            f"One column must be called: {', '.join(sorted(expected))}."
        )
    # A title may hold a column's name too, but the header holds more of them.
    fit, skip, delimiter = max(candidates, key=lambda candidate: candidate[0])
    if rival := next(
        (
            line_index
            for other_fit, line_index, _ in candidates
            if other_fit == fit and line_index != skip
        ),
        None,
    ):
        raise UserError(f"{path}: line {skip + 1} or line {rival + 1} is the header. Remove one.")
    return skip, delimiter
