"""The rewards and the accuracy in another trainer's log, and which columns hold them."""

import math
import re
from collections.abc import Sequence
from typing import Any

from sotlab.errors import UserError
from sotlab.studies.emergence.config import ImportedRun
from sotlab.text.rows import Row, decode_cell, normalise_key
from sotlab.text.traces import first_value

LOGGED = "logged_"
"""Starts the name of a further reward's column in the table of traces."""
_CORRECT_FIELDS = ("correct", "acc", "accuracy")
_TRL_ACCURACY = "accuracy_reward"
_TOTAL_FIELDS = ("reward", "score")
_NESTS = ("rewards", "reward", "scores", "reward_extra_info")
_NAMED_AS_REWARD = re.compile(r"reward(?!_model)|score")
_NO_REWARD = re.compile(
    r"|(global_)?steps?|epoch|seed|sample|advantages?|time(stamp)?|unnamed:.*|__.*"
    r"|(.*_)?(u?id|idx|index)|(is_)?truncated|clipped"
    r"|gts|ground_truth|answer|solution|target|label|pred|nums|numbers"
    r"|prompt|question|problem|input|response|completion|output|text"
)
_BLANKS = ("", "none", "null", "nan", "na", "n/a", "#n/a", "-")
_FIGURE = re.compile(r"[-+−(]?[\d.,][\d.,\s]*[-)%]?|#[A-Z/0]+[!?]")
"""A number in any way that a spreadsheet may show it, or one of its errors."""


def read_scores(rows: Sequence[Row], run: ImportedRun) -> list[dict[str, float | None]]:
    """Each row's `reward` and further rewards, and its `correct` unless the run has a grader.

    TRL names a reward's column after its function, and verl after its key in `compute_score`'s
    result. So any column of numbers counts, unless its name says that it is something else.
    """
    rows = list(map(_flattened, rows))
    names = list(dict.fromkeys(name for row in rows for name in row.fields))
    columns = {"reward": _column(rows, run.reward_column, _TOTAL_FIELDS)}
    if not run.grader:
        columns["correct"] = _correct_column(rows, run)
    taken = {*columns.values()} - {_TRL_ACCURACY} | {normalise_key(run.text_column or "")}
    columns |= {
        LOGGED + name: name
        for name in names
        if name not in taken and not _NO_REWARD.fullmatch(name) and _holds_numbers(rows, name)
    }
    scores = [{key: _number(row, name, key) for key, name in columns.items()} for row in rows]
    for row, score in zip(rows, scores, strict=True):
        if score.get("correct") not in (None, 0, 1):
            raise UserError(
                f"{row.place}: its score is {score['correct']}. Give 1 or 0, or a `grader`."
            )
    return scores


def _flattened(row: Row) -> Row:
    """The row with a field for each entry of an object such as `rewards: {format: 1}`."""
    fields = dict(row.fields)
    for nest in _NESTS:
        if isinstance(parts := decode_cell(fields.get(nest)), dict):
            del fields[nest]
            fields |= {f"{nest}.{normalise_key(str(name))}": part for name, part in parts.items()}
    return Row(fields, row.place, row.of_cells)


def _column(rows: Sequence[Row], named: str | None, usual: Sequence[str]) -> str | None:
    """One column for the whole log, so that a row's gap is never filled from another."""
    for name in [normalise_key(named)] if named else usual:
        if any(not _is_blank(_value(row, name)) for row in rows):
            return name
    if named:
        raise UserError(
            f"{rows[0].place}: no row has a {named!r}. This one has: {', '.join(rows[0].fields)}."
        )
    return None


def _correct_column(rows: Sequence[Row], run: ImportedRun) -> str | None:
    if column := _column(rows, run.correct_column, _CORRECT_FIELDS):
        return column
    # A user's function of this name may give partial credit, and is then only a reward.
    is_binary = {_number(row, _TRL_ACCURACY, _TRL_ACCURACY) for row in rows} <= {None, 0, 1}
    return _TRL_ACCURACY if is_binary else None


def _holds_numbers(rows: Sequence[Row], name: str) -> bool:
    """Whether the column is meant as numbers. One that is badly written is refused later."""
    filled = [(row, value) for row in rows if not _is_blank(value := row.fields.get(name))]
    if _NAMED_AS_REWARD.search(name):
        return any(_is_figure(value, is_cell=True) for _, value in filled)
    return bool(filled) and all(_is_figure(value, row.of_cells) for row, value in filled)


def _is_figure(value: Any, is_cell: bool) -> bool:
    if not is_cell:
        return isinstance(value, int | float)
    return isinstance(decoded(value), int | float) or bool(_FIGURE.fullmatch(str(value).strip()))


def _number(row: Row, name: str | None, key: str) -> float | None:
    if name is None or _is_blank(written := _value(row, name)):
        return None
    value = decoded(written)
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise UserError(
            f"{row.place}: {key.removeprefix(LOGGED)} is {written!r:.40}. Give a number, such as "
            f"0.5, in {name!r}."
        )
    return float(value)


def _value(row: Row, name: str) -> Any:
    return first_value(row, None, (name,))


def decoded(value: Any) -> Any:
    """The number or truth value that a text holds. A spreadsheet writes TRUE for true."""
    if not isinstance(value, str):
        return value
    try:
        return float(value)
    except ValueError:
        return {"true": True, "false": False}.get(value.strip().lower(), value)


def _is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in _BLANKS
    return value is None or value != value
