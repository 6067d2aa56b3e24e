"""The ways in which RL goes wrong while its loss and reward look fine."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from sotlab.training.config import RlConfig

GAP = "logprob_gap"
PENALISED, UNJUDGED = "penalised_per_rollout", "penalty_unjudged"
UNSCORED, FAILED = "unscored", "failed"
STEERED = "steered_tokens_per_rollout"
_WINDOW = 10
_WIDEST_GAP = 0.1

Metrics = Sequence[Mapping[str, Any]]


def current_faults(metrics: Metrics, config: RlConfig) -> dict[str, str]:
    """Each fault that the last ten steps show, by its kind."""
    if len(metrics) < min(_WINDOW, config.steps):
        return {}
    first, now = _means(metrics[:_WINDOW]), _means(metrics[-_WINDOW:])
    length = "completions/mean_length"
    faults = {}
    if (
        config.reward == "correct_and_format"
        and all({"format", "accuracy"} <= means.keys() for means in (first, now))
        and now["format"] >= 0.8
        and now["accuracy"] <= first["accuracy"] + 0.01
        and now["accuracy"] < 0.5
        and (now[length] < 0.6 * first[length] or now["accuracy"] < 0.02)
    ):
        faults["farming"] = (
            f"The policy farms the format reward: {now['format']:.0%} of rollouts are well formed "
            f"and {now['accuracy']:.0%} correct, at {now[length]:.0f} tokens (at first, "
            f"{first['accuracy']:.0%} at {first[length]:.0f}). Try rl.reward=correct."
        )
    if (flat := now["frac_reward_zero_std"]) >= 0.9:
        faults["flat"] = (
            f"{flat:.0%} of groups have no reward variance, and teach nothing. "
            "Change the difficulty, or raise rl.rollouts."
        )
    if (cut := now.get("cut_off", 0)) > 0.5:
        faults["cut off"] = f"{cut:.0%} of rollouts are cut off. Raise rl.max_tokens."
    if unjudged := now.get(UNJUDGED):
        faults["unjudged"] = (
            f"The penalty's judge gave no verdict on {unjudged:.0%} of rollouts. Each of those "
            "got its step's largest penalty."
        )
    if failed := now.get(FAILED):
        faults["failed"] = (
            f"{failed:.0%} of episodes failed, and were left out of their groups. Each has its "
            "`reason` in the policy's `rollouts` folder."
        )
    if now.get(STEERED) == 0:
        faults["unsteered"] = "No token of any rollout was steered, since no gate opened."
    if config.protocol and config.reward != "correct_and_format" and "format" not in now:
        faults["unused reward"] = "The protocol returns no reply, so rl.reward has scored nothing."
    if unscored := now.get(UNSCORED):
        faults["unscored"] = (
            f"No reward gave a number for {unscored:.0%} of rollouts. They have no advantage, and "
            "no part in their group's baseline or the mean reward."
        )
    if (gap := now.get(GAP, 0)) > _WIDEST_GAP:
        faults["gap"] = (
            f"The sampler's and the trainer's log-probabilities differ by {gap:.2f} per token, "
            "so the rollouts may not come from the weights that are being trained."
        )
    return faults


def faults_ever(metrics: Metrics, config: RlConfig) -> dict[str, str]:
    """Each kind of fault, as it first appeared."""
    earliest: dict[str, str] = {}
    for step in range(len(metrics), 0, -1):
        faults = current_faults(metrics[:step], config)
        earliest |= {kind: f"By step {step}: {message}" for kind, message in faults.items()}
    return earliest


def _means(records: Metrics) -> dict[str, float]:
    keys = ("accuracy", "format", "cut_off", "frac_reward_zero_std", "completions/mean_length", GAP)
    values = {
        key: [record[key] for record in records if record.get(key) is not None]
        for key in (*keys, UNJUDGED, UNSCORED, FAILED, STEERED)
    }
    return {key: fmean(known) for key, known in values.items() if known}
