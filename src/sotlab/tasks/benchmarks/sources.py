"""A benchmark's rows from the hub, or from local files as they are written."""

import glob
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from sotlab.errors import UserError, suggest
from sotlab.runs.sources import note_source
from sotlab.tasks.benchmarks.formats import WHOLE, Format
from sotlab.text.hub import load_dataset
from sotlab.text.rows import Row, files_in, make_row, name_parts, read_rows

_COLUMNS = ("question", "problem", "prompt", "input", "statement", "nums", "narrative")
_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".parquet", ".xlsx")


def subtask_rows(
    form: Format, source: str, split: str | None, revision: str | None, only: Collection[str] | None
) -> Iterator[tuple[str, Row]]:
    """Each row with its subtask. `only` spares downloading the others."""
    in_parts = form.divided_by in ("config", "split")
    if files := local_files(source):
        parts = [(_file_subtask(path, form), read_rows(path, _COLUMNS)) for path in files]
    else:
        parts = []
        for subtask in (only or form.subtasks) if in_parts else [WHOLE]:
            if in_parts and subtask not in form.subtasks and source == form.hub:
                raise UserError(
                    f"{source} has no subtask {subtask!r}. {suggest(subtask, form.subtasks)}"
                )
            rows = load_dataset(
                source,
                source,
                name=subtask if form.divided_by == "config" else form.config,
                split=subtask if form.divided_by == "split" else split or form.split,
                revision=revision,
            )
            parts.append((subtask, _hub_rows(rows, f"{source} ({subtask})")))
    for subtask, rows in parts:
        for row in rows:
            if form.divided_by and not in_parts:
                yield _slug(row.text(form.divided_by)), row
            else:
                yield subtask if in_parts else WHOLE, row


def _hub_rows(records: Any, place: str) -> Iterator[Row]:
    return (make_row(row, f"{place}, row {number}") for number, row in enumerate(records, 1))


def local_files(source: str) -> list[Path]:
    """The files that a source names, noted as inputs of the run. Empty for a hub id."""
    path = Path(source)
    if path.is_file():
        return [path]
    candidates = files_in(path) if path.is_dir() else map(Path, glob.glob(source))  # noqa: PTH207
    files = sorted(file for file in candidates if name_parts(file)[1] in _SUFFIXES)
    is_hub_id = re.fullmatch(r"[\w-]+/[\w.-]+|[\w-]+", source)
    if not files and (path.is_dir() or not is_hub_id or name_parts(path)[1] in _SUFFIXES):
        raise UserError(f"{source}: no {', '.join(_SUFFIXES)} file is there.")
    for file in files:
        note_source(file)
    return files


def _file_subtask(path: Path, form: Format) -> str:
    """The subtask in a file's name: `navigate`, for `bbh_navigate.json` or
    `navigate-00000.parquet`."""
    stem = _slug(name_parts(path)[0])
    return max((name for name in form.subtasks if name in stem), key=len, default=stem)


def _slug(name: str) -> str:
    return re.sub(r"\W+", "_", name.lower().replace("&", "and"))
