"""A seeded sample of each subtask."""

import json
import logging
import random
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

from pydantic import PositiveInt

from sotlab.errors import UserError, suggest
from sotlab.runs.hashing import derive_seed
from sotlab.runs.settings import Settings
from sotlab.tasks.benchmarks.formats import FORMATS, WHOLE, BenchmarkName
from sotlab.tasks.benchmarks.problem import Posed, Problem
from sotlab.tasks.benchmarks.sources import subtask_rows
from sotlab.tasks.benchmarks.user_rows import as_one_question
from sotlab.tasks.countdown import Puzzle, PuzzleConfig, generate
from sotlab.tasks.graders import check_task
from sotlab.text.rows import Row

log = logging.getLogger(__name__)


class ProblemSource(Settings):
    """Where a benchmark's problems come from, and how they are graded."""

    source: str | None = None
    """A hub id, file, folder or pattern of files. The default is the benchmark's usual hub id, but
    `countdown` and `sums` are generated."""
    split: str | None = None
    """The split of a hub dataset, by default the usual one for tests."""
    revision: str | None = None
    """A branch, tag or commit of the hub dataset."""
    grader: str | None = None
    """A grader's name or `file.py:function`, in place of each problem's own."""


class BenchmarkConfig(ProblemSource):
    """Which problems to take from a benchmark."""

    count: PositiveInt | dict[str, PositiveInt] = 20
    """The number of problems from every subtask, or a number for each subtask that you name.
    Raising it keeps the earlier problems."""


def most_problems(configs: Mapping[BenchmarkName, BenchmarkConfig]) -> int:
    """An upper bound on the number of problems, which needs no download."""
    return sum(
        sum(count.values()) if isinstance(count, dict) else count * len(FORMATS[name].subtasks)
        for name, count in ((name, config.count) for name, config in configs.items())
    )


def every_problem(name: BenchmarkName, config: BenchmarkConfig, seed: int) -> list[Problem]:
    """The problems of all subtasks together, in the seed's order."""
    problems = {
        key: problem
        for subtask in _by_subtask(name, config, seed).values()
        for key, problem in subtask.items()
    }
    return sorted(problems.values(), key=lambda problem: derive_seed(seed, problem.id))


def load_problems(name: BenchmarkName, config: BenchmarkConfig, seed: int) -> list[Problem]:
    """A seeded sample of each subtask, for a study that asks one question at a time."""
    by_subtask = _by_subtask(name, config, seed, one_question=True)
    source = config.source or FORMATS[name].hub
    counts = (
        dict.fromkeys(by_subtask, config.count) if isinstance(config.count, int) else config.count
    )
    chosen: dict[str, Problem] = {}
    for subtask, count in counts.items():
        if subtask not in by_subtask:
            raise UserError(
                f"problems.{name}: no subtask {subtask!r}. {suggest(subtask, by_subtask)}"
            )
        # GPQA's subtasks are nested, and a question asked twice would count as two problems.
        fresh = [key for key in by_subtask[subtask] if key not in chosen]
        if source:  # Generated problems are in seeded order already, and their pool grows.
            fresh.sort(key=lambda key: derive_seed(seed, key))
        if len(fresh) < count:
            log.warning("%s/%s has %d distinct problems, not %d.", name, subtask, len(fresh), count)
        chosen |= {key: by_subtask[subtask][key] for key in fresh[:count]}
    for problem in chosen.values():
        is_chat = isinstance(problem.trl_prompt, list) and len(problem.trl_prompt) > 1
        if is_chat and not problem.fields.get("question"):
            raise UserError(
                f"problems.{name}: the prompt that ends in {problem.question!r:.60} has several "
                "messages, and this study asks one question. Give a `question`."
            )
        if problem.grader:
            problem.grade("")  # A bad instance fails now, and not after its replies are paid for.
    return list(chosen.values())


def _by_subtask(
    name: BenchmarkName, config: BenchmarkConfig, seed: int, one_question: bool = False
) -> dict[str, dict[str, Problem]]:
    """Every distinct problem of a benchmark, by subtask and id."""
    if config.grader:
        check_task(config.grader, f"problems.{name}.grader: ")
    named = config.count if isinstance(config.count, dict) else None
    source = config.source or FORMATS[name].hub
    if source is None and name not in _GENERATORS:
        raise UserError(f"The problems {name!r} need a `source`: a file or a hub id.")
    if source is None:
        rows: Iterable[tuple[str, Row]] = _GENERATORS[name](most_problems({name: config}), seed)
    else:
        rows = subtask_rows(FORMATS[name], source, config.split, config.revision, named)
    by_subtask: dict[str, dict[str, Problem]] = defaultdict(dict)
    for subtask, row in rows:
        if config.grader and name == "own":
            row = replace(row, fields=row.fields | {"grader": config.grader})
        posed = FORMATS[name].pose(row, seed)
        posed = replace(posed, grader=config.grader or posed.grader)
        if one_question and name == "own":
            posed = as_one_question(posed)
        _add(by_subtask[subtask], name, subtask, posed)
    if not by_subtask:
        raise UserError(f"problems.{name}: {source} holds no rows.")
    return by_subtask


def _add(problems: dict[str, Problem], name: BenchmarkName, subtask: str, posed: Posed) -> None:
    """Add a row's problem unless it is a repeat. One whose id is taken is named by more of it."""
    with_options = posed.question + str(posed.instance.get("options"))
    with_all = posed.question + json.dumps(posed.instance, sort_keys=True)
    first = problems.get(Problem.of(name, subtask, posed).id)
    has_other_options = first and first.fields.get("options") != posed.instance.get("options")
    for identity in (posed.identity, with_options if has_other_options else with_all, with_all):
        problem = Problem.of(name, subtask, replace(posed, identity=identity))
        holder = problems.setdefault(problem.id, problem)
        if holder is problem or _substance(holder) == _substance(problem):
            return


def _substance(problem: Problem) -> Any:
    """What must be equal in two rows with one question, if they are to be one problem."""
    fields = problem.fields
    if problem.benchmark == "countdown":
        return sorted(fields["nums"])
    if problem.benchmark != "own" and "options" in fields:  # In whatever order they stand.
        return fields["options"][ord(fields["answer"]) - ord("A")]
    return json.dumps(fields, sort_keys=True)


def puzzle_problem(puzzle: Puzzle) -> Problem:
    return Problem.of("countdown", WHOLE, FORMATS["countdown"].pose(_as_row(puzzle), 0))


def _puzzles(count: int, seed: int) -> list[tuple[str, Row]]:
    return [
        (WHOLE, _as_row(puzzle)) for puzzle in generate(PuzzleConfig(count=count, largest=50), seed)
    ]


def _as_row(puzzle: Puzzle) -> Row:
    return Row(asdict(puzzle) | {"nums": list(puzzle.nums)}, puzzle.id)


def _sums(count: int, seed: int) -> list[tuple[str, Row]]:
    """Multiple choice that needs no download."""
    rng, rows = random.Random(derive_seed("sums", seed)), []
    for number in range(2 * count):  # A few repeat.
        a, b = (rng.randint(2, 20 + number) for _ in range(2))
        options = rng.sample(
            [a + b, *(a + b + off for off in rng.sample([-3, -2, -1, 1, 2, 3], 3))], 4
        )
        fields = {"question": f"What is {a} + {b}?", "options": options}
        rows.append(
            (WHOLE, Row(fields | {"answer": "ABCD"[options.index(a + b)]}, f"sum {number}"))
        )
    return rows


_GENERATORS = {"countdown": _puzzles, "sums": _sums}
