"""A ban on tokens in the rollouts: the sampler never draws them, and the trainer knows it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

_LEAST_ALLOWED = 1e-6  # Below this, float32 cannot tell what the banned tokens leave.


def generation_setting(tokens: Sequence[int], on_vllm: bool) -> dict[str, Any]:
    return (
        {"logit_bias": dict.fromkeys(tokens, -100)} if on_vllm else {"suppress_tokens": [*tokens]}
    )


def renormalised(model: Any, tokens: Sequence[int]) -> Callable[..., Any]:
    """The model's forward pass with TRL's fused head, over the tokens that the ban leaves.

    Scored over the whole vocabulary, every update would also push the banned tokens around.
    """

    def forward(input_ids: torch.Tensor, **inputs: Any) -> Any:
        banned = input_ids.new_tensor(tokens).expand(*input_ids.shape, -1)
        output = model(input_ids=input_ids, score_ids=banned, **inputs)
        share = output.score_log_probs.exp().sum(-1) * output.label_mask  # [rollouts, tokens]
        output.log_probs = output.log_probs - (1 - share).clamp(min=_LEAST_ALLOWED).log()
        return output

    return forward
