"""Which tokens are steered, as far as that is known without running the model."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from sotlab.engines.interventions.marks import TokenMarks
from sotlab.errors import UserError, suggest
from sotlab.runs.hashing import derive_seed

SteeredTokens = Literal["generated", "all", "prompt", "reasoning", "answer"]
Ends = Literal["sentence_ends", "paragraph_ends"]
Window = tuple[int, int | None]
MOST_GATES = 8  # Each is one bit of a byte.
_ALL_OPEN = 255
_ENDLESS = 2**31


@dataclass(frozen=True)
class Gate:
    """A choice of tokens: those that `tokens`, `only_at` and `window` all select."""

    tokens: SteeredTokens
    only_at: tuple[int, ...] | Ends | None = None
    window: Window | None = None

    @classmethod
    def checked(cls, tokens: Any, only_at: Any, window: Any) -> Self:
        """The gate that a user's settings describe, in the one form that equal gates share."""
        if tokens not in (known := get_args(SteeredTokens)):
            raise UserError(f"Steering's tokens is {tokens!r:.40}. {suggest(str(tokens), known)}")
        return cls(tokens, _checked_only_at(only_at), _checked_window(window, tokens))

    def __str__(self) -> str:
        settings = {"tokens": self.tokens, "only_at": self.only_at, "window": self.window}
        return ", ".join(f"{name}={value!s:.60}" for name, value in settings.items() if value)

    @property
    def follows_tags(self) -> bool:
        """Whether it opens or shuts at think tags."""
        return self.tokens in ("reasoning", "answer")

    @property
    def reads_tokens(self) -> bool:
        """Whether it depends on which tokens the text has, beside their positions."""
        return self.follows_tags or self.only_at is not None

    @property
    def needs_whole_prompt(self) -> bool:
        """Whether a prompt's later tokens decide if it is open at an earlier one."""
        return any((edge or 0) < 0 for edge in self.window or ())

    @property
    def ignores_prompt_end(self) -> bool:
        """Whether it opens at the same tokens of a text wherever the prompt ends."""
        return self.tokens == "all" and not self.needs_whole_prompt

    @property
    def parts(self) -> set[str]:
        """The parts of a text in which it can open. Gates that share none never open together."""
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


@dataclass(frozen=True, kw_only=True)
class ChanceGate(Gate):
    """A gate that opens at the share `rate` of its tokens, which `lucky` draws."""

    rate: float
    seed: int

    def __str__(self) -> str:
        return f"{super().__str__()}, at a chance of {self.rate:g}"

    @property
    def needs_whole_prompt(self) -> bool:
        return True  # The prompt seeds the draws.


@dataclass(frozen=True, kw_only=True)
class ProbeGate(Gate):
    """A gate that a probe must also open.

    A `Gatekeeper` shows where it may be open. The hook shuts it where the probe does not fire.
    """

    layer: int
    probe_digest: str = field(repr=False)

    def __str__(self) -> str:
        return f"{super().__str__()}, when the probe at layer {self.layer} fires"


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
        self.chances = _chances(gates, prompt_ids)
        self._marks = marks() if any(gate.reads_tokens for gate in gates) else None
        self._position = self.state = 0
        if self._marks:
            self.by_state = _by_state(gates, self._marks)
            self.unlisted, self.listed = _by_token(tuple(gates))
        self.in_prompt = self.follow(prompt_ids)
        if self._marks and any(gate.follows_tags for gate in gates):
            if in_reasoning is None:
                in_reasoning = self._marks.opens_reasoning(prompt_ids)
            self.state = self._marks.at_reply(self.state, in_reasoning)

    @property
    def reads_tokens(self) -> bool:
        return self._marks is not None

    def follow(self, ids: Sequence[int]) -> NDArray[np.uint8]:
        """The open gates at each of the next tokens."""
        positions = self._position + np.arange(len(ids))
        self._position += len(ids)
        opened = within(self.bounds, positions)
        if self.chances:
            opened &= lucky(*self.chances, positions)
        if self._marks and len(ids):
            states = self._marks.walk(self.state, ids)
            by_token = np.array([self.listed.get(token, self.unlisted) for token in ids], np.uint8)
            opened &= self.by_state[states] & by_token
            self.state = states[-1]
        return opened


