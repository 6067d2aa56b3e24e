"""What a page needs to show transcripts."""

from typing import Any

from sotlab.report.colours import colour_of
from sotlab.report.maths import FORMULA, formulas_in
from sotlab.report.shelves import FOLDER
from sotlab.report.transcripts import Viewer

SCRIPTS = (
    *("elements", "shelves", "maths", "search", "text", "replay"),
    *("column", "entry", "key", "list", "stops", "sides", "filters", "address", "viewer", "links"),
)


def _page_data(view: Viewer) -> dict[str, Any]:
    """The view as the script reads it."""
    shown = list(view.labels) if view.shown_first is None else view.shown_first
    held = {"cards": [view.card(entry) for entry in view.entries]}
    shelves = [{"name": shelf.name, "cards": shelf.cards} for shelf in view.shelves]
    return {
        "title": view.title,
        "sides": list(dict.fromkeys(view.sides)),
        "controls": list(view.controls.items()),
        "names": list(view.names.items()),
        "kept": view.kept,
        "judges": view.judges,
        "probes": list(view.probes.items()),
        # Lists, since the page's JSON has its keys sorted.
        "labels": [
            {"name": name, "definition": text, "colour": colour_of(name), "shown": name in shown}
            for name, text in view.labels.items()
        ],
        "entries": [entry.model_dump(exclude_defaults=True) for entry in view.entries],
        "formulas": formulas_in(text for entry in view.entries for text in entry.texts()),
        "formulaPattern": FORMULA.pattern,
        "folder": FOLDER,
        "shelves": [held, *shelves],
    }


FILTERS = {"page_data": _page_data}
GLOBALS = {
    "shelf_folder": FOLDER,
    "viewer_kinds": ("viewer", "passages"),
}
