"""An exact Countdown solver, and the difficulty that it measures."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import combinations
from typing import Literal

from sotlab.tasks.arithmetic import OPERATORS

Difficulty = Literal["easy", "medium", "hard"]
MOST_NUMBERS = 5
_SIGNS: dict[Difficulty, str] = {"easy": "+-", "medium": "+-*", "hard": "+-*/"}
_Numbers = tuple[int, ...]


def difficulty(nums: Sequence[int], target: int) -> Difficulty | None:
    """A puzzle's difficulty: easy needs only + and -, medium *, and hard /. None if it has no
    solution."""
    return next((name for name, signs in _SIGNS.items() if solve(nums, target, signs)), None)


def solve(nums: Sequence[int], target: int, signs: str = "+-*/") -> str | None:
    """An expression that uses each of two or more numbers once, if there is one."""
    for left, right in _splits(tuple(sorted(nums))):
        rights = _values(right, signs)
        for a, text in _values(left, signs).items():
            for sign in signs:
                for b in _partners(a, sign, target, rights):
                    if b in rights and (b or sign != "/") and OPERATORS[sign](a, b) == target:
                        return f"{text} {sign} {rights[b]}"
    return None


def _partners(a: Fraction, sign: str, target: int, rights: dict[Fraction, str]) -> list[Fraction]:
    """What `b` could be in `a sign b = target`. Looking it up spares trying every pair."""
    if sign in "+-":
        return [target - a if sign == "+" else a - target]
    if not a or not target:
        return list(rights)
    return [target / a if sign == "*" else a / target]


@lru_cache(maxsize=4096)
def _values(nums: _Numbers, signs: str) -> dict[Fraction, str]:
    """Every value that uses each number once, with one expression for it."""
    if len(nums) == 1:
        return {Fraction(nums[0]): str(nums[0])}
    return {
        OPERATORS[sign](a, b): f"({first} {sign} {second})"
        for left, right in _splits(nums)
        for a, first in _values(left, signs).items()
        for b, second in _values(right, signs).items()
        for sign in signs
        if b or sign != "/"
    }


def _splits(nums: _Numbers) -> Iterator[tuple[_Numbers, _Numbers]]:
    """Every way to deal the numbers to a left and a right operand."""
    for size in range(1, len(nums)):
        for chosen in combinations(range(len(nums)), size):
            rest = tuple(number for place, number in enumerate(nums) if place not in chosen)
            yield tuple(nums[place] for place in chosen), rest
