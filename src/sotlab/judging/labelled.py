"""Files of traces that someone has labelled: a person, or another judge."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, zip_longest
from operator import itemgetter
from pathlib import Path
from typing import Any

from sotlab.errors import UserError
from sotlab.judging.chat.scenes import scenes
from sotlab.judging.judgement import Scene, sentence_units
from sotlab.runs.hashing import digest
from sotlab.text.reasoning import Span
from sotlab.text.rows import Row, read_rows
from sotlab.text.traces import ID_FIELDS, TEXT_FIELDS, first_value, row_text

Marks = set[tuple[int, str]]
"""A sentence's index with one of its labels."""
LABELS_FILE, TEXTS_FILE = "labels.jsonl", "texts.jsonl.gz"
"""What `classify --out` writes, with a line for each trace in both."""
_PROBLEM_FIELDS = ("problem_id", "question_id", "problem", "question", "prompt")
_LONGEST_ID = 40


@dataclass(frozen=True)
class Labelled:
    """A trace with the labels that a person or another judge gave it."""

    text: str
    units: list[Span]
    """The sentences or paragraphs on which labels are compared."""
    marks: Marks | None
    """None where there are only counts."""
    counts: Mapping[str, int | None]
    """The count of each label that was looked for. None where the labeller gave no verdict."""
    scene: Scene | None = None
    """The scene of a message in a chat, which is compared as one unit."""
    lists_labels: bool = True
    """Whether its row says which labels were looked for. If not, `counts` has those it marks."""
    name: str = ""
    """The id in its row, if any."""
    place: str = ""
    problem: str | None = None
    labeller: str | None = None

    def count(self, label: str) -> int | None:
        """A label's count, or None if it is unknown."""
        return self.counts.get(label)

    def marked(self, label: str) -> set[int]:
        """The indices of the units that have a label."""
        return {index for index, name in self.marks or () if name == label}


def plain_name(name: str) -> str:
    """A label's or a labeller's name, without the case, spacing and punctuation that vary."""
    plain = unicodedata.normalize("NFKC", name).casefold().strip(" \t\r\n[]()\"'‘’“”.")
    return re.sub(r"[\s_-]+", "_", plain)


def text_digest(text: str) -> str:
    """A name for a trace's judged words, whatever their file and their spacing."""
    packed = "".join("".join(text[start:end].split()) for start, end in sentence_units(text))
    return digest(packed)[:16]


def problem_of(row: Row) -> str | None:
    """A short name for the problem that a row answers, if it has one."""
    named = first_value(row, None, _PROBLEM_FIELDS)
    if named is None:
        return None
    words = " ".join(str(named).split())
    return words if len(words) <= _LONGEST_ID else digest(words)[:12]


def read_labelled(path: Path) -> list[Labelled]:
    """The traces of a file that has a row for each sentence, or a row for each trace."""
    rows = _rows(path, ("sentences", *TEXT_FIELDS))
    if {"label", "labels"} & rows[0].fields.keys():
        return list(_from_sentence_rows(rows))
    return [_described(_from_trace_row(row), row) for row in rows]


def read_flagged(path: Path) -> list[Labelled]:
    """A row per message, with its flags under `human`, or under `counts` as `classify` has them."""
    rows = _rows(path, TEXT_FIELDS)
    return [
        _described(Labelled(row_text(row, None), [], None, _flags(row), scene), row)
        for row, scene in zip(rows, scenes(rows), strict=True)
    ]


def _rows(path: Path, expected: Sequence[str]) -> list[Row]:
    """A file's rows. The labels that `classify` wrote are joined with the texts beside them."""
    if (path / LABELS_FILE).is_file():
        path /= LABELS_FILE
    rows = list(read_rows(path, expected))
    if not rows:
        raise UserError(f"{path}: holds no rows.")
    fields = rows[0].fields.keys()
    if not fields >= {"words", "counts", "spans"} or fields & set(TEXT_FIELDS):
        return rows
    if not (texts := path.with_name(TEXTS_FILE)).is_file():
        raise UserError(
            f"{path}: these are labels without their texts. Run `sotlab classify` again with "
            "--out DIR, which keeps both, and give that folder."
        )
    pairs = list(zip_longest(rows, read_rows(texts, TEXT_FIELDS)))
    if not all(row and text and row.fields.get("id") == text.fields["id"] for row, text in pairs):
        raise UserError(f"{path} and {texts} do not have the same rows. Run `classify` again.")
    return [replace(row, fields=text.fields | row.fields) for row, text in pairs]


def _described(trace: Labelled, row: Row) -> Labelled:
    name = _trace_id(row)
    return replace(
        trace,
        name="" if name is None else str(name),
        place=row.place,
        problem=problem_of(row),
        labeller=_labeller(row),
    )


def _trace_id(row: Row) -> Any:
    return first_value(row, None, ("trace_id", *ID_FIELDS))


def _labeller(row: Row) -> str | None:
    name = first_value(row, None, ("labeller", "labeler", "annotator"))
    return None if name is None else str(name)


