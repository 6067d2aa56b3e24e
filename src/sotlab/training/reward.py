"""What a trace earns. Only its answer and its format count, never a behaviour."""

from dataclasses import dataclass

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
