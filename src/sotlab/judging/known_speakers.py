"""Chats whose speakers are known, each as one block of text that hides who speaks."""

import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter

from sotlab.errors import UserError
from sotlab.judging.chat.scenes import is_notice
from sotlab.judging.config import KnownSpeakers
from sotlab.judging.voices import SPEAKER
from sotlab.text.reasoning import Span, split_reasoning
from sotlab.text.rows import Row, make_row, read_rows
from sotlab.text.traces import TEXT_FIELDS, first_value, row_text

Said = tuple[str, str]
"""A speaker's name and words."""
_SPEAKER_FIELDS = ("speaker", "agent", "author", "sender", "name", "from", "role")
_CHAT_FIELDS = ("run", "chat", "chat_id", "conversation_id", "dialogue_id", "problem", "problem_id")
_TURN_LISTS = ("turns", "messages", "conversations", "conversation.messages")
_WORDS_FIELDS = ("text", "content", "message", "utterance", "value")
# A turn runs to the next tag. Where there are think tags, persona tags only describe the cast.
_TAGGED_TURNS = [
    re.compile(rf"<({tag}_?\d+)>(.*?)(?=</?[a-z]\w*>|\Z)", re.DOTALL | re.IGNORECASE)
    for tag in ("think", "persona")
]
_HIDDEN = "someone"


@dataclass(frozen=True)
class Chat:
    """A chat as a judge is shown it, with the truth about it."""

    text: str
    turns: list[tuple[int, Span]]
    """Each turn's speaker, numbered from 0, and its place in the text."""

    @property
    def speakers(self) -> int:
        return len({speaker for speaker, _ in self.turns})


def read_chats(source: KnownSpeakers) -> list[Chat]:
    """The file's chats, or a seeded sample of them. A chat that is repeated counts once."""
    joined = (_joined(said, source.turns) for said in _transcripts(source))
    chats = list({chat.text: chat for chat in joined if chat.text}.values())
    if not chats:
        raise UserError(f"{source.file}: holds no chat in which anything is said.")
    if source.sample and source.sample < len(chats):
        return random.Random(0).sample(chats, source.sample)
    return chats


def _transcripts(source: KnownSpeakers) -> Iterator[list[Said]]:
    """Each chat's messages, whether a row holds a whole chat or one message."""
    by_chat: dict[tuple[str, str], list[Said]] = {}
    for row in read_rows(source.file, {*TEXT_FIELDS, *_SPEAKER_FIELDS, source.column or "text"}):
        listed = first_value(row, source.column, _TURN_LISTS)
        if isinstance(listed, list):
            messages = [_message(make_row(turn, row.place), None) for turn in listed]
            yield [(name, words) for name, words in messages if name != "system"]
        elif first_value(row, None, _SPEAKER_FIELDS) is not None:
            chat = first_value(row, None, _CHAT_FIELDS)
            if chat is None and row.fields.keys() & _CHAT_FIELDS:
                raise UserError(f"{row.place}: the field that names its chat is blank.")
            by_chat.setdefault((row.origin, str(chat)), []).append(_message(row, source.column))
        else:
            yield _script(row_text(row, source.column), row.place)
    yield from by_chat.values()


def _message(row: Row, column: str | None) -> Said:
    """Who wrote a message, and what the others saw of it. An error is nobody's words."""
    if (speaker := first_value(row, None, _SPEAKER_FIELDS)) is None:
        raise UserError(f"{row.place}: a turn has none of {', '.join(_SPEAKER_FIELDS)}.")
    if is_notice(row):
        return str(speaker), ""
    column = column or next((name for name in _WORDS_FIELDS if name in row.fields), None)
    return str(speaker), split_reasoning(row_text(row, column)).answer


def _script(text: str, place: str) -> list[Said]:
    """The turns of a text that marks them, by numbered tags or by `Name:` lines."""
    for pattern in _TAGGED_TURNS:
        if tagged := pattern.findall(text):
            return tagged
    text = split_reasoning(text).answer
    labels = list(SPEAKER.finditer(text))
    if not labels or text[: labels[0].start()].strip():
        raise UserError(
            f"{place}: its speakers are not known. Give each row a `speaker`, or a list of "
            "`turns`, or a text in which every turn starts with `Name:`."
        )
    ends = [*(label.start() for label in labels[1:]), len(text)]
    return [
        (label["name"], text[label.end() : end]) for label, end in zip(labels, ends, strict=True)
    ]


def _joined(said: Sequence[Said], most_turns: int | None) -> Chat:
    """The first turns as one line, so that neither a name nor a break shows where one ends."""
    names = list(dict.fromkeys(name for name, _ in said))
    mention = _mention_of(names)
    spoken = [(name, words) for name, words in said if words.strip()]
    texts, turns, start = [], [], 0
    for name, messages in islice(groupby(spoken, itemgetter(0)), most_turns):
        words = " ".join(mention.sub(_HIDDEN, words) for _, words in messages)
        texts.append(text := " ".join(words.split()))
        turns.append((names.index(name), (start, start + len(text))))
        start += len(text) + 1
    return Chat(" ".join(texts), turns)


def _mention_of(names: Iterable[str]) -> re.Pattern[str]:
    """Matches these names within a turn, where speakers sign their words and address each other."""
    patterns = []
    for name in sorted(names, key=len, reverse=True):
        parts = re.findall(r"[^\W_]+", name)
        if len(parts) > 1:  # Models spell Agent-B with any dash or space, and in any case.
            patterns.append("(?i:" + r"[\W_]{0,2}".join(parts) + ")")
        elif len(name) > 1 and not name.isdecimal():  # A and 1 are words as well as names.
            patterns.append(re.escape(name))
    return re.compile(rf"(?<![^\W_])(?:{'|'.join(patterns) or '(?!)'})(?![^\W_])")
