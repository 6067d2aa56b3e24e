"""Writes that a reader sees whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sotlab.runs.disk import writing


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, and rename it to `path` on success."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield scratch
            for file in [scratch, *scratch.rglob("*")]:
                if file.is_file():
                    with file.open("rb") as written:
                        os.fsync(written.fileno())
            _rename(scratch, path)
    finally:
        _remove(scratch)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace")


def link(source: str | Path, target: str | Path) -> None:
    """A copy that takes no room, of a file that is never changed in place."""
    try:
        os.link(source, target)
    except OSError:  # Not every file system has hard links.
        shutil.copyfile(source, target)


def remove_partial(folder: Path) -> None:
    """Remove what killed writers left. Only for a process that has the folder to itself."""
    for scratch in folder.glob(".*.partial"):
        _remove(scratch)


def _rename(scratch: Path, path: Path) -> None:
    # A folder that is already there is another process's finished copy of the same work.
    try:
        if not (scratch.is_dir() and path.is_dir()):
            scratch.replace(path)
    except OSError:
        if not (scratch.is_dir() and path.is_dir()):
            raise


def _remove(scratch: Path) -> None:
    if scratch.is_dir():
        shutil.rmtree(scratch)
    elif scratch.parent.is_dir():
        scratch.unlink(missing_ok=True)
