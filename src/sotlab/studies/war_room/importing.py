"""Group chats from a user's file."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path

from sotlab.errors import UserError
from sotlab.runs.stages import Rows
from sotlab.societies.group_chat import Message
from sotlab.text.reasoning import split_reasoning
from sotlab.text.rows import Row, read_rows
from sotlab.text.traces import TEXT_FIELDS, Columns, first_value, read_traces

_YES, _NO = ("true", "1", "yes"), ("false", "0", "no", "none")


def read_chats(path: Path, series: str) -> Rows:
    """The rows of the tables `messages` and `chats` that a file holds."""
    first = next(read_rows(path, TEXT_FIELDS), Row({}, ""))
    has_whole_runs = "conversation" in first.fields and "text" not in first.fields
    chats = _from_platform(path, series) if has_whole_runs else _from_messages(path)
    about = []
    for run, messages in chats.items():
        members = list(dict.fromkeys(message.speaker for message in messages))
        # A member who only ever fails is the crashed one. Other errors are only counted.
        present = {message.speaker for message in messages if not message.error}
        absent = [name for name in members if name not in present]
        about.append(
            {"run": run, "members": members, "absent": absent, "absent_from": 0, "quality": None}
        )
    rows = [{"run": run} | asdict(message) for run, chat in chats.items() for message in chat]
    return {"messages": rows, "chats": about}


def _from_messages(path: Path) -> dict[str, list[Message]]:
    """Each run's messages, from a file with a row for each message."""
    chats: dict[str, list[Message]] = {}
    spoken: Counter[tuple[str, str]] = Counter()
    for trace in read_traces(path, Columns(splits_chats=True)):
        row = trace.row
        run, speaker = _name(row, "run"), _name(row, "speaker")
        stated = first_value(row, None, ("round",))
        number = spoken[run, speaker] if stated is None else row.whole("round", stated)
        spoken[run, speaker] += 1
        model = str(first_value(row, None, ("model",)) or speaker)
        text = split_reasoning(trace.text).answer
        chats.setdefault(run, []).append(Message(number, speaker, model, text, _is_error(row)))
    return chats


def _from_platform(path: Path, series: str) -> dict[str, list[Message]]:
    """Each run's messages, as El Kandoussi's platform saves them. Of several series, this one."""
    by_series: dict[str, list[Row]] = {}
    for row in read_rows(path, ()):
        name = first_value(row, None, ("series", "condition.series"))
        by_series.setdefault(str(name), []).append(row)
    if len(by_series) > 1 and series not in by_series:
        raise UserError(
            f"{path} holds several series, so name the import after one: {', '.join(by_series)}."
        )
    rows = by_series.get(series) or next(iter(by_series.values()))
    return {f"{series}-run{number:02}": _messages(row) for number, row in enumerate(rows, 1)}


def _messages(run: Row) -> list[Message]:
    try:
        return [
            Message(
                message["round"],
                message["agent_nickname"],
                message["agent"],
                split_reasoning(message["text"]).answer,
                message["isError"],
            )
            for message in run.decoded("conversation")["messages"]
            if message["sender"] not in ("user", "system")
        ]
    except (KeyError, TypeError) as error:
        raise UserError(f"{run.place}: not a run of the War Room platform ({error!r}).") from None


def _name(row: Row, field: str) -> str:
    row.text(field)  # It refuses a row that lacks the field.
    return str(first_value(row, field, ()))


def _is_error(row: Row) -> bool:
    flag = str(first_value(row, None, ("error",))).lower()
    if flag not in _YES + _NO:
        raise UserError(f"{row.place}: 'error' is {flag!r:.40}. Give true or false.")
    return flag in _YES
