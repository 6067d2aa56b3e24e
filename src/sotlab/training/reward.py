"""What a trace earns. The built-in rewards count its answer and its format, never a behaviour."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sotlab.errors import UserError
from sotlab.runs.plugins import is_plugin
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.grade import Grade, unless_cut_off
from sotlab.training.config import RlConfig
from sotlab.training.forms import as_reasoning, is_well_formed
from sotlab.training.reward_calls import Sample, Scores, UsersReward, check_ground_truth, finished

_FORMAT_WEIGHTS = {"correct_and_format": 0.1, "correct": 0, "format": 1}


@dataclass(frozen=True)
class Rollout:
    """One reply of the policy, marked."""

    problem: Problem
    text: str
    truncated: bool
    verdict: Grade | None
    """None for a problem with no grader."""
    formatted: bool
    sample: Sample
    """What a user's reward is shown. Unlike `text`, it lacks any think tag of the prompt's."""

    @classmethod
    def marked(
        cls, problem: Problem, text: str, truncated: bool, sample: Sample | None = None
    ) -> "Rollout":
        """The reply with its grade and its format checked."""
        sample = sample or Sample(problem, (), text)
        read = as_reasoning(text)
        verdict = unless_cut_off(problem.grade(read), read, truncated) if problem.grader else None
        return cls(problem, text, truncated, verdict, is_well_formed(text), sample)

    @property
    def correct(self) -> bool | None:
        return None if self.verdict is None else self.verdict.valid and self.verdict.score >= 1


class Rewards:
    """The rewards of one job. A user's are given every column that any of its problems has."""

    def __init__(self, config: RlConfig, problems: Iterable[Problem]) -> None:
        self._config = config
        rows = problems if config.own_rewards else ()
        columns = dict.fromkeys(name for problem in rows for name in problem.fields)
        self._functions = {
            name: UsersReward(name, reward, columns)
            for name, reward in config.rewards.items()
            if is_plugin(reward)
        }

    def __call__(
        self, rollouts: Sequence[Rollout], **from_trainer: Any
    ) -> tuple[Scores, dict[str, Scores]]:
        """Each rollout's weighted sum, and what each reward gave, by its name.

        As in TRL, a reward may give None where it does not apply. If all do, the sum is None.
        """
        samples = [rollout.sample for rollout in rollouts]
        log = from_trainer.get("log_metric", lambda *_: None)
        functions = self._functions.items()
        results = finished(
            {name: reward.start(samples, from_trainer) for name, reward in functions}
        )
        parts: dict[str, Scores] = {}
        for name, reward in self._config.rewards.items():
            if name in self._functions:
                parts[name] = self._functions[name].scores(results[name], samples, log)
            else:
                parts[name] = [_built_in(reward, rollout) for rollout in rollouts]
        return list(map(self._total, zip(*parts.values(), strict=True))), parts

    def _total(self, scores: Sequence[float | None]) -> float | None:
        pairs = zip(self._config.reward_weights or [1] * len(scores), scores, strict=True)
        terms = [weight * score for weight, score in pairs if score is not None]
        return float(sum(terms)) if terms else None


def check_rewards(config: RlConfig, problems: Sequence[Problem]) -> None:
    """Check that the problems have what each reward needs."""
    if config.protocol and config.reward == "correct_and_format":
        return  # It may give every reward itself.
    ungraded = next((problem for problem in problems if not problem.grader), None)
    for reward in config.rewards.values():
        if is_plugin(reward):
            check_ground_truth(reward, problems)
        elif ungraded and reward.startswith("correct"):
            raise _needs_grader(reward, ungraded)


def _needs_grader(reward: str, problem: Problem) -> UserError:
    return UserError(
        f"The reward {reward} needs a grader, and {problem.question!r:.60} has none. "
        "Name one in task.grader, or give your own rl.reward."
    )


def _built_in(name: str, rollout: Rollout) -> float:
    weight = _FORMAT_WEIGHTS[name]
    if weight < 1 and rollout.verdict is None:
        raise _needs_grader(name, rollout.problem)
    return (1 - weight if rollout.correct else 0) + (weight if rollout.formatted else 0)
