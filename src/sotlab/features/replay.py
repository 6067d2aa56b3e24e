"""A finished reply read again: how likely the plain model finds it, and which features it drew."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from sotlab.engines.forward import keeping_streams, token_logprobs
from sotlab.engines.interventions.hook import Pool, operate
from sotlab.engines.interventions.intervention import Intervention
from sotlab.engines.steering import Steering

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
    is_steered: Sequence[bool],
    classes: Mapping[str, Sequence[int]],
) -> dict[str, float | None]:
    """Log perplexity, and for each class of features its coverage and entropy.

    One plain pass gives both: steering at `layer` changes nothing before that layer's output, so
    adding it there afterwards is exactly the stream of the steered model.
    """
    with keeping_streams(model, [layer]) as streams:
        figures: dict[str, float | None] = {
            "log_perplexity": log_perplexity(model, prompt_ids, reply_ids)
        }
    stream = streams[layer][0, len(prompt_ids) :].float().to(sae.W_dec.device)
    usable = stream.norm(dim=1) < sink_norm
    if steering:
        assert steering.layer == layer
        at = torch.tensor(is_steered, device=stream.device)
        stream = torch.where(at[:, None], _steered(stream, steering), stream)
    stream = stream[usable]
    # [features]: on how many tokens each fired.
    counts = torch.stack([(sae.encode(chunk) > 0).sum(0) for chunk in stream.split(_CHUNK)]).sum(0)
    for name, features in classes.items():
        in_class = counts[list(features)]
        figures[f"coverage_{name}"] = int((in_class > 0).sum())
        figures[f"entropy_{name}"] = _entropy(in_class)
    return figures


def log_perplexity(model: Any, prompt_ids: Sequence[int], reply_ids: Sequence[int]) -> float:
    """The model's mean loss on the reply's tokens, in nats."""
    ids = torch.tensor([[*prompt_ids, *reply_ids]], device=model.device)
    return -token_logprobs(model, ids, len(reply_ids)).mean().item()


def _steered(stream: Tensor, steering: Steering) -> Tensor:
    """The stream, [tokens, width], with the steering applied at every token."""
    steering = replace(steering, tokens="all", only_at=None, window=None, when=None)
    operations = Intervention([steering]).operations[steering.layer]
    row = torch.ones(1, dtype=torch.long)
    pool = Pool(2, stream.shape[1], row.device).put(row, operations, torch.from_numpy)
    row = row.to(stream.device)
    return stream + operate(stream, pool.to(stream.device), row[None], opened=row)[0]


def _entropy(counts: Tensor) -> float | None:
    """The entropy of the features' counts, in nats. Undefined if none of them fired."""
    return float(torch.special.entr(counts / counts.sum()).sum()) if counts.any() else None
