"""Telling word salad from text that is merely new to a model.

Both are unlikely. But fluent text, on any subject, is far likelier in its order than shuffled.

The limits were set on about 120 short texts read by SmolLM2-135M-Instruct, with model-labelled
fluency. They also sorted 23 of those rightly under SmolLM2-360M-Instruct, and have been tried on no
larger model. Some nonsense passes, much more of it where a tiny model has memorised its corpus,
and a bare list of unrelated words may be flagged.
"""

import random
from collections.abc import Sequence
from statistics import mean
from typing import Any

import numpy as np
import torch

from sotlab.engines.forward import token_logprobs

_LEAST_GAIN = 4.0  # Nats a token.
_LEAST_RELATIVE_GAIN = 1.25
_FEWEST_TOKENS = 6
_STRETCH_TOKENS = 32
_CONTEXT_TOKENS = 64
_MOST_STRETCHES = 4
_SHUFFLES = 3


def is_salad(loss: float, gain: float | None) -> bool:
    """Whether an unlikely reply is word salad, from its loss per token and its `order_gain`.

    Sums gain few nats, since a digit is likely anywhere, so a gain well above the loss is enough.
    """
    return gain is not None and gain < min(_LEAST_GAIN, _LEAST_RELATIVE_GAIN * loss)


@torch.no_grad()
def order_gain(model: Any, prompt_ids: Sequence[int], reply_ids: Sequence[int]) -> float | None:
    """The loss per token that shuffling adds to a reply. None if it is too short to tell.

    A few short stretches are shuffled, each by itself, since a model adapts to a long shuffle.
    """
    reply = list(reply_ids[:-1])  # The last token may be the end mark, which is no word.
    if len(reply) < _FEWEST_TOKENS:
        return None
    size, shuffler = min(len(reply), _STRETCH_TOKENS), random.Random(0)

    def loss(context: list[int], stretch: list[int]) -> float:
        ids = torch.tensor([context + stretch], device=model.device)
        return -token_logprobs(model, ids, size).mean().item()

    count, gains = min(_MOST_STRETCHES, -(-len(reply) // size)), []
    for start in np.linspace(0, len(reply) - size, count, dtype=int):
        context = [*prompt_ids, *reply[:start][-_CONTEXT_TOKENS:]]
        stretch = reply[start : start + size]
        shuffled = mean(loss(context, shuffler.sample(stretch, size)) for _ in range(_SHUFFLES))
        gains.append(shuffled - loss(context, stretch))
    return mean(gains)
