"""Steering done the plain way, in one transformers forward pass: the standard for every engine.

It shares no arithmetic with the engines' hook, so that one fault cannot hide in both.
"""

from typing import Any

import torch

from sotlab.engines.steering import Steering
from sotlab.engines.transformers_engine.loading import decoder_layers


@torch.no_grad()
def reference_logprobs(
    model: Any, prompt_ids: list[int], reply_ids: list[int], steering: Steering | None
) -> list[float]:
    """The log-probability of each token of the reply."""
    ids = torch.tensor([prompt_ids + reply_ids], device=model.device)

    def hook(_layer: Any, _inputs: Any, stream: torch.Tensor) -> None:
        assert steering is not None
        vector = torch.tensor(steering.vector, device=stream.device)
        part = stream[0, len(prompt_ids) if steering.tokens == "generated" else 0 :]
        if steering.mode == "add":
            part += steering.scale * vector
        else:
            part -= steering.scale * torch.outer(part.float() @ vector, vector) / (vector @ vector)

    handle = steering and decoder_layers(model)[steering.layer].register_forward_hook(hook)
    try:
        logits = model(ids, logits_to_keep=len(reply_ids) + 1).logits[0, :-1].float()
    finally:
        if handle:
            handle.remove()
    return logits.log_softmax(-1).gather(1, ids[0, len(prompt_ids) :, None])[:, 0].tolist()
