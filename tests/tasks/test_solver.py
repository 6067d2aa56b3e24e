from fractions import Fraction
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sotlab.errors import UserError
from sotlab.tasks.countdown import Puzzle, PuzzleConfig, generate, grade
from sotlab.tasks.solver import difficulty, solve


def reachable(values):
    """By brute force: combine any two, until one is left."""
    if len(values) == 1:
        return set(values)
    found = set()
    for i, j in permutations(range(len(values)), 2):
        a, b = values[i], values[j]
        rest = [v for k, v in enumerate(values) if k not in (i, j)]
        for value in [a + b, a - b, a * b, *([a / b] if b else [])]:
            found |= reachable([*rest, value])
    return found


@given(st.lists(st.integers(0, 9), min_size=2, max_size=3), st.integers(0, 20))
def test_the_solver_agrees_with_brute_force_and_with_the_grader(nums, target):
    solution = solve(nums, target)
    assert (solution is not None) == (target in reachable(list(map(Fraction, nums))))
    if solution:
        assert grade(Puzzle(tuple(nums), target), solution).score == 1


def test_difficulty_is_the_signs_that_a_puzzle_cannot_do_without():
    assert difficulty([20, 87, 91], 24) == "easy"
    assert difficulty([3, 5, 7], 22) == "medium"
    assert difficulty([3, 3, 8, 8], 24) == "hard"  # 8 / (3 - 8 / 3)
    assert difficulty([1, 1, 1], 50) is None


@pytest.mark.parametrize("level", ["easy", "medium", "hard"])
def test_generated_puzzles_have_the_difficulty_asked_for(level):
    puzzles = generate(PuzzleConfig(count=12, numbers=4, difficulty=level), 0)
    assert {difficulty(puzzle.nums, puzzle.target) for puzzle in puzzles} == {level}


def test_a_difficulty_that_the_numbers_cannot_give_is_refused():
    with pytest.raises(UserError, match="too few hard puzzles"):
        generate(PuzzleConfig(count=3, numbers=2, largest=2, difficulty="hard"), 0)
