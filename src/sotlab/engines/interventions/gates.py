"""Which tokens are steered."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from sotlab.engines.interventions.marks import TokenMarks
from sotlab.errors import UserError, suggest

SteeredTokens = Literal["generated", "all", "prompt", "reasoning", "answer"]
UngatedTokens = Literal["generated", "all"]
Ends = Literal["sentence_ends", "paragraph_ends"]
Window = tuple[int, int | None]
MOST_GATES = 8  # Each is one bit of a byte.
_ENDLESS = 2**31


@dataclass(frozen=True)
class Gate:
    tokens: SteeredTokens
    only_at: tuple[int, ...] | Ends | None = None
    window: Window | None = None

    @classmethod
    def checked(cls, tokens: Any, only_at: Any, window: Any) -> Self:
        if tokens not in (known := get_args(SteeredTokens)):
            raise UserError(f"Steering's tokens is {tokens!r:.40}. {suggest(str(tokens), known)}")
        return cls(tokens, _checked_only_at(only_at), _checked_window(window, tokens))

    def __str__(self) -> str:
        return ", ".join(f"{k}={v!s:.60}" for k, v in vars(self).items() if v is not None)

    @property
    def follows_tags(self) -> bool:
        return self.tokens in ("reasoning", "answer")

    @property
    def reads_tokens(self) -> bool:
        return self.follows_tags or self.only_at is not None

    @property
    def counts_from_prompt_end(self) -> bool:
        return any((edge or 0) < 0 for edge in self.window or ())

    @property
    def parts(self) -> set[str]:
        """Two gates with no part in common are never open together."""
        reply = {"reasoning", "answer"}
        return {"generated": reply, "all": {"prompt", *reply}}.get(self.tokens, {self.tokens})

    def positions(self, prompt_length: int) -> tuple[int, int]:
        """The first position at which it can be open, and the one after the last."""
        start, stop = self.window or (0, None)
        origin = 0 if "prompt" in self.parts else prompt_length
        first, last = (
            edge + (prompt_length if edge < 0 else origin)
            for edge in (start, _ENDLESS if stop is None else stop)
        )
        return first, min(last, prompt_length) if self.tokens == "prompt" else last


class Gatekeeper:
    """Follows one request's tokens. Bit i of a token's byte says that gate i is open at it.

    `marks` is called only if a gate reads tokens. `in_reasoning` says how the reply starts, and
    None leaves that to be read from the prompt.
    """

    def __init__(
        self,
        gates: Sequence[Gate],
        marks: Callable[[], TokenMarks],
        prompt_ids: Sequence[int],
        in_reasoning: bool | None,
    ) -> None:
        self.bounds = gate_bounds(gates, len(prompt_ids))
        self._marks = marks() if any(gate.reads_tokens for gate in gates) else None
        self._position = self.state = 0
        if known := self._marks:
            self.by_state = _by_state(gates, known)
            self.unlisted, self.listed = _by_token(tuple(gates))
        self.in_prompt = self.follow(prompt_ids)
        if known and any(gate.follows_tags for gate in gates):
            if in_reasoning is None:
                in_reasoning = known.opens_reasoning(prompt_ids)
            self.state = known.at_reply(self.state, in_reasoning)

    @property
    def reads_tokens(self) -> bool:
        return self._marks is not None

    def follow(self, ids: Sequence[int]) -> NDArray[np.uint8]:
        """The open gates at each of the next tokens."""
        opened = within(self.bounds, self._position + np.arange(len(ids)))
        self._position += len(ids)
        if self._marks and len(ids):
            states = self._marks.walk(self.state, ids)
            by_token = np.array([self.listed.get(own, self.unlisted) for own in ids], np.uint8)
            opened &= self.by_state[states] & by_token
            self.state = states[-1]
        return opened


def gate_bounds(gates: Sequence[Gate], prompt_length: int) -> NDArray[np.int64]:
    """[MOST_GATES, 2]. Those not in use are never open."""
    unused = [(0, 0)] * (MOST_GATES - len(gates))
    return np.array([gate.positions(prompt_length) for gate in gates] + unused, np.int64)


def within(bounds: NDArray[np.int64], positions: NDArray[Any]) -> NDArray[np.uint8]:
    """The gates that each position alone would open. `bounds` may be one for each position."""
    at = positions[:, None]
    inside = (bounds[..., 0] <= at) & (at < bounds[..., 1])
    return np.packbits(inside, axis=1, bitorder="little")[:, 0]


def spans_of(opened: NDArray[np.uint8]) -> list[list[int]]:
    """The runs of positions with an open gate, each as [first, after last]."""
    edges = np.flatnonzero(np.diff(opened > 0, prepend=False, append=False))
    return edges.reshape(-1, 2).tolist()


def _by_state(gates: Sequence[Gate], marks: TokenMarks) -> NDArray[np.uint8]:
    """The gates that each state allows."""
    allowed = np.full(len(marks.following), 255, np.uint8)
    for number, gate in enumerate(gates):
        for name in (name for name in marks.states_of if name in (gate.tokens, gate.only_at)):
            allowed[~marks.states_of[name]] &= 255 - (1 << number)
    return allowed


@lru_cache(64)
def _by_token(gates: tuple[Gate, ...]) -> tuple[int, dict[int, int]]:
    """The gates that any token allows, and those of each token that some gate lists."""
    listing = {1 << n: g.only_at for n, g in enumerate(gates) if isinstance(g.only_at, tuple)}
    unlisted, listed = 255 - sum(listing), dict[int, int]()
    for bit, ids in listing.items():
        listed |= {token: listed.get(token, unlisted) | bit for token in ids}
    return unlisted, listed


def _checked_only_at(only_at: Any) -> tuple[int, ...] | Ends | None:
    if isinstance(only_at, str) and only_at not in (known := get_args(Ends)):
        raise UserError(f"only_at is {only_at!r:.40}. Give token ids. {suggest(only_at, known)}")
    if only_at is None or isinstance(only_at, str):
        return only_at  # type: ignore[return-value]
    try:
        ids = sorted({operator.index(token) for token in only_at})
    except TypeError:
        ids = []
    if not ids or ids[0] < 0:
        raise UserError(f"only_at is {only_at!r:.40}. Give a list of one or more token ids.")
    return tuple(ids)


def _checked_window(window: Any, tokens: SteeredTokens) -> Window | None:
    if window is None:
        return None
    try:
        start, stop = window
        start, stop = operator.index(start), None if stop is None else operator.index(stop)
    except (TypeError, ValueError):
        raise UserError(f"The window is {window!r:.40}. Give [start, stop], as a slice.") from None
    if min(start, stop or 0) < 0 and tokens not in ("prompt", "all"):
        raise UserError("A window counts back only from the prompt's end. Set tokens to prompt.")
    is_empty = stop is not None and (stop == 0 or (start >= stop and (start < 0 or stop > 0)))
    if is_empty or max(abs(start), abs(stop or 0)) >= _ENDLESS:
        raise UserError(f"The window {[start, stop]} holds no position. Its stop is left out.")
    return start, stop