def gate_bounds(gates: Sequence[Gate], prompt_length: int) -> NDArray[np.int64]:
    """Each gate's `positions`, as [MOST_GATES, 2]. Those not in use are never open."""
    unused = [(0, 0)] * (MOST_GATES - len(gates))
    return np.array([gate.positions(prompt_length) for gate in gates] + unused, np.int64)


def within(bounds: NDArray[np.int64], positions: NDArray[Any]) -> NDArray[np.uint8]:
    """The gates that each position alone would open. `bounds` may be one for each position."""
    column = positions[:, None]
    return _as_bits((bounds[..., 0] <= column) & (column < bounds[..., 1]))


def lucky(
    keys: NDArray[np.uint64], rates: NDArray[np.float64], positions: NDArray[Any]
) -> NDArray[np.uint8]:
    """The gates that chance allows at each position. `keys` and `rates` may be one for each.

    The draw at position t is output t of SplitMix64 from the gate's key. That needs no state, so
    neither the batch, nor chunks, nor recomputation can change it.
    """
    state = keys + (positions[:, None].astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
    uniform = ((state ^ (state >> 31)) >> 11) * 2.0**-53  # A float holds 53 bits exactly.
    return _as_bits(uniform < rates)


def spans_of(opened: NDArray[Any]) -> list[list[int]]:
    """The runs of positions with an open gate, each as [first, after last]."""
    edges = np.flatnonzero(np.diff(opened > 0, prepend=False, append=False))
    return edges.reshape(-1, 2).tolist()


def _as_bits(is_open: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """[tokens, MOST_GATES] as one byte for each token."""
    return np.packbits(is_open, axis=1, bitorder="little")[:, 0]


def _chances(
    gates: Sequence[Gate], prompt_ids: Sequence[int]
) -> tuple[NDArray[np.uint64], NDArray[np.float64]] | None:
    """The keys and rates that `lucky` takes. None if no gate is left to chance."""
    by_chance = {bit: gate for bit, gate in enumerate(gates) if isinstance(gate, ChanceGate)}
    if not by_chance:
        return None
    keys, rates = np.zeros(MOST_GATES, np.uint64), np.ones(MOST_GATES)
    for bit, gate in by_chance.items():
        # With the prompt in the key, no position is steered in all of a study's replies.
        keys[bit] = derive_seed("chance", gate.seed, [int(token) for token in prompt_ids])
        rates[bit] = gate.rate
    return keys, rates


def _by_state(gates: Sequence[Gate], marks: TokenMarks) -> NDArray[np.uint8]:
    """The gates that each state of the automaton allows."""
    allowed = np.full(len(marks.following), _ALL_OPEN, np.uint8)
    for bit, gate in enumerate(gates):
        for name, is_in_state in marks.states_of.items():
            if name in (gate.tokens, gate.only_at):
                allowed[~is_in_state] &= _ALL_OPEN - (1 << bit)
    return allowed


@lru_cache(64)
def _by_token(gates: tuple[Gate, ...]) -> tuple[int, dict[int, int]]:
    """The gates that any token allows, and those of each token that some gate lists."""
    ids_by_mask = {
        1 << bit: gate.only_at for bit, gate in enumerate(gates) if isinstance(gate.only_at, tuple)
    }
    unlisted, listed = _ALL_OPEN - sum(ids_by_mask), dict[int, int]()
    for mask, ids in ids_by_mask.items():
        listed |= {token: listed.get(token, unlisted) | mask for token in ids}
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
    # A positive start with a negative stop may hold positions, if the prompt is long enough.
    is_empty = stop is not None and (stop == 0 or (start >= stop and (start < 0 or stop > 0)))
    if is_empty or max(abs(start), abs(stop or 0)) >= _ENDLESS:
        raise UserError(f"The window {[start, stop]} holds no position. Its stop is left out.")
    return start, stop
