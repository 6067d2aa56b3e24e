"""The labels and texts that `classify --out` saves, and when they may replace earlier ones."""

import gzip
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

from sotlab.errors import EngineError
from sotlab.judging.labelled import LABELS_FILE, TEXTS_FILE
from sotlab.runs.outputs import Output

Record = dict[str, Any]


@contextmanager
def saving_labels(
    folder: Path, inputs: Any, labeller: str
) -> Iterator[Callable[[Record, Record], None]]:
    """Yield a function that takes a trace's labels and text. Nothing is saved after an error.

    `inputs` is None where the traces come from a pipe. Then, as when there is no record of what
    the earlier labels were made from, the new ones must turn out to hold all that those did.
    """
    labels, texts = (Output(folder / name, inputs) for name in (LABELS_FILE, TEXTS_FILE))
    is_unknown = inputs is None or not labels.has_receipt()
    if not (is_unknown and labels.path.is_file() and _labeller_of(texts.path) == labeller):
        labels.check()
        texts.check()
    with texts.replacing(_same_texts) as new_texts, labels.replacing(_keeps_verdicts) as new_labels:
        with new_labels.open("w") as label_file, gzip.open(new_texts, "wt", 1) as text_file:

            def save(label_row: Record, text_row: Record) -> None:
                print(json.dumps(label_row), file=label_file)
                print(json.dumps(text_row), file=text_file)

            yield save
        if texts.obstacle() and not _same_texts(texts.path, new_texts):
            texts.check()  # Before the labels are replaced, so that the two stay a pair.
        if labels.path.is_file() and not labels.obstacle():
            _refuse_lost_verdicts(labels.path, new_labels)


def _refuse_lost_verdicts(old: Path, new: Path) -> None:
    for before, now in zip(_records(old), _records(new), strict=False):
        if any(now["counts"].get(label, 0) is None for label in _verdicts(before)):
            raise EngineError(
                f"The judge gave no verdict on trace {before['id']!r}, which has one in {old}. "
                "That file is left as it was, and finished calls are kept."
            )


def _keeps_verdicts(old: Path, new: Path) -> bool:
    """Whether the new file differs only by the verdicts that the old one lacks."""
    absent: Record = {}
    try:
        return all(
            before == now or (before.get("failures") and _fills_in(before, now))
            for before, now in zip_longest(_records(old), _records(new), fillvalue=absent)
        )
    except (ValueError, KeyError, AttributeError, TypeError):  # It is some other file.
        return False


def _fills_in(before: Record, now: Record) -> bool:
    return (
        before.keys() <= now.keys()
        and _verdicts(before).items() <= _verdicts(now).items()
        and all(span in now["spans"] for span in before["spans"])
    )


def _verdicts(record: Record) -> dict[str, int]:
    return {label: count for label, count in record["counts"].items() if count is not None}


def _records(path: Path) -> Iterator[Record]:
    with path.open(encoding="utf-8") as file:
        yield from map(json.loads, file)


def _same_texts(old: Path, new: Path) -> bool:
    with gzip.open(old) as before, gzip.open(new) as now:
        return all(old_line == new_line for old_line, new_line in zip_longest(before, now))


def _labeller_of(texts: Path) -> str | None:
    try:
        with gzip.open(texts) as file:
            return json.loads(file.readline())["labeller"]
    except (OSError, EOFError, ValueError, KeyError, TypeError):
        return None
