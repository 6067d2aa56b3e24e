"""The reply inside the records that chat logs, servers and evaluation tools write."""

from typing import Any

from sotlab.text.reasoning import join_reasoning

_ASSISTANT = ("assistant", "gpt", "model", "ai")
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
        case [{"type": str()}, *_] if all(_is_part(part) for part in value):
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
            inner = (value[key] for key in _WRAPPERS if value.get(key) is not None)
            return next((text for text in map(reply_text, inner) if text is not None), None)
    return None


def question_text(value: Any) -> str | None:
    """Text as it is, or a chat's last user turn."""
    if isinstance(value, list):
        turns = [turn for turn in value if _role(turn) in _USER]
        return _content(turns[-1]) if turns else None
    return value if isinstance(value, str) and value.strip() else None


def was_cut_off(value: Any) -> bool | None:
    """Whether the record says that its reply ran into the token limit. None if it does not say."""
    match value:
        case {"finish_reason": str() as reason} if reason:
            return reason.strip() == "length"
        case {"status": "incomplete" | "completed" as status}:
            return status == "incomplete"
        case {"truncated": flag} if str(flag).strip().lower() in ("true", "false", "1", "0"):
            return str(flag).strip().lower() in ("true", "1")
        case [only]:
            return was_cut_off(only)
        case dict():
            inner = (was_cut_off(value.get(key)) for key in ("response", *_WRAPPERS))
            return next((said for said in inner if said is not None), None)
    return None


def is_record(value: Any) -> bool:
    """Whether it is a chat or a server's response, and not a model's own JSON."""
    match value:
        case [first, *_]:
            return bool(_role(first))
        case {"choices": [{"message": _} | {"text": _}, *_]} | {"outputs": [{"text": _}, *_]}:
            return True
    return _role(value) in _ASSISTANT


def _role(turn: Any) -> str | None:
    if not isinstance(turn, dict):
        return None
    kind = turn.get("type") if turn.get("type") in ("human", "ai", "system") else None
    return turn.get("role") or turn.get("from") or kind


def _is_part(part: Any) -> bool:
    return isinstance(part, dict) and _role(part) in (None, "assistant")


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
    return join_reasoning("\n\n".join(reasoning), "\n\n".join(answer))
