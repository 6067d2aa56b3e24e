"""Text as rows of tokens, with the marker words and sentence starts among them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sotlab.text.markers import marker_spans
from sotlab.text.sentences import sentences

ROW_TOKENS = 128
_CHARS_PER_TOKEN = 16  # Generous, and spares tokenizing all of a long file to use its start.


@dataclass(frozen=True)
class Packed:
    """Each is [rows, ROW_TOKENS]."""

    ids: Tensor
    is_marker: Tensor
    opens_sentence: Tensor

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice) -> "Packed":
        return Packed(self.ids[rows], self.is_marker[rows], self.opens_sentence[rows])


def pack(documents: Iterable[str], tokenizer: Any, tokens: int, markers: Sequence[str]) -> Packed:
    """Up to `tokens` tokens in full rows. BOS, if the model has one, only ever opens a row."""
    columns: list[tuple[int, bool, bool]] = []
    for document in documents:
        text = document[: tokens * _CHARS_PER_TOKEN] + "\n\n"
        found = tokenizer(
            text,
            add_special_tokens=False,
            split_special_tokens=True,
            return_offsets_mapping=True,
            verbose=False,
        )
        ends = [end for _, end in found["offset_mapping"]]
        marked = _tokens_at(marker_spans(text, markers), ends)
        opening = _tokens_at(sentences(text), ends)
        columns += [
            (token, i in marked, i in opening) for i, token in enumerate(found["input_ids"])
        ]
        if len(columns) >= tokens:
            break
    bos = [token for token in tokenizer.encode("a")[:1] if token == tokenizer.bos_token_id]
    width = ROW_TOKENS - len(bos)
    rows = min(len(columns), tokens) // width
    table = torch.tensor(columns[: rows * width], dtype=torch.long).view(rows, width, 3)
    if bos:
        table = torch.cat([torch.tensor([bos[0], 0, 0]).expand(rows, 1, 3), table], dim=1)
    return Packed(table[..., 0], table[..., 1].bool(), table[..., 2].bool())


def _tokens_at(spans: Iterable[tuple[int, int]], token_ends: list[int]) -> set[int]:
    """The token in which each span starts."""
    return set(np.searchsorted(token_ends, [start for start, _ in spans], side="right").tolist())
