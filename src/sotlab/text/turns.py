"""A row that holds a whole chat, of which only the last reply is a trace."""

from typing import Any

from sotlab.errors import UserError
from sotlab.text.shapes import is_assistant_turn, reply_text

_SPEAKER_KEYS = ("name", "speaker", "agent", "sender", "author", "source")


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


def _speaker(turn: dict[str, Any]) -> str | None:
    inner = turn.get("kwargs") or turn.get("data")  # As LangChain keeps it.
    fields = turn | inner if isinstance(inner, dict) else turn
    names = (fields.get(key) for key in _SPEAKER_KEYS)
    return next((str(name) for name in names if type(name) in (str, int) and name != ""), None)
