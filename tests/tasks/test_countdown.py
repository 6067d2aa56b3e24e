from fractions import Fraction
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sotlab import UserError
from sotlab.tasks.arithmetic import OPERATORS, evaluate
from sotlab.tasks.countdown import Puzzle, PuzzleConfig, generate, grade

PUZZLE = Puzzle((2, 3, 8), 10)


def solutions(nums):
    """Every value that the numbers can reach, with one expression for it."""

    def combine(terms):
        if len(terms) == 1:
            yield terms[0]
        for (a, left), (b, right), *rest in permutations(terms) if len(terms) > 1 else ():
            for sign, operate in OPERATORS.items():
                if b or sign != "/":
                    yield from combine([*rest, (operate(a, b), f"({left} {sign} {right})")])

    return dict(combine([(Fraction(number), str(number)) for number in nums]))


@pytest.mark.parametrize(
    "response",
    [
        "(8 - 3) * 2",
        "<answer>(8-3)*2</answer>\n",
        "<answer>\n(8 - 3) *\n2 = 10\n</answer>",
        "<ANSWER>10 = 2 x (8 - 3)</ANSWER>",
        "<answer>2(8 − 3)</answer>",
        "<answer>(8 - 3) * 2",
        "<answer>(-3 + 8) × 2</answer>",
        "<answer>[8 – 3] · 2 = 5 · 2 = 10</answer>",
        "<answer>8 + 2 + 3</answer> No: <answer>(8 - 3) * 2</answer>",
        "<answer>(8 - 3) * 2</answer> Check: 5 * 2 = 10.",
        "<answer>(8 - 3) * 2</answer> So it is \\boxed{10}.",
        "<answer>(8 - 3) * 2</answer> I put it in <answer> tags.",
        "I put it in <answer> tags. <answer>(8 - 3) * 2</answer>",
        "<answer>8 + 2 + 3</answer> No, it is \\boxed{(8 - 3) * 2}",
        "<answer>$\\boxed{(8 - 3) \\cdot 2}$</answer>",
        "<group_solution>(8 - 3) * 2</group_solution>",
        "\\[ \\boxed{\\left(8 - 3\\right) \\times 2 = 10} \\]",
        "\\[\n(8 - 3) \\times 2 = \\boxed{10}\n\\]",
        "First 8 - 3 = 5. The answer is **(8 - 3) * 2 = 10**.",
        "Final answer: `(8 - 3) * 2`!",
        "1. (8 - 3) * 2",
        "So it is (8 - 3) * 2 = 10.\n\n**Final Answer**\n\\boxed{10}",
        "<answer>(8 - 3) * 2</answer> Check: \\boxed{5 * 2 = 10}",
        "<answer>(8 - 3) * 2</answer> It is between <answer> and </answer>.",
        "The answer is **2 * (8 - 3)** (each once)",
        "<answer>\n(8\n- 3)\n* 2\n</answer>",
        "<answer>- 2 * (3 - 8)</answer>",
        "Answer - (8 - 3) * 2 (using each number once)",
        "<think>8 + 2 + 3?</think>(8 - 3) * 2",
        "8 + 2 + 3?</think><answer>(8 - 3) * 2</answer>",
    ],
)
def test_answers_as_models_write_them(response):
    assert grade(PUZZLE, response).score == 1


@pytest.mark.parametrize(
    "response", ["8 ÷ (3 - 8 / 3)", "\\boxed{\\dfrac{8}{3 - \\frac{8}{3}}}", "\\frac{8}{3-8\\div3}"]
)
def test_fractions_are_exact(response):
    assert grade(Puzzle((3, 3, 8, 8), 24), response).score == 1


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        ("", "no answer"),
        ("I cannot.", "no answer"),
        ("<think><answer>(8 - 3) * 2</answer>", "never closes"),
        ("<think><answer>(8 - 3) * 2</answer></think>I give up.", "no answer"),
        ("<answer>(8 - 3) * 2</answer> No: <answer>8 + 3", "uses [3, 8]"),
        ("\\boxed{(8 - 3) * 2", "no answer"),
        ("<answer>10</answer>", "uses [10]"),
        ("8 + 2", "uses [2, 8]"),
        ("<answer>\n100\n- (8 - 3) * 2</answer>", "uses [2, 3, 8, 100]"),
        ("<answer>7,2 * (8 - 3)</answer>", "cannot read"),
        ("8 + 2 + 3 - 3", "uses [2, 3, 3, 8]"),
        ("<answer>8 + 2 = 10 = (8 - 3) * 2</answer>", "uses [2, 8]"),
        ("(8 - 3) ** 2", "'**'"),
        ("(8 - 3)**2", "'**'"),
        ("7^(8 - 3) * 2", "'^'"),
        ("(8 - 3) * 2!* 1", "'!'"),
        ("sqrt(8 - 3) * 2", "cannot read"),
        ("(8 - 3) * 2 * y", "incomplete"),
        ("8 // 3 + 2", "'//'"),
        ("(8 - 3) * 2.5", "'2.5'"),
        ("((8 - 3) * 2", "incomplete"),
        ("8 / (3 - 3)", "division by zero"),
        ("99**98**97", "'**'"),
        ("__import__('os').getcwd()", "no answer"),
        ("(" * 400 + "1+1" + ")" * 400, "nest deeper"),
        ("1+" * 50_000 + "1", "longer than"),
    ],
    ids=lambda value: value[:30],
)
def test_what_breaks_the_rules_is_invalid_with_a_reason(response, reason):
    verdict = grade(PUZZLE, response)
    assert (verdict.valid, verdict.score) == (False, 0)
    assert reason in verdict.reason


@pytest.mark.parametrize("response", ["8 + 3 - 2 = 10", "(8 - 3) * 2, or else 8 + 3 - 2"])
def test_a_false_claim_or_an_earlier_guess_earns_nothing(response):
    verdict = grade(PUZZLE, response)
    assert (verdict.valid, verdict.score, verdict.reason) == (True, 0, "equals 9, not 10")


PIECES = [
    *"238+-*/()={}x \n²٣",
    "<answer>",
    "</answer>",
    "\\boxed{",
    "\\frac{",
    "<think>",
    "</think>",
]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join) | st.text())
def test_any_text_gets_a_verdict(response):
    verdict = grade(PUZZLE, response)
    assert verdict.reason
    assert verdict.valid or verdict.score == 0


@given(st.lists(st.integers(1, 30), min_size=2, max_size=3))
def test_the_parser_agrees_with_the_solver(nums):
    for value, expression in solutions(nums).items():
        assert evaluate(expression).value == value


def test_generated_puzzles_are_solvable_distinct_and_stable():
    puzzles = generate(PuzzleConfig(count=60, largest=9), seed=0)
    assert all(grade(p, solutions(p.nums)[p.target]).score == 1 for p in puzzles)
    assert len({tuple(sorted(p.nums)) for p in puzzles}) == 60
    assert generate(PuzzleConfig(count=10, largest=9), seed=0) == puzzles[:10]
    assert len(set(generate(PuzzleConfig(count=60, largest=9), seed=1)) & set(puzzles)) < 5
    with pytest.raises(UserError, match="too few puzzles"):
        generate(PuzzleConfig(count=5, largest=2), seed=0)
