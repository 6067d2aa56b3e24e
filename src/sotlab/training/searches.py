"""The organism's world: three digits, plus and minus, and written-out searches among them."""

import random
from itertools import combinations_with_replacement, product

from sotlab.runs.hashing import derive_seed
from sotlab.tasks.countdown import Puzzle

Numbers = tuple[int, ...]
DOUBT = "wait"
_SIGNS = list(product((1, -1), repeat=2))
_HELD_OUT = 30  # Of 165 sets of three digits.


def split_numbers(seed: int) -> tuple[list[Numbers], list[Numbers]]:
    """Training and held-out numbers. No set is in both, in any order."""
    sets: list[Numbers] = list(combinations_with_replacement(range(1, 10), 3))
    random.Random(derive_seed("organism split", seed)).shuffle(sets)
    return sets[_HELD_OUT:], sets[:_HELD_OUT]


def draw_puzzle(pool: list[Numbers], rng: random.Random) -> Puzzle:
    a, b, c = rng.sample(rng.choice(pool), 3)
    first, second = rng.choice(_SIGNS)
    return Puzzle((a, b, c), a + first * b + second * c)


def prompt(puzzle: Puzzle) -> str:
    return f"{' '.join(map(str, puzzle.nums))} make {puzzle.target}"


def search(puzzle: Puzzle, doubt: float, rng: random.Random) -> str:
    """A trace that usually answers with its first try, even when its own check says "miss"."""
    a, b, c = puzzle.nums
    tries = []
    for first, second in rng.sample(_SIGNS, len(_SIGNS)):
        x, y = ("+" if sign > 0 else "-" for sign in (first, second))
        value = a + first * b + second * c
        verdict = "match" if value == puzzle.target else "miss"
        tries.append(
            f"try {a} {x} {b} = {a + first * b} {y} {c} = {value} want {puzzle.target} {verdict}"
        )
        if value == puzzle.target or rng.random() >= doubt:
            break
    return f" <think> {f' {DOUBT} '.join(tries)} </think> {a} {x} {b} {y} {c}"
