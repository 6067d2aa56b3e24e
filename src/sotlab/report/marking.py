"""An offline page on which a person marks the sentences of some traces."""

from collections.abc import Mapping, Sequence

from sotlab.errors import UserError
from sotlab.judging.codebook import Codebook
from sotlab.judging.judgement import sentence_units
from sotlab.report.colours import colour_of
from sotlab.report.html import scripted_page
from sotlab.runs.hashing import digest

_KEYS = "1234567890qwertyuiopasdfgh"


def marking_page(
    name: str, rows: Sequence[Mapping[str, str]], codebook: Codebook, labels: Sequence[str]
) -> str:
    """The page's HTML, which saves its labels as `name`.jsonl.

    Each row has a `text`, and names that the saved file repeats. None may tell of its arm.
    """
    if len(labels) > len(_KEYS):
        raise UserError(f"The page has keys for {len(_KEYS)} labels. Choose some with --label.")
    traces = [
        {
            "row": row,
            # Python counts characters and JavaScript UTF-16 units, so the page never cuts text.
            "sentences": [
                [start, end, row["text"][start:end]] for start, end in sentence_units(row["text"])
            ],
        }
        for row in rows
    ]
    keys = [
        {
            "key": key,
            "name": name,
            "definition": codebook.labels[name].worded("strict"),
            "colour": colour_of(name),
        }
        for key, name in zip(_KEYS, labels, strict=False)
    ]
    task = {"id": digest([traces, labels]), "file": f"{name}.jsonl"}
    return scripted_page(
        "marking.html", ["marking"], task=task | {"labels": keys, "traces": traces}
    )
