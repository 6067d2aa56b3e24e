"""From a reply to a checked array. Only the solution's own field is ever read."""

import json
import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sotlab.text.reasoning import split_reasoning

_PLACEHOLDER = re.compile(r'\[[^\]]{0,80}(?:\.\.\.|…)|"(?:\.\.\.|…)"')


class Invalid(ValueError):
    """Why a solution has no score."""


def stated_value(response: str, key: str) -> Any:
    """The JSON after the answer's last `"key":`. Earlier ones are drafts, and are not tried."""
    split = split_reasoning(response)
    answer = split.answer
    places = [match.end() for match in re.finditer(rf'"{key}"\s*:\s*', answer)]
    places = [place for place in places if not _PLACEHOLDER.match(answer, place)]
    if not places:
        cause = "the think block never closes" if split.unclosed else f"no JSON with {key!r}"
        raise Invalid(f"no answer found: {cause}")
    try:
        return json.JSONDecoder().raw_decode(answer, places[-1])[0]
    except (ValueError, RecursionError):
        raise Invalid(f"the value of {key!r} is not complete JSON") from None


def numbers(
    value: Any, low: float, high: float, least: int, most: int | None = None
) -> NDArray[np.float64]:
    """A JSON value as `least` to `most` numbers, each from `low` to `high`. Raises `Invalid`."""
    _check_length(value, least, most or least, "numbers")
    for number in value:
        if type(number) not in (int, float):
            raise Invalid(f"{json.dumps(number):.30} is not a number")
        if type(number) is float and not math.isfinite(number):
            raise Invalid(f"{number} is not finite")
        if not low <= number <= high:
            raise Invalid(f"{number!s:.30} is outside {low:g} to {high:g}")
    return np.array(value, dtype=float)


def integers(
    value: Any, low: int, high: int, least: int, most: int | None = None
) -> NDArray[np.int64]:
    """A JSON value as `least` to `most` whole numbers, each from `low` to `high`."""
    values = numbers(value, low, high, least, most)
    whole = values.astype(np.int64)
    if (whole != values).any():
        raise Invalid(f"{values[whole != values][0]} is not a whole number")
    return whole


def triples(value: Any, low: float, high: float, count: int) -> NDArray[np.float64]:
    """A JSON value as an array of shape [count, 3]. Raises `Invalid`."""
    _check_length(value, count, count, "triples")
    return np.array([numbers(row, low, high, 3) for row in value])


def _check_length(value: Any, least: int, most: int, what: str) -> None:
    wanted = str(least) if least == most else f"{least} to {most}"
    if not isinstance(value, list):
        raise Invalid(f"expected a list of {wanted} {what}")
    if not least <= len(value) <= most:
        raise Invalid(f"expected {wanted} {what}, not {len(value)}")
