"""Training and held-out problems, with none in both."""

import logging
import math
from collections import defaultdict
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

from sotlab import Items, Plan
from sotlab.errors import UserError
from sotlab.runs.hashing import derive_seed
from sotlab.runs.stages import Download
from sotlab.studies.emergence.config import EmergenceConfig, TaskConfig
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.benchmarks.sampling import (
    BenchmarkConfig,
    ProblemSource,
    every_problem,
    puzzle_problem,
)
from sotlab.tasks.countdown import Puzzle, PuzzleConfig, generate
from sotlab.training.launch import check_software
from sotlab.training.reward import check_rewards
from sotlab.training.stored_organism import organism_problems

log = logging.getLogger(__name__)


def add_problems(config: EmergenceConfig, plan: Plan) -> tuple[Items, Items]:
    """Declare the stage that splits the task. Returns the training and the held-out problems."""
    task = config.task

    def work() -> list[dict[str, Any]]:
        check_software(config.hardware, config.trackers)  # Before a teacher is paid for.
        train, test = split(task, config.seed)
        check_rewards(config.rl, train + test)
        parts = (("train", train), ("test", test))
        return [asdict(problem) | {"split": name} for name, part in parts for problem in part]

    def as_posed(part: str, most: int) -> Items:
        return Items(lambda: [instructed(problem, config) for problem in read(plan, part)], most)

    about = f"{task.name}: up to {task.train:,} problems to train on, and {task.test:,} held out"
    plan.stage("problems", work, about=about, downloads=downloads(task, plan))
    return as_posed("train", task.train), as_posed("test", task.test)


def read(plan: Plan, part: str) -> list[Problem]:
    """The stored problems of `train` or `test`, without the instruction."""
    table = plan.table("problems").read()
    rows = table[table["split"] == part].drop(columns="split")
    return [Problem(**row) for row in rows.to_dict("records")]


def instructed(problem: Problem, config: EmergenceConfig) -> Problem:
    """The problem as the policy is given it."""
    if config.is_organism or problem.trl_prompt or not config.instruction:
        return problem
    return replace(problem, question=f"{problem.question}\n\n{config.instruction}")


def family(problem: Problem) -> str:
    """What a problem asks, whatever its system message. For Countdown, its numbers in any order."""
    if problem.grader == "countdown":
        return str(sorted(problem.fields["nums"]))
    prompt = problem.trl_prompt
    if prompt and (question := problem.fields.get("question")):
        return _plain(str(question))
    if isinstance(prompt, list):
        return _plain(" ".join(turn["content"] for turn in prompt if turn["role"] != "system"))
    return _plain(problem.question)


def _wording(problem: Problem) -> str:
    """All that the model is shown of a problem. One that is held out is never trained on."""
    if problem.grader == "countdown":
        return family(problem)
    if isinstance(prompt := problem.trl_prompt, list):
        return _plain(" ".join(turn["content"] for turn in prompt))
    return _plain(problem.question)


def _plain(text: str) -> str:
    return " ".join(text.lower().split())


def split(task: TaskConfig, seed: int) -> tuple[list[Problem], list[Problem]]:
    """The training problems and the held-out ones, which `task.train` does not change."""
    if task.name == "organism":
        train, test = (organism_problems(seed, is_held_out) for is_held_out in (False, True))
        if len(test) < task.test:
            raise UserError(f"task.test is {task.test}, and the organism has only {len(test)}.")
        return train[: task.train], test[: task.test]
    candidates = _every_problem(task, seed)
    test = _to_hold_out(candidates, task)
    held_out_wordings = set(map(_wording, test))
    rest = [problem for problem in candidates if _wording(problem) not in held_out_wordings]
    train = rest[: task.train]
    if not train:
        fix = "Lower task.test."
        if len(candidates) > 1 and len(held_out_wordings) == 1:
            fix = "They all ask the same: give different prompts."
        raise UserError(
            f"{task.source or task.name} has {len(candidates)} problems, and none is left to train "
            f"on once {task.test} are held out. {fix}"
        )
    if twins := len(candidates) - len(test) - len(rest):
        log.info("%d problems ask the same as a held-out one, and are not trained on.", twins)
    if len(train) < task.train:
        log.info("%s has %d problems to train on.", task.source or task.name, len(train))
    for problem in chain(test, train):
        if problem.grader:
            problem.grade("")  # A bad instance fails now, and not hours into training.
    return train, test


def held_out(task: TaskConfig, seed: int) -> list[Problem]:
    """The held-out problems of `split`, where none need be left to train on."""
    if task.name == "organism":
        return split(task, seed)[1]
    return _to_hold_out(_every_problem(task, seed), task)


def _to_hold_out(candidates: list[Problem], task: TaskConfig) -> list[Problem]:
    """The first `task.test` problems. A user's rows that ask the same go together if they fit."""
    if task.name != "own" or any(problem.grader == "countdown" for problem in candidates):
        return candidates[: task.test]
    chosen: dict[str, Problem] = {}
    # Whole families first. What room is left goes to ever smaller groups.
    for key in (family, _wording, lambda problem: problem.id):
        groups = defaultdict(list)
        for problem in candidates:
            if problem.id not in chosen:
                groups[key(problem)].append(problem)
        for group in groups.values():
            if len(chosen) + len(group) <= task.test:
                chosen |= {problem.id: problem for problem in group}
        if len(chosen) == task.test:
            break
    return list(chosen.values())


def _every_problem(task: TaskConfig, seed: int) -> list[Problem]:
    assert task.name != "organism"
    if task.is_generated_countdown:
        return [puzzle_problem(puzzle) for puzzle in _generated(task, seed)]
    return every_problem(task.name, _benchmark(task), seed)


def _benchmark(task: TaskConfig) -> BenchmarkConfig:
    source = task.model_dump(include=set(ProblemSource.model_fields))
    return BenchmarkConfig(count=task.train + task.test, **source)  # Sums are generated.


def _generated(task: TaskConfig, seed: int) -> list[Puzzle]:
    """Countdown puzzles, in which the sizes take turns."""
    sizes = dict.fromkeys(task.numbers)
    shared = {
        "count": math.ceil((task.train + task.test) / len(sizes)),
        "largest": task.largest,
        "largest_target": task.largest,
        "difficulty": task.difficulty,
    }
    configs = [PuzzleConfig.model_validate(shared | {"numbers": size}) for size in sizes]
    by_size = [generate(config, derive_seed(seed, config.numbers)) for config in configs]
    return list(chain.from_iterable(zip(*by_size, strict=True)))


def downloads(task: TaskConfig | None, plan: Plan) -> tuple[Download, ...]:
    """What the task takes from the hub."""
    if task is None or task.name == "organism":
        return ()
    source = BenchmarkConfig(**task.model_dump(include={"source", "split", "revision"}))
    return plan.problems({task.name: source}).downloads
