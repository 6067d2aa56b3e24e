"""Debates that are saved as one chat for each agent, as Du et al.'s code saves them."""

from collections.abc import Iterator
from typing import Any

from sotlab.errors import UserError
from sotlab.text.shapes import is_assistant_turn, is_user_turn, question_text

Record = dict[str, Any]
_CHAT_KEYS = ("agent_contexts", "agents", "contexts", "chats")


def turn_records(record: Any, place: str) -> Iterator[tuple[Any, str]]:
    """A record and a place for each turn of the debates in a record. Any other is left as it is."""
    if not isinstance(record, dict):
        yield record, place
    elif _chats_key(record):
        yield from _turns(record, place)
    elif any(_debate(question, saved) for question, saved in record.items()):
        for number, (question, saved) in enumerate(record.items()):
            where = f"{place}, question {number + 1}"
            if not (debate := _debate(question, saved)):
                raise UserError(
                    f"{where}: {saved!r:.40} is not the agents' chats and the answer, as the other "
                    "questions have. Mend or remove it."
                )
            yield from _turns({"id": number} | debate, where)
    else:
        yield record, place


def final_answer(key: Any) -> Any:
    """An answer key without the worked solution that GSM8K puts before it."""
    if isinstance(key, str) and "####" in key:
        return key.rpartition("####")[2].strip().replace(",", "")
    return key


def _debate(question: str, saved: Any) -> Record | None:
    """What a file saves under a question, as a record, if that is a debate."""
    match saved:
        case [chats, answer, *_] if _are_chats(chats) and not isinstance(answer, list | dict):
            return {"question": question, "answer": answer, "chats": chats}
        case dict() if _chats_key(saved):
            return {"question": question} | saved
        # With no answer, only the first prompt shows that the key is a question and not a field.
        case [chat, _, *_] if _are_chats(saved) and question in (question_text(chat[:1]) or ""):
            return {"question": question, "chats": saved}
    return None


def _chats_key(record: Record) -> str | None:
    return next((key for key in _CHAT_KEYS if _are_chats(record.get(key))), None)


def _are_chats(chats: Any) -> bool:
    if not isinstance(chats, list) or not all(isinstance(chat, list) for chat in chats):
        return False
    return any(is_assistant_turn(turn) or is_user_turn(turn) for chat in chats for turn in chat)


def _turns(debate: Record, place: str) -> Iterator[tuple[Record, str]]:
    chats = debate[key := _chats_key(debate) or ""]
    shared = {name: value for name, value in debate.items() if name != key}
    if "answer" in shared:
        shared["answer"] = final_answer(shared["answer"])
    name = shared.get("id", place.rpartition(" ")[2])
    rounds = max(sum(map(is_assistant_turn, chat)) for chat in chats)
    if not rounds:
        raise UserError(f"{place}: no agent replies in this debate. Remove it.")
    for seat, chat in enumerate(chats):
        for number, turn in _replies(chat, rounds):
            fields = {"id": f"{name}/{seat}/{number}", "speaker": f"agent {seat}", "round": number}
            record = {"run": name, "agent_count": len(chats)} | shared | fields | {"text": turn}
            yield record, f"{place}, agent {seat}, round {number}"


def _replies(chat: list[Any], rounds: int) -> Iterator[tuple[int, Any]]:
    """An agent's replies, each with its round from 0."""
    replies = list(filter(is_assistant_turn, chat))
    if len(replies) == rounds or sum(map(is_user_turn, chat)) != rounds:
        yield from enumerate(replies)
        return
    # It was asked in every round and a reply is lacking, so the prompts say which.
    number = -1
    for turn in chat:
        number += is_user_turn(turn)
        if is_assistant_turn(turn):
            yield number, turn
