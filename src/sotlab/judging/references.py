"""What a judge is held against: a labelled file, or another judge's verdicts."""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import TypeVar

from sotlab.errors import UserError, suggest
from sotlab.judging.chat.scenes import messages
from sotlab.judging.choosing import Panel
from sotlab.judging.codebook import ChatCodebook, Codebook
from sotlab.judging.judgement import Judgement, sentence_units
from sotlab.judging.label_names import LabelNames, renamed, with_unmarked_labels
from sotlab.judging.labelled import Labelled, plain_name, problem_of, read_flagged, read_labelled
from sotlab.judging.vote import marked_sentences
from sotlab.text.traces import Columns, read_traces

log = logging.getLogger(__name__)
Item = TypeVar("Item")


@dataclass(frozen=True)
class Reference:
    """Labelled traces from one source, to hold a judge against."""

    name: str
    labels: list[str]
    """The labels that it has an opinion on."""
    traces: list[Labelled]
    names: Sequence[str] = ()
    """The labels' names, as its file spells them."""


def from_files(
    paths: Sequence[Path], codebook: Codebook, renames: Sequence[str], sample: int | None
) -> list[Reference]:
    """A reference for each file. Each of the `renames` must be of a name in one of them."""
    references = [from_labels(path, codebook, renames, sample) for path in paths]
    used = {name for reference in references for name in reference.names}
    for theirs, _, ours in (rename.rpartition("=") for rename in renames):
        if used and plain_name(theirs) not in map(plain_name, used):
            raise UserError(
                f"--label {theirs}={ours}: no file has the label {theirs!r}. "
                f"{suggest(theirs, used)}"
            )
    return references


def from_labels(
    path: Path, codebook: Codebook, renames: Sequence[str], sample: int | None
) -> Reference:
    """A file's traces, each with a count of every label that its labeller looked for."""
    names = LabelNames(codebook, renames)
    traces = read_flagged(path) if isinstance(codebook, ChatCodebook) else read_labelled(path)
    places: dict[str, str] = {}
    for trace in traces:
        for cell in (*trace.counts, *(name for _, name in trace.marks or ())):
            places.setdefault(cell, trace.place)
    # A cell may list several names, and each name may stand for a label or for none.
    parts = {cell: names.parts(cell) for cell in sorted(places)}
    known = {name: names.label(name, places[cell]) for cell in parts for name in parts[cell]}
    if not any(known.values()):
        raise UserError(
            f"{path}: none of its labels ({', '.join(known)}) is in the codebook. "
            "Say what they stand for, as in --label Check=verification."
        )
    if unknown := [name for name, label in known.items() if label is None]:
        log.info("%s: not in the codebook, so left out: %s.", path, "; ".join(unknown))
    labels_of = {cell: list(filter(None, map(known.get, parts[cell]))) for cell in parts}
    traces = [renamed(trace, labels_of) for trace in traces]
    judged = {
        label for trace in traces for label, count in trace.counts.items() if count is not None
    }
    labels = [name for name in codebook.labels if name in judged]
    traces = with_unmarked_labels(traces, labels)
    return Reference(str(path), labels, _sample(traces, sample), list(known))


def from_judge(
    paths: Sequence[Path], panel: Panel, column: str | None, sample: int | None
) -> list[Reference]:
    """One reference: the panel's verdicts on a sample of each file's traces."""
    if panel.reads_chats:
        chats = (messages(read_traces(path, Columns(column))) for path in paths)
        sent = []
        for chat in chats:
            sent += _sample([(trace, scene) for trace, scene in chat if trace.text], sample)
        verdicts = panel.judge(((message, message[0].text) for message in sent), itemgetter(1))
        flagged = [
            Labelled(trace.text, [], None, judgement.counts, scene)
            for (trace, scene), judgement in verdicts
        ]
        return [Reference(panel.description, panel.labels, flagged)]
    files = (list(read_traces(path, Columns(column))) for path in paths)
    judged = panel.judge((trace, trace.text) for file in files for trace in _sample(file, sample))
    traces = [
        replace(
            as_labelled(trace.text, judgement), name=str(trace.id), problem=problem_of(trace.row)
        )
        for trace, judgement in judged
    ]
    return [Reference(panel.description, panel.labels, traces)]


def as_labelled(text: str, judgement: Judgement) -> Labelled:
    """A judgement as labels, in which each counts once in a sentence."""
    units = sentence_units(text)
    marks = marked_sentences(units, judgement.spans)
    counts = {
        label: None if count is None else sum(name == label for _, name in marks)
        for label, count in judgement.counts.items()
    }
    return Labelled(text, units, marks, counts)


def _sample(items: list[Item], size: int | None) -> list[Item]:
    return random.Random(0).sample(items, size) if size and size < len(items) else items
