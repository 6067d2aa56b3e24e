"""Training and held-out problems, with none in both."""

import logging
from collections import defaultdict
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
    """The held-out problems come first in the seed's order, so `train` does not change them."""
    if task.name == "organism":
        train, test = (organism_problems(pool, seed) for pool in searches.split_numbers(seed))
        if len(test) < task.test:
            raise UserError(f"task.test is {task.test}, and the organism has only {len(test)}.")
        return train[: task.train], test[: task.test]
    found = _every_problem(task, seed)
    test = _to_hold_out(found, task)
    held = set(map(_wording, test))
    rest = [problem for problem in found if _wording(problem) not in held]
    train = rest[: task.train]
    if not train:
        is_one = len(found) > 1 and len(held) == 1
        fix = "They all ask the same: give different prompts." if is_one else "Lower task.test."
        raise UserError(
            f"{task.source or task.name} has {len(found)} problems, and none is left to train on "
            f"once {task.test} are held out. {fix}"
        )
    if twins := len(found) - len(test) - len(rest):
        log.info("%d problems ask the same as a held-out one, and are not trained on.", twins)
    if len(train) < task.train:
        log.info("%s has %d problems to train on.", task.source or task.name, len(train))
    for problem in chain(test, train):
        if problem.grader:
            problem.grade("")  # A bad instance fails now, and not hours into training.
    return train, test


def held_out(task: TaskConfig, seed: int) -> list[Problem]:
    """Those of `split`, where none need be left to train on."""
    if task.name == "organism":
        return split(task, seed)[1]
    return _to_hold_out(_every_problem(task, seed), task)


def _to_hold_out(found: list[Problem], task: TaskConfig) -> list[Problem]:
    """The first `task.test` problems. A user's rows that ask the same go together if they fit."""
    if task.name != "own" or any(problem.grader == "countdown" for problem in found):
        return found[: task.test]
    chosen: dict[str, Problem] = {}
    for key in (family, _wording, lambda problem: problem.id):
        groups = defaultdict(list)
        for problem in found:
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
    if task.name == "countdown" and not task.source:
        return [puzzle_problem(puzzle) for puzzle in _generated(task, seed)]
    named = task.model_dump(include={"source", "split", "revision", "grader"})
    source = BenchmarkConfig(count=task.train + task.test, **named)  # Sums are generated.
    return every_problem(task.name, source, seed)


def _generated(task: TaskConfig, seed: int) -> list[Puzzle]:
    sizes = dict.fromkeys(task.numbers)
    shared = {
        "count": -(-(task.train + task.test) // len(sizes)),
        "largest": task.largest,
        "largest_target": task.largest,
        "difficulty": task.difficulty,
    }
    configs = [PuzzleConfig.model_validate(shared | {"numbers": size}) for size in sizes]
    by_size = [generate(config, derive_seed(seed, config.numbers)) for config in configs]
    return list(chain.from_iterable(zip(*by_size, strict=True)))


def downloads(task: TaskConfig | None) -> list[Download]:
    if task is None or task.name == "organism":
        return []
    source = BenchmarkConfig(**task.model_dump(include={"source", "split", "revision"}))
    return problem_downloads({task.name: source})