def _flags(row: Row) -> dict[str, int | None]:
    name = next((name for name in ("human", "counts") if name in row.fields), None)
    flags = name and row.decoded(name)
    if not isinstance(flags, dict) or any(flag not in (0, 1, None) for flag in flags.values()):
        raise UserError(f'{row.place}: no flags. Give `human`, as in {{"lead": true}}.')
    return {name: None if flag is None else int(flag) for name, flag in flags.items()}


def _from_sentence_rows(rows: Sequence[Row]) -> Iterator[Labelled]:
    """A row per sentence. Among one labeller's rows, neighbours with one id are one trace.

    A blank id is the one above it, as under a merged cell. So is a blank labeller within a trace.
    """
    by_labeller: dict[str, list[tuple[Any, Row]]] = defaultdict(list)
    trace_id, labeller = None, ""
    for row in rows:
        if (row_id := _trace_id(row)) not in (None, trace_id):
            trace_id, labeller = row_id, ""
        labeller = plain_name(_labeller(row) or labeller)
        by_labeller[labeller].append((trace_id, row))
    for labelled in by_labeller.values():
        for _, group in groupby(labelled, key=itemgetter(0)):
            sentences = [row for _, row in group]
            marked = [(row.text("text"), _listed(row)) for row in sentences]
            yield _described(_from_sentences(marked, sentences[0]), sentences[0])


def _listed(row: Row) -> Any:
    name = "labels" if "labels" in row.fields else "label"
    return decoded if isinstance(decoded := row.decoded(name), list) else row.need(name)


def _from_trace_row(row: Row) -> Labelled:
    try:
        if "sentences" in row.fields:
            sentences = [
                (
                    sentence["text"],
                    sentence["labels"] if sentence.get("labels") is not None else sentence["label"],
                )
                for sentence in row.decoded("sentences")
            ]
            return _from_sentences(sentences, row)
        if "nodes" in row.fields:
            nodes = [node for node in row.decoded("nodes") if node["source"] == "response"]
            return _from_sentences([(node["text"], node["label"]) for node in nodes], row)
        text = row.need("response" if "response" in row.fields else "text")
        units = sentence_units(text)
        if "spans" in row.fields:
            return _from_spans(text, units, row)
        if (counts := _counts(row)) is not None:
            return Labelled(text, units, None, counts)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{row.place}: its labels are not in a known form ({error!r}).") from None
    raise UserError(f"{row.place}: no labels. Give `sentences`, `spans`, `counts` or `label`.")


def _counts(row: Row) -> dict[str, int | None] | None:
    """The row's `counts`, which say what was looked for. None if it has no such field."""
    if row.fields.get("counts") in (None, ""):
        return None
    if not isinstance(listed := row.decoded("counts"), dict) or not listed:
        raise UserError(
            f"{row.place}: `counts` is {listed!r:.40}. List each label that was looked for, with 0 "
            'if it was not found, as in {"verification": 0}.'
        )
    counts = {
        name.strip(): None if count is None else row.whole(name, count)
        for name, count in listed.items()
    }
    if negative := [name for name, count in counts.items() if count and count < 0]:
        raise UserError(f"{row.place}: the count of {negative[0]!r} is below zero.")
    return counts


def _from_spans(text: str, units: list[Span], row: Row) -> Labelled:
    spans = [
        (row.whole("start", span["start"]), row.whole("end", span["end"]), span["label"].strip())
        for span in row.decoded("spans")
    ]
    if not all(0 <= start < end <= len(text) for start, end, _ in spans):
        raise UserError(f"{row.place}: a span lies outside the text.")
    spanned = {plain_name(label) for *_, label in spans}
    for name, count in (_counts(row) or {}).items():
        if count and plain_name(name) not in spanned:
            raise UserError(
                f"{row.place}: `counts` has {count} of {name!r}, and `spans` has none. Add its "
                "spans, or remove `spans` to give counts alone."
            )
    # A span marks every sentence that it overlaps.
    marks = {
        (index, label)
        for start, end, label in spans
        for index, unit in enumerate(units)
        if unit[0] < end and start < unit[1]
    }
    return _marked(text, units, marks, row)


def _from_sentences(labelled: Sequence[tuple[str, Any]], row: Row) -> Labelled:
    """A trace made of sentences and their labels, with a line for each sentence."""
    units, marks, start = [], set(), 0
    for index, (sentence, labels) in enumerate(labelled):
        units.append((start, start + len(sentence)))
        start += len(sentence) + 1
        names = labels if isinstance(labels, list) else [labels]
        marks |= {(index, str(name).strip()) for name in names if name and str(name).strip()}
    return _marked("\n".join(sentence for sentence, _ in labelled), units, marks, row)


def _marked(text: str, units: list[Span], marks: Marks, row: Row) -> Labelled:
    if (counts := _counts(row)) is not None:
        return Labelled(text, units, marks, counts)
    return Labelled(text, units, marks, Counter(name for _, name in marks), lists_labels=False)
