"""Replies as examples for a probe, each labelled by an outcome such as whether it was right."""

import logging
import math
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from sotlab.errors import UserError, suggest
from sotlab.judging.labelled import problem_of
from sotlab.text.rows import Row, normalise_key, read_rows
from sotlab.text.traces import TEXT_FIELDS, first_value, row_text
from sotlab.vectors.examples import Messages, Passage, Source

log = logging.getLogger(__name__)

_FLAG, _NUMBER = TypeAdapter(bool), TypeAdapter(float)
_PROMPT: TypeAdapter[str | Messages] = TypeAdapter(str | Messages)


def read_outcomes(
    source: Source, outcome: str, above: float | None, below: float | None, arm: str | None
) -> list[Passage]:
    """A passage for each reply in a run's `traces` or in a table, if it has a value of `outcome`.

    A reply is positive if that value is 1 or true, or else if it is over `above` and under
    `below`.
    """
    path, column = Path(source), normalise_key(outcome)
    if (tables := path / "tables").is_dir() and not (tables / "traces.parquet").is_file():
        names = ", ".join(sorted(table.name for table in tables.glob("*.parquet")))
        raise UserError(
            f"{path} has no table `traces`. Give one of the files in {tables}: {names}."
        )
    rows = list(read_rows(path, (column, *TEXT_FIELDS)))
    if not rows:
        raise UserError(f"{path}: holds no rows.")
    if column not in (columns := {name for row in rows for name in row.fields}):
        raise UserError(f"{path}: has no column {outcome!r}. {suggest(column, columns):.300}")
    rows = _of_arm(path, rows, arm)
    passages = []
    for number, row in enumerate(rows):
        value, text = _number(row, column), row.fields.get("as_written") or row.fields.get("text")
        if math.isnan(value) or _number(row, "failed") == 1:
            continue
        # A run's text is taken as it is, with any space that it starts with.
        text = text if isinstance(text, str) else row_text(row, None)
        if not text.strip():
            continue
        if above is not None or below is not None:
            is_positive = (above is None or value > above) and (below is None or value < below)
        elif value in (0, 1):
            is_positive = value == 1
        else:
            raise UserError(
                f"{row.place}: {outcome} is {value:g}, and not 0 or 1. Give `above` or `below`, "
                "to say which replies are positive."
            )
        passages.append(_passage(row, number, text, is_positive))
    if left_out := len(rows) - len(passages):
        log.warning("%d replies are left out, which have no text or no %s.", left_out, outcome)
    return passages


def _of_arm(path: Path, rows: list[Row], arm: str | None) -> list[Row]:
    """The rows of one arm. Over several, a probe might learn the arm in place of the outcome."""
    by_arm: dict[str, list[Row]] = {}
    for row in rows:
        by_arm.setdefault(str(first_value(row, None, ("arm", "model")) or ""), []).append(row)
    if arm in by_arm:
        return by_arm[arm]
    if arm == "all" or (arm is None and len(by_arm) == 1):
        return rows
    choices = ", ".join([*filter(None, by_arm), "all"])
    raise UserError(f"{path}: give `arm`, to say whose replies are read: {choices:.300}.")


def _number(row: Row, column: str) -> float:
    """A cell as a number, where true is 1. NaN if it is empty."""
    if (cell := row.fields.get(column)) in (None, ""):
        return math.nan
    for kind in (_NUMBER, _FLAG):
        try:
            return float(kind.validate_python(cell))
        except ValidationError:
            continue
    raise UserError(f"{row.place}: {column} is {cell!r:.40}. Give a number, or true or false.")


def _passage(row: Row, number: int, text: str, is_positive: bool) -> Passage:
    # A run's `chat` is exactly what the model was given, as JSON.
    chat, asked = row.fields.get("chat"), first_value(row, None, ("prompt", "question"))
    try:
        if chat and isinstance(chat, str):
            prompt = _PROMPT.validate_json(chat)
        else:
            prompt = _PROMPT.validate_python(chat or asked or "")
    except ValidationError:
        raise UserError(
            f"{row.place}: its prompt is neither text nor a list of messages."
        ) from None
    group, start = str(row.fields.get("question") or prompt or text), 0
    if chat and isinstance(prompt, str):  # It was raw text, which the reply continued.
        prompt, text, start = "", prompt + text, len(prompt)
    span = [(start, len(text))]
    positive, negative = (span, []) if is_positive else ([], span)
    where = group, number, row.place, problem_of(row)
    return Passage(prompt or None, text, positive, negative, *where)
