"""The reply inside the records that chat logs, servers and evaluation tools write."""

from collections.abc import Iterator, Mapping
from typing import Any

from sotlab.text.reasoning import join_reasoning

_ASSISTANT = ("assistant", "gpt", "model", "ai", "AIMessage", "AIMessageChunk", "CHATBOT")
_USER = ("user", "human", "HumanMessage")
REASONING_KEYS = (
    *("reasoning", "reasoning_content", "thinking", "reasoning_details", "thinking_blocks"),
    *("reasonings", "reasoningContent", "reasoning_text", "thinking_content"),
    *("thought", "thoughts"),
)
_REASONING_TYPES = ("reasoning", "thinking", "thought")
_PART_TEXTS = (
    *("text", "thinking", "reasoning", "reasoning_content", "reasoningContent", "reasoningText"),
    *("content", "summary"),
)
_ENCRYPTED_KEYS = ("encrypted_content", "redactedContent", "redacted")
_TOOL_RESULT_KEYS = ("toolResult", "functionResponse", "function_response")
# The keys under which a response may hold its reply, in the order in which they are tried.
_WRAPPERS = (
    *("body", "choices", "candidates", "outputs", "output", "message", "generations"),
    *("kwargs", "data", "content", "parts", "text"),
)
STOP_KEYS = ("finish_reason", "stop_reason", "done_reason", "finishreason", "stopreason")
_FLAGS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
_AT_THE_LIMIT = ("length", "max_tokens", "model_length", "model_context_window_exceeded")


class Ambiguous(ValueError):
    """The record holds several replies, and picking one would be a guess."""


def reply_text(value: Any) -> str | None:
    """The reply, with any reasoning that was kept apart put back between think tags."""
    match value:
        case str():
            return value
        # The parts of one message. Objects that hold only `text` are a list of completions instead.
        case [_, *_] if all(map(_is_part, value)) and any(part.keys() - {"text"} for part in value):
            return _from_parts(value)
        case [dict() as first, *_] if _role(first):
            turns = [turn for turn in value if _role(turn) in _ASSISTANT]
            return reply_text(turns[-1]) if turns else None
        case [only]:
            return reply_text(only)
        case [_, _, *_] if all(map(reply_text, value)):
            raise Ambiguous(f"{len(value)} replies")
        case dict() if _role(value) in _ASSISTANT:
            return with_reasoning(_content(_inside(value)), _inside(value))
        case dict() if _role(value) is None:
            inner = (value[key] for key in _WRAPPERS if value.get(key) is not None)
            text = next((text for text in map(reply_text, inner) if text is not None), None)
            return with_reasoning(text, value)
    return None


def with_reasoning(text: str | None, record: Mapping[str, Any]) -> str | None:
    """The text, after any reasoning that the record keeps in a field of its own."""
    extra = record.get("additional_kwargs")
    holders = [record, extra] if isinstance(extra, dict) else [record]
    candidates = (_reasoning(holder.get(key)) for holder in holders for key in REASONING_KEYS)
    reasoning = next(filter(str.strip, candidates), "")
    return text if text is None or reasoning.strip() in text else join_reasoning(reasoning, text)


def question_text(value: Any) -> str | None:
    """Text as it is, or a chat's last user turn."""
    if isinstance(value, list):
        turns = [turn for turn in value if _role(turn) in _USER]
        return _content(_inside(turns[-1])) if turns else None
    return value if isinstance(value, str) and value.strip() else None


def was_cut_off(value: Any) -> bool | None:
    """Whether the record says that its reply ran into the token limit. None if it does not say."""
    if isinstance(value, dict):
        stop_reasons = (
            field_value for key, field_value in value.items() if str(key).lower() in STOP_KEYS
        )
        if reason := next(
            (
                field_value
                for field_value in stop_reasons
                if field_value and isinstance(field_value, str)
            ),
            None,
        ):
            return reason.strip().lower() in _AT_THE_LIMIT
    match value:
        case {"status": "incomplete" | "truncated" | "completed" as status}:
            return status != "completed"
        case {"truncated": flag} | {"is_truncated": flag} if str(flag).strip().lower() in _FLAGS:
            return _FLAGS[str(flag).strip().lower()]
        case [*_, last] if len(value) == 1 or _role(last) in _ASSISTANT:
            return was_cut_off(last)
        case dict():
            inner = (value.get(key) for key in ("response", "response_metadata", *_WRAPPERS))
            return next(
                (verdict for verdict in map(was_cut_off, inner) if verdict is not None), None
            )
    return None


