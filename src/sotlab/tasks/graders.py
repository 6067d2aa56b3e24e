"""The graders that `sotlab grade` applies to rows of a user's file."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sotlab.errors import UserError, suggest
from sotlab.tasks import countdown
from sotlab.tasks.grade import Grade
from sotlab.text.rows import Row, read_rows


def grade_file(task: str, path: Path) -> Iterator[Grade]:
    """A grade for each row. A bad response is a grade; a bad instance is an error."""
    if task not in _GRADERS:
        raise UserError(f"Unknown task {task!r}. {suggest(task, _GRADERS)}")
    empty = True
    for row in read_rows(path, ("response",)):
        empty = False
        response = _field(row, "response")
        grade = _GRADERS[task](row, response if isinstance(response, str) else "")
        yield grade if isinstance(response, str) else Grade(False, 0, "the response is not text")
    if empty:
        raise UserError(f"{path}: holds no rows.")


def _field(row: Row, name: str) -> Any:
    if name not in row.fields:
        raise UserError(f"{row.place}: no {name!r} field. It has: {', '.join(row.fields)}.")
    return row.fields[name]


def _decoded(value: Any) -> Any:
    """A CSV holds numbers and lists as text."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _whole(value: Any, row: Row, name: str) -> int:
    value = _decoded(value)
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    raise UserError(f"{row.place}: {name!r} holds {value!r:.40}, which is not a whole number.")


def _countdown(row: Row, response: str) -> Grade:
    nums = _decoded(_field(row, "nums"))
    if not isinstance(nums, list) or not nums:
        raise UserError(f"{row.place}: 'nums' is {nums!r:.40}. Give a list such as [3, 5, 7].")
    numbers = tuple(_whole(number, row, "nums") for number in nums)
    if min(numbers) < 0:
        raise UserError(f"{row.place}: 'nums' holds {min(numbers)}. Countdown has no negatives.")
    puzzle = countdown.Puzzle(numbers, _whole(_field(row, "target"), row, "target"))
    return countdown.grade(puzzle, response)


_GRADERS: dict[str, Callable[[Row, str], Grade]] = {"countdown": _countdown}
