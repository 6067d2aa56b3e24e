"""How much better an episode did than the others on its problem, as TRL's trainers reckon it.

TRL does so in the midst of generating single turns, so it cannot be called for episodes.
"""

from typing import Any

import torch
from torch import Tensor
from trl.trainer.utils import nanstd

_EPSILON = 1e-4


def grpo_advantages(rewards: Tensor, args: Any) -> Tensor:
    """`rewards` is [problems, rollouts]. A NaN has no advantage, and no part in the baseline."""
    # Rounding in the mean would give the episodes of an even group a tiny advantage.
    centred = (rewards - rewards.nanmean(1, keepdim=True)).masked_fill(is_even(rewards)[:, None], 0)
    if args.scale_rewards == "group":
        centred = centred / (nanstd(rewards, dim=1, keepdim=True) + _EPSILON)
    elif args.scale_rewards == "batch":
        centred = centred / (nanstd(rewards) + _EPSILON)
    return centred.nan_to_num(0)


def rloo_advantages(rewards: Tensor, kl: Tensor, args: Any) -> Tensor:
    """Each episode against the mean of the others. Its summed `kl` is a cost in its reward."""
    if args.reward_clip_range:
        rewards = rewards.clamp(*args.reward_clip_range)
    rewards = rewards - args.beta * kl
    others = (~rewards.isnan()).sum(1, keepdim=True) - 1
    advantages = rewards - (rewards.nansum(1, keepdim=True) - rewards) / others
    advantages = advantages.masked_fill(is_even(rewards)[:, None] & ~advantages.isnan(), 0)
    if args.normalize_advantages:
        advantages = (advantages - advantages.nanmean()) / (nanstd(advantages) + _EPSILON)
    return advantages.nan_to_num(0)


def is_even(rewards: Tensor) -> Tensor:
    """For each problem, whether no two of its rewards differ, so that it teaches nothing."""
    return rewards.nan_to_num(-torch.inf).amax(1) <= rewards.nan_to_num(torch.inf).amin(1)
