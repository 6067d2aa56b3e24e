"""Files of traces that someone has labelled, as a reference for a judge."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from sotlab.errors import UserError
from sotlab.judging.chat.scenes import scenes
from sotlab.judging.judgement import Scene, sentence_units
from sotlab.text.reasoning import Span
from sotlab.text.rows import Row, read_rows
from sotlab.text.traces import ID_FIELDS, TEXT_FIELDS, first_value, row_text

Marks = set[tuple[int, str]]
"""A sentence's index with one of its labels."""


@dataclass(frozen=True)
class Labelled:
    text: str
    units: list[Span]
    """The sentences on which labels are compared."""
    marks: Marks | None
    """None where there are only counts."""
    counts: Mapping[str, int | None]
    scene: Scene | None = None
    """Of a message in a chat, which is compared as one unit."""

    def renamed(self, names: Mapping[str, str]) -> "Labelled":
        """With each label under its name in `names`, and without those that it lacks."""
        counts = {names[name]: count for name, count in self.counts.items() if name in names}
        if self.marks is None:
            return replace(self, counts=counts)
        marks = {(index, names[name]) for index, name in self.marks if name in names}
        return _of(self.text, self.units, marks, counts)


def read_labelled(path: Path) -> list[Labelled]:
    rows = list(read_rows(path, ("sentences", *TEXT_FIELDS)))
    if not rows:
        raise UserError(f"{path}: holds no rows.")
    if "label" in rows[0].fields:
        return list(_from_sentence_rows(rows))
    return [_from_trace_row(row) for row in rows]


def read_flagged(path: Path) -> list[Labelled]:
    """A row per message, with its flags under `human`, or under `counts` as `classify` has them."""
    rows = list(read_rows(path, TEXT_FIELDS))
    if not rows:
        raise UserError(f"{path}: holds no rows.")
    return [
        Labelled(row_text(row, None), [], None, _flags(row), scene)
        for row, scene in zip(rows, scenes(rows), strict=True)
    ]


def _flags(row: Row) -> dict[str, int | None]:
    name = next((name for name in ("human", "counts") if name in row.fields), None)
    flags = name and row.decoded(name)
    if not isinstance(flags, dict) or any(flag not in (0, 1, None) for flag in flags.values()):
        raise UserError(f'{row.place}: no flags. Give `human`, as in {{"lead": true}}.')
    return {name: None if flag is None else int(flag) for name, flag in flags.items()}


def _from_sentence_rows(rows: Sequence[Row]) -> Iterator[Labelled]:
    """A row per sentence. Neighbours with one id are one trace."""
    for _, own in groupby(rows, key=lambda row: first_value(row, None, ("trace_id", *ID_FIELDS))):
        yield _from_sentences([(row.text("text"), _listed(row)) for row in own])


def _listed(row: Row) -> Any:
    decoded = row.decoded("label")
    return decoded if isinstance(decoded, list) else row.need("label")


def _from_trace_row(row: Row) -> Labelled:
    try:
        if "sentences" in row.fields:
            return _from_sentences([(s["text"], s["label"]) for s in row.decoded("sentences")])
        if "nodes" in row.fields:
            nodes = [node for node in row.decoded("nodes") if node["source"] == "response"]
            return _from_sentences([(node["text"], node["label"]) for node in nodes])
        text = row.need("response" if "response" in row.fields else "text")
        units = sentence_units(text)
        counts = row.decoded("counts").items() if "counts" in row.fields else ()
        given = {name: None if n is None else row.whole(name, n) for name, n in counts}
        if "spans" in row.fields:
            spans = [(s["start"], s["end"], s["label"].strip()) for s in row.decoded("spans")]
            if not all(0 <= start < end <= len(text) for start, end, _ in spans):
                raise UserError(f"{row.place}: a span lies outside the text.")
            marks = {
                (index, label)
                for start, end, label in spans
                for index, unit in enumerate(units)
                if unit[0] < end and start < unit[1]
            }
            return _of(text, units, marks, {name: n and 0 for name, n in given.items()})
        if "counts" in row.fields:
            return Labelled(text, units, None, given)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{row.place}: its labels are not in a known form ({error!r}).") from None
    raise UserError(f"{row.place}: no labels. Give `sentences`, `spans`, `counts` or `label`.")


def _from_sentences(labelled: Sequence[tuple[str, Any]]) -> Labelled:
    units, marks, start = [], set(), 0
    for index, (sentence, labels) in enumerate(labelled):
        units.append((start, start + len(sentence)))
        start += len(sentence) + 1
        names = labels if isinstance(labels, list) else [labels]
        marks |= {(index, str(name).strip()) for name in names if name}
    return _of("\n".join(sentence for sentence, _ in labelled), units, marks)


def _of(
    text: str, units: list[Span], marks: Marks, unmarked: Mapping[str, int | None] | None = None
) -> Labelled:
    """`unmarked` has 0 for a label that was looked for, and None for one that is missing."""
    return Labelled(text, units, marks, {**(unmarked or {}), **Counter(name for _, name in marks)})
