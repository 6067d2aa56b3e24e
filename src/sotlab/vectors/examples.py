"""What a vector is made from: passages, such as the labelled spans of traces."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sotlab.errors import UserError, suggest
from sotlab.judging.judgement import sentence_units
from sotlab.judging.labelled import LABELS_FILE, read_labelled
from sotlab.runs.folder import Run
from sotlab.text.reasoning import Span

Source = str | os.PathLike[str]
Messages = list[dict[str, str]]


@dataclass(frozen=True)
class Passage:
    """A text, and the stretches of it that show the behaviour and that do not."""

    prompt: str | Messages | None
    """What the text replies to: the user's turn, or a whole chat."""
    text: str
    positive: list[Span]
    negative: list[Span]
    group: str
    """Passages of one group are held out together."""
    contrast: int
    """Positives are set against the negatives of the same contrast."""
    place: str
    """Where it comes from, for messages."""
    problem: str | None = None
    """The id of its problem, if its source gives one."""

    @property
    def is_one_example(self) -> bool:
        """Whether it is read as a whole, as a side of a pair is."""
        return self.positive + self.negative == [(0, len(self.text))]


def refuse_cancelling(passages: Iterable[Passage], name: str) -> None:
    """Refuse examples of which each is as often negative as positive."""
    positives, negatives = Counter[Any](), Counter[Any]()
    for passage in passages:
        context = repr(passage.prompt), passage.text
        positives.update((context, span) for span in passage.positive)
        negatives.update((context, span) for span in passage.negative)
    if positives and positives == negatives:
        raise UserError(
            f"{name}: each text is as often negative as positive, so the examples cancel, and "
            "leave no vector. Are some the wrong way round?"
        )


def read_spans(source: Source, label: str, judge: str | None = None) -> list[Passage]:
    """Sentences with the label against the other sentences of the same traces.

    From what `sotlab judge validate` reads, or a run of `traces` and one of its judges.
    """
    path = Path(source)
    is_run = path.is_dir() and not (path / LABELS_FILE).is_file()
    if judge and not is_run:
        raise UserError(f"{path}: a judge is chosen only among a run's own.")
    traces = list(_of_run(Run(path), judge) if is_run else _of_file(path))
    if label not in (labels := {name for *_, marks, _problem in traces for _, name in marks}):
        advice = suggest(label, labels) if labels else "It has no labelled sentence at all."
        raise UserError(f"{path}: no sentence has the label {label!r}. {advice}")
    passages = []
    for number, (prompt, text, units, marks, problem) in enumerate(traces):
        positive = [unit for index, unit in enumerate(units) if (index, label) in marks]
        negative = [unit for index, unit in enumerate(units) if (index, label) not in marks]
        if positive:
            where = prompt or text, number, f"{path}, trace {number + 1}", problem
            passages.append(Passage(prompt, text, positive, negative, *where))
    return passages


_Trace = tuple[str | None, str, list[Span], set[tuple[int, str]], str | None]
"""A prompt, the reply, its sentences, each label with its sentence's number, and the problem."""


def _of_file(path: Path) -> Iterable[_Trace]:
    for trace in read_labelled(path):
        yield None, trace.text, trace.units, trace.marks or set(), trace.problem


def _of_run(run: Run, judge: str | None) -> Iterable[_Trace]:
    run.manifest()
    tables = run.table_path("traces").parent.glob("labels-*.parquet")
    judges = sorted(table.stem.removeprefix("labels-") for table in tables)
    if not judges or not run.table_path("traces").exists():
        raise UserError(f"{run.path} is not a finished run of `traces` with a judge.")
    if judge not in judges and (judge or len(judges) > 1):
        raise UserError(f"{run.path}: name one of its judges: {', '.join(judges)}.")
    labels = run.table(f"labels-{judge or judges[0]}")
    rows: list[Mapping[str, Any]] = (
        run.table("traces").merge(labels, on=["problem", "arm", "sample"]).to_dict("records")
    )
    for row in rows:
        units = sentence_units(row["text"])
        spans = zip(row["span_start"], row["span_end"], row["span_label"], strict=True)
        # A sentence has the label of every span that overlaps it.
        marks = {
            (number, name)
            for start, end, name in spans
            for number, unit in enumerate(units)
            if unit[0] < end and start < unit[1]
        }
        yield row.get("question") or None, row["text"], units, marks, str(row["problem"])
