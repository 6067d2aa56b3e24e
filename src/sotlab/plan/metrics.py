"""A user's metric: `f(row, response)`, which gives a number for each reply."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sotlab.errors import UserError
from sotlab.runs.plugins import load_function
from sotlab.stats.contrasts import RATE, Outcome
from sotlab.text.reasoning import split_reasoning

if TYPE_CHECKING:
    from sotlab.plan.plan import Plan

Metric = Callable[[dict[str, Any], str], Any]


def metrics_of(plan: "Plan") -> dict[str, Metric]:
    """Those that the config names. A study that asks for them must compare them."""
    plan.uses_metrics = True
    return {name: load_function(source, "metric") for name, source in plan.config.metrics.items()}


def with_metrics(replies: pd.DataFrame, metrics: Mapping[str, Metric]) -> pd.DataFrame:
    """A column for each. A failed call has no value, nor has a reply for which it gives None."""
    if not metrics:
        return replies
    if taken := [name for name in metrics if name in replies]:
        raise UserError(f"The metric {taken[0]!r} has the name of a column. Give it another.")
    values: dict[str, list[float]] = {name: [] for name in metrics}
    for row in replies.to_dict("records"):
        split = split_reasoning(row.get("text", ""))
        row["reasoning"] = split.reasoning
        for name, metric in metrics.items():
            value = None if row.get("failed") else metric(dict(row), split.answer)
            if not (
                value is None or (isinstance(value, Real | np.bool_) and not math.isinf(value))
            ):
                raise UserError(
                    f"The metric {name!r} gave {value!r:.40} on {row.get('problem')}. It must give "
                    "a finite number, a bool or None."
                )
            values[name].append(math.nan if value is None else float(value))
    return replies.assign(**values)


def outcome_of(replies: pd.DataFrame, column: str) -> Outcome:
    """Any column as an outcome. One that holds only 0 and 1 is a share."""
    try:
        values = replies[column].astype(float).dropna()
    except (TypeError, ValueError):
        raise UserError(
            f"The column {column!r} holds no numbers, so it cannot be compared."
        ) from None
    if np.isinf(values).any():
        raise UserError(f"The column {column!r} holds an infinity. Give None for no value.")
    label = "Accuracy" if column == "correct" else column.replace("_", " ").capitalize()
    return Outcome(column, label, RATE if values.isin([0, 1]).all() else None)
