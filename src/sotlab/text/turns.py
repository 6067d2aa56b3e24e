"""A row that holds a whole chat, with several replies."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sotlab.errors import UserError
from sotlab.text.rows import Row
from sotlab.text.shapes import REASONING_KEYS, STOP_KEYS, is_assistant_turn, reply_text

_SPEAKER_KEYS = ("name", "speaker", "agent", "sender", "author", "source")
_OF_THE_LAST_REPLY = (*REASONING_KEYS, *STOP_KEYS, "status", "truncated", "is_truncated")


def rows_by_turn(row: Row, field: str, chat: Any, chat_id: Any) -> Iterator[tuple[Any, Row]]:
    """An id and a row for each reply of a chat. The row has the chat up to that reply."""
    turns = enumerate(chat if isinstance(chat, list) else ())
    places = [place for place, turn in turns if _is_reply(turn)]
    if len(places) < 2:
        yield chat_id, row
        return
    turns_taken: Counter[str | None] = Counter()
    for place in places:
        speaker = _speaker(chat[place])
        number = turns_taken[speaker]
        turns_taken[speaker] += 1
        fields = {"run": chat_id} | row.fields | {field: chat[: place + 1]}
        fields["round"] = chat[place].get("round", number)
        if speaker:
            fields |= {"speaker": speaker, "agent": speaker}
        if place != places[-1]:
            fields = {key: value for key, value in fields.items() if key not in _OF_THE_LAST_REPLY}
        turn_id = f"{chat_id}/{speaker}/{number}" if speaker else f"{chat_id}/{number}"
        yield turn_id, replace(row, fields=fields, place=f"{row.place}, turn {place + 1}")


def earlier_replies(chat: Any, field: str, place: str) -> int:
    """How many replies come before the last. A chat of several speakers has no one reply."""
    turns = filter(is_assistant_turn, chat if isinstance(chat, list) else ())
    replies = [turn for turn in turns if (reply_text(turn) or "").strip()]
    speakers = list(dict.fromkeys(filter(None, map(_speaker, replies))))
    if len(speakers) > 1:
        raise UserError(
            f"{place}: {field!r} holds {len(replies)} turns by several speakers "
            f"({', '.join(speakers):.80}), and a row is one trace. Give each turn a row with its "
            f"`run` and `speaker`, or name one turn, as in --column {field}.{len(chat) - 1}."
        )
    return max(len(replies) - 1, 0)


def _is_reply(turn: Any) -> bool:
    """Whether an assistant said something, or a named one let its turn pass. A tool call is not."""
    if not is_assistant_turn(turn) or turn.get("type") in ("text", "output_text"):
        return False
    has_passed = _speaker(turn) is not None and not turn.get("tool_calls")
    return has_passed or bool((reply_text(turn) or "").strip())


def _speaker(turn: dict[str, Any]) -> str | None:
    inner = turn.get("kwargs") or turn.get("data")  # As LangChain keeps it.
    fields = turn | inner if isinstance(inner, dict) else turn
    names = (fields.get(key) for key in _SPEAKER_KEYS)
    return next((str(name) for name in names if type(name) in (str, int) and name != ""), None)
