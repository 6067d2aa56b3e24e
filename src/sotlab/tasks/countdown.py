"""Countdown: reach a target with + - * /, using every given number exactly once."""

import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from importlib.resources import files
from math import comb
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sotlab.errors import UserError
from sotlab.runs.hashing import derive_seed
from sotlab.runs.settings import Role, Settings
from sotlab.tasks.arithmetic import OPERATORS, BadExpression, evaluate
from sotlab.tasks.expressions import final_expression
from sotlab.tasks.grade import Grade, no_answer
from sotlab.tasks.solver import MOST_NUMBERS, Difficulty, difficulty
from sotlab.text.reasoning import split_reasoning

_TRIES = 100  # Random expressions for one set of numbers.
_MOST_MISSES = 2000  # Sets in a row with no target of the wanted difficulty, before giving up.


@dataclass(frozen=True)
class Puzzle:
    """Numbers, and the target to reach with them."""

    nums: tuple[int, ...]
    target: int

    @property
    def id(self) -> str:
        return f"{','.join(map(str, self.nums))}={self.target}"

    @property
    def question(self) -> str:
        return _template().format(nums=", ".join(map(str, self.nums)), target=self.target)


@cache
def _template() -> str:
    return files(__package__).joinpath("countdown.txt").read_text().strip()


class PuzzleConfig(Settings):
    """Which Countdown puzzles to generate."""

    count: int = Field(24, ge=1)
    """The number of Countdown puzzles. Raising it keeps the earlier ones."""
    numbers: Annotated[int, Role.FIXED] = Field(3, ge=2, le=8)
    """How many numbers a puzzle has."""
    largest: Annotated[int, Role.FIXED] = Field(20, ge=2, le=1000)
    """The largest number in a puzzle."""
    largest_target: Annotated[int, Role.FIXED] = Field(100, ge=1)
    """The largest target of a puzzle."""
    difficulty: Annotated[Literal["any"] | Difficulty, Role.FIXED] = "any"
    """The difficulty, as the solver finds it. `easy` needs only + and -, `medium` needs *, and
    `hard` needs /."""

    @model_validator(mode="after")
    def _solvable_in_time(self) -> Self:
        if self.difficulty != "any" and self.numbers > MOST_NUMBERS:
            raise ValueError(f"a difficulty can be set for up to {MOST_NUMBERS} numbers")
        return self


def grade(puzzle: Puzzle, response: str) -> Grade:
    """1 if the reply's last expression reaches the target. It is valid if it uses each number
    once."""
    split = split_reasoning(response)
    expression = final_expression(split.answer)
    if expression is None:
        return no_answer(split, "no expression")
    try:
        evaluation = evaluate(expression)
    except BadExpression as error:
        return Grade(False, 0, f"cannot read {expression[:80]!r}: {error}")
    if sorted(evaluation.numbers) != sorted(puzzle.nums):
        return Grade(
            False, 0, f"uses {sorted(evaluation.numbers)}, not {sorted(puzzle.nums)} once each"
        )
    if evaluation.value != puzzle.target:
        return Grade(
            True, 0, f"equals {evaluation.value}, not {puzzle.target}", str(evaluation.value)
        )
    return Grade(True, 1, "correct", str(evaluation.value))


def generate(config: PuzzleConfig, seed: int) -> list[Puzzle]:
    """Solvable puzzles. No two have the same numbers, in any order."""
    rng = random.Random(derive_seed("countdown", seed))
    # The number of multisets of that size.
    possible = comb(config.largest + config.numbers - 1, config.numbers)
    puzzles: list[Puzzle] = []
    seen: set[tuple[int, ...]] = set()
    misses = 0
    while len(puzzles) < config.count:
        hopeless = config.difficulty != "any" and misses > _MOST_MISSES
        if len(seen) == possible or config.count > possible or hopeless:
            kind = "puzzles" if config.difficulty == "any" else f"{config.difficulty} puzzles"
            raise UserError(
                f"{config.count} puzzles are asked for, but too few {kind} have {config.numbers} "
                f"numbers up to {config.largest}. Raise `largest` or `numbers`."
            )
        nums = tuple(rng.randint(1, config.largest) for _ in range(config.numbers))
        if (unordered := tuple(sorted(nums))) not in seen:
            seen.add(unordered)
            misses += 1
            if target := _reachable_target(nums, config, rng):
                puzzles.append(Puzzle(nums, target))
                misses = 0
    return puzzles


def _reachable_target(nums: Sequence[int], config: PuzzleConfig, rng: random.Random) -> int | None:
    """The value of a random expression in the numbers, so the puzzle has a solution."""
    rated = cache(lambda target: difficulty(nums, target))
    for _ in range(_TRIES):
        terms = [Fraction(number) for number in nums]
        with suppress(ZeroDivisionError):
            while len(terms) > 1:
                rng.shuffle(terms)
                terms.append(OPERATORS[rng.choice("+-*/")](terms.pop(), terms.pop()))
            in_range = terms[0].denominator == 1 and 1 <= terms[0] <= config.largest_target
            if in_range and (config.difficulty == "any" or config.difficulty == rated(terms[0])):
                return int(terms[0])
    return None
