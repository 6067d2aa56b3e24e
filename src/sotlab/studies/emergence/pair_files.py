"""Priming pairs from a user's own files."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sotlab.errors import UserError
from sotlab.tasks.benchmarks.formats import FORMATS, WHOLE, BenchmarkName
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.text.rows import Row, read_rows

FORMS = ("dialogue", "monologue", "matched")


@dataclass
class Pair:
    problem: Problem
    texts: dict[str, str] = field(default_factory=dict)
    """By form."""


def read_pairs(paths: Sequence[Path]) -> list[Pair]:
    """Rows about one problem are joined, whichever files they are in."""
    pairs: dict[str, Pair] = {}
    for path in paths:
        rows = list(read_rows(path, (*FORMS, "numbers", "nums", "target", "question", "grader")))
        if not rows:
            raise UserError(f"{path}: holds no rows.")
        for row in rows:
            problem = _problem(row)
            texts = pairs.setdefault(problem.id, Pair(problem)).texts
            forms = [form for form in FORMS if row.fields.get(form) not in (None, "")]
            if not forms:
                raise UserError(f"{row.place}: give a {', '.join(FORMS[:-1])} or {FORMS[-1]}.")
            for form in forms:
                if texts.setdefault(form, row.text(form)) != row.text(form):
                    raise UserError(f"{row.place}: this problem has another {form}. Remove one.")
    return list(pairs.values())


def _problem(row: Row) -> Problem:
    """Countdown by its `numbers` and `target`, or any `question` with its `grader`."""
    fields = {key: value for key, value in row.fields.items() if key not in FORMS}
    if "numbers" in fields:
        fields["nums"] = fields.pop("numbers")
    kind: BenchmarkName = "own" if fields.get("grader") or "nums" not in fields else "countdown"
    if kind == "own" and not fields.get("grader"):
        raise UserError(
            f"{row.place}: give the problem as 'numbers' and 'target', or 'question' and 'grader'."
        )
    own = Row(fields, row.place, row.of_cells)
    return Problem.of(kind, WHOLE, FORMATS[kind].pose(own, 0))
