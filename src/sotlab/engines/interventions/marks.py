"""What a token is in its place: reasoning or answer, the end of a sentence or of a paragraph.

It is a finite automaton over token ids, so a GPU can step it on a token that the host has not
seen yet, and a tag may be split over any number of tokens.
"""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from sotlab.text.reasoning import TAGS, opens_reasoning

State = TypeVar("State", bound=Hashable)

_STOP = re.compile(r"[.!?…。！？][\"'”’)\]*」\s]*$")
_TAG_STARTS = {tag[:length] for tag in TAGS for length in range(1, len(tag))}
_TAG_MIDDLES = {start[cut:] for start in _TAG_STARTS for cut in range(len(start))}
_TAG_ENDS = tuple({tag[cut:] for tag in TAGS for cut in range(1, len(tag))})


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
        thinking, thinking_next, thinking_kinds = _automaton(
            [_Thinking(False), _Thinking(True)], _think, [_as_to_tags(t) for t in self._texts]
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


def _as_to_tags(text: str) -> str:
    """The text, or a space if it can be no part of a tag."""
    text = text.lower()
    return text if "<" in text or text in _TAG_MIDDLES or text.startswith(_TAG_ENDS) else " "


def _think(state: _Thinking, text: str) -> _Thinking:
    inside, begun = state
    for character in text:
        begun = character if character == "<" else begun + character
        inside = TAGS.get(begun, inside)
        begun = begun if begun in _TAG_STARTS else ""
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
