"""A trace from each row of a user's file, whichever usual shape the row has."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sotlab.errors import UserError
from sotlab.text.reasoning import join_reasoning
from sotlab.text.rows import Row, normalise_key, read_rows

log = logging.getLogger(__name__)

TEXT_FIELDS = ("response", "text", "completion", "output", "messages", "choices")
_ID_FIELDS = ("id", "question_id", "problem_id", "doc_id")


@dataclass(frozen=True)
class Trace:
    id: str | int
    model: str
    text: str


def read_traces(path: Path, column: str | None = None) -> Iterator[Trace]:
    """One trace per row. `id` defaults to the row's number from 0, `model` to the file's stem."""
    names = (normalise_key(column),) if column else TEXT_FIELDS
    number = -1
    for number, row in enumerate(read_rows(path, names)):
        if number == 0 and not column:
            _warn_of_reasoning_field(row)
        ids = [row.fields[name] for name in _ID_FIELDS if row.fields.get(name) not in (None, "")]
        trace_id = ids[0] if ids else number
        yield Trace(
            id=trace_id if isinstance(trace_id, int) else str(trace_id),
            model=str(row.fields.get("model") or path.stem),
            text=_row_text(row, names),
        )
    if number < 0:
        raise UserError(f"{path}: holds no rows.")


def _warn_of_reasoning_field(row: Row) -> None:
    for name in ("reasoning", "reasoning_content", "thinking"):
        if row.fields.get(name):
            log.warning("%s: %r is not read. To read it, pass --column %s.", row.place, name, name)


def _row_text(row: Row, names: tuple[str, ...]) -> str:
    """The text under the first of `names` that the row has."""
    name = next((name for name in names if name in row.fields), None)
    if name is None:
        raise UserError(
            f"{row.place}: no text. Its fields are {', '.join(row.fields) or 'none'}; "
            f"expected one of {', '.join(names)}. Rename the field, or name it with --column."
        )
    text = _text_of(row.fields[name])
    if text is None:
        raise UserError(
            f"{row.place}: {name!r} is {row.fields[name]!r:.60}, not text, a chat with an "
            "assistant turn, or one OpenAI-style choice. Mend or remove the row."
        )
    return text


def _text_of(value: Any) -> str | None:
    match value:
        case str():
            return value
        case {"choices": inner} | {"message": inner} | {"text": inner}:
            return _text_of(inner)
        case {"role": "assistant"}:
            reasoning = value.get("reasoning") or value.get("reasoning_content")
            content = _text_of(value.get("content") or "")
            return None if content is None else join_reasoning(reasoning, content)
        case [{"role": _}, *_]:
            turns = [m for m in value if isinstance(m, dict) and m.get("role") == "assistant"]
            return _text_of(turns[-1]) if turns else None
        case [only]:
            return _text_of(only)
    return None
