"""Group chats from a user's file."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path

from sotlab.errors import UserError
from sotlab.runs.stages import Rows
from sotlab.societies.group_chat import Message
from sotlab.text.reasoning import split_reasoning
from sotlab.text.rows import Row
from sotlab.text.traces import first_value, read_traces

_YES, _NO = ("true", "1", "yes"), ("false", "0", "no", "none")


def read_chats(path: Path) -> Rows:
    """A member who only ever fails is the crashed one. Other errors are only counted."""
    chats: dict[str, list[Message]] = {}
    spoken: Counter[tuple[str, str]] = Counter()
    for trace in read_traces(path):
        row = trace.row
        run, speaker = _name(row, "run"), _name(row, "speaker")
        given = first_value(row, None, ("round",))
        number = spoken[run, speaker] if given is None else row.whole("round", given)
        spoken[run, speaker] += 1
        model = str(first_value(row, None, ("model",)) or speaker)
        text = split_reasoning(trace.text).answer
        chats.setdefault(run, []).append(Message(number, speaker, model, text, _is_error(row)))
    about = []
    for run, messages in chats.items():
        members = list(dict.fromkeys(own.speaker for own in messages))
        absent = [
            name for name in members if all(own.error for own in messages if own.speaker == name)
        ]
        about.append(
            {"run": run, "members": members, "absent": absent, "absent_from": 0, "quality": None}
        )
    rows = [{"run": run} | asdict(message) for run, own in chats.items() for message in own]
    return {"messages": rows, "chats": about}


def _name(row: Row, field: str) -> str:
    row.text(field)
    return str(first_value(row, field, ()))


def _is_error(row: Row) -> bool:
    given = str(first_value(row, None, ("error",))).lower()
    if given not in _YES + _NO:
        raise UserError(f"{row.place}: 'error' is {given!r:.40}. Give true or false.")
    return given in _YES
