"""Countdown: reach a target with + - * /, using every given number exactly once."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from importlib.resources import files
from itertools import permutations
from math import comb
from typing import Annotated

from pydantic import Field

from sotlab.errors import UserError
from sotlab.runs.hashing import derive_seed
from sotlab.runs.settings import Role, Settings
from sotlab.tasks.answers import final_expression
from sotlab.tasks.arithmetic import OPERATORS, BadExpression, evaluate
from sotlab.tasks.grade import Grade
from sotlab.text.reasoning import split_reasoning


@dataclass(frozen=True)
class Puzzle:
    nums: tuple[int, ...]
    target: int

    @property
    def id(self) -> str:
        return f"{','.join(map(str, self.nums))}={self.target}"

    @property
    def question(self) -> str:
        template = files(__package__).joinpath("countdown.txt").read_text().strip()
        return template.format(nums=", ".join(map(str, self.nums)), target=self.target)


class PuzzleConfig(Settings):
    count: int = Field(24, ge=1)
    """How many puzzles. Raising it keeps the earlier ones."""
    numbers: Annotated[int, Role.FIXED] = Field(3, ge=2, le=5)
    """How many numbers a puzzle has."""
    largest: Annotated[int, Role.FIXED] = Field(20, ge=2, le=1000)
    """The largest number."""
    largest_target: Annotated[int, Role.FIXED] = Field(100, ge=1)
    """The largest target."""


def grade(puzzle: Puzzle, response: str) -> Grade:
    split = split_reasoning(response)
    expression = final_expression(split.answer)
    if expression is None:
        cause = "the think block never closes" if split.unclosed else "no expression"
        return Grade(False, 0, f"no answer found: {cause}")
    try:
        found = evaluate(expression)
    except BadExpression as error:
        return Grade(False, 0, f"cannot read {expression[:80]!r}: {error}")
    if sorted(found.numbers) != sorted(puzzle.nums):
        return Grade(False, 0, f"uses {sorted(found.numbers)}, not {sorted(puzzle.nums)} once each")
    if found.value != puzzle.target:
        return Grade(True, 0, f"equals {found.value}, not {puzzle.target}")
    return Grade(True, 1, "correct")


def solutions(nums: Sequence[int]) -> dict[Fraction, str]:
    """Every value that the numbers can reach, with one expression for it."""
    return dict(_combine([(Fraction(number), str(number)) for number in nums]))


def _combine(terms: list[tuple[Fraction, str]]) -> Iterator[tuple[Fraction, str]]:
    if len(terms) == 1:
        yield terms[0]
    for i, j in permutations(range(len(terms)), 2):
        (a, left), (b, right) = terms[i], terms[j]
        rest = [term for k, term in enumerate(terms) if k not in (i, j)]
        for sign, operate in OPERATORS.items():
            if not (sign in "+*" and i > j) and not (sign == "/" and b == 0):
                yield from _combine([*rest, (operate(a, b), f"({left} {sign} {right})")])


def generate(config: PuzzleConfig, seed: int) -> list[Puzzle]:
    """Solvable puzzles. No two have the same numbers, in any order."""
    rng = random.Random(derive_seed("countdown", seed))
    possible = comb(config.largest + config.numbers - 1, config.numbers)
    puzzles: list[Puzzle] = []
    seen: set[tuple[int, ...]] = set()
    while len(puzzles) < config.count:
        if len(seen) == possible or config.count > possible:
            raise UserError(
                f"puzzles.count is {config.count}, but too few puzzles have {config.numbers} "
                f"numbers up to {config.largest}. Raise puzzles.largest or puzzles.numbers."
            )
        nums = tuple(rng.randint(1, config.largest) for _ in range(config.numbers))
        if (unordered := tuple(sorted(nums))) not in seen:
            seen.add(unordered)
            whole = (int(value) for value in solutions(nums) if value.denominator == 1)
            if targets := sorted(value for value in whole if 1 <= value <= config.largest_target):
                puzzles.append(Puzzle(nums, rng.choice(targets)))
    return puzzles
