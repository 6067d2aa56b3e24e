"""A benchmark's rows through `datasets`, from the hub or from local files."""

import glob
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from sotlab.errors import UserError, suggest
from sotlab.tasks.benchmarks.formats import WHOLE, Format
from sotlab.text.hub import load_dataset
from sotlab.text.rows import Row, make_row

_BUILDERS = {".json": "json", ".jsonl": "json", ".csv": "csv", ".parquet": "parquet"}


def subtask_rows(
    form: Format, source: str, split: str | None, revision: str | None, only: Collection[str] | None
) -> Iterator[tuple[str, Row]]:
    """Each row with its subtask. `only` spares downloading the others."""
    in_parts = form.divided_by in ("config", "split")
    if files := _local_files(source):
        parts = [(_file_subtask(path, form), str(path), _load_file(path)) for path in files]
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
            parts.append((subtask, f"{source} ({subtask})", rows))
    for subtask, place, records in parts:
        for number, record in enumerate(records, 1):
            row = make_row(record, f"{place}, row {number}")
            if form.divided_by and not in_parts:
                yield _slug(row.text(form.divided_by)), row
            else:
                yield subtask if in_parts else WHOLE, row


def _local_files(source: str) -> list[Path]:
    """Empty for a hub id."""
    path = Path(source)
    if path.is_file():
        return [path]
    found = path.iterdir() if path.is_dir() else map(Path, glob.glob(source))  # noqa: PTH207
    files = sorted(file for file in found if file.suffix.lower() in _BUILDERS)
    is_hub_id = re.fullmatch(r"[\w-]+/[\w.-]+|[\w-]+", source) and path.suffix not in _BUILDERS
    if not files and (path.is_dir() or not is_hub_id):
        raise UserError(f"{source}: no {', '.join(_BUILDERS)} file is there.")
    return files


def _file_subtask(path: Path, form: Format) -> str:
    """`bbh_navigate.json` and `navigate-00000-of-00001.parquet` both hold `navigate`."""
    stem = _slug(path.stem)
    return max((name for name in form.subtasks if name in stem), key=len, default=stem)


def _slug(name: str) -> str:
    return re.sub(r"\W+", "_", name.lower().replace("&", "and"))


def _load_file(path: Path) -> Any:
    builder = _BUILDERS.get(path.suffix.lower())
    if builder is None:
        raise UserError(f"{path}: give a file that ends in {', '.join(_BUILDERS)}.")
    options: dict[str, Any] = {}
    if builder == "csv":
        # An option may be "None" or "007", and must stay as written.
        options = {"na_filter": False, "converters": dict.fromkeys(range(200), str)}
    elif builder == "json":
        with path.open("rb") as file:
            if re.search(rb'"examples"\s*:\s*\[', file.read(1000)):  # As BBH's authors keep it.
                options = {"field": "examples"}
    return load_dataset(str(path), builder, data_files=str(path), split="train", **options)
