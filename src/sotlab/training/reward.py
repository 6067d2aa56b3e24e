"""What a trace earns. The built-in rewards count its answer and its format, never a behaviour."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sotlab.errors import UserError
from sotlab.runs.plugins import load_function
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.grade import Grade, unless_cut_off
from sotlab.training.config import RlConfig
from sotlab.training.forms import as_reasoning, is_well_formed

_FORMAT_WEIGHT = 0.1


@dataclass(frozen=True)
class Marked:
    verdict: Grade
    formatted: bool

    @property
    def correct(self) -> bool:
        return self.verdict.valid and self.verdict.score >= 1

    def reward(self, config: RlConfig) -> float:
        weight = _FORMAT_WEIGHT if config.reward == "correct_and_format" else 0
        return (1 - weight) * self.correct + weight * self.formatted


def mark(problem: Problem, text: str, truncated: bool) -> Marked:
    read = as_reasoning(text)
    return Marked(unless_cut_off(problem.grade(read), read, truncated), is_well_formed(text))


def own_rewards(
    reference: str, problems: Sequence[Problem], completions: list[str], **from_trainer: Any
) -> list[float]:
    """From a user's function in TRL's form. Each field of the problems is a column."""
    rows = [problem.fields for problem in problems]
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row.get(name) for row in rows] for name in names} | from_trainer
    columns |= {"prompts": [problem.question for problem in problems], "completions": completions}
    given = load_function(reference, "reward")(**columns)
    if not hasattr(given, "__len__") or len(given) != len(completions):
        raise UserError(f"The reward {reference} must give one number for each completion.")
    for problem, reward in zip(problems, given, strict=True):
        if not hasattr(reward, "__float__") or not math.isfinite(reward):
            raise UserError(
                f"The reward {reference} gave {reward!r:.40} on {problem.question!r:.60}."
            )
    return [float(reward) for reward in given]
