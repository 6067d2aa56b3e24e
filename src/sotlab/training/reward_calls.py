"""Calling a user's reward as TRL or verl would, and reading what it gives back."""

import asyncio
import inspect
import math
import traceback
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from sotlab.errors import UserError
from sotlab.runs.concurrency import on_lasting_loop
from sotlab.runs.plugins import load_function
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.text.rows import normalise_key

Scores = list[float | None]
_PASSED_BY_TRL = ("prompt", "completion", "completion_ids")
_VERL_NAMES = ("data_source", "solution_str", "ground_truth", "extra_info")


@dataclass(frozen=True)
class Sample:
    """A rollout, as a trainer shows it to a reward."""

    problem: Problem
    token_ids: Sequence[int]
    text: str
    """Only what was generated, without special tokens."""
    message: Mapping[str, Any] | None = None
    """What the tokenizer's response template makes of it, if there is one."""
    columns: Mapping[str, Any] = field(default_factory=dict)
    """Further arguments for a reward, such as the probes' readings."""

    @property
    def prompt(self) -> Any:
        return self.problem.trl_prompt or self.problem.question

    @property
    def completion(self) -> Any:
        """The reply in the prompt's form: text, or a list of one message."""
        if isinstance(self.prompt, str):
            return self.text
        return [dict(self.message or {"role": "assistant", "content": self.text})]

    def __str__(self) -> str:
        fields = {k: v for k, v in self.problem.fields.items() if k not in ("prompt", "question")}
        return (
            f"the row {self.problem.question!r:.100} {fields!r:.200}, "
            f"with the reply {self.text!r:.100}"
        )


