"""What a trace earns. The built-in rewards count its answer and its format, never a behaviour."""

import asyncio
import inspect
import math
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sotlab.errors import UserError
from sotlab.runs.plugins import is_plugin, load_function
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.grade import Grade, unless_cut_off
from sotlab.training.config import RlConfig
from sotlab.training.forms import as_reasoning, is_well_formed

_FORMAT_WEIGHTS = {"correct_and_format": 0.1, "correct": 0, "format": 1}
_PASSED_BY_TRL = ("prompt", "completion", "completion_ids")


@dataclass(frozen=True)
class Rollout:
    """One reply of the policy, marked."""

    problem: Problem
    text: str
    token_ids: Sequence[int]
    truncated: bool
    verdict: Grade | None
    """None for a problem with no grader."""
    formatted: bool

    @classmethod
    def marked(
        cls, problem: Problem, text: str, truncated: bool, token_ids: Sequence[int] = ()
    ) -> "Rollout":
        read = as_reasoning(text)
        verdict = unless_cut_off(problem.grade(read), read, truncated) if problem.grader else None
        return cls(problem, text, token_ids, truncated, verdict, is_well_formed(text))

    @property
    def correct(self) -> bool | None:
        return None if self.verdict is None else self.verdict.valid and self.verdict.score >= 1


def rewards_of(
    config: RlConfig, rollouts: Sequence[Rollout], **from_trainer: Any
) -> tuple[list[float], dict[str, list[float | None]]]:
    """Each rollout's weighted sum, and what each reward gave, by its name.

    As in TRL, a reward may give None where it does not apply.
    """
    parts = {
        name: _from_function(reward, rollouts, from_trainer)
        if is_plugin(reward)
        else [_built_in(reward, rollout) for rollout in rollouts]
        for name, reward in config.rewards.items()
    }
    weights, totals = config.reward_weights or [1] * len(parts), []
    for rollout, *given in zip(rollouts, *parts.values(), strict=True):
        if all(value is None for value in given):
            raise UserError(f"No reward gave a number for {_row_text(rollout)}.")
        totals.append(sum(w * value for w, value in zip(weights, given, strict=True) if value))
    return [float(total) for total in totals], parts


def check_rewards(config: RlConfig, problems: Sequence[Problem]) -> None:
    """A built-in reward of the answer needs a grader for every problem."""
    graded = [reward for reward in config.rewards.values() if reward.startswith("correct")]
    ungraded = next((problem for problem in problems if not problem.grader), None)
    if graded and ungraded and not is_plugin(graded[0]):
        raise UserError(
            f"The reward {graded[0]} needs a grader, and {ungraded.question!r:.60} has none. "
            "Name one in task.grader, or give your own rl.reward."
        )


def _built_in(name: str, rollout: Rollout) -> float | None:
    weight = _FORMAT_WEIGHTS[name]
    return (1 - weight) * bool(rollout.correct) + weight * rollout.formatted


def _from_function(
    reference: str, rollouts: Sequence[Rollout], from_trainer: dict[str, Any]
) -> list[float | None]:
    try:
        given = _call(reference, rollouts, from_trainer)
    except Exception as error:
        raise _blamed(reference, rollouts, from_trainer, error) from error
    if not hasattr(given, "__len__") or len(given) != len(rollouts):
        raise UserError(f"The reward {reference} must give one number for each completion.")
    for rollout, reward in zip(rollouts, given, strict=True):
        if reward is not None and not (hasattr(reward, "__float__") and math.isfinite(reward)):
            raise UserError(f"The reward {reference} gave {reward!r:.40} for {_row_text(rollout)}.")
    return [None if reward is None else float(reward) for reward in given]


def _call(reference: str, rollouts: Sequence[Rollout], from_trainer: dict[str, Any]) -> Any:
    """In TRL's form. Each field of the problems is a column, and a chat gets chats back."""
    rows = [rollout.problem.fields for rollout in rollouts]
    names = dict.fromkeys(name for row in rows for name in row if name not in _PASSED_BY_TRL)
    prompts = [rollout.problem.trl_prompt or rollout.problem.question for rollout in rollouts]
    arguments = {name: [row.get(name) for row in rows] for name in names} | {
        "prompts": prompts,
        "completions": [
            each.text if isinstance(prompt, str) else [{"role": "assistant", "content": each.text}]
            for prompt, each in zip(prompts, rollouts, strict=True)
        ],
        "completion_ids": [list(rollout.token_ids) for rollout in rollouts],
    }
    given = load_function(reference, "reward")(**arguments | from_trainer)
    return asyncio.run(given) if inspect.iscoroutine(given) else given


def _blamed(
    reference: str, rollouts: Sequence[Rollout], from_trainer: dict[str, Any], error: Exception
) -> UserError:
    """A reward takes a whole batch, so the row at fault is found by giving it each alone."""
    row = f"a batch that starts with {_row_text(rollouts[0])}"
    for rollout in rollouts:
        try:
            _call(reference, [rollout], from_trainer)
        except type(error):
            row = _row_text(rollout)
            break
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame for frame in frames if frame.filename != __file__][:1]
    place = "".join(f" at {frame.filename}, line {frame.lineno}," for frame in lines)
    return UserError(f"The reward {reference} raised {error!r:.200}{place} for {row}.")


def _row_text(rollout: Rollout) -> str:
    problem = rollout.problem
    fields = {k: v for k, v in problem.fields.items() if k not in ("prompt", "question")}
    return (
        f"the row {problem.question!r:.100} {fields!r:.200}, with the reply {rollout.text!r:.100}"
    )
