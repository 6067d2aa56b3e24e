"""The transcripts that do not fit in a page, as compressed files beside it."""

import base64
import gzip
import hashlib
import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TypeGuard

from pydantic import TypeAdapter

from sotlab.report.maths import formulas_in
from sotlab.report.transcripts import Entry, ShelfIndex, Viewer
from sotlab.report.views import Page, View
from sotlab.runs.atomic import write_text
from sotlab.text.names import Numbering

FOLDER = "report-traces"
_CHARACTERS_IN_PAGE = 200_000
_CHARACTERS_PER_SHELF = 3_000_000
_CHARACTERS_PER_READING = 12
_ENTRIES = TypeAdapter(list[Entry])


def filled(viewer: Viewer, entries: Iterable[Entry], run: Path, held: int | None = None) -> Viewer:
    """The viewer with the entries: the first in the page, and the rest in the run's folder.

    The page takes `held` of them, or by default a few screens' worth.
    """
    waiting = _named_apart(entries)
    first = _take(waiting, _CHARACTERS_IN_PAGE) if held is None else list(islice(waiting, held))
    shelves = []
    while batch := _take(waiting, _CHARACTERS_PER_SHELF):
        name = _store(batch, run / FOLDER)
        shelves.append(ShelfIndex(name=name, cards=[viewer.card(entry) for entry in batch]))
    return viewer.model_copy(update={"entries": first, "shelves": shelves})


def lightened(page: Page, run: Path) -> Page:
    """The page, with shelves for any viewer that has none and holds too much to open quickly."""
    page = page.model_copy(update={"sections": [part.model_copy() for part in page.sections]})
    for section in page.sections:
        section.views = [
            filled(view, view.entries, run) if _is_heavy(view) else view for view in section.views
        ]
    return page


def _is_heavy(view: View) -> TypeGuard[Viewer]:
    if not isinstance(view, Viewer) or view.shelves:
        return False
    return sum(map(_characters, view.entries)) > _CHARACTERS_PER_SHELF


def remove_unused(page: Page, run: Path) -> None:
    """Delete the shelves of the run's earlier reports."""
    views = (view for section in page.sections for view in section.views)
    wanted = {shelf.name for view in views if isinstance(view, Viewer) for shelf in view.shelves}
    for path in (run / FOLDER).glob(f"{'[0-9a-f]' * 32}.js"):
        if path.stem not in wanted:
            path.unlink()


def _named_apart(entries: Iterable[Entry]) -> Iterator[Entry]:
    """The entries with a number after each repeated id, since a link names an entry by it."""
    ids = Numbering()
    for entry in entries:
        name = ids.unique(entry.id)
        yield entry if name == entry.id else entry.model_copy(update={"id": name})


def _take(entries: Iterator[Entry], characters: int) -> list[Entry]:
    """The next entries, until they hold that many characters."""
    batch = []
    for entry in entries:
        batch.append(entry)
        characters -= _characters(entry)
        if characters <= 0:
            break
    return batch


def _characters(entry: Entry) -> int:
    messages = (message for transcript in entry.transcripts for message in transcript.messages)
    readings = sum(len(probe.values) for message in messages for probe in message.readings.values())
    return sum(map(len, entry.texts())) + _CHARACTERS_PER_READING * readings


def _store(entries: list[Entry], folder: Path) -> str:
    """Write a shelf, and return its name: a hash, so no page is shown another run's text."""
    contents = _ENTRIES.dump_json(entries, exclude_defaults=True)
    name = hashlib.sha256(contents).hexdigest()[:32]
    # Typesetting is most of the cost, and a resumed run need not pay it again.
    if not (path := folder / f"{name}.js").exists():
        formulas = formulas_in(text for entry in entries for text in entry.texts())
        parts = {"packed": contents, "formulas": json.dumps(formulas).encode()}
        # A page opened from disk may load a script, and may not fetch a file.
        lines = (
            f'document.currentScript.{key} = "{_pack(part)}";\n' for key, part in parts.items()
        )
        write_text(path, "".join(lines))
    return name


def _pack(contents: bytes) -> str:
    return base64.b64encode(gzip.compress(contents, compresslevel=3, mtime=0)).decode()
