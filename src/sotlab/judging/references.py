"""What a judge is held against: a labelled file, or another judge's verdicts."""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from sotlab.errors import UserError, suggest
from sotlab.judging.chat.scenes import messages
from sotlab.judging.choosing import Panel
from sotlab.judging.codebook import ChatCodebook, Codebook
from sotlab.judging.judgement import Judgement, sentence_units
from sotlab.judging.labelled import Labelled, problem_of, read_flagged, read_labelled
from sotlab.judging.vote import marked_sentences
from sotlab.text.traces import Columns, read_traces

log = logging.getLogger(__name__)
Item = TypeVar("Item")


@dataclass(frozen=True)
class Reference:
    name: str
    labels: list[str]
    """Those that it has an opinion on."""
    traces: list[Labelled]


def from_labels(
    path: Path, codebook: Codebook, renames: Sequence[str], sample: int | None
) -> Reference:
    names = {
        alias.casefold(): name
        for name, label in codebook.labels.items()
        for alias in (name, *label.aliases)
    }
    for theirs, _, ours in (rename.rpartition("=") for rename in renames):
        if ours not in codebook.labels:
            raise UserError(
                f"--label {theirs}={ours}: no such label. {suggest(ours, codebook.labels)}"
            )
        names[theirs.casefold()] = ours
    traces = read_flagged(path) if isinstance(codebook, ChatCodebook) else read_labelled(path)
    used = sorted({name for trace in traces for name in trace.counts})
    known = {name: names[name.casefold()] for name in used if name.casefold() in names}
    if not known:
        raise UserError(
            f"{path}: none of its labels ({', '.join(used)}) is in the codebook. "
            "Say what they stand for, as in --label Check=verification."
        )
    for theirs, _, _ in (rename.rpartition("=") for rename in renames):
        if theirs.casefold() not in map(str.casefold, used):
            log.warning("%s has no label %r. %s", path, theirs, suggest(theirs, used))
    if unknown := [name for name in used if name not in known]:
        log.info("%s: not in the codebook, so left out: %s.", path, ", ".join(unknown))
    given = {known.get(name) for t in traces for name, n in t.counts.items() if n is not None}
    labels = [name for name in codebook.labels if name in given]
    return Reference(str(path), labels, [t.renamed(known) for t in _sample(traces, sample)])


def from_judge(
    paths: Sequence[Path], panel: Panel, column: str | None, sample: int | None
) -> list[Reference]:
    if panel.reads_chats:
        chats = (messages(read_traces(path, Columns(column))) for path in paths)
        said = [own for chat in chats for own in _sample([m for m in chat if m[0].text], sample)]
        found = panel.judge(((own, own[0].text) for own in said), lambda own: own[1])
        flagged = [Labelled(trace.text, [], None, j.counts, scene) for (trace, scene), j in found]
        return [Reference(panel.description, panel.labels, flagged)]
    files = (list(read_traces(path, Columns(column))) for path in paths)
    judged = panel.judge((trace, trace.text) for file in files for trace in _sample(file, sample))
    traces = [
        replace(as_labelled(trace.text, found), name=str(trace.id), problem=problem_of(trace.row))
        for trace, found in judged
    ]
    return [Reference(panel.description, panel.labels, traces)]


def as_labelled(text: str, judgement: Judgement) -> Labelled:
    units = sentence_units(text)
    marks = marked_sentences(units, judgement.spans)
    counts = {
        label: None if count is None else sum(name == label for _, name in marks)
        for label, count in judgement.counts.items()
    }
    return Labelled(text, units, marks, counts)


def _sample(items: list[Item], size: int | None) -> list[Item]:
    return random.Random(0).sample(items, size) if size and size < len(items) else items
