"""A user's own traces as rows of the study, paired by problem."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sotlab import UserError, graded
from sotlab.runs.hashing import derive_seed, digest
from sotlab.studies.traces.config import ImportConfig
from sotlab.tasks.graders import check_task, grade
from sotlab.text.openings import Ending, cut_off_reasoning
from sotlab.text.reasoning import OPEN, split_reasoning
from sotlab.text.rows import Row, decode_cell, normalise_key
from sotlab.text.traces import Columns, Trace, first_value, prompt_opens_reasoning, read_traces

log = logging.getLogger(__name__)

IMPORTED = "imported"
_PROBLEM_FIELDS = ("problem_id", "question_id", "doc_id", "custom_id")
_ANSWERED = ("math", "choice", "exact")
_REMEDY = "Set opens_think to true if the prompt opened the block, and else to false."
_OUTCOMES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


@dataclass(frozen=True)
class Imported:
    """A trace from a user's file, with the problem that it answers."""

    problem: str
    model: str
    text: str
    """With the opening think tag that the prompt held, if it did."""
    trace: Trace
    source: ImportConfig

    def row(self) -> dict[str, Any]:
        """Its row in the table of traces, with any score."""
        source, fields = self.source, self.trace.row.fields
        cut_off = bool(self.trace.cut_off) or split_reasoning(self.text).unclosed
        row = {
            "problem": self.problem,
            "benchmark": IMPORTED,
            "arm": self.model,
            "question": self.trace.question or "",
            "text": self.text,
            "tokens": None,
            "engine": None,
            "failed": False,
            "truncated": cut_off,
            "reason": "",
            "forced": False,
        }
        if self.trace.failure:
            return graded(row | {"failed": True, "reason": self.trace.failure}, None)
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
    """The traces of all the files, or those on a seeded sample of `most` problems."""
    imported = [item for source in sources.values() for item in _read(source)]
    _check_stems(imported)
    _check_questions(imported)
    problems = sorted({item.problem for item in imported}, key=lambda key: derive_seed(seed, key))
    kept = set(problems[:most])
    return [item for item in imported if item.problem in kept]


def numbered(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The rows, with an arm's traces on one problem numbered as its samples."""
    seen: Counter[tuple[str, str]] = Counter()
    for row in rows:
        row["sample"] = seen[row["problem"], row["arm"]]
        seen[row["problem"], row["arm"]] += 1
    return rows


def _read(source: ImportConfig) -> Iterator[Imported]:
    if source.grader:
        check_task(source.grader)
    filters: Counter[str] = Counter()
    by_model: dict[str, list[Trace]] = defaultdict(list)
    for trace in read_traces(source.path, Columns(source.text_column, model=source.model_column)):
        # lm-evaluation-harness writes each reply once for every filter.
        if (name := trace.row.fields.get("filter")) and "resps" in trace.row.fields:
            filters[name] += 1
            if name != next(iter(filters)):
                continue
        by_model[source.model or trace.model].append(trace)
    if len(filters) > 1:
        log.info("%s: only the rows of the filter %r are read.", source.path, next(iter(filters)))
    for model, traces in by_model.items():
        endings = [Ending.of(t.text, t.cut_off, prompt_opens_reasoning(t.row)) for t in traces]
        if source.opens_think is None:
            bare = cut_off_reasoning(endings, f"{source.path}, {model}", _REMEDY)
        else:
            bare = [source.opens_think and ending.is_bare for ending in endings]
        if any(bare):
            log.warning("%s: %d traces have no think tag, and count as cut off.", model, sum(bare))
        for trace, is_bare in zip(traces, bare, strict=True):
            text = OPEN + trace.text if is_bare else trace.text
            yield Imported(_problem(trace, source), model, text, trace, source)


def _problem(trace: Trace, source: ImportConfig) -> str:
    """The problem that a trace answers. It is never the row's number, as files differ in order."""
    name = first_value(trace.row, source.problem_column, _PROBLEM_FIELDS)
    if name is None and not source.problem_column:
        # A plain `id` often names the reply, so the question comes first.
        question = " ".join((trace.question or "").split())
        name = digest(question)[:12] if question else first_value(trace.row, None, ("id",))
    if name is None:
        raise UserError(
            f"{trace.row.place}: nothing says which problem this answers. Add a problem_id or a "
            "question, or name the field in problem_column."
        )
    return str(name)


def _check_stems(imported: list[Imported]) -> None:
    """Refuse two files that would give their names to one model."""
    paths: dict[str, Path] = {}
    for item in imported:
        if item.model != item.source.path.stem:
            continue
        first_path = paths.setdefault(item.model, item.source.path)
        if first_path != item.source.path and not item.source.model:
            raise UserError(
                f"{first_path} and {item.source.path} would both be the model "
                f"{item.model!r}. Give each its `model`."
            )


def _check_questions(imported: list[Imported]) -> None:
    """Models may be prompted differently, but an id must mean one question."""
    first: dict[tuple[str, ...], Trace] = {}
    for item in imported:
        same_model = first.setdefault((item.problem, item.model), item.trace)
        any_model = first.setdefault((item.problem,), item.trace)
        words, same_model_words, any_model_words = (
            set((trace.question or "").split()) for trace in (item.trace, same_model, any_model)
        )
        is_unlike = 2 * len(words & any_model_words) < min(len(words), len(any_model_words))
        hashes = {trace.row.fields.get("doc_hash") for trace in (item.trace, any_model)} - {None}
        if words != same_model_words or is_unlike or len(hashes) > 1:
            other = same_model if words != same_model_words else any_model
            raise UserError(
                f"{item.trace.row.place}: the problem {item.problem!r} is another question in "
                f"{other.row.place}. Set problem_column to a "
                "field that tells them apart."
            )


def _outcome(row: Row, column: str) -> float | None:
    value = first_value(row, column, ())
    score = _OUTCOMES.get(str(value).strip().lower(), decode_cell(value))
    if score not in (None, 0, 1):
        raise UserError(f"{row.place}: {normalise_key(column)!r} is {value!r:.40}. Give 1 or 0.")
    return None if score is None else float(score)
