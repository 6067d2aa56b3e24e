"""A user's grader: `f(row, response)`, which gives a bool, a number or a `Grade`."""

import math
from numbers import Real

import numpy as np

from sotlab.errors import UserError
from sotlab.runs.plugins import load_function
from sotlab.tasks.grade import Grade, NoScore, no_answer
from sotlab.text.reasoning import split_reasoning
from sotlab.text.rows import Row


def grade_with(reference: str, row: Row, response: str) -> Grade:
    """The grade that a user's function gives. Raises `NoScore` if that is None or NaN.

    The function gets the answer alone, and is not called for a reply that has none.
    """
    function, split = load_function(reference, "grader"), split_reasoning(response)
    if not split.answer.strip():
        return no_answer(split, "the reply is empty")
    verdict = function(dict(row.fields), split.answer)
    score = verdict.score if isinstance(verdict, Grade) else verdict
    if score is None or (isinstance(score, Real) and math.isnan(score)):
        raise NoScore(f"the grader {reference} gave no score")
    if not isinstance(score, Real | np.bool_) or not math.isfinite(score):
        raise UserError(
            f"{row.place}: the grader {reference} gave {verdict!r:.40}. It must give a bool, a "
            "finite number, a Grade or None."
        )
    if isinstance(verdict, Grade):
        return verdict
    number = int(score) if isinstance(score, int | np.integer | np.bool_) else float(score)
    reasons: dict[float, str] = {0: "wrong", 1: "correct"}
    return Grade(True, number, reasons.get(number, f"scored {number:g}"))
