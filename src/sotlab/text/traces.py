"""A trace from each row of a user's file, whichever usual shape the row has."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sotlab.errors import UserError
from sotlab.text.rows import Row, decode_cell, normalise_key, read_rows
from sotlab.text.shapes import Ambiguous, is_record, question_text, reply_text, was_cut_off

log = logging.getLogger(__name__)

_PLAIN_FIELDS = ("response", "text", "completion", "output", "generated_text")
_NESTED_FIELDS = ("choices", "outputs", "resps", "messages", "conversations")
TEXT_FIELDS = _PLAIN_FIELDS + _NESTED_FIELDS
ID_FIELDS = ("id", "question_id", "problem_id", "doc_id", "custom_id", "request_id")
_QUESTION_FIELDS = (
    *("question", "problem", "prompt", "input", "messages", "conversations"),
    *("arguments.gen_args_0.arg_0", "arguments.0.0"),  # lm-evaluation-harness, new and old
)
_REASONING_FIELDS = ("reasoning", "reasoning_content", "thinking")
_MODEL_FIELDS = ("model", "response.model", "response.body.model")


@dataclass(frozen=True)
class Columns:
    """Fields that the user names. A dot reaches inside one, as in `choices.1`."""

    text: str | None = None
    id: str | None = None
    model: str | None = None


@dataclass(frozen=True)
class Trace:
    id: str | int
    model: str
    text: str
    row: Row = field(default=Row({}, ""), compare=False, repr=False)
    cut_off: bool | None = field(default=None, compare=False)
    """None where the row does not say."""
    failure: str | None = field(default=None, compare=False)
    """The error that a batch file holds in place of a reply."""

    @property
    def question(self) -> str | None:
        found = (question_text(_at(self.row, name)) for name in _QUESTION_FIELDS)
        return next(filter(None, found), None)


def read_traces(path: Path, columns: Columns | None = None) -> Iterator[Trace]:
    """One trace per row. `id` defaults to the row's number from 0, `model` to the file's stem."""
    columns = columns or Columns()
    names = (normalise_key(columns.text),) if columns.text else TEXT_FIELDS
    number, warned = -1, set(TEXT_FIELDS + _REASONING_FIELDS if columns.text else ())
    for number, row in enumerate(read_rows(path, {*names, names[0].partition(".")[0]})):
        name = _text_field(row, names)
        _warn_of_unread_text(row, name, warned)
        trace_id = first_value(row, columns.id, ID_FIELDS)
        trace_id = number if trace_id is None else trace_id
        failure = _failure(row)
        cut_off = was_cut_off(_value(row, name))
        yield Trace(
            id=trace_id if isinstance(trace_id, int) else str(trace_id),
            model=str(first_value(row, columns.model, _MODEL_FIELDS) or path.stem),
            text="" if failure else _row_text(row, name),
            row=row,
            cut_off=was_cut_off(row.fields) if cut_off is None else cut_off,
            failure=failure,
        )
    if number < 0:
        raise UserError(f"{path}: holds no rows.")


def row_text(row: Row, column: str | None) -> str:
    return _row_text(row, _text_field(row, (normalise_key(column),) if column else TEXT_FIELDS))


def first_value(row: Row, named: str | None, usual: Sequence[str]) -> Any:
    """The `named` field, which must exist, or else the first `usual` one that is not blank."""
    if named and (name := normalise_key(named)) not in row.fields and _at(row, name) is None:
        row.need(name)
    values = (_at(row, normalise_key(name)) for name in ([named] if named else usual))
    return next((value for value in map(_tidied, values) if value not in (None, "")), None)


def _tidied(value: Any) -> Any:
    """As it was before a spreadsheet or a data frame handled it."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else None if value != value else value
    return value.strip() if isinstance(value, str) else value


def _failure(row: Row) -> str | None:
    """As OpenAI's and vLLM's batch files record one."""
    unanswered = "response" in row.fields and not row.fields["response"]
    error = (unanswered and row.fields.get("error")) or _at(row, "response.body.error")
    return f"{error!s:.200}" if error else None


def _value(row: Row, name: str) -> Any:
    value = _at(row, name)
    if row.of_cells and isinstance(value, str) and value.startswith(("[{", "{")):
        return decoded if is_record(decoded := decode_cell(value)) else value
    return value


def _at(row: Row, name: str) -> Any:
    if name in row.fields and name not in _NESTED_FIELDS:
        return row.fields[name]
    first, *path = name.split(".")
    value = row.fields.get(first)
    if isinstance(value, str) and value.startswith(("[", "{")):
        value = decode_cell(value)
    for step in path:
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        elif isinstance(value, dict):
            value = next((v for key, v in value.items() if normalise_key(str(key)) == step), None)
        else:
            return None
    return value


def _text_field(row: Row, names: Sequence[str]) -> str:
    for name in names:
        value = _at(row, name)
        # OpenAI's Responses API keeps its format settings under `text`.
        is_format = name == "text" and isinstance(value, dict) and "format" in value
        # In a multiple-choice file, `choices` are the options.
        is_options = name == "choices" and len(names) > 1 and not is_record({name: value})
        if (name in row.fields or value is not None) and not is_format and not is_options:
            return name
    raise UserError(
        f"{row.place}: no text. Its fields are {', '.join(row.fields) or 'none'}; "
        f"expected one of {', '.join(names)}. Rename the field, or name it with --column."
    )


def _warn_of_unread_text(row: Row, read: str, warned: set[str]) -> None:
    for name in (name for name in _PLAIN_FIELDS + _REASONING_FIELDS if name not in warned):
        if name != read and isinstance(value := row.fields.get(name), str) and value.strip():
            warned.add(name)
            log.warning(
                "%s: %r is read and %r is not. To read it, pass --column %s.",
                *(row.place, read, name, name),
            )


def _row_text(row: Row, name: str) -> str:
    value = _value(row, name)
    try:
        text = reply_text(value)
    except Ambiguous as error:
        first = f"{name}.0.0" if name.endswith("resps") else f"{name}.0"
        raise UserError(
            f"{row.place}: {name!r} holds {error}. Name one with --column, as in {first}."
        ) from None
    if text is None:
        raise UserError(
            f"{row.place}: {name!r} is {value!r:.60}, not text, a chat with an assistant turn, "
            "or a server's response. Mend or remove the row."
        )
    return text
