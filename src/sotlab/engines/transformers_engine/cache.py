"""Keys and values written in place, in memory that goes back to the system with its batch.

transformers copies the whole cache into a slightly larger one at each token. On a CPU the holes
that this leaves in the heap fit no later copy, and the process grows to twice what it holds.
"""

import math
import mmap
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer


class ReservedLayer(DynamicLayer):
    """One layer's KV cache, in room that is reserved for so many rows and tokens."""

    def __init__(self, rows: int, tokens: int) -> None:
        super().__init__()
        self._rows, self._tokens = rows, tokens
        self._stores: list[Tensor] = []  # Keys and values, each [rows, heads, tokens, size].

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        if not self._stores:
            self.lazy_initialization(keys, values)
            self._stores = [self._reserve(keys), self._reserve(values)]
        rows, end = len(keys), start + keys.shape[2]
        for store, new in zip(self._stores, (keys, values), strict=True):
            store[:rows].narrow(2, start, end - start).copy_(new)
        return self._expose(rows, end)

    def reorder_cache(self, sources: Tensor) -> None:
        """Make row i what row `sources[i]` was. Only the rows that change place are copied."""
        length, moved = self.get_seq_length(), (sources != torch.arange(len(sources))).nonzero()
        for store in self._stores:
            store[moved[:, 0], :, :length] = store[sources[moved[:, 0]], :, :length]
        self._expose(len(sources), length)

    def _expose(self, rows: int, length: int) -> tuple[Tensor, Tensor]:
        """Show transformers the part of the room that is in use."""
        self.keys, self.values = (store[:rows, :, :length] for store in self._stores)
        return self.keys, self.values

    def _reserve(self, like: Tensor) -> Tensor:
        """Room for all rows and tokens. A page of it costs nothing until it is written."""
        shape = (self._rows, like.shape[1], self._tokens, like.shape[3])
        try:
            pages = mmap.mmap(-1, math.prod(shape) * like.itemsize, flags=mmap.MAP_PRIVATE)
        except OSError as error:
            raise MemoryError(error.strerror) from None
        return torch.frombuffer(pages, dtype=like.dtype).view(shape)


def plain_cache(model: Any, rows: int, tokens: int) -> Any:
    """An empty cache for up to so many rows and tokens. None if the model must make one."""
    # Keys that are put back may lie at another column, which only rotary positions are blind to.
    if not getattr(model.config.get_text_config(), "rope_parameters", None):
        return None
    cache = DynamicCache(config=model.config)
    if not cache.layers or any(type(layer) is not DynamicLayer for layer in cache.layers):
        return None  # It has a sliding window, or a state.
    if model.device.type == "cpu":
        cache.layers = [ReservedLayer(rows, tokens) for _ in cache.layers]
    return cache


def rewind(cache: Any, length: int) -> None:
    """Make a plain cache go on from that column."""
    for layer in cache.layers:
        layer.keys, layer.values = layer.keys[:, :, :length], layer.values[:, :, :length]


def keeps_idle_rows(cache: Any) -> bool:
    """Whether a pass may take only the first rows, while the others keep all that they hold."""
    return cache is not None and isinstance(cache.layers[0], ReservedLayer)