class UsersReward:
    """A function in TRL's form or in verl's, or a function or class that makes one."""

    def __init__(self, name: str, reference: str, columns: Iterable[str]) -> None:
        self._name, self._reference = name, reference
        self._columns = [column for column in columns if column not in _PASSED_BY_TRL]
        self._function = load_function(reference, "reward")
        if _makes_a_reward(self._function):
            self._function = self._function()
            if not callable(self._function):
                raise UserError(f"The reward {reference} must take `completions` and `**columns`.")
        self._parameters = inspect.signature(self._function).parameters

    def start(self, samples: Sequence[Sample], from_trainer: Mapping[str, Any]) -> Any:
        """What the function gives. For an async one, that is still to be awaited."""
        if self._is_verls and "solution_str" in self._parameters:
            calls = [self._call(_verl_arguments(sample), [sample]) for sample in samples]
            if any(map(inspect.isawaitable, calls)):
                return _all_of(self._awaited(c, [s]) for c, s in zip(calls, samples, strict=True))
            return calls
        try:
            result = self._call_batch(samples, from_trainer)
        except Exception as error:
            raise self._blamed(error, self._at_fault(error, samples, from_trainer)) from error
        return self._awaited(result, samples) if inspect.isawaitable(result) else result

    def scores(self, result: Any, samples: Sequence[Sample], log: Callable[..., Any]) -> Scores:
        """The function's result as a score for each sample. As in TRL, NaN means None."""
        try:
            values = [] if isinstance(result, str | Mapping) else list(result)
        except TypeError:
            values = []
        if len(values) != len(samples):
            raise UserError(
                f"The reward {self._reference} must give one number for each completion, and gave "
                f"{result!r:.60} for {len(samples)}."
            )
        return [self._score(*pair, log) for pair in zip(values, samples, strict=True)]

    @property
    def _is_verls(self) -> bool:
        names = self._parameters.keys()
        return "completions" not in names and not names.isdisjoint(
            {"solution_str", "solution_strs"}
        )

    def _call(self, arguments: dict[str, Any], samples: Sequence[Sample]) -> Any:
        try:
            return self._function(**self._wanted(arguments))
        except Exception as error:
            raise self._blamed(error, samples) from error

    def _call_batch(self, samples: Sequence[Sample], from_trainer: Mapping[str, Any]) -> Any:
        if self._is_verls:
            rows = list(map(_verl_arguments, samples))
            batch = {f"{name}s": [row[name] for row in rows] for name in _VERL_NAMES}
            return self._function(**self._wanted(batch))
        rows = [sample.problem.fields for sample in samples]
        # Columns are read in lower case, and a parameter may have the file's spelling.
        spelt = {normalise_key(name): name for name in self._parameters}
        arguments = {
            spelt.get(name, name): [row.get(name) for row in rows] for name in self._columns
        }
        arguments |= {
            "prompts": [sample.prompt for sample in samples],
            "completions": [sample.completion for sample in samples],
            "completion_ids": [list(sample.token_ids) for sample in samples],
        }
        arguments |= {name: [s.columns[name] for s in samples] for name in samples[0].columns}
        # A column would otherwise take the place of an argument from the config.
        for name in getattr(self._function, "keywords", ()):
            if name in arguments or name in from_trainer:
                raise UserError(f"`args` sets {name}, which is also a column. Rename one.")
        return self._function(**{**arguments, **from_trainer})

    def _wanted(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if _takes_any(self._parameters):
            return arguments
        return {name: value for name, value in arguments.items() if name in self._parameters}

    async def _awaited(self, result: Any, samples: Sequence[Sample]) -> Any:
        try:
            return await result if inspect.isawaitable(result) else result
        except Exception as error:  # It is not called again to find the row: a judge costs money.
            raise self._blamed(error, samples) from error

    def _at_fault(
        self, error: Exception, samples: Sequence[Sample], from_trainer: Mapping[str, Any]
    ) -> Sequence[Sample]:
        """The sample that causes the error, found by giving the reward each one alone."""
        for sample in samples:
            try:
                self._call_batch([sample], from_trainer)
            except Exception as again:
                if type(again) is type(error):
                    return [sample]
        return samples

    def _blamed(self, error: Exception, samples: Sequence[Sample]) -> UserError:
        row = f"a batch that starts with {samples[0]}" if samples[1:] else str(samples[0])
        frames = traceback.extract_tb(error.__traceback__)
        frame = next((frame for frame in frames if frame.filename != __file__), None)
        place = f" at {frame.filename}, line {frame.lineno}," if frame else ""
        return UserError(f"The reward {self._reference} raised {error!r:.200}{place} for {row}.")

    def _score(self, value: Any, sample: Sample, log: Callable[..., Any]) -> float | None:
        if self._is_verls and isinstance(value, Mapping) and "score" in value:
            for key, extra in value.items():
                if key != "score" and isinstance(extra, Real) and math.isfinite(extra):
                    log(f"rewards/{self._name}/{key}", float(extra))
            value = value["score"]
        if value is None:
            return None
        try:
            number = float(value) if hasattr(value, "__float__") else math.inf
        except (TypeError, ValueError, RuntimeError):  # An array of several numbers.
            number = math.inf
        if math.isinf(number):
            raise UserError(
                f"The reward {self._reference} gave {value!r:.40} for {sample}. Give a finite "
                "number, or None."
            )
        return None if math.isnan(number) else number


def check_ground_truth(reference: str, problems: Iterable[Problem]) -> None:
    """Check that a reward in verl's form has the ground truth that it asks for."""
    taken = inspect.signature(load_function(reference, "reward")).parameters.keys()
    needs_truth = taken >= {"solution_str", "ground_truth"} or taken >= {
        "solution_strs",
        "ground_truths",
    }
    if needs_truth and all(_ground_truth(problem.fields) is None for problem in problems):
        raise UserError(
            f"The reward {reference} takes a ground truth, and no row has one. Give it as "
            "`reward_model.ground_truth`, `ground_truth` or `answer`."
        )


def finished(started: Mapping[str, Any]) -> dict[str, Any]:
    """What each reward gave. Async ones run together, on one loop for the whole run, as in TRL."""
    waiting = {name: result for name, result in started.items() if inspect.isawaitable(result)}
    results = on_lasting_loop(_all_of(waiting.values())) if waiting else []
    return {**started, **dict(zip(waiting, results, strict=True))}


async def _all_of(calls: Iterable[Awaitable[Any]]) -> list[Any]:
    return await asyncio.gather(*calls)


def _makes_a_reward(function: Callable[..., Any]) -> bool:
    """Whether it is a factory, as TRL's `get_soft_overlong_punishment` is, needing only `args`."""
    parameters = inspect.signature(function).parameters
    if inspect.isclass(getattr(function, "func", function)):
        return True
    takes_rollouts = parameters.keys() & {"completions", "solution_str", "solution_strs"}
    needs_more = any(taken.default is taken.empty for taken in parameters.values())
    return not (takes_rollouts or needs_more)


def _takes_any(parameters: Mapping[str, inspect.Parameter]) -> bool:
    return any(taken.kind is taken.VAR_KEYWORD for taken in parameters.values())


def _verl_arguments(sample: Sample) -> dict[str, Any]:
    row = sample.problem.fields
    return {
        "data_source": row.get("data_source", sample.problem.benchmark),
        "solution_str": sample.text,
        "ground_truth": _ground_truth(row),
        "extra_info": _extra_info(sample),
    }


def _extra_info(sample: Sample) -> Any:
    info = sample.problem.fields.get("extra_info") or {}
    return info | dict(sample.columns) if isinstance(info, dict) else info


def _ground_truth(row: Mapping[str, Any]) -> Any:
    if isinstance(reward_model := row.get("reward_model"), Mapping):
        return reward_model.get("ground_truth")
    return row.get("ground_truth", row.get("answer"))
