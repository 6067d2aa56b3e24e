"""A user's metric: `f(row, response)`, which gives a number for each reply."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from sotlab.errors import UserError
from sotlab.text.reasoning import split_reasoning

Metric = Callable[[dict[str, Any], str], Any]


def metric_values(row: Mapping[str, Any], metrics: Mapping[str, Metric]) -> dict[str, float]:
    """Each metric's value on a reply. It is NaN for a failed call, and where it gives None."""
    if taken := [name for name in metrics if name in row]:
        raise UserError(f"The metric {taken[0]!r} has the name of a column. Give it another.")
    if row.get("failed") or not metrics:
        return dict.fromkeys(metrics, math.nan)
    split, values = split_reasoning(row.get("text", "")), {}
    for name, metric in metrics.items():
        value = metric({**row, "reasoning": split.reasoning}, split.answer)
        is_number = isinstance(value, Real | np.bool_) and not math.isinf(value)
        if not (value is None or is_number):
            raise UserError(
                f"The metric {name!r} gave {value!r:.40} on {row.get('problem')}. It must give "
                "a finite number, a bool or None."
            )
        values[name] = math.nan if value is None else float(value)
    return values


def with_metrics(replies: pd.DataFrame, metrics: Mapping[str, Metric]) -> pd.DataFrame:
    """The replies, with a column for each metric."""
    if not metrics:
        return replies
    values = [metric_values(row, metrics) for row in replies.to_dict("records")]
    return replies.assign(**{name: [row[name] for row in values] for name in metrics})
