"""Forward passes of a transformers model that work out only what is asked for."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sotlab.engines.layers import decoder_layers, hidden_of

_CHUNK = 1024  # Rows of logits that are taken to float32 at a time.
_BATCH_TOKENS_ON_CPU, _BATCH_TOKENS = 1024, 8192  # With padding. A CPU gains nothing from more.
_MOST_PADDING = 1 / 32  # Of a full batch. More padding than this costs more than another pass.


class _Reached(Exception):
    """Ends a forward pass at the last layer that is wanted."""


@contextmanager
def keeping_streams(
    model: Any, layers: Sequence[int], *, stop: bool = False
) -> Iterator[dict[int, Tensor]]:
    """Yields a dict that receives each layer's output. With `stop`, a pass ends at the last."""
    streams: dict[int, Tensor] = {}

    def keep(layer: int, _module: Any, _inputs: Any, output: Any) -> None:
        streams[layer] = hidden_of(output)
        if stop and layer == max(layers):
            raise _Reached

    with ExitStack() as hooks, suppress(_Reached):
        for layer in layers:
            hooks.enter_context(
                decoder_layers(model)[layer].register_forward_hook(partial(keep, layer))
            )
        yield streams


@torch.no_grad()
def read_streams(model: Any, ids: Tensor, layers: Sequence[int]) -> dict[int, Tensor]:
    """[rows, tokens, width] at each layer, in the model's type. No later layer is run."""
    with keeping_streams(model, layers, stop=True) as streams:
        model.get_decoder()(ids.to(model.device), use_cache=False)
    return streams


def logits_at(model: Any, ids: Tensor, chosen: Tensor) -> Tensor:
    """[chosen tokens, vocabulary], row by row. No logits are worked out for other tokens."""

    def pick(_head: Any, inputs: tuple[Tensor]) -> Tensor:
        return inputs[0][chosen.to(inputs[0].device)][None]

    # By a hook and not by calling the head, since some models scale or cap what it returns.
    with model.get_output_embeddings().register_forward_pre_hook(pick):
        return model(ids.to(model.device), use_cache=False).logits[0]


@torch.no_grad()
def token_logprobs(model: Any, ids: Tensor, count: int) -> Tensor:
    """The log-probabilities of the last `count` tokens in a batch of one."""
    logits = model(ids, use_cache=False, logits_to_keep=count + 1).logits[0, :-1]
    return logprobs_of(ids[0, -count:], logits)


def logprobs_of(tokens: Tensor, logits: Tensor) -> Tensor:
    """The log-probability that each row of `logits` gives to its token."""
    chunks = zip(logits.split(_CHUNK), tokens.to(logits.device)[:, None].split(_CHUNK), strict=True)
    return torch.cat([rows.float().log_softmax(-1).gather(1, ids)[:, 0] for rows, ids in chunks])


def usual_batch_tokens(device: str) -> int:
    """The tokens in a batch that keeps that kind of device busy."""
    return _BATCH_TOKENS_ON_CPU if device == "cpu" else _BATCH_TOKENS


def batches_by_length(lengths: Sequence[int], most_tokens: int) -> Iterator[list[int]]:
    """The texts' places, longest first, in batches. A text longer than a batch runs alone."""
    batch: list[int] = []
    real = 0
    for place in sorted(range(len(lengths)), key=lambda place: -lengths[place]):
        if batch:
            padded = lengths[batch[0]] * (len(batch) + 1)
            padding = padded - real - lengths[place]
            if padded > most_tokens or padding > _MOST_PADDING * most_tokens:
                yield batch
                batch, real = [], 0
        batch.append(place)
        real += lengths[place]
    yield batch
