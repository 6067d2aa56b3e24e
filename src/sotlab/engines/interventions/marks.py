"""What a token is in its place: reasoning or answer, the end of a sentence or of a paragraph.

It is a finite automaton over token ids, so a GPU can step it on a token that the host has not
seen yet, and a tag may be split over any number of tokens.
"""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from sotlab.text.reasoning import opens_reasoning
from sotlab.text.think_marks import Mark, marks_among

State = TypeVar("State", bound=Hashable)

_STOP = re.compile(r"[.!?…。！？][\"'”’)\]*」\s]*$")


class _Thinking(NamedTuple):
    inside: bool = False
    begun: str = ""
    """The start of a tag, with which the text ends."""


class _Ending(NamedTuple):
    last: str = "word"
    """What the text ends with: a word, a digit, a stop or a newline."""
    of_sentence: bool = False
    of_paragraph: bool = False


class TokenMarks:
    """A state describes the text up to and including a token. State 0 comes before any text."""

    def __init__(self, tokenizer: Any, vocab_size: int) -> None:
        texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
        self._texts: list[str] = texts + [""] * (vocab_size - len(texts))
        tags = _Tags(marks_among(list(tokenizer.get_added_vocab())))
        thinking, thinking_next, thinking_kinds = _automaton(
            [_Thinking(False), _Thinking(True)], tags.step, [tags.seen(t) for t in self._texts]
        )
        endings, ending_next, ending_kinds = _automaton(
            [_Ending()], _end, [_as_to_ends(text) for text in self._texts]
        )
        self._endings = len(endings)
        pairs, kinds = np.unique(
            thinking_kinds * ending_next.shape[1] + ending_kinds, return_inverse=True
        )
        as_to_tags, as_to_ends = np.divmod(pairs, ending_next.shape[1])
        both = thinking_next[:, None, as_to_tags] * len(endings) + ending_next[:, as_to_ends]
        self.kinds: NDArray[np.int64] = kinds
        """[vocabulary]. Tokens of one kind have the same effect on every state."""
        self.following: NDArray[np.int64] = both.reshape(-1, len(pairs))
        """[states, kinds]"""
        inside = np.repeat([state.inside for state in thinking], len(endings))
        self.states_of: dict[str, NDArray[np.bool_]] = {
            "reasoning": inside,
            "answer": ~inside,
            "sentence_ends": np.tile([own.of_sentence for own in endings], len(thinking)),
            "paragraph_ends": np.tile([own.of_paragraph for own in endings], len(thinking)),
        }

    def walk(self, state: int, ids: Sequence[int]) -> list[int]:
        """The state at each token."""
        step = self.following.item
        return [state := step(state, kind) for kind in self.kinds[list(ids)].tolist()]

    def at_reply(self, state: int, in_reasoning: bool) -> int:
        """Tags that a prompt only mentions are forgotten where the reply starts."""
        return in_reasoning * self._endings + state % self._endings

    def opens_reasoning(self, prompt_ids: Sequence[int]) -> bool:
        return opens_reasoning("".join(self._texts[token] for token in prompt_ids), raw=True)


def _automaton(
    states: list[State], step: Callable[[State, str], State], texts: Sequence[str]
) -> tuple[list[State], NDArray[np.int64], NDArray[np.int64]]:
    """Every state that can be reached, the table [states, kinds], and the kind of each text."""
    distinct = {text: number for number, text in enumerate(dict.fromkeys(texts))}
    numbers, table = {state: number for number, state in enumerate(states)}, []
    for state in states:  # It grows on the way.
        table.append([numbers.setdefault(step(state, text), len(numbers)) for text in distinct])
        states += list(numbers)[len(states) :]
    columns, kinds = np.unique(table, axis=1, return_inverse=True)
    return states, columns, kinds.ravel()[[distinct[text] for text in texts]]


class _Tags:
    def __init__(self, marks: Sequence[Mark]) -> None:
        self._opens = {own.close.lower(): False for own in marks}
        self._opens |= {own.open.lower(): True for own in marks}
        self._firsts = {tag[0] for tag in self._opens}
        self._starts = {tag[:length] for tag in self._opens for length in range(len(tag))}
        self._middles = {start[cut:] for start in self._starts for cut in range(len(start))}
        self._ends = tuple({tag[cut:] for tag in self._opens for cut in range(1, len(tag))})

    def seen(self, text: str) -> str:
        """The text, or a null character if it can be no part of a tag."""
        text = text.lower()
        continues = text in self._middles or text.startswith(self._ends)
        return text if continues or not self._firsts.isdisjoint(text) else "\0"

    def step(self, state: _Thinking, text: str) -> _Thinking:
        inside, begun = state
        for character in text:
            begun += character
            while begun not in self._starts:
                inside, begun = self._opens.get(begun, inside), begun[1:]
        return _Thinking(inside, begun)


def _as_to_ends(text: str) -> str:
    """The text, with its words and numbers made all alike."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", text))


def _end(state: _Ending, text: str) -> _Ending:
    before = {"word": "a", "digit": "0", "stop": ".", "newline": "\n"}[state.last]
    joined = before + text
    # Only the next token would show whether this is a decimal point.
    stops = bool(_STOP.search(text)) and not joined.endswith("0.")
    is_bare = not text.strip("\"'”’)]*」 \t\r\n")
    goes_on = is_bare and state.last in ("stop", "newline")  # The same end, drawn out.
    if joined.endswith("\n"):
        last = "newline"
    else:
        last = "stop" if stops or goes_on else "digit" if joined.endswith("0") else "word"
    return _Ending(last, stops or ("\n" in text and not goes_on), "\n\n" in joined)
