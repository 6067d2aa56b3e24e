"""A user's own traces as rows of the study, paired by problem."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from sotlab.errors import UserError
from sotlab.runs.hashing import derive_seed, digest
from sotlab.studies.answering import graded
from sotlab.studies.traces.config import ImportConfig
from sotlab.tasks.graders import check_task, grade
from sotlab.text.reasoning import OPEN, closes_unopened, has_tags, split_reasoning
from sotlab.text.rows import Row, decode_cell, normalise_key
from sotlab.text.traces import Columns, Trace, first_value, read_traces

log = logging.getLogger(__name__)

IMPORTED = "imported"
_PROBLEM_FIELDS = ("problem_id", "question_id", "doc_id", "custom_id")
_ANSWERED = ("math", "choice", "exact")
_OUTCOMES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


@dataclass(frozen=True)
class Imported:
    problem: str
    model: str
    text: str
    """With the opening think tag that the prompt held, if it did."""
    trace: Trace
    source: ImportConfig

    def row(self) -> dict[str, Any]:
        source, fields = self.source, self.trace.row.fields
        cut_off = self.trace.cut_off or split_reasoning(self.text).unclosed
        row = {
            **{"problem": self.problem, "benchmark": IMPORTED, "model": self.model},
            **{"question": self.trace.question or "", "text": self.text},
            **{"tokens": None, "engine": None, "failed": False, "truncated": cut_off, "reason": ""},
        }
        if source.correct_column:
            return graded(row, None) | {"correct": _outcome(self.trace.row, source.correct_column)}
        if source.grader in _ANSWERED:
            answer = first_value(self.trace.row, source.answer_column, ())
            fields = fields | {"answer": answer}
            if answer is None:
                return graded(row, None)
        instance = Row(fields, self.trace.row.place)
        return graded(row, partial(grade, source.grader, instance) if source.grader else None)


def read_imported(
    sources: Mapping[str, ImportConfig], most: int | None, seed: int
) -> list[Imported]:
    found = [item for source in sources.values() for item in _read(source)]
    _check_questions(found)
    problems = sorted({item.problem for item in found}, key=lambda key: derive_seed(seed, key))
    kept = set(problems[:most])
    return [item for item in found if item.problem in kept]


def numbered(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A model's further traces on one problem are further samples."""
    seen: Counter[tuple[str, str]] = Counter()
    for row in rows:
        row["sample"] = seen[row["problem"], row["model"]]
        seen[row["problem"], row["model"]] += 1
    return rows


def _read(source: ImportConfig) -> Iterator[Imported]:
    if source.grader:
        check_task(source.grader)
    by_model: dict[str, list[Trace]] = defaultdict(list)
    for trace in read_traces(source.path, Columns(source.text_column, model=source.model_column)):
        by_model[source.model or trace.model].append(trace)
    for model, traces in by_model.items():
        opened = source.opens_think
        if opened is None:
            opened = any(closes_unopened(trace.text) for trace in traces)
        if opened and (bare := sum(not has_tags(trace.text) for trace in traces)):
            log.info(
                "%s: %d traces have no think tag, and count as cut-off reasoning.", model, bare
            )
        for trace in traces:
            text = OPEN + trace.text if opened and not has_tags(trace.text) else trace.text
            yield Imported(_problem(trace, source), model, text, trace, source)


def _problem(trace: Trace, source: ImportConfig) -> str:
    """Never the row's number: two files need not be in one order."""
    name = first_value(trace.row, source.problem_column, _PROBLEM_FIELDS)
    if name is None and not source.problem_column:
        # A plain `id` often names the reply, so the question comes first.
        question = trace.question and " ".join(trace.question.split())
        name = digest(question)[:12] if question else first_value(trace.row, None, ("id",))
    if name is None:
        raise UserError(
            f"{trace.row.place}: nothing says which problem this answers. Add a problem_id or a "
            "question, or name the field in problem_column."
        )
    return str(name)


def _check_questions(found: list[Imported]) -> None:
    """Models may be prompted differently, but for one model an id must mean one question."""
    first: dict[tuple[str, str], Trace] = {}
    for item in found:
        other = first.setdefault((item.model, item.problem), item.trace)
        if (other.question or "").split() != (item.trace.question or "").split():
            raise UserError(
                f"{item.trace.row.place}: the problem {item.problem!r} is another question in "
                f"{other.row.place}. Set problem_column to a field that tells them apart."
            )


def _outcome(row: Row, column: str) -> float | None:
    value = first_value(row, column, ())
    score = _OUTCOMES.get(str(value).strip().lower(), decode_cell(value))
    if score not in (None, 0, 1):
        raise UserError(f"{row.place}: {normalise_key(column)!r} is {value!r:.40}. Give 1 or 0.")
    return None if score is None else float(score)
