"""A ban on tokens in the rollouts: the sampler never draws them, and the trainer knows it."""

from collections.abc import Sequence

from torch import Tensor

_LEAST_ALLOWED = 1e-6  # Below this, float32 cannot tell what the banned tokens leave.
_LOWEST_BIAS = -100.0  # vLLM takes none lower.


def logit_bias(banned: Sequence[int]) -> dict[int, float]:
    """The ban as vLLM takes it."""
    return dict.fromkeys(banned, _LOWEST_BIAS)


def renormalised(logprobs: Tensor, banned_logprobs: Tensor) -> Tensor:
    """`logprobs` [tokens] over what the ban leaves, given the banned ones' [tokens, banned].

    Scored over the whole vocabulary, every update would also push the banned tokens around.
    """
    return logprobs - (1 - banned_logprobs.exp().sum(-1)).clamp(min=_LEAST_ALLOWED).log()
