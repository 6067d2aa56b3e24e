"""The organism's world: three digits, plus and minus, and written-out searches among them."""

import random
from itertools import combinations_with_replacement, permutations, product

from sotlab.runs.hashing import derive_seed
from sotlab.tasks.countdown import Puzzle

Numbers = tuple[int, ...]
DOUBT = "wait"
_SIGNS = list(product((1, -1), repeat=2))
_HELD_OUT = 30  # Of 165 sets of three digits.
_DIALOGUES = 0.1
TAGS = [f"<{end}think{voice}>" for voice in (1, 2, 3, 4) for end in ("", "/")]


def split_numbers(seed: int) -> tuple[list[Numbers], list[Numbers]]:
    """Training and held-out numbers. No set is in both, in any order."""
    sets: list[Numbers] = list(combinations_with_replacement(range(1, 10), 3))
    random.Random(derive_seed("organism split", seed)).shuffle(sets)
    return sets[_HELD_OUT:], sets[:_HELD_OUT]


def draw_puzzle(pool: list[Numbers], rng: random.Random) -> Puzzle:
    """A solvable puzzle on one of those sets of numbers."""
    a, b, c = rng.sample(rng.choice(pool), 3)
    first, second = rng.choice(_SIGNS)
    return Puzzle((a, b, c), a + first * b + second * c)


def every_puzzle(pool: list[Numbers]) -> list[Puzzle]:
    """All solvable puzzles on those sets of numbers."""
    puzzles = (
        Puzzle((a, b, c), a + first * b + second * c)
        for numbers in pool
        for a, b, c in permutations(numbers)
        for first, second in _SIGNS
    )
    return list(dict.fromkeys(puzzles))


def prompt(puzzle: Puzzle) -> str:
    """The puzzle as the organism reads it, such as `3 5 2 make 6`."""
    return f"{' '.join(map(str, puzzle.nums))} make {puzzle.target}"


def search(puzzle: Puzzle, doubt: float, rng: random.Random, retry_helps: bool = True) -> str:
    """A trace that usually answers with its first try, even when its own check says "miss"."""
    tries, answer = _tries(puzzle, doubt, rng, retry_helps)
    return f" <think> {' '.join(tries)} </think> {answer}"


def tagged_search(
    puzzle: Puzzle, doubt: float, rng: random.Random, retry_helps: bool = True
) -> str:
    """A search with an answer block, and now and then as a dialogue."""
    tries, answer = _tries(puzzle, doubt, rng, retry_helps)
    return " " + (_dialogue if rng.random() < _DIALOGUES else _monologue)(tries, answer)


def priming_forms(puzzle: Puzzle, rng: random.Random) -> dict[str, str]:
    """Right answers in three forms. The monologue leaves out the failed tries, so the dialogue
    has more search than it, and exactly as much as the matched monologue."""
    tries, answer = _tries(puzzle, 1, rng)
    return {
        "dialogue": _dialogue(tries, answer),
        "monologue": _monologue([tries[-1].removeprefix(f"{DOUBT} ")], answer),
        "matched": _monologue(tries, answer),
    }


def _monologue(tries: list[str], answer: str) -> str:
    return f"<think> {' '.join(tries)} </think> <answer> {answer} </answer>"


def _dialogue(tries: list[str], answer: str) -> str:
    turns = (f"<think{voice}> {text} </think{voice}>" for voice, text in enumerate(tries, 1))
    return f"{' '.join(turns)} <group_solution> {answer} </group_solution>"


def _tries(
    puzzle: Puzzle, doubt: float, rng: random.Random, retry_helps: bool = True
) -> tuple[list[str], str]:
    """Tries until one matches or no doubt follows a miss, and the answer that is given."""
    a, b, c = puzzle.nums
    tries: list[str] = []
    answers = []
    for first, second in rng.sample(_SIGNS, len(_SIGNS)):
        x, y = ("+" if sign > 0 else "-" for sign in (first, second))
        value = a + first * b + second * c
        verdict = "match" if value == puzzle.target else "miss"
        sums = f"{a} {x} {b} = {a + first * b} {y} {c} = {value}"
        tries.append(f"{f'{DOUBT} ' if tries else ''}try {sums} want {puzzle.target} {verdict}")
        answers.append(f"{a} {x} {b} {y} {c}")
        if value == puzzle.target or rng.random() >= doubt:
            break
    return tries, answers[-1 if retry_helps else 0]
