"""The residual stream at chosen stretches of texts, at many layers in one pass."""

import logging
import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sotlab.engines.calls import Request
from sotlab.engines.config import Sampling
from sotlab.engines.forward import read_streams
from sotlab.engines.reader import Reader
from sotlab.features.hooks import sink_norm
from sotlab.runs.progress import progress
from sotlab.text.reasoning import OPEN, Span
from sotlab.vectors.examples import Messages, Passage

log = logging.getLogger(__name__)

At = Literal["span", "last", "before"]
"""The mean over a stretch's tokens, its last token, or the token before it."""
MOST_TOKENS = 4096  # Of one text.
NO_TOKEN = -1
_MOST_CHARACTERS = 32 * MOST_TOKENS  # A tokenizer takes hundreds of bytes for each.
_NOT_SPACE = re.compile(r"\S|\Z")
_MOST_SPANS = 32  # Of each side in one text, so that no long trace outweighs the rest.


@dataclass(frozen=True)
class Tokens:
    """A text as the model reads it."""

    ids: Tensor
    """[1, tokens]"""
    offsets: NDArray[np.int64]
    """[tokens, 2]: each token's span in the text. A token of the prompt has an empty one."""


@dataclass(frozen=True)
class Activations:
    """The residual stream of each positive and negative example."""

    streams: NDArray[np.float32]
    """[layers, examples, width]"""
    is_positive: NDArray[np.bool_]
    passages: list[Passage]
    """The passage that each example comes from."""
    stretches: NDArray[np.int64]
    """The number of the labelled stretch that each example comes from."""
    token_ids: NDArray[np.int64]
    """Each example's token, or `NO_TOKEN` for a mean."""


@dataclass(frozen=True)
class _Stretch:
    """The examples from one labelled stretch of a passage."""

    passage: Passage
    is_positive: bool
    streams: NDArray[np.float32]
    """[layers, examples, width]"""
    token_ids: list[int]


class Norms:
    """The median residual norm at each layer, over all the texts that it is shown."""

    def __init__(self, layers: Sequence[int]) -> None:
        self._layers = layers
        self._norms: list[Tensor] = []

    def usable(self, streams: Tensor) -> Tensor:
        """[layers, tokens]: which tokens are neither the first nor an attention sink.

        `streams` is [layers, tokens, width]. The norms of those tokens count toward the medians.
        """
        norms = streams.norm(dim=-1)
        has_more = norms[0, 1:].numel() > 0  # A text of one token has nothing usable.
        limits = [sink_norm(float(row[1:].median())) for row in norms] if has_more else 0
        usable = norms < norms.new_tensor(limits).reshape(-1, 1)
        usable[:, 0] = False
        self._norms.append(torch.where(usable, norms, torch.nan))
        return usable

    def medians(self) -> dict[int, float]:
        """The median norm by layer, for the layers that had a usable token."""
        medians = torch.cat(self._norms, dim=1).nanmedian(dim=1).values.tolist()
        by_layer = zip(self._layers, medians, strict=True)
        return {layer: median for layer, median in by_layer if median > 0}


def tokenised(
    reader: Reader, prompt: str | Messages | None, text: str, *, reads_first: bool = False
) -> Tokens:
    """A text's tokens, as the model's reply to the prompt or as raw text. A long one is cut.

    The first token of a sequence is an attention sink. `reads_first` keeps the text's out of it.
    """
    chat, before, skipped = reader.chat, [], 0
    if prompt:
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        plain = "".join(f"{message['content']}\n" for message in messages)
        if len(plain) > _MOST_CHARACTERS:
            return Tokens(torch.zeros((1, 0), dtype=torch.long), np.zeros((0, 2), np.int64))
        asked = messages if chat.tokenizer.chat_template else plain
        rendered = chat.render(Request(asked, Sampling()), None)
        before = rendered.ids
        if rendered.opened_think and text.startswith(OPEN):
            skipped = len(OPEN)  # A stored trace has the tag that its prompt held.
    bos = chat.tokenizer.bos_token
    has_bos = bool(bos and text.startswith(bos))
    encoded = chat.tokenizer(
        text[skipped:_MOST_CHARACTERS],
        add_special_tokens=not (before or has_bos),
        return_offsets_mapping=True,
        verbose=False,
    )
    places = [(start + skipped, end + skipped) for start, end in encoded["offset_mapping"]]
    # A special token has the offsets (0, 0). Without one, a line break takes the first place.
    if reads_first and not (before or has_bos) and places[0] != (0, 0):
        before = chat.tokenizer.encode("\n", add_special_tokens=False)
    most = min(MOST_TOKENS, reader.context or MOST_TOKENS)
    ids, offsets = before + encoded["input_ids"], [(0, 0)] * len(before) + places
    return Tokens(torch.tensor([ids[:most]]), np.array(offsets[:most]))


