"""How directions and their figures are written in tables and reports."""

from typing import Any

import pandas as pd

from sotlab.features.hooks import block_of

CONVERSATIONAL, OTHER, MEANS = "conversational features", "other features", "difference of means"
"""The kinds of direction that control for a feature, as in a run's table `directions`."""


def feature_name(row: Any) -> str:
    """The name of the feature or vector in a row of `candidates`."""
    if row["feature"] is None:
        return f"the vector at layer {block_of(row['hook'])}"
    if row["sae"] == "sae":  # The run has no other.
        return f"feature {row['feature']}"
    return f"feature {row['feature']} of {row['sae']}"


def figure(value: Any, form: str) -> str:
    """A value in a format, or "n/a" if it is missing."""
    return "n/a" if pd.isna(value) else format(value, form)
