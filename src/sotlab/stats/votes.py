"""The score of a majority vote."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import pandas as pd


def majority_score(samples: Sequence[Mapping[str, Any]]) -> float:
    """The score of the commonest answer. A sample with no valid answer has no vote.

    A tie scores the mean of its sides, so that their order settles nothing.
    """
    sides: dict[Any, list[float]] = defaultdict(list)
    for number, sample in enumerate(samples):
        if not sample["unparseable"]:
            # An answer that its grader gives no value for agrees with no other.
            side = number if pd.isna(sample["answer"]) else sample["answer"]
            sides[side].append(sample["correct"])
    most = max(map(len, sides.values()), default=0)
    return fmean(fmean(side) for side in sides.values() if len(side) == most) if most else 0.0