def stacked_streams(reader: Reader, tokens: Tokens, layers: Sequence[int]) -> Tensor:
    """A text's residual stream as [layers, tokens, width], in float32."""
    streams = read_streams(reader.model(), tokens.ids, layers)
    return torch.stack([streams[layer][0].float().cpu() for layer in layers])


def read_activations(
    reader: Reader,
    passages: Sequence[Passage],
    layers: Sequence[int],
    at: At,
    norms: Norms,
    tokens_each: int | None = None,
) -> Activations:
    """Read every stretch of the passages. Those that cannot be read are counted in a warning.

    An example is a stretch's mean, or with `tokens_each` one of up to so many of its tokens.
    """
    stretches: list[_Stretch] = []
    lost = Counter[str]()
    with progress("reading texts", len(passages)) as advance:
        for passage in passages:
            stretches += _stretches(reader, passage, layers, at, norms, tokens_each, lost)
            advance(1)
    # What is left of one side alone would put its prompt and its subject into the vector.
    wanted = {(passage.contrast, True) for passage in passages if passage.positive}
    wanted |= {(passage.contrast, False) for passage in passages if passage.negative}
    read = {(stretch.passage.contrast, stretch.is_positive) for stretch in stretches}
    one_sided = {contrast for contrast, _ in wanted - read}
    kept = [stretch for stretch in stretches if stretch.passage.contrast not in one_sided]
    lost["have lost the other side of their pair or trace"] += len(stretches) - len(kept)
    for reason, count in (+lost).items():
        log.warning("%d examples are left out, which %s.", count, reason)
    numbers = [number for number, stretch in enumerate(kept) for _ in stretch.token_ids]
    streams = [stretch.streams for stretch in kept] or [np.zeros((len(layers), 0, 0), np.float32)]
    return Activations(
        np.concatenate(streams, axis=1),
        np.array([kept[number].is_positive for number in numbers], bool),
        [kept[number].passage for number in numbers],
        np.array(numbers, np.int64),
        np.array([token for stretch in kept for token in stretch.token_ids], np.int64),
    )


def _stretches(
    reader: Reader,
    passage: Passage,
    layers: Sequence[int],
    at: At,
    norms: Norms,
    tokens_each: int | None,
    lost: Counter[str],
) -> Iterator[_Stretch]:
    """The labelled stretches of a passage, from one pass over it."""
    tokens = tokenised(reader, passage.prompt, passage.text, reads_first=passage.is_one_example)
    # Single tokens have their label without the rest of their stretch, unless the last is wanted.
    needs_end = tokens_each is None or at == "last"
    if not (spans := list(_sampled(passage, tokens, needs_end, lost))):
        return
    streams = stacked_streams(reader, tokens, layers)
    usable, generator = norms.usable(streams), random.Random(passage.contrast)
    for is_positive, span in spans:
        chosen = usable & torch.from_numpy(_chosen(tokens, span, at))  # [layers, tokens]
        places = chosen.all(dim=0).nonzero()[:, 0].tolist()
        if tokens_each and places:
            places = generator.sample(places, min(len(places), tokens_each))
            ids = tokens.ids[0, places].tolist()
            yield _Stretch(passage, is_positive, streams[:, places].numpy(), ids)
        elif not tokens_each and chosen.any(dim=1).all():
            weights = chosen.float() / chosen.sum(1, keepdim=True)
            means = torch.einsum("lt,ltw->lw", weights, streams)
            yield _Stretch(passage, is_positive, means[:, None].numpy(), [NO_TOKEN])
        else:
            lost["are only a text's first token, or an attention sink"] += 1


def _sampled(
    passage: Passage, tokens: Tokens, needs_end: bool, lost: Counter[str]
) -> Iterator[tuple[bool, Span]]:
    """A sample of the spans that end, or else start, within the tokens that were read."""
    unread = _NOT_SPACE.search(passage.text, int(tokens.offsets.max(initial=0)))
    assert unread
    limit = unread.start()
    for is_positive, spans in ((True, passage.positive), (False, passage.negative)):
        within = [span for span in spans if (span[1] <= limit if needs_end else span[0] < limit)]
        lost["end past the tokens that are read of a text"] += len(spans) - len(within)
        for span in random.Random(0).sample(within, min(len(within), _MOST_SPANS)):
            yield is_positive, span


def _chosen(tokens: Tokens, span: Span, at: At) -> NDArray[np.bool_]:
    """The tokens at which a span is read."""
    starts, ends = tokens.offsets.T
    inside = (starts < span[1]) & (span[0] < ends)
    if at == "span" or not inside.any():
        return inside
    first, *_ = places = np.flatnonzero(inside)
    return np.arange(len(inside)) == (places[-1] if at == "last" else first - 1)
