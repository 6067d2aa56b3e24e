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
    """Where a text stands as to think tags."""

    inside: bool = False
    begun: str = ""
    """The start of a tag, with which the text ends."""


class _Ending(NamedTuple):
    """Where a text stands as to the ends of sentences and paragraphs."""

    last: str = "word"
    """What the text ends with: a word, a digit, a stop or a newline."""
    of_sentence: bool = False
    of_paragraph: bool = False


class TokenMarks:
    """The automaton for one tokenizer.

    A state describes the text up to and including a token. State 0 comes before any text.
    """

    def __init__(self, tokenizer: Any, vocab_size: int) -> None:
        texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
        # A model's vocabulary may be longer than its tokenizer's. The rest spell nothing.
        self._texts: list[str] = texts + [""] * (vocab_size - len(texts))
        tags = _Tags(marks_among(list(tokenizer.get_added_vocab())))
        thinking, thinking_next, thinking_kinds = _automaton(
            [_Thinking(False), _Thinking(True)],
            tags.step,
            [tags.seen(text) for text in self._texts],
        )
        endings, ending_next, ending_kinds = _automaton(
            [_Ending()], _end, [_as_to_ends(text) for text in self._texts]
        )
        self._endings = len(endings)
        # The two automata run as one, whose states and kinds are pairs of theirs.
        pairs, kinds = np.unique(
            thinking_kinds * ending_next.shape[1] + ending_kinds, return_inverse=True
        )
        as_to_tags, as_to_ends = np.divmod(pairs, ending_next.shape[1])
        both = thinking_next[:, None, as_to_tags] * len(endings) + ending_next[:, as_to_ends]
        self.kinds: NDArray[np.int64] = kinds
        """Each token's kind, [vocabulary]. Tokens of a kind have one effect on every state."""
        self.following: NDArray[np.int64] = both.reshape(-1, len(pairs))
        """The next state, [states, kinds]."""
        inside = np.repeat([state.inside for state in thinking], len(endings))
        self.states_of: dict[str, NDArray[np.bool_]] = {
            "reasoning": inside,
            "answer": ~inside,
            "sentence_ends": np.tile([ending.of_sentence for ending in endings], len(thinking)),
            "paragraph_ends": np.tile([ending.of_paragraph for ending in endings], len(thinking)),
        }
        """For each named gate, the states in which it is open."""

    def walk(self, state: int, ids: Sequence[int]) -> list[int]:
        """The state at each token."""
        step = self.following.item
        return [state := step(state, kind) for kind in self.kinds[list(ids)].tolist()]

    def at_reply(self, state: int, in_reasoning: bool) -> int:
        """The state in which a reply starts. Tags that the prompt only mentions are forgotten."""
        # The first two states of the tags' automaton are outside and inside, with no tag begun.
        return int(in_reasoning) * self._endings + state % self._endings

    def opens_reasoning(self, prompt_ids: Sequence[int]) -> bool:
        """Whether the prompt leaves a think block open."""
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
    # Texts whose columns are equal are of one kind, which keeps the table small.
    columns, kinds = np.unique(table, axis=1, return_inverse=True)
    return states, columns, kinds.ravel()[[distinct[text] for text in texts]]


class _Tags:
    """Follows think tags, a character at a time."""

    def __init__(self, marks: Sequence[Mark]) -> None:
        self._opens = {mark.close.lower(): False for mark in marks}
        self._opens |= {mark.open.lower(): True for mark in marks}
        # The pieces of tags that a token may hold: first characters, starts, middles and ends.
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
            # Drop characters until what is left could start a tag. A whole tag acts on its way out.
            while begun not in self._starts:
                inside, begun = self._opens.get(begun, inside), begun[1:]
        return _Thinking(inside, begun)


def _as_to_ends(text: str) -> str:
    """The text, with its words and numbers made all alike."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", text))


def _end(state: _Ending, text: str) -> _Ending:
    """The state as to endings after one more token, whose text has passed `_as_to_ends`."""
    # One character stands for all the text so far.
    before = {"word": "a", "digit": "0", "stop": ".", "newline": "\n"}[state.last]
    joined = before + text
    # Only the next token would show whether this is a decimal point.
    stops = bool(_STOP.search(text)) and not joined.endswith("0.")
    is_bare = not text.strip("\"'”’)]*」 \t\r\n")
    goes_on = is_bare and state.last in ("stop", "newline")  # The same end, drawn out.
    if joined.endswith("\n"):
        last = "newline"
    elif stops or goes_on:
        last = "stop"
    else:
        last = "digit" if joined.endswith("0") else "word"
    return _Ending(last, stops or ("\n" in text and not goes_on), "\n\n" in joined)
