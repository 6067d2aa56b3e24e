"""The causal screen. A feature that fires on "Wait" need not produce it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from sotlab.features.batches import Batch
from sotlab.features.readers import Bridge

_MOST_OPENERS = 32


def word_openers(words: Sequence[str], tokenizer: Any) -> list[int]:
    """The tokens with which the words begin.

    Words of one token are preferred, since a longer one's first piece also opens other words.
    """
    cased = [form for word in words for form in (word, word.capitalize())]
    forms = [space + form for form in cased for space in ("", " ")]
    encoded = [tokenizer.encode(form, add_special_tokens=False) for form in forms]
    return sorted({ids[0] for ids in encoded if len(ids) == 1} or {ids[0] for ids in encoded})


def label_openers(batches: Iterable[Batch]) -> list[int]:
    """The tokens that most often open a target sentence, among those that mostly do."""
    opened: Counter[int] = Counter()
    targeted: Counter[int] = Counter()
    for batch in batches:
        opens = batch.real & (batch.place == 0)
        opened.update(batch.ids[opens].tolist())
        targeted.update(batch.ids[opens & batch.is_target].tolist())
    telling = [token for token, n in targeted.most_common() if 2 * n >= opened[token]]
    return (telling or list(targeted))[:_MOST_OPENERS]


class Screen:
    """Reads fixed text once, then runs only the later layers for each vector."""

    def __init__(self, bridge: Bridge, batches: Sequence[Batch], sink_norm: float) -> None:
        self._bridge, self._sink_norm = bridge, sink_norm
        self._batches = [batch.to(bridge.device) for batch in batches]
        self._streams = [bridge.read(batch.ids).float() for batch in self._batches]

    def openings(self, shift: Tensor | float) -> Tensor:
        """[vocabulary]: each token's chance to open a sentence, with `shift` in the stream."""
        chances = []
        for batch, stream in zip(self._batches, self._streams, strict=True):
            usable = batch.real & (stream.norm(dim=-1) < self._sink_norm)
            logits = self._bridge.logits(batch.ids, stream + usable[..., None] * shift)
            chances.append(logits[:, :-1][next_opens(batch).to(logits.device)].float().softmax(-1))
        return torch.cat(chances).mean(0)


def next_opens(batch: Batch) -> Tensor:
    """[rows, tokens - 1]: whether the next token opens a sentence."""
    return (batch.real & (batch.place == 0))[:, 1:] & batch.real[:, :-1]
