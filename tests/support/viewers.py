"""A run's viewers, read back with the entries of their shelves."""

import base64
import gzip
import json

from sotlab.report.shelves import FOLDER
from sotlab.report.transcripts import Entry
from sotlab.report.views import Page


def viewers(folder):
    """By title, each with all of its entries."""
    page = Page.model_validate_json((folder / "views.json").read_bytes())
    found = [view for section in page.sections for view in section.views if view.kind == "viewer"]
    for view in found:
        for shelf in view.shelves:
            packed = (folder / FOLDER / f"{shelf.name}.js").read_text().split('"')[1]
            entries = [
                Entry(**own) for own in json.loads(gzip.decompress(base64.b64decode(packed)))
            ]
            assert shelf.cards == list(map(view.card, entries))
            view.entries += entries
    return {view.title: view for view in found}
