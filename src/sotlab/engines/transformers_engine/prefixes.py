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
NOTHING_KNOWN = np.zeros(0, bool)


@dataclass(frozen=True, eq=False)
class _Entry:
    """One prompt that has been read."""

    ids: NDArray[np.int64]
    steering: str | None
    steered: NDArray[np.bool_]
    """For each token. Where a probe opens a gate, only reading it again would tell."""
    layers: list[Tensor]
    """Each [keys and values, heads, tokens, size]."""

    @property
    def size(self) -> int:
        return sum(layer.nbytes for layer in self.layers)

    def shared_with(self, ids: NDArray[np.int64], steering: str | None) -> int:
        """The number of tokens with which both begin, read under the same steering."""
        if self.steering != steering:
            return 0
        length = min(len(ids), len(self.ids))
        return int(np.append(ids[:length] == self.ids[:length], False).argmin())


class Prefixes:
    """A store of the prompts read so far, for plain caches. The least recently used go first."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self._bytes = 0
        self.is_keeping = True

    def give_up(self) -> None:
        """Drop everything and keep no more, since memory is short."""
        self._entries, self._bytes, self.is_keeping = [], 0, False

    def restore(self, prompts: Sequence[Prompt], cache: Any) -> list[NDArray[np.bool_]]:
        """Put what is known of each prompt into the empty cache, padded on the left.

        Returns for each prompt a flag for every known token: whether it was steered.
        """
        matches = [self._longest(*prompt) for prompt in prompts]
        lengths, entries = [length for length, _ in matches], [entry for _, entry in matches]
        sizes = [len(tokens) for tokens, _ in prompts]
        unread = max(size - length for size, length in zip(sizes, lengths, strict=True))
        if max(lengths) + unread > MOST_WIDTH * max(sizes):
            lengths = [min(lengths)] * len(prompts)  # The rest would cost memory and save no time.
        if not (longest := max(lengths)):
            return [NOTHING_KNOWN] * len(prompts)
        for layer, example in enumerate(next(filter(None, entries)).layers):
            _, heads, _, size = example.shape
            both = example.new_zeros(2, len(prompts), heads, longest, size)  # Keys and values.
            for row, (length, entry) in enumerate(zip(lengths, entries, strict=True)):
                if entry:
                    both[:, row, :, -length:] = entry.layers[layer][:, :, :length]
            cache.update(both[0], both[1], layer)
        return [
            entry.steered[:length] if entry else NOTHING_KNOWN
            for length, entry in zip(lengths, entries, strict=True)
        ]

    def store(
        self,
        prompts: Sequence[Prompt],
        steered: Sequence[NDArray[np.bool_]],
        cache: Any,
        mask: Tensor,
    ) -> None:
        """Keep the prompts that the cache has just read, and which tokens were steered."""
        layers = cache.layers
        if not self.is_keeping or any(layer.keys.shape != layer.values.shape for layer in layers):
            return
        for row, (tokens, steering) in enumerate(prompts):
            if len(tokens) < _SHORTEST:
                continue
            ids, is_real = np.array(tokens), mask[row].bool().cpu()
            kept = [
                torch.stack([layer.keys[row], layer.values[row]])[:, :, is_real] for layer in layers
            ]
            for entry in list(self._entries):
                if entry.shared_with(ids, steering) == len(entry.ids):
                    self._drop(entry)  # The conversation has gone on, and holds all that it did.
            self._entries.append(_Entry(ids, steering, steered[row], kept))
            self._bytes += self._entries[-1].size
            while self._bytes > _MOST_BYTES or len(self._entries) > _MOST_ENTRIES:
                self._drop(self._entries[0])

    def _longest(self, tokens: tuple[int, ...], steering: str | None) -> tuple[int, _Entry | None]:
        """The entry that shares most of these tokens, after how many it shares."""
        ids = np.array(tokens[:-1])  # The last token is always read, for its logits.
        shared = [(entry.shared_with(ids, steering), entry) for entry in self._entries]
        length, entry = max(shared, key=lambda match: match[0], default=(0, None))
        if entry is None or length < _SHORTEST:
            return 0, None
        self._entries.remove(entry)
        self._entries.append(entry)  # It is now the most recently used.
        return length, entry

    def _drop(self, entry: _Entry) -> None:
        self._entries.remove(entry)
        self._bytes -= entry.size
