"""Group chats from a user's file."""

import json
import re
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sotlab.errors import UserError
from sotlab.runs.stages import Rows
from sotlab.societies.group_chat import Message
from sotlab.text.reasoning import split_reasoning
from sotlab.text.rows import Row, read_rows
from sotlab.text.traces import TEXT_FIELDS, Columns, first_value, read_traces

_YES, _NO = ("true", "1", "yes"), ("false", "0", "no", "none")
_OUTSIDERS = ("user", "system")
_ROUND_MARK = re.compile(r"\W*Round \d+\W*")


@dataclass(frozen=True)
class _Chat:
    """One run of a file."""

    messages: list[Message] = field(default_factory=list)
    asides: list[tuple[int, str, str]] = field(default_factory=list)
    """What no member wrote: how many messages precede it, `user` or `system`, and its text."""
    paper_series: str = ""
    """The series to which the paper's platform says that it belongs."""


def read_chats(path: Path, series: str) -> Rows:
    """The rows of the tables `messages` and `chats` that a file holds."""
    first = next(read_rows(path, TEXT_FIELDS), Row({}, ""))
    has_whole_runs = "conversation" in first.fields and "text" not in first.fields
    chats = _from_platform(path, series) if has_whole_runs else _from_messages(path)
    about = []
    for run, chat in chats.items():
        members = list(dict.fromkeys(message.speaker for message in chat.messages))
        # A member who only ever fails is the crashed one. Other errors are only counted.
        present = {message.speaker for message in chat.messages if not message.error}
        absent = [name for name in members if name not in present]
        about.append(
            {"run": run, "members": members, "absent": absent, "absent_from": 0, "quality": None}
            | {"asides": json.dumps(chat.asides), "paper_series": chat.paper_series}
        )
    rows = [{"run": run} | asdict(said) for run, chat in chats.items() for said in chat.messages]
    return {"messages": rows, "chats": about}


def _from_messages(path: Path) -> dict[str, _Chat]:
    """Each run's messages, from a file with a row for each message."""
    chats: dict[str, _Chat] = {}
    spoken: Counter[tuple[str, str]] = Counter()
    for trace in read_traces(path, Columns(splits_chats=True)):
        row = trace.row
        run, speaker = _name(row, "run"), _name(row, "speaker")
        stated = first_value(row, None, ("round",))
        number = spoken[run, speaker] if stated is None else row.whole("round", stated)
        spoken[run, speaker] += 1
        model = str(first_value(row, None, ("model",)) or speaker)
        text = split_reasoning(trace.text).answer
        if run not in chats:
            chats[run] = _Chat(asides=[(0, "user", trace.question)] if trace.question else [])
        chats[run].messages.append(Message(number, speaker, model, text, _is_error(row)))
    return chats


def _from_platform(path: Path, series: str) -> dict[str, _Chat]:
    """Each run's messages, as El Kandoussi's platform saves them. Of several series, this one."""
    by_series: dict[str, list[Row]] = {}
    for row in read_rows(path, ()):
        by_series.setdefault(_series_of(row), []).append(row)
    if len(by_series) > 1 and series not in by_series:
        raise UserError(
            f"{path} holds several series, so name the import after one: {', '.join(by_series)}."
        )
    rows = by_series.get(series) or next(iter(by_series.values()))
    return {f"{series}-run{number:02}": _platform_chat(row) for number, row in enumerate(rows, 1)}


def _series_of(run: Row) -> str:
    return str(first_value(run, None, ("series", "condition.series")))


def _platform_chat(run: Row) -> _Chat:
    chat = _Chat(paper_series=_series_of(run))
    try:
        entries = run.decoded("conversation")["messages"]
        models = _models(run, [entry for entry in entries if entry["sender"] not in _OUTSIDERS])
        for entry in entries:
            if entry["sender"] not in _OUTSIDERS:
                nickname, text = entry["agent_nickname"], split_reasoning(entry["text"]).answer
                model = models[entry["agent"]]
                chat.messages.append(
                    Message(entry["round"], nickname, model, text, entry["isError"])
                )
            elif (text := entry.get("text") or entry.get("system")) and not _ROUND_MARK.fullmatch(
                text
            ):
                chat.asides.append((len(chat.messages), entry["sender"], text))
    except (KeyError, TypeError) as error:
        raise UserError(f"{run.place}: not a run of the War Room platform ({error!r}).") from None
    return chat


def _models(run: Row, entries: list[dict[str, Any]]) -> dict[str, str]:
    """Each agent's model. The platform names an agent after its model, unless it is a clone."""
    if cloned := first_value(run, None, ("condition.cloneModelName", "condition.cloneModel")):
        return {entry["agent"]: str(cloned) for entry in entries}
    ids = {entry["agent"]: entry["model_id"] for entry in entries if entry.get("model_id")}
    seats = Counter(ids.values())
    shared = {agent: model for agent, model in ids.items() if seats[model] > 1}
    return {entry["agent"]: entry["agent"] for entry in entries} | shared


def _name(row: Row, field: str) -> str:
    row.text(field)  # It refuses a row that lacks the field.
    return str(first_value(row, field, ()))


def _is_error(row: Row) -> bool:
    flag = str(first_value(row, None, ("error",))).lower()
    if flag not in _YES + _NO:
        raise UserError(f"{row.place}: 'error' is {flag!r:.40}. Give true or false.")
    return flag in _YES
