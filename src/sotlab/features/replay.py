"""A finished reply read again: how likely the plain model finds it, and which features it drew."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from sotlab.engines.hook import steered
from sotlab.engines.steering import Steering
from sotlab.engines.transformers_engine.loading import decoder_layers

_CHUNK = 1024


@torch.no_grad()
def replay(
    model: Any,
    sae: Any,
    layer: int,
    sink_norm: float,
    prompt_ids: Sequence[int],
    reply_ids: Sequence[int],
    steering: Steering | None,
    classes: Mapping[str, Sequence[int]],
) -> dict[str, float | None]:
    """Log perplexity, and for each class of features its coverage and entropy.

    One plain pass gives both: steering at `layer` changes nothing before that layer's output, so
    adding it there afterwards is exactly the stream of the steered model.
    """
    with keeping_stream(model, layer) as streams:
        found: dict[str, float | None] = {
            "log_perplexity": log_perplexity(model, prompt_ids, reply_ids)
        }
    stream = streams[0][len(prompt_ids) :].float().to(sae.W_dec.device)
    stream = stream[stream.norm(dim=1) < sink_norm]
    if steering:
        assert steering.layer == layer
        direction, amounts = (stream.new_tensor(x) for x in (steering.direction, steering.amounts))
        stream = steered(stream, stream, direction, amounts)
    counts = torch.stack([(sae.encode(own) > 0).sum(0) for own in stream.split(_CHUNK)]).sum(0)
    for name, features in classes.items():
        own = counts[list(features)]
        found |= {f"coverage_{name}": int((own > 0).sum()), f"entropy_{name}": _entropy(own)}
    return found


@contextmanager
def keeping_stream(model: Any, layer: int) -> Iterator[list[Tensor]]:
    """Yield a list that receives the layer's output, [tokens, width], for each single text read."""
    streams: list[Tensor] = []

    def keep(_layer: Any, _inputs: Any, output: Any) -> None:
        streams.append((output[0] if isinstance(output, tuple) else output)[0])

    with decoder_layers(model)[layer].register_forward_hook(keep):
        yield streams


@torch.no_grad()
def log_perplexity(model: Any, prompt_ids: Sequence[int], reply_ids: Sequence[int]) -> float:
    ids = torch.tensor([[*prompt_ids, *reply_ids]], device=model.device)
    logits = model(ids, use_cache=False, logits_to_keep=len(reply_ids) + 1).logits[0, :-1]
    pairs = zip(logits.split(_CHUNK), ids[0, len(prompt_ids) :].split(_CHUNK), strict=True)
    losses = (cross_entropy(a.float(), b.to(a.device), reduction="sum").item() for a, b in pairs)
    return sum(losses) / len(reply_ids)


def _entropy(counts: Tensor) -> float | None:
    """In nats. Undefined if none of the features fired."""
    return float(torch.special.entr(counts / counts.sum()).sum()) if counts.any() else None
