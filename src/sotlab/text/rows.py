"""Rows from a user's JSONL, JSON, CSV, Parquet or plain-text file, read as a stream."""

import ast
import codecs
import csv
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from sotlab.errors import UserError
from sotlab.text.limits import DEPTH, DOCUMENT_CHARS, ROW_CHARS, too_deep
from sotlab.text.unicode import well_formed

_HEADER_SEARCH_ROWS = 20
_USUAL_COLUMNS = ("id", "model", "question", "prompt", "answer", "label", "target", "options")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


@dataclass(frozen=True)
class Row:
    """One record, with its keys normalised, and its place for error messages."""

    fields: dict[str, Any]
    place: str
    of_cells: bool = False
    """From a CSV, where a list or an object can only be text."""

    def need(self, name: str) -> Any:
        if name not in self.fields:
            raise UserError(f"{self.place}: no {name!r} field. It has: {', '.join(self.fields)}.")
        return self.fields[name]

    def decoded(self, name: str) -> Any:
        return decode_cell(self.need(name))

    def text(self, name: str) -> str:
        """A field that may not be blank. A number is read as it would be written."""
        value = self.need(name)
        if type(value) not in (str, int, float) or value != value or not str(value).strip():
            raise UserError(f"{self.place}: {name!r} is {value!r:.40}. Give text or a number.")
        return format(Decimal(str(value)), "f") if type(value) is float else str(value).strip()

    def items(self, name: str, example: str) -> list[Any]:
        value = self.decoded(name)
        if not isinstance(value, list) or not value:
            raise UserError(f"{self.place}: {name!r} is {value!r:.40}. Give a list: {example}.")
        return value

    def whole(self, name: str, value: Any) -> int:
        number = decode_cell(value)
        # In much of Europe, 1.000 is a thousand.
        plain = type(number) is float and number.is_integer() and not str(value).endswith(".000")
        if type(number) is int or plain:
            return int(number)
        raise UserError(f"{self.place}: {name!r} holds {value!r:.40}, which is not a whole number.")


def decode_cell(value: Any) -> Any:
    """A CSV holds numbers, lists and objects as text: JSON, or Python's own notation."""
    if isinstance(value, str):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return value if too_deep(decoded := parse(value)) else well_formed(decoded)
    return value


def normalise_key(key: str) -> str:
    return "_".join(key.lower().split())


def read_rows(path: Path, expected: Collection[str]) -> Iterator[Row]:
    """The file's rows, in order. A CSV's header is the row that best fits `expected`."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            yield from _parquet_rows(path)
            return
        with _open_text(path) as file:
            if suffix in (".csv", ".tsv"):
                yield from _csv_rows(path, file, expected)
            elif suffix in (".txt", ".md"):
                yield Row({"text": _whole(path, file, ROW_CHARS, "Split it")}, str(path))
            else:
                yield from _json_rows(path, file)
    except UnicodeError as error:
        raise UserError(f"{path}: not UTF-8 text ({error}). Save it as UTF-8.") from None
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror or error}.") from None


def _open_text(path: Path) -> TextIO:
    wide = False
    if path.is_file():  # A pipe can be read only once.
        with path.open("rb") as file:
            wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return path.open(encoding="utf-16" if wide else "utf-8-sig", newline="")


def _lines(path: Path, file: TextIO) -> Iterator[str]:
    """One JSON array may be all on one line, so it is held only to a document's limit."""
    for number, line in enumerate(iter(lambda: file.readline(ROW_CHARS + 1), ""), 1):
        if len(line) > ROW_CHARS and not (number == 1 and line.startswith("[")):
            raise _too_long(f"{path}, line {number}")
        yield line


def _whole(path: Path, file: TextIO, most: int, fix: str, start: str = "") -> str:
    if len(text := start + file.read(most + 1 - len(start))) > most:
        raise UserError(f"{path}: longer than {most:,} characters. {fix}.")
    return text


def _too_long(place: str) -> UserError:
    return UserError(f"{place}: longer than {ROW_CHARS:,} characters. Remove or split the row.")


def make_row(record: Any, place: str) -> Row:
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
            for index, record in enumerate(document if isinstance(document, list) else [document]):
                yield make_row(record, f"{path}, item {index + 1}")
            return
        first = False
        yield make_row(_parse(line.rstrip(), path, number), f"{path}, line {number}")


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        value = json.loads(text)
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


def _csv_rows(path: Path, file: TextIO, expected: Collection[str]) -> Iterator[Row]:
    csv.field_size_limit(ROW_CHARS + 1)
    skip, delimiter = _find_header(path, file, expected)
    file.seek(0)
    reader = csv.reader(islice(_lines(path, file), skip, None), delimiter=delimiter, strict=True)
    line = skip + 1
    try:
        header = [normalise_key(cell) for cell in next(reader)]
        if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
            raise UserError(f"{path}, line {line}: two columns are called {repeated[0]!r}.")
        needed = max(index for index, name in enumerate(header) if name in expected) + 1
        line = skip + reader.line_num + 1
        for cells in reader:
            place, line = f"{path}, line {line}", skip + reader.line_num + 1
            if not any(cell.strip() for cell in cells):
                continue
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


def _find_header(path: Path, file: TextIO, expected: Collection[str]) -> tuple[int, str]:
    """How many lines lie above the header, and the delimiter that splits it best."""
    known, found = {*expected, *_USUAL_COLUMNS}, []
    for skip, line in enumerate(islice(_lines(path, file), _HEADER_SEARCH_ROWS)):
        for mark in ",;\t|":
            cells = [normalise_key(cell) for cell in next(csv.reader([line], delimiter=mark), [])]
            if any(cell in expected for cell in cells):
                found.append(((len(known.intersection(cells)), len(cells)), skip, mark))
        if found and line.count('"') % 2:
            break  # What follows is the inside of a cell.
    if not found:
        raise UserError(
            f"{path}: no header in the first {_HEADER_SEARCH_ROWS} lines. "
            f"One column must be called: {', '.join(sorted(expected))}."
        )
    # A title may hold a column's name too, but the header holds more of them.
    fit, skip, mark = max(found, key=lambda candidate: candidate[0])
    if rival := next((other for own, other, _ in found if own == fit and other != skip), None):
        raise UserError(f"{path}: line {skip + 1} or line {rival + 1} is the header. Remove one.")
    return skip, mark


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(batch_size=64)
        records = (record for batch in batches for record in batch.to_pylist())
        for number, record in enumerate(records, 1):
            if any(isinstance(cell, str) and len(cell) > ROW_CHARS for cell in record.values()):
                raise _too_long(f"{path}, row {number}")
            yield make_row(record, f"{path}, row {number}")
    except pyarrow.ArrowInvalid as error:
        raise UserError(f"{path}: not a Parquet file ({error}).") from None
