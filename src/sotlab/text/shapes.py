"""The reply inside the records that chat logs, servers and evaluation tools write."""

from typing import Any

from sotlab.text.reasoning import join_reasoning

_ASSISTANT = ("assistant", "gpt", "model")
_USER = ("user", "human")
_REASONING_KEYS = ("reasoning", "reasoning_content", "thinking")
_WRAPPERS = ("body", "choices", "outputs", "output", "message", "text")


class Ambiguous(ValueError):
    """The record holds several replies, and picking one would be a guess."""


def reply_text(value: Any) -> str | None:
    """The reply, with any reasoning that was kept apart put back between think tags."""
    match value:
        case str():
            return value
        case [{"type": str()}, *_] if all(isinstance(part, dict) for part in value):
            return _from_parts(value)
        case [dict() as first, *_] if _role(first):
            turns = [turn for turn in value if _role(turn) in _ASSISTANT]
            return reply_text(turns[-1]) if turns else None
        case [only]:
            return reply_text(only)
        case [_, _, *_] if all(map(reply_text, value)):
            raise Ambiguous(f"{len(value)} replies")
        case dict() if _role(value) in _ASSISTANT:
            reasoning = next((value[key] for key in _REASONING_KEYS if value.get(key)), None)
            content = _content(value)
            return None if content is None else join_reasoning(reasoning, content)
        case dict():
            return next((reply_text(value[key]) for key in _WRAPPERS if value.get(key)), None)
    return None


def question_text(value: Any) -> str | None:
    """Text as it is, or a chat's last user turn."""
    if isinstance(value, list):
        turns = [turn for turn in value if _role(turn) in _USER]
        return _content(turns[-1]) if turns else None
    return value if isinstance(value, str) and value.strip() else None


def was_cut_off(value: Any) -> bool:
    """Whether the record says that its reply ran into the token limit."""
    match value:
        case {"finish_reason": "length"} | {"status": "incomplete"} | {"truncated": True}:
            return True
        case [only]:
            return was_cut_off(only)
        case dict():
            return any(was_cut_off(value.get(key)) for key in ("response", *_WRAPPERS))
    return False


def _role(turn: Any) -> str | None:
    return (turn.get("role") or turn.get("from")) if isinstance(turn, dict) else None


def _content(turn: dict[str, Any]) -> str | None:
    return reply_text(turn.get("content") or turn.get("value") or "")


def _from_parts(parts: list[dict[str, Any]]) -> str | None:
    """Typed parts: of a message's content, or of the output of OpenAI's Responses API."""
    reasoning: list[str] = []
    answer: list[str] = []
    for part in parts:
        inner = next(
            (part[k] for k in ("text", "thinking", "content", "summary") if part.get(k)), ""
        )
        if text := reply_text(inner):
            (reasoning if part.get("type") in _REASONING_KEYS else answer).append(text)
    return join_reasoning("\n\n".join(reasoning), "\n\n".join(answer)) or None
