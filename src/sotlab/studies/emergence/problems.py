"""Training and held-out problems, with none in both."""

import json
import logging
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from sotlab.errors import UserError
from sotlab.plan.downloads import problem_downloads
from sotlab.plan.plan import Plan
from sotlab.plan.problems import organism_problems
from sotlab.runs.hashing import derive_seed
from sotlab.runs.stages import Download
from sotlab.studies.emergence.config import EmergenceConfig, TaskConfig
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig, every_problem, puzzle_problem
from sotlab.tasks.countdown import Puzzle, PuzzleConfig, generate
from sotlab.training import searches

log = logging.getLogger(__name__)


def read(plan: Plan, part: str) -> list[Problem]:
    table = plan.read("problems")
    rows = table[table["split"] == part].drop(columns="split")
    return [Problem(**row) for row in rows.to_dict("records")]


def instructed(problem: Problem, config: EmergenceConfig) -> Problem:
    if config.is_organism or problem.trl_prompt or not config.instruction:
        return problem
    return replace(problem, question=f"{problem.question}\n\n{config.instruction}")


def family(problem: Problem) -> str:
    """Problems of one family stay on one side. For Countdown: the same numbers, in any order."""
    if problem.grader == "countdown":
        return str(sorted(json.loads(problem.instance)["nums"]))
    return " ".join(problem.question.lower().split())


def split(task: TaskConfig, seed: int) -> tuple[list[Problem], list[Problem]]:
    """The held-out problems come first in the seed's order, so `train` does not change them."""
    if task.name == "organism":
        train, test = (organism_problems(pool, seed) for pool in searches.split_numbers(seed))
        if len(test) < task.test:
            raise UserError(f"task.test is {task.test}, and the organism has only {len(test)}.")
        return train[: task.train], test[: task.test]
    found = _every_problem(task, seed)
    test = found[: task.test]
    train = outside(test, found)[: task.train]
    if not train:
        raise UserError(
            f"{task.source or task.name} has {len(found)} problems, and none is left to train on "
            f"once {task.test} are held out. Lower task.test."
        )
    if len(train) < task.train:
        log.info("%s has %d problems to train on.", task.source or task.name, len(train))
    for problem in chain(test, train):
        if problem.grader:
            problem.grade("")  # A bad instance fails now, and not hours into training.
    return train, test


def held_out(task: TaskConfig, seed: int) -> list[Problem]:
    """Those of `split`, where none need be left to train on."""
    is_own = task.name == "organism"
    return split(task, seed)[1] if is_own else _every_problem(task, seed)[: task.test]


def _every_problem(task: TaskConfig, seed: int) -> list[Problem]:
    assert task.name != "organism"
    if task.name == "countdown" and not task.source:
        return [puzzle_problem(puzzle) for puzzle in _generated(task, seed)]
    named = task.model_dump(include={"source", "split", "revision", "grader"})
    source = BenchmarkConfig(count=task.train + task.test, **named)  # Sums are generated.
    return every_problem(task.name, source, seed)


def outside(test: Iterable[Problem], problems: Iterable[Problem]) -> list[Problem]:
    families = set(map(family, test))
    return [problem for problem in problems if family(problem) not in families]


def _generated(task: TaskConfig, seed: int) -> list[Puzzle]:
    sizes = dict.fromkeys(task.numbers)
    shared = {
        "count": -(-(task.train + task.test) // len(sizes)),
        "largest": task.largest,
        "largest_target": task.largest,
        "difficulty": task.difficulty,
    }
    configs = [PuzzleConfig.model_validate(shared | {"numbers": size}) for size in sizes]
    by_size = [generate(own, derive_seed(seed, own.numbers)) for own in configs]
    return list(chain.from_iterable(zip(*by_size, strict=True)))


def downloads(task: TaskConfig | None) -> list[Download]:
    if task is None or task.name == "organism":
        return []
    source = BenchmarkConfig(**task.model_dump(include={"source", "split", "revision"}))
    return problem_downloads({task.name: source})
