"""The keys and values of earlier prompts and replies, so that a conversation is read once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_SHORTEST = 32  # Copying fewer saves nothing.
_MOST_BYTES, _MOST_ENTRIES = 2**30, 512


@dataclass(frozen=True, eq=False)
class Tokens:
    """A sequence of tokens, with all that decides their keys and values in one model."""

    ids: NDArray[np.int64]
    opened: NDArray[np.uint8]
    """The open gates at each token, before any probe shuts one."""
    steering: str | None
    """A digest of the steering that acts where a gate is open."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def key(self) -> tuple[bytes, bytes, str | None]:
        """It is equal for sequences that are read alike from end to end."""
        steering = self.steering if self.opened.any() else None
        return self.ids.tobytes(), self.opened.tobytes(), steering

    def shared_with(self, other: "Tokens") -> int:
        """The number of first tokens that are the same in both, and are steered alike."""
        both = slice(min(len(self), len(other)))
        is_alike = (self.ids[both] == other.ids[both]) & (self.opened[both] == other.opened[both])
        if self.steering != other.steering:
            is_alike &= self.opened[both] == 0
        return len(is_alike) if is_alike.all() else int(is_alike.argmin())


@dataclass(frozen=True, eq=False)
class _Entry:
    """A prompt that has been read, or a prompt with its reply."""

    tokens: Tokens
    steered: NDArray[np.bool_]
    """For each token. Where a probe opens a gate, only reading it again would tell."""
    start: int
    """The first token that `layers` holds. A reply leaves its prompt to that prompt's entry."""
    layers: list[Tensor]
    """Each [keys and values, heads, tokens, size]."""

    @property
    def size(self) -> int:
        return sum(layer.nbytes for layer in self.layers)


@dataclass(frozen=True)
class Known:
    """The start of a prompt that need not be read again."""

    pieces: Sequence[tuple[_Entry, slice]] = ()
    """Each entry, with the positions that it supplies."""

    def __len__(self) -> int:
        return self.pieces[-1][1].stop if self.pieces else 0

    @property
    def steered(self) -> list[bool]:
        """For each known token, whether it was steered."""
        return [flag for entry, span in self.pieces for flag in entry.steered[span].tolist()]


class Prefixes:
    """A bounded store of what one model has read and written, for plain caches.

    Replies go first, since most are never quoted. Then the least recently used prompts go.
    """

    def __init__(self) -> None:
        self._prompts: list[_Entry] = []
        self._replies: list[_Entry] = []
        self._bytes = 0
        self.is_keeping = True

    def give_up(self) -> None:
        """Drop everything and keep no more, since memory is short."""
        self._prompts, self._replies, self._bytes, self.is_keeping = [], [], 0, False

    def find(self, prompt: Tokens) -> Known:
        """The longest known start of the prompt: part of an earlier one, then of a reply."""
        if (most := len(prompt) - 1) < _SHORTEST:  # The last token is always read, for its logits.
            return Known()
        known = Known()
        for entries in (self._prompts, self._replies):
            reached = len(known)
            joining = (entry for entry in entries if entry.start <= reached)
            lengths = {entry: min(most, entry.tokens.shared_with(prompt)) for entry in joining}
            best = max(lengths, key=lengths.__getitem__, default=None)
            if best and lengths[best] >= max(_SHORTEST, reached + 1):
                entries.remove(best)
                entries.append(best)  # It is now the most recently used.
                known = Known([*known.pieces, (best, slice(reached, lengths[best]))])
        return known

    def keep_prompt(self, prompt: Tokens, steered: NDArray[np.bool_], cache: Any, row: int) -> None:
        """Keep the prompt with which that row of the cache ends."""
        if not self._takes(prompt, cache):
            return
        for entries in (self._prompts, self._replies):
            for entry in list(entries):
                if entry.tokens.shared_with(prompt) == len(entry.tokens):
                    self._drop(entries, entry)  # The conversation has gone on, and holds all of it.
        self._add(self._prompts, _Entry(prompt, steered, 0, _copied(cache, row, len(prompt))))

    def keep_reply(
        self, whole: Tokens, prompt_length: int, steered: NDArray[np.bool_], cache: Any, row: int
    ) -> None:
        """Keep the reply with which that row of the cache ends. `whole` starts with its prompt."""
        if len(whole) > prompt_length and self._takes(whole, cache):
            start = prompt_length if prompt_length >= _SHORTEST else 0
            layers = _copied(cache, row, len(whole) - start)
            self._add(self._replies, _Entry(whole, steered, start, layers))

    def _takes(self, tokens: Tokens, cache: Any) -> bool:
        if not self.is_keeping or len(tokens) < _SHORTEST:
            return False
        return all(layer.keys.shape == layer.values.shape for layer in cache.layers)

    def _add(self, entries: list[_Entry], entry: _Entry) -> None:
        entries.append(entry)
        self._bytes += entry.size
        while self._bytes > _MOST_BYTES or len(self._prompts) + len(self._replies) > _MOST_ENTRIES:
            first_to_go = self._replies or self._prompts
            self._drop(first_to_go, first_to_go[0])

    def _drop(self, entries: list[_Entry], entry: _Entry) -> None:
        entries.remove(entry)
        self._bytes -= entry.size


def restore(known: Sequence[Known], offsets: Sequence[int], cache: Any) -> None:
    """Put what is known of each row into the empty cache, after that row's offset in padding."""
    filled = [row for row, start in enumerate(known) if start]
    if not filled:
        return
    width = max(offsets[row] + len(known[row]) for row in filled)
    for layer, example in enumerate(known[filled[0]].pieces[0][0].layers):
        _, heads, _, size = example.shape
        both = example.new_zeros(2, len(known), heads, width, size)  # Keys and values.
        for row in filled:
            for entry, span in known[row].pieces:
                held = entry.layers[layer][:, :, span.start - entry.start : span.stop - entry.start]
                both[:, row, :, offsets[row] + span.start : offsets[row] + span.stop] = held
        cache.update(both[0], both[1], layer)


def _copied(cache: Any, row: int, tokens: int) -> list[Tensor]:
    """The keys and values of a row's last tokens."""
    last = row, slice(None), slice(-tokens, None)
    return [torch.stack([layer.keys[last], layer.values[last]]) for layer in cache.layers]
