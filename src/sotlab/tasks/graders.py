"""Every exact grader by name, applied to a response and the fields of its instance."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import compress
from pathlib import Path

from sotlab.errors import UserError, suggest
from sotlab.runs.plugins import is_plugin, load_function
from sotlab.tasks import choice, countdown, maths, rules
from sotlab.tasks.function_grader import grade_with
from sotlab.tasks.grade import Grade, NoScore, unless_cut_off
from sotlab.tasks.mazes import scoring
from sotlab.tasks.mazes.maze import maze_in
from sotlab.text.openings import Ending, cut_off_reasoning
from sotlab.text.rows import Row, normalise_key, read_rows
from sotlab.text.traces import (
    TEXT_FIELDS,
    check_marks,
    cut_off_in,
    first_value,
    model_of,
    prompt_opens_reasoning,
    row_text,
    text_field,
    warn_of_unread,
)

_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
_FROM_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_NOT_TEXT = "the response is not text"
_CUT = "no answer found: the think block that the prompt opened never closes"
_REMEDY = (
    "Give each row its finish_reason, `stop` or `length`, or its `model` if there are several."
)


def grade_file(
    task: str, path: Path, column: str | None = None, answer_column: str | None = None
) -> Iterator[Grade]:
    """A grade for each row. A bad response is a grade, and a bad instance an error in its place.

    The rows are all read first, since later ones may show that an earlier one is reasoning.
    """
    grades: list[Grade] = []
    endings: dict[str, dict[int, Ending]] = defaultdict(dict)
    failure = None
    try:
        for verdict, model, ending in _graded_rows(task, path, column, answer_column):
            endings[model][len(grades)] = ending
            grades.append(verdict)
    except UserError as error:
        failure = error
    for by_row in endings.values():
        is_reasoning = cut_off_reasoning(list(by_row.values()), str(path), _REMEDY)
        for number in compress(by_row, is_reasoning):
            grades[number] = Grade(False, 0, _CUT)
    yield from grades
    if failure:
        raise failure
    if not grades:
        raise UserError(f"{path}: holds no rows.")


def _graded_rows(
    task: str, path: Path, column: str | None, answer_column: str | None
) -> Iterator[tuple[Grade, str, Ending]]:
    """Each row's grade if its text is an answer, with its model and how it ends."""
    optimised = None if task in _GRADERS or is_plugin(task) else _optimisation_grader(task)
    names, warned = (normalise_key(column),) if column else TEXT_FIELDS, set(TEXT_FIELDS)
    for row in read_rows(path, {*names, names[0].partition(".")[0]}):
        if answer_column:
            row = replace(row, fields=row.fields | {"answer": first_value(row, answer_column, ())})
        value = row.fields.get(name := text_field(row, names))
        is_number = type(value) in (int, float) and value == value
        response = row.text(name) if is_number else _text(row, name)
        if optimised and response is None and isinstance(value, dict):
            response = json.dumps(value, default=str)
        text, cut_off = response or "", cut_off_in(row, name)
        check_marks(row, text)
        warn_of_unread(row, name, warned)
        if optimised:
            verdict = optimised(row, text)
        else:
            try:
                verdict = grade(task, row, text)
            except NoScore as error:
                verdict = Grade(True, math.nan, str(error))
            verdict = unless_cut_off(verdict, text, bool(cut_off))
        if response is None:
            verdict = replace(verdict, valid=False, score=0, reason=_NOT_TEXT)
        yield verdict, model_of(row), Ending.of(text, cut_off, prompt_opens_reasoning(row))


def _optimisation_grader(task: str) -> Callable[[Row, str], Grade]:
    """A row's `instance_seed` names a generated instance. Without one it is the paper's."""
    from sotlab.tasks.optimisation import catalogue

    if catalogue.family_of(task) is None:
        raise UserError(f"Unknown task {task!r}. {suggest(task, [*_GRADERS, *catalogue.NAMED])}")

    def graded(row: Row, response: str) -> Grade:
        cell = row.fields.get("instance_seed")
        seed = None if cell in (None, "") else row.whole("instance_seed", cell)
        try:
            instance = catalogue.load_task(task, seed)
        except UserError as error:
            raise UserError(f"{row.place}: {error}") from None
        return catalogue.grade(instance, response)

    return graded


