"""A trace from each row of a user's file, whichever usual shape the row has."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sotlab.errors import UserError
from sotlab.text.reasoning import opens_reasoning
from sotlab.text.rows import Row, decode_cell, normalise_key, read_rows
from sotlab.text.shapes import (
    REASONING_KEYS,
    Ambiguous,
    is_assistant_turn,
    is_encrypted,
    is_record,
    question_text,
    records_in,
    reply_text,
    was_cut_off,
    with_reasoning,
)
from sotlab.text.turns import earlier_replies, rows_by_turn
from sotlab.text.unknown_marks import unknown_mark_notice

log = logging.getLogger(__name__)

_PLAIN_FIELDS = ("response", "text", "completion", "output", "generated_text")
_NESTED_FIELDS = (
    *("choices", "outputs", "resps", "messages", "conversations"),
    *("model_response", "candidates", "contents", "generations"),
)
_IF_A_TURN = ("message", "result.message", "data", "kwargs", "content", "parts")
"""Fields that hold a reply only in an assistant's turn. They may as well hold a user's message."""
TEXT_FIELDS = _PLAIN_FIELDS + _NESTED_FIELDS
ID_FIELDS = ("id", "question_id", "problem_id", "doc_id", "custom_id", "request_id", "doc.id")
_QUESTION_FIELDS = (
    *("question", "problem", "prompt", "input", "messages", "conversations", "contents"),
    *("arguments.gen_args_0.arg_0", "arguments.0.0"),  # lm-evaluation-harness, new and old
    "doc.query",  # lighteval
)
_MODEL_FIELDS = (
    *("model", "response.model", "response.body.model", "output.model", "result.message.model"),
    *("modelversion", "model_version"),
)
_ABOUT_REASONING = re.compile(r"reasoning|think|thought|^cot$", re.IGNORECASE)
_SHORTEST_REASONING = 4  # Words. Fewer are a setting, such as an effort, or a signature.


@dataclass(frozen=True)
class Columns:
    """Fields that the user names. A dot reaches inside one, as in `choices.1`."""

    text: str | None = None
    id: str | None = None
    model: str | None = None
    unnamed_model: str | None = None
    """The model of rows that name none. By default, the file's stem."""
    every_turn: bool = False
    """The caller reads a chat's earlier replies itself."""
    splits_chats: bool = False
    """Make a trace of each reply in a chat, and not only of the last."""
    allows_null: bool = False
    """Take a null text for a failed call, and not for a mistake in the file."""


@dataclass(frozen=True)
class Trace:
    """One reply from a user's file, with its reasoning in think tags."""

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
        """What the model was asked, if the row says."""
        candidates = (question_text(_at(self.row, name)) for name in _QUESTION_FIELDS)
        return next(filter(None, candidates), None)


def read_traces(path: Path, columns: Columns | None = None) -> Iterator[Trace]:
    """One trace per row, or per reply of a chat. `id` defaults to the row's number from 0."""
    columns = columns or Columns()
    names = (normalise_key(columns.text),) if columns.text else TEXT_FIELDS
    number, warned = -1, set(TEXT_FIELDS if columns.text else ())
    for number, row in enumerate(read_rows(path, {*names, names[0].partition(".")[0]})):
        name = text_field(row, names)
        row_id = first_value(row, columns.id, ID_FIELDS)
        row_id = number if row_id is None else row_id
        if columns.splits_chats:
            turns = list(rows_by_turn(row, name, _value(row, name), row_id))
        else:
            turns = [(row_id, row)]
            has_earlier = earlier_replies(_value(row, name), name, row.place)
            if has_earlier and not columns.every_turn and "turns" not in warned:
                warned.add("turns")
                notice = "%s: %r holds several replies, and only the last is read."
                log.warning(notice, row.place, name)
        for trace_id, turn in turns:
            yield _trace(turn, name, trace_id, columns)
        warn_of_unread(row, name, warned)
    if number < 0:
        raise UserError(f"{path}: holds no rows.")


def _trace(row: Row, name: str, trace_id: Any, columns: Columns) -> Trace:
    """The trace in the row's field `name`."""
    failure = _failure(row)
    if columns.allows_null and not failure and _is_null(row, name):
        failure = "The log has no text for this turn."
    text = "" if failure else _row_text(row, name)
    check_marks(row, text)
    if not columns.text:
        _check_reasoning_is_read(row, name, text)
    return Trace(
        id=trace_id if isinstance(trace_id, int) else str(trace_id),
        model=model_of(row, columns.model) or columns.unnamed_model or row.origin,
        text=text,
        row=row,
        cut_off=cut_off_in(row, name),
        failure=failure,
    )


def _is_null(row: Row, name: str) -> bool:
    """Whether the row has neither a reply nor reasoning. An empty cell cannot be told from null."""
    value = _value(row, name)
    if isinstance(value, list) and value:
        value = value[-1]
    if is_assistant_turn(value):
        return value.get("content", "") is None and not reply_text(value)
    is_blank = _tidied(value) is None or (row.of_cells and value == "")
    return is_blank and not with_reasoning("", row.fields)


def model_of(row: Row, column: str | None = None) -> str:
    """The model that a row names, or its arm in a run's table. Empty if it names none."""
    is_from_a_run = row.fields.keys() >= {"problem", "arm", "sample"}
    usual = (*_MODEL_FIELDS, "arm") if is_from_a_run else _MODEL_FIELDS
    return str(first_value(row, column, usual) or "")


def cut_off_in(row: Row, name: str) -> bool | None:
    """Whether the reply in the field `name` was cut off. None if the row does not say."""
    cut_off = was_cut_off(_value(row, name))
    return was_cut_off(row.fields) if cut_off is None else cut_off


