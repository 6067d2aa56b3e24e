"""The residual stream at chosen stretches of texts, at many layers in one pass."""

import logging
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sotlab.engines.calls import Request, user_turn
from sotlab.engines.config import Sampling
from sotlab.engines.reader import Reader, read_streams
from sotlab.features.hooks import sink_norm
from sotlab.runs.progress import progress
from sotlab.text.reasoning import OPEN, Span
from sotlab.vectors.examples import Passage

log = logging.getLogger(__name__)

At = Literal["span", "last", "before"]
"""The mean over a stretch's tokens, its last token, or the token before it."""
MOST_TOKENS = 4096  # Of one text.
_MOST_SPANS = 32  # Of each side in one text, so that no long trace outweighs the rest.


@dataclass(frozen=True)
class Tokens:
    ids: Tensor
    """[1, tokens]"""
    offsets: NDArray[np.int64]
    """[tokens, 2], in the text. Those of the prompt are empty."""


@dataclass(frozen=True)
class Activations:
    streams: NDArray[np.float32]
    """[layers, examples, width]"""
    is_positive: NDArray[np.bool_]
    passages: list[Passage]
    """Of each example."""


class Norms:
    """The median residual norm at each layer, over all the texts that it is shown."""

    def __init__(self, layers: Sequence[int]) -> None:
        self._layers = layers
        self._norms: list[Tensor] = []

    def usable(self, streams: Tensor) -> Tensor:
        """Of [layers, tokens, width]: all but the first token and other attention sinks."""
        norms = streams.norm(dim=-1)
        limits = (
            [sink_norm(float(own[1:].median())) for own in norms] if norms[0, 1:].numel() else 0
        )
        usable = norms < norms.new_tensor(limits).reshape(-1, 1)
        usable[:, 0] = False
        self._norms.append(torch.where(usable, norms, torch.nan))
        return usable

    def medians(self) -> dict[int, float]:
        medians = torch.cat(self._norms, dim=1).nanmedian(dim=1).values.tolist()
        return {n: own for n, own in zip(self._layers, medians, strict=True) if own > 0}


def tokenised(reader: Reader, prompt: str | None, text: str) -> Tokens:
    """As the model's reply to the prompt, or as raw text. A long one loses its end."""
    chat, before, skipped = reader.chat, [], 0
    if prompt:
        asked = user_turn(prompt) if chat.tokenizer.chat_template else f"{prompt}\n"
        rendered = chat.render(Request(asked, Sampling()), None)
        # A stored trace has the tag that its prompt held.
        before, skipped = (
            rendered.ids,
            len(OPEN) * (rendered.opened_think and text.startswith(OPEN)),
        )
    bos = chat.tokenizer.bos_token
    adds_bos = not before and not (bos and text.startswith(bos))
    own = chat.tokenizer(text[skipped:], add_special_tokens=adds_bos, return_offsets_mapping=True)
    most = min(MOST_TOKENS, reader.context or MOST_TOKENS)
    offsets = [(0, 0)] * len(before) + [
        (a + skipped, b + skipped) for a, b in own["offset_mapping"]
    ]
    return Tokens(torch.tensor([(before + own["input_ids"])[:most]]), np.array(offsets[:most]))


def stacked_streams(reader: Reader, tokens: Tokens, layers: Sequence[int]) -> Tensor:
    """[layers, tokens, width], in float32."""
    streams = read_streams(reader.model(), tokens.ids, layers)
    return torch.stack([streams[layer][0].float().cpu() for layer in layers])


def read_activations(
    reader: Reader, passages: Sequence[Passage], layers: Sequence[int], at: At, norms: Norms
) -> Activations:
    found, sides, owners, lost = [], [], [], Counter[str]()
    with progress("reading texts", len(passages)) as advance:
        for passage in passages:
            tokens = tokenised(reader, passage.prompt, passage.text)
            streams = stacked_streams(reader, tokens, layers)
            usable = norms.usable(streams)
            for is_positive, span in _sampled(passage, tokens, lost):
                weights = (usable & torch.from_numpy(_chosen(tokens, span, at))).float()
                if not weights.any(dim=1).all():
                    lost["are only a text's first token, or an attention sink"] += 1
                    continue
                means = torch.einsum("lt,ltw->lw", weights / weights.sum(1, keepdim=True), streams)
                found.append(means.numpy())
                sides.append(is_positive)
                owners.append(passage)
            advance(1)
    for reason, count in (+lost).items():
        log.warning("%d examples are left out, which %s.", count, reason)
    joined = np.stack(found, axis=1) if found else np.zeros((len(layers), 0, 0), np.float32)
    return Activations(joined, np.array(sides, bool), owners)


def _sampled(passage: Passage, tokens: Tokens, lost: Counter[str]) -> Iterator[tuple[bool, Span]]:
    read_to = int(tokens.offsets.max())
    for is_positive, spans in ((True, passage.positive), (False, passage.negative)):
        whole = [span for span in spans if not passage.text[read_to : span[1]].strip()]
        lost[f"end past a text's first {len(tokens.offsets):,} tokens"] += len(spans) - len(whole)
        for span in random.Random(0).sample(whole, min(len(whole), _MOST_SPANS)):
            yield is_positive, span


def _chosen(tokens: Tokens, span: Span, at: At) -> NDArray[np.bool_]:
    starts, ends = tokens.offsets.T
    inside = (starts < span[1]) & (span[0] < ends)
    if at == "span" or not inside.any():
        return inside
    first, *_ = places = np.flatnonzero(inside)
    return np.arange(len(inside)) == (places[-1] if at == "last" else first - 1)
