"""Records from files that are not text: Parquet, Excel workbooks and Inspect's archives."""

import json
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sotlab.errors import UserError
from sotlab.text.limits import DOCUMENT_CHARS
from sotlab.text.unicode import well_formed

# Excel silently cuts a cell at this length.
_EXCEL_CELL_CHARS = 32_767


def parquet_records(path: Path) -> Iterator[dict[str, Any]]:
    """Each row of a Parquet file, read in batches, with its JSON columns parsed."""
    import pyarrow
    import pyarrow.parquet

    try:
        for batch in pyarrow.parquet.ParquetFile(path).iter_batches(batch_size=64):
            encoded = [field for field in batch.schema if _holds_json(field.type)]
            for record in batch.to_pylist():
                yield record | {f.name: _decoded(record[f.name], f.type) for f in encoded}
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(f"{path}: a column of JSON holds a value that is not ({error}).") from None
    except pyarrow.ArrowInvalid as error:
        raise UserError(f"{path}: not a Parquet file ({error}).") from None


def _is_json(arrow_type: Any) -> bool:
    return getattr(arrow_type, "extension_name", None) == "arrow.json"


def _holds_json(arrow_type: Any) -> bool:
    inner = (arrow_type.field(index).type for index in range(arrow_type.num_fields))
    return _is_json(arrow_type) or any(map(_holds_json, inner))


def _decoded(value: Any, arrow_type: Any) -> Any:
    """A value with its JSON parsed. `datasets` stores objects whose keys differ as JSON text."""
    match value:
        case str() if _is_json(arrow_type):
            return well_formed(json.loads(value))
        case list() if hasattr(arrow_type, "value_type"):
            return [_decoded(item, arrow_type.value_type) for item in value]
        case dict():
            return {key: _decoded(item, arrow_type.field(key).type) for key, item in value.items()}
    return value


def sheets(path: Path) -> dict[str, list[list[str]]]:
    """The cells of each visible sheet, as the text that a CSV of it would hold."""
    from openpyxl import load_workbook

    try:
        # openpyxl gives a cell's value or its formula, never both, so the file is read twice.
        values, formulas = (load_workbook(path, data_only=flag) for flag in (True, False))
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise UserError(f"{path}: not an Excel workbook ({error}).") from None
    return {
        sheet.title: [
            [_cell(path, cell, formulas[sheet.title][cell.coordinate]) for cell in row]
            for row in sheet.iter_rows()
        ]
        for sheet in values.worksheets
        if sheet.sheet_state == "visible"
    }


def _cell(path: Path, cell: Any, formula_cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    place = f"{path}, cell {cell.coordinate}"
    if cell.value is None and formula_cell.data_type == "f" and cell.data_type != "str":
        raise UserError(f"{place}: holds a formula with no value. Store it as text, or use CSV.")
    text = "" if cell.value is None else unescape(str(cell.value))
    if len(text) == _EXCEL_CELL_CHARS:
        raise UserError(
            f"{place}: is as long as Excel allows, so its end has been cut off. Give the data as "
            "it was before Excel held it, as JSON lines or CSV."
        )
    return text.removesuffix(" 00:00:00") if cell.is_date else text


def inspect_samples(path: Path) -> Iterator[tuple[str, bytes]]:
    """The name and the JSON of each sample in a .eval file."""
    if sys.version_info >= (3, 14):
        from zipfile import BadZipFile, ZipFile

        from compression.zstd import ZstdError
    else:
        from backports.zstd import ZstdError
        from backports.zstd.zipfile import BadZipFile, ZipFile

    try:
        with ZipFile(path) as archive:
            # A sample that was run again is written again, under the same name.
            for name in dict.fromkeys(archive.namelist()):
                if name.startswith("samples/") and name.endswith(".json"):
                    if archive.getinfo(name).file_size > DOCUMENT_CHARS:
                        raise UserError(f"{path}, {name}: longer than {DOCUMENT_CHARS:,} bytes.")
                    yield name, archive.read(name)
    except (BadZipFile, ZstdError) as error:
        raise UserError(f"{path}: not a whole log of Inspect ({error}).") from None