def prompt_opens_reasoning(row: Row) -> bool:
    """Whether the row holds a rendered prompt that ends on an opening think tag."""
    prompts = (_at(row, name) for name in _QUESTION_FIELDS)
    return any(isinstance(prompt, str) and opens_reasoning(prompt) for prompt in prompts)


def row_text(row: Row, column: str | None) -> str:
    """A row's reply, from the named column or else from the first usual one."""
    return _row_text(row, text_field(row, (normalise_key(column),) if column else TEXT_FIELDS))


def first_value(row: Row, named: str | None, usual: Sequence[str]) -> Any:
    """The `named` field, which must exist, or else the first `usual` one that is not blank."""
    if named and (name := normalise_key(named)) not in row.fields and _at(row, name) is None:
        row.need(name)  # It raises the error that lists the row's fields.
    values = (_at(row, normalise_key(name)) for name in ([named] if named else usual))
    return next((value for value in map(_tidied, values) if value not in (None, "")), None)


def _tidied(value: Any) -> Any:
    """A value as it was before a spreadsheet or a data frame handled it: 3.0 is 3, and NaN is
    None."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else None if value != value else value
    return value.strip() if isinstance(value, str) else value


def _failure(row: Row) -> str | None:
    """The error in place of a reply, as Anthropic's and OpenAI's batches and Inspect record it."""
    if _at(row, "result.type") in ("errored", "canceled", "expired"):
        return f"{_at(row, 'result.error') or _at(row, 'result.type')!s:.200}"
    if _at(row, "output.choices") == [] or _at(row, "error.traceback"):
        return f"{_at(row, 'error.message') or 'There is no reply.'!s:.200}"
    unanswered = "response" in row.fields and not row.fields["response"]
    error = (unanswered and row.fields.get("error")) or _at(row, "response.body.error")
    return f"{error!s:.200}" if error else None


def _value(row: Row, name: str) -> Any:
    """A field, parsed if it is a cell that holds a chat or a response. A model's JSON stays
    text."""
    value = _at(row, name)
    if row.of_cells and isinstance(value, str) and value.startswith(("[{", "{")):
        return decoded if is_record(decoded := decode_cell(value)) else value
    return value


def _at(row: Row, name: str) -> Any:
    """The value at a dotted path, or None. The path may lead into JSON that is stored as text."""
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
            value = next(
                (child for key, child in value.items() if normalise_key(str(key)) == step), None
            )
        else:
            return None
    return value


def text_field(row: Row, names: Sequence[str]) -> str:
    """The name of the field that holds the row's reply: the first of `names` that can."""
    if _failure(row):
        return names[0]
    for name in names:
        value = _at(row, name)
        # OpenAI's Responses API keeps its format settings under `text`.
        is_format = name == "text" and isinstance(value, dict) and "format" in value
        # In a multiple-choice file, `choices` are the options.
        is_options = name == "choices" and len(names) > 1 and not is_record({name: value})
        if (name in row.fields or value is not None) and not is_format and not is_options:
            return name
    if len(names) > 1:  # The user named no column.
        for name in _IF_A_TURN:
            is_turn = is_assistant_turn(value := _value(row, name)) or is_assistant_turn(row.fields)
            if is_turn and (value is not None or name in row.fields):
                return name
    raise UserError(
        f"{row.place}: no text. Its fields are {', '.join(row.fields) or 'none'}; "
        f"expected one of {', '.join(names)}. Rename the field, or name it with --column."
    )


def check_marks(row: Row, text: str) -> None:
    """Refuse a text that has an unknown mark of reasoning."""
    if notice := unknown_mark_notice(text):
        raise UserError(f"{row.place}: {notice}")


def warn_of_unread(row: Row, read: str, warned: set[str]) -> None:
    """Warn once of each text field besides the one that is `read`, and of encrypted reasoning."""

    def once(name: str, message: str) -> None:
        if name not in warned:
            warned.add(name)
            log.warning("%s: %s", row.place, message)

    for name in _PLAIN_FIELDS:
        if name != read and isinstance(value := row.fields.get(name), str) and value.strip():
            once(name, f"{read!r} is read and {name!r} is not. To read it, pass --column {name}.")
    if any(map(is_encrypted, _records(row, read))):
        once("encrypted", "its reasoning is encrypted, so only a summary or the answer is read.")


def _check_reasoning_is_read(row: Row, read: str, text: str) -> None:
    """Refuse a field that may be the reply's reasoning, and may as well be a worked solution."""
    for record in _records(row, read):
        for name, value in record.items():
            is_long = isinstance(value, str) and len(value.split(None, 4)) >= _SHORTEST_REASONING
            if is_long and _ABOUT_REASONING.search(str(name)) and value.strip() not in text:
                raise UserError(
                    f"{row.place}: {name!r} seems to hold reasoning. If it is the reply's, call "
                    f"it {REASONING_KEYS[0]!r}. If not, name the text alone: --column {read}, or "
                    f"text_column: {read}."
                )


def _records(row: Row, read: str) -> list[Any]:
    return [row.fields, *records_in(_value(row, read.partition(".")[0]))]


def _beside(row: Row, name: str) -> dict[str, Any]:
    """The fields next to the one that is read."""
    parent = _at(row, name.rpartition(".")[0]) if "." in name else row.fields
    return parent if isinstance(parent, dict) and name not in REASONING_KEYS else {}


def _row_text(row: Row, name: str) -> str:
    value = _value(row, name)
    try:
        # A server gives null content for a reply that was cut off while it reasoned.
        is_all_thought = value is None and name in row.fields and with_reasoning("", row.fields)
        text = with_reasoning("" if is_all_thought else reply_text(value), _beside(row, name))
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