def is_record(value: Any) -> bool:
    """Whether a value is a chat or a server's response, and not JSON that a model wrote."""
    match value:
        case [first, *_]:
            return bool(_role(first)) or (_is_part(first) and _is_reasoning(first))
        case {"choices": [{"message": _} | {"text": _}, *_]} | {"outputs": [{"text": _}, *_]}:
            return True
        case {"candidates": [{"content": _}, *_]} | {"output": {"message": {"role": _}}}:
            return True
        case {"message": {"role": _}}:
            return True
    return _role(value) in _ASSISTANT


def is_assistant_turn(value: Any) -> bool:
    return _role(value) in _ASSISTANT


def is_user_turn(value: Any) -> bool:
    """Whether a user spoke this turn. Some services put a tool's result in the user's place."""
    if _role(value) not in _USER:
        return False
    content = _inside(value).get("content") or value.get("parts") or value.get("value")
    parts = content if isinstance(content, list) else [content]
    return not any(map(_is_tool_result, parts))


def _is_tool_result(part: Any) -> bool:
    if isinstance(part, dict):
        return part.get("type") == "tool_result" or any(map(part.get, _TOOL_RESULT_KEYS))
    return isinstance(part, str) and part.lstrip().startswith("<tool_response>")


def is_encrypted(part: Mapping[str, Any]) -> bool:
    """Whether a part of a reply is reasoning that its service hid."""
    kind = str(part.get("type"))
    return "redacted" in kind or "encrypted" in kind or any(map(part.get, _ENCRYPTED_KEYS))


def records_in(value: Any) -> Iterator[dict[str, Any]]:
    """Every object in a value, itself included. In a chat, only the last assistant turn counts."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    elif isinstance(value, list) and value and _role(value[0]):
        value = [turn for turn in value if is_assistant_turn(turn)][-1:]
    if isinstance(value, list):
        for child in value:
            yield from records_in(child)


def _role(turn: Any) -> str | None:
    """Who spoke a turn, in any library's spelling. None if the value is no turn."""
    if not isinstance(turn, dict):
        return None
    kind = turn.get("type") if turn.get("type") in ("human", "ai", "system") else None
    if turn.get("lc") and isinstance(path := turn.get("id"), list):  # As LangChain's dumpd writes.
        kind = path[-1]
    return turn.get("role") or turn.get("from") or kind


def _inside(turn: dict[str, Any]) -> dict[str, Any]:
    """A turn's fields, which LangChain may keep one level down."""
    inner = turn.get("kwargs") or turn.get("data")
    return inner if isinstance(inner, dict) and "content" not in turn else turn


def _is_part(part: Any) -> bool:
    """Whether a value is one block of a message's content: text, reasoning or a tool call."""
    if not isinstance(part, dict) or _role(part) not in (None, "assistant"):
        return False
    filled_keys = {key for key, value in part.items() if value is not None}
    # Gemini's and Bedrock's have no type.
    calls = {"toolUse", "functionCall", "function_call", "thoughtSignature", "thought_signature"}
    return isinstance(part.get("type"), str) or (
        "role" not in part
        and bool(filled_keys)
        and filled_keys <= {"text", "thought", "reasoningContent", *calls}
    )


def _content(turn: dict[str, Any]) -> str | None:
    content: Any = turn.get("content") or turn.get("parts") or turn.get("value") or ""
    is_parts = isinstance(content, list) and all(isinstance(part, dict) for part in content)
    return _from_parts(content) if is_parts else reply_text(content)


def _from_parts(parts: list[dict[str, Any]]) -> str | None:
    """The reply in a message's content blocks, or in the output of OpenAI's Responses API."""
    reasoning = [_reasoning(part) for part in parts if _is_reasoning(part)]
    texts = [reply_text(_text_in(part)) for part in parts if not _is_reasoning(part)]
    return join_reasoning(*("\n\n".join(filter(None, pieces)) for pieces in (reasoning, texts)))


def _is_reasoning(part: dict[str, Any]) -> bool:
    is_typed = any(word in str(part.get("type")) for word in _REASONING_TYPES)
    return is_typed or bool(part.get("thought") or part.get("reasoningContent"))


def _text_in(part: dict[str, Any]) -> Any:
    return next((part[key] for key in _PART_TEXTS if part.get(key)), "")


def _reasoning(value: Any) -> str:
    """The readable text of a reasoning field. Settings, such as {"effort": "high"}, hold none."""
    match value:
        case str():
            return value
        case list():
            return "\n\n".join(filter(None, map(_reasoning, value)))
        case {"effort": _}:
            return ""
        case {"redacted": True}:  # Inspect then keeps the cipher where the text would be.
            return _reasoning(value.get("summary"))
        case dict():
            return _reasoning(_text_in(value))
    return ""