def _text(row: Row, name: str) -> str | None:
    try:
        return row_text(row, name)
    except UserError:
        return None


def check_task(task: str, place: str = "") -> None:
    """Refuse a grader that is neither built in nor a function that loads. `place` starts the
    error."""
    if is_plugin(task):
        load_function(task, "grader")
    elif task not in _GRADERS:
        raise UserError(f"{place}Unknown task {task!r}. {suggest(task, _GRADERS)}")


def grade(task: str, instance: Row, response: str) -> Grade:
    """A response's grade from the grader named `task`. A user's may raise `NoScore`."""
    response = _COLOUR_CODE.sub("", response)
    if task not in _GRADERS:
        return grade_with(task, instance, response)
    return _GRADERS[task](instance, response)


def read_puzzle(row: Row) -> countdown.Puzzle:
    numbers = tuple(row.whole("nums", number) for number in row.items("nums", "[3, 5, 7]"))
    if min(numbers) < 0:
        raise UserError(f"{row.place}: 'nums' holds {min(numbers)}. Countdown has no negatives.")
    return countdown.Puzzle(numbers, row.whole("target", row.need("target")))


def _maths(row: Row, response: str) -> Grade:
    answer = row.text("answer").translate(_FROM_FULL_WIDTH)
    if answer.lower() in ("n/a", "#n/a", "nan", "null", "?", "-"):
        raise UserError(f"{row.place}: 'answer' is {answer!r}. Give the answer, or remove the row.")
    # In a spreadsheet's cell, a comma before one or two digits, or after a zero, may be decimal.
    if row.of_cells and re.fullmatch(r"-?(?:\d+,\d{1,2}|0,\d+)", answer):
        raise UserError(
            f"{row.place}: 'answer' is {answer!r}. If that is one number, write "
            f"{answer.replace(',', '.')}. If it is two, put a space after the comma."
        )
    return maths.grade(answer, response.translate(_FROM_FULL_WIDTH))


def _choice(row: Row, response: str) -> Grade:
    options = [str(option) for option in row.items("options", '["red", "blue"]')]
    if not 2 <= len(options) <= 26:
        raise UserError(
            f"{row.place}: 'options' holds {len(options)}. Give a JSON list of 2 to 26."
        )
    letter, letters = row.text("answer").strip("() ").upper(), choice.letters(options)
    if letter not in list(letters):
        raise UserError(f"{row.place}: 'answer' is {letter!r:.40}. Give A to {letters[-1]}.")
    return choice.grade(letter, options, response)


def _rule(row: Row, response: str) -> Grade:
    """One rule with its kwargs, or a list of each."""
    names = row.decoded("rule")
    kwargs = (row.decoded("kwargs") if "kwargs" in row.fields else None) or {}
    if not isinstance(names, list):
        names, kwargs = [names], [kwargs]
    fitting = isinstance(kwargs, list) and all(isinstance(arguments, dict) for arguments in kwargs)
    if not names or not fitting or len(names) != len(kwargs):
        raise UserError(f"{row.place}: give one or more rules, and in 'kwargs' an object for each.")
    try:
        return rules.grade(list(zip(map(str, names), kwargs, strict=True)), response)
    except ValueError as error:
        raise UserError(f"{row.place}: {str(error).rstrip('.')}.".replace("?.", "?")) from None


def _maze(row: Row, response: str) -> Grade:
    return scoring.grade(maze_in(row), response)


_GRADERS: dict[str, Callable[[Row, str], Grade]] = {
    "countdown": lambda row, response: countdown.grade(read_puzzle(row), response),
    "math": _maths,
    "choice": _choice,
    "exact": lambda row, response: choice.grade_exact(row.text("answer"), response),
    "rule": _rule,
    "maze": _maze,
}
