"""A user's contrastive pairs: two texts, or two replies to one prompt."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sotlab.errors import UserError
from sotlab.judging.labelled import problem_of
from sotlab.text.rows import Row, make_row
from sotlab.vectors.examples import Messages, Passage, Source
from sotlab.vectors.pair_rows import SIDE_NAMES, SIDES, pair_rows

_SYSTEMS = ("system", "system_prompt", "system_message")
_PROMPTS = ("prompt", "question", "instruction", "query", "problem", "input")
_CONTEXTS = ("context", "history", "passage", "messages", "conversation", "conversations")
_ONLY_DESCRIBES = re.compile(
    r"(?:^|_)(?:u?u?id|index|idx|no|number|name|label|category|class|type|kind|topic|subject|tag"
    r"|source|split|subset|dataset|model|score|rating|note|comment|author|date|language|lang|domain"
    r"|trait|concept|behaviou?r|meta|metadata|remark|annotator|status|difficulty|url)s?$"
)


def read_pairs(pairs: Source | Iterable[Any]) -> list[Passage]:
    """Two passages for each pair of a file, or of mappings or (positive, negative) tuples."""
    if isinstance(pairs, str | os.PathLike):
        rows = pair_rows(Path(pairs))
    else:
        rows = [make_row(_as_record(pair), f"Pair {index}") for index, pair in enumerate(pairs)]
    if not rows:
        raise UserError("There are no pairs.")
    return [passage for number, row in enumerate(rows) for passage in _pair(row, number)]


def _as_record(pair: Any) -> Any:
    is_two = isinstance(pair, list | tuple) and len(pair) == 2
    return dict(zip(SIDES[0], pair, strict=True)) if is_two else pair


def _pair(row: Row, number: int) -> list[Passage]:
    sides = next((names for names in SIDES if names[0] in row.fields), SIDES[0])
    (earlier, positive), (other_earlier, negative) = (_reply(row, name) for name in sides)
    if earlier != other_earlier:
        raise UserError(f"{row.place}: its two sides differ before their last message.")
    if positive == negative:
        raise UserError(f"{row.place}: its two sides are the same text.")
    if (positive.lower(), negative.lower()) == sides:
        raise UserError(f"{row.place}: repeats the header. Remove it.")
    prompt = _prompt(row, earlier)
    # Pairs that share a question are held out together. A system prompt alone is no question.
    if isinstance(prompt, str):
        question = prompt
    elif prompt and any(message["role"] != "system" for message in prompt):
        question = "\n".join(message["content"] for message in prompt)
    else:
        question = ""
    where = question or min(positive, negative), number, row.place, problem_of(row)
    return [
        Passage(prompt, positive, [(0, len(positive))], [], *where),
        Passage(prompt, negative, [], [(0, len(negative))], *where),
    ]


def _reply(row: Row, name: str) -> tuple[Messages, str]:
    """A side's text, after any messages that lead up to it."""
    if not (messages := _messages(row, name)):
        return [], row.text(name)
    *earlier, last = messages
    if last["role"] != "assistant" or not last["content"].strip():
        raise UserError(f"{row.place}: {name!r} does not end in a reply of the assistant.")
    return earlier, last["content"].strip()


def _prompt(row: Row, earlier: Messages) -> str | Messages | None:
    """What both sides reply to. `earlier` is what they hold of that themselves."""
    filled = [name for name, value in row.fields.items() if not _is_blank(value)]
    systems = [{"role": "system", "content": row.text(name)} for name in _SYSTEMS if name in filled]
    if any(message["role"] == "user" for message in earlier):
        turns = earlier
    else:
        names = [name for name in _PROMPTS if name in filled]
        turns = _turns(row, names) + earlier
        _refuse_unread(row, filled, names, turns)
        if names[:1] in (["prompt"], ["question"]) and not systems and len(turns) == 1:
            return turns[0]["content"] if turns[0]["role"] == "user" else turns
    return [system for system in systems if system not in turns] + turns or None


def _turns(row: Row, names: list[str]) -> Messages:
    """The messages that the prompt's fields make. The first of `names` takes precedence."""
    if not names:
        return []
    if messages := _messages(row, names[0]):
        if messages[-1]["role"] == "assistant":
            raise UserError(f"{row.place}: {names[0]!r} ends in a reply. End it with the user.")
        return messages
    # An instruction's `input` is the text that it is about.
    parts = names if names == ["instruction", "input"] else names[:1]
    return [{"role": "user", "content": "\n\n".join(dict.fromkeys(map(row.text, parts)))}]


def _refuse_unread(row: Row, filled: list[str], names: list[str], turns: Messages) -> None:
    """Refuse an unread field that may be part of the prompt. It would give another vector."""
    read = "\n".join(turn["content"] for turn in turns)
    has_prompt = not row.fields.keys().isdisjoint(_PROMPTS)
    # Between tabs, a bar makes a column by itself.
    known = {"", "|", *names[:1], *_SYSTEMS, *SIDE_NAMES, "question"}
    for name in filled:
        if name in known or str(row.fields[name]).strip() in read:
            continue
        is_text = not isinstance(row.decoded(name), int | float)
        may_be_prompt = is_text and not has_prompt and not _ONLY_DESCRIBES.search(name)
        if may_be_prompt or name in (*_PROMPTS, *_CONTEXTS):
            raise UserError(
                f"{row.place}: {name!r} would not be read. If the two sides reply to it, put it "
                "in a field called `prompt`. If they do not, remove it."
            )


def _messages(row: Row, name: str) -> Messages:
    """A field's chat messages. Empty if it is no list of messages."""
    value = row.decoded(name) if row.of_cells else row.need(name)
    if not (isinstance(value, list) and value and all(isinstance(item, dict) for item in value)):
        return []
    messages = [{key: item.get(key) for key in ("role", "content")} for item in value]
    if not all(isinstance(part, str) for message in messages for part in message.values()):
        raise UserError(f"{row.place}: each message of {name!r} needs text as role and content.")
    return messages


def _is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else value in (None, [], {})
