"""The unsteered model, given the tokens that a steered reply spent."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from statistics import fmean
from typing import Any

import pandas as pd

VOTE = "unsteered vote at equal tokens"


def majority_score(samples: Sequence[Mapping[str, Any]]) -> float:
    """A tie scores the mean of its sides, so order settles nothing. No valid answer is no vote."""
    sides: dict[Any, list[float]] = defaultdict(list)
    for number, sample in enumerate(samples):
        if not sample["unparseable"]:
            sides[number if pd.isna(sample["answer"]) else sample["answer"]].append(
                sample["correct"]
            )
    most = max(map(len, sides.values()), default=0)
    return fmean(fmean(side) for side in sides.values() if len(side) == most) if most else 0.0


def equal_token_votes(steered: pd.DataFrame, votes: pd.DataFrame) -> pd.DataFrame:
    """For each steered reply, a vote of as many samples as come nearest to its tokens."""
    pools: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for sample in votes[~votes["failed"]].to_dict("records"):
        pools[sample["problem"]].append(sample)
    rows = []
    for reply in steered.to_dict("records"):
        pool = [] if reply["failed"] else pools[reply["problem"]]
        spent = list(accumulate(sample["tokens"] for sample in pool))
        gaps = [abs(tokens - reply["tokens"]) for tokens in spent]
        used = pool[: gaps.index(min(gaps)) + 1] if pool else []
        rows.append(
            {"problem": reply["problem"], "arm": VOTE, "failed": not used}
            | {"truncated": bool(used) and all(sample["truncated"] for sample in used)}
            | {"unparseable": bool(used) and all(sample["unparseable"] for sample in used)}
            | {"correct": majority_score(used), "tokens": spent[len(used) - 1] if used else None}
        )
    return pd.DataFrame(rows)
