"""Passages as batches of tokens of similar length, with the tokens that matter marked."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import islice
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from sotlab.text.reasoning import Span
from sotlab.text.sentences import sentences

Item = TypeVar("Item")
FindSpans = Callable[[str], Iterable[Span]]

ONSET_TOKENS = 4
CHARS_PER_TOKEN = 3
"""Low, so that most passages of `context` times as many characters fit in one row."""


@dataclass(frozen=True)
class Batch:
    """Rows of tokens for one forward pass. Each field is [rows, tokens].

    Padding is on the right, where a causal model never looks.
    """

    ids: Tensor
    real: Tensor
    """False at padding, and at a row's first token: BOS, or whatever the model sinks into."""
    is_target: Tensor
    place: Tensor
    """How many tokens of its sentence come before a token."""

    def to(self, device: Any) -> Self:
        return type(self)(*(getattr(self, part.name).to(device) for part in fields(self)))

    def leads_to_target(self) -> Tensor:
        """True just before a target, or before its sentence if it is among the first tokens."""
        begins = self.is_target.clone()
        begins[:, 1:] &= ~self.is_target[:, :-1]
        # How far before each token its lead would be.
        back = 1 + torch.where(self.place < ONSET_TOKENS, self.place, 0)
        before = (torch.arange(back.shape[1], device=back.device) - back).clamp(min=0)
        return self.real & (torch.zeros_like(back).scatter_add_(1, before, begins.long()) > 0)


@dataclass(frozen=True)
class Batcher:
    """Turns passages into batches, with at most `context` tokens in a row."""

    tokenizer: Any
    context: int
    find_target: FindSpans = lambda _text: ()

    def count_tokens(self, texts: list[str]) -> int:
        return sum(map(len, self._encode(texts)["input_ids"]))

    def batches(self, texts: Sequence[str], tokens: int) -> list[Batch]:
        """Batches of about `tokens` tokens, the longest rows first.

        BOS, if the model has one, opens each row and stands nowhere else.
        """
        rows = sorted(self._rows(list(texts)) if texts else [], key=len, reverse=True)
        batches = []
        while rows:
            size = max(1, tokens // len(rows[0]))
            longest, rows = rows[:size], rows[size:]
            table = np.zeros((len(longest), len(longest[0]), 4), dtype=np.int64)
            for index, row in enumerate(longest):
                table[index, : len(row)] = row
            table[:, 0, 1] = 0  # A row's first token is never `real`.
            ids, real, is_target, place = torch.from_numpy(table).unbind(-1)
            batches.append(Batch(ids.contiguous(), real.bool(), is_target.bool(), place))
        return batches

    def _encode(self, texts: list[str]) -> Any:
        options = {"split_special_tokens": True, "return_offsets_mapping": True, "verbose": False}
        return self.tokenizer(texts, add_special_tokens=False, **options)

    def _rows(self, texts: list[str]) -> Iterator[Any]:
        """The texts as rows of [tokens, 4], with the fields of a batch as the columns."""
        first = self.tokenizer.encode("a")[0]
        adds_bos = first == self.tokenizer.bos_token_id
        bos = np.array([[first, 0, 0, 0]]) if adds_bos else np.empty((0, 4), dtype=np.int64)
        encoded = self._encode(texts)
        for text, ids, offsets in zip(
            texts, encoded["input_ids"], encoded["offset_mapping"], strict=True
        ):
            ends, index = np.array([end for _, end in offsets]), np.arange(len(ids))
            is_target, opening = np.zeros_like(index), np.zeros_like(index)
            for start, end in self.find_target(text):
                low, high = np.searchsorted(ends, [start, end - 1], side="right")
                is_target[low : high + 1] = 1
            starts = np.searchsorted(ends, [start for start, _ in sentences(text)], side="right")
            opening[starts[starts < len(ids)]] = starts[starts < len(ids)]
            # The running maximum is the index at which each token's sentence opens.
            place = index - np.maximum.accumulate(opening)
            table = np.stack([ids, np.ones_like(index), is_target, place], axis=1)
            if len(ids) > 1:
                parts = math.ceil(len(ids) / (self.context - len(bos)))
                yield from (np.concatenate([bos, part]) for part in np.array_split(table, parts))


def in_groups(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """The items in lists of `size`. The last may be shorter."""
    stream = iter(items)
    while group := list(islice(stream, size)):
        yield group
