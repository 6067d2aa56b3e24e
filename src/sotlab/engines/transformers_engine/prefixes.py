"""The keys and values of prompts already read, so that a conversation's history is read once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Prompt = tuple[tuple[int, ...], str | None]
"""Token ids, and a digest of any steering under which they are read."""
_SHORTEST = 32  # Copying fewer saves nothing.
MOST_WIDTH = 1.25  # Of a padded batch, over its longest prompt.
_MOST_BYTES, _MOST_ENTRIES = 2**30, 512


@dataclass(frozen=True, eq=False)
class _Entry:
    ids: NDArray[np.int64]
    steering: str | None
    layers: list[Tensor]
    """Each [keys and values, heads, tokens, size]."""

    @property
    def size(self) -> int:
        return sum(layer.nbytes for layer in self.layers)

    def shared_with(self, ids: NDArray[np.int64], steering: str | None) -> int:
        if self.steering != steering:
            return 0
        length = min(len(ids), len(self.ids))
        return int(np.append(ids[:length] == self.ids[:length], False).argmin())


class Prefixes:
    """For plain caches only. The least recently used go first."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self._bytes = 0
        self.is_keeping = True

    def give_up(self) -> None:
        """For good, when memory is short."""
        self._entries, self._bytes, self.is_keeping = [], 0, False

    def restore(self, prompts: Sequence[Prompt], cache: Any) -> list[int]:
        """How much of each prompt is known. That goes into the empty cache, padded on the left."""
        found = [self._longest(*prompt) for prompt in prompts]
        lengths = [length for length, _ in found]
        sizes = [len(tokens) for tokens, _ in prompts]
        unread = max(size - length for size, length in zip(sizes, lengths, strict=True))
        if max(lengths) + unread > MOST_WIDTH * max(sizes):
            lengths = [min(lengths)] * len(prompts)  # The rest would cost memory and save no time.
        if not (longest := max(lengths)):
            return lengths
        for number, like in enumerate(next(entry for _, entry in found if entry).layers):
            both = like.new_zeros(2, len(prompts), like.shape[1], longest, like.shape[3])
            for row, (length, (_, entry)) in enumerate(zip(lengths, found, strict=True)):
                if entry:
                    both[:, row, :, -length:] = entry.layers[number][:, :, :length]
            cache.update(both[0], both[1], number)
        return lengths

    def store(self, prompts: Sequence[Prompt], cache: Any, mask: Tensor) -> None:
        layers = cache.layers
        if not self.is_keeping or any(own.keys.shape != own.values.shape for own in layers):
            return
        for row, (tokens, steering) in enumerate(prompts):
            if len(tokens) < _SHORTEST:
                continue
            ids, real = np.array(tokens), mask[row].bool().cpu()
            kept = [torch.stack([own.keys[row], own.values[row]])[:, :, real] for own in layers]
            for old in [e for e in self._entries if e.shared_with(ids, steering) == len(e.ids)]:
                self._drop(old)  # The conversation has gone on, and holds all that it did.
            self._entries.append(_Entry(ids, steering, kept))
            self._bytes += self._entries[-1].size
            while self._bytes > _MOST_BYTES or len(self._entries) > _MOST_ENTRIES:
                self._drop(self._entries[0])

    def _longest(self, tokens: tuple[int, ...], steering: str | None) -> tuple[int, _Entry | None]:
        ids = np.array(tokens[:-1])  # The last token is always read, for its logits.
        shared = [(entry.shared_with(ids, steering), entry) for entry in self._entries]
        length, entry = max(shared, key=lambda own: own[0], default=(0, None))
        if entry is None or length < _SHORTEST:
            return 0, None
        self._entries.remove(entry)
        self._entries.append(entry)
        return length, entry

    def _drop(self, entry: _Entry) -> None:
        self._entries.remove(entry)
        self._bytes -= entry.size
