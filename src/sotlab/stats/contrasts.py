"""Findings from a table of replies, with one row per reply and an `arm` column."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import pandas as pd

from sotlab.stats.bootstrap import Bounds, Interval, cluster_mean, paired_difference
from sotlab.stats.finding import Finding

RATE = (0.0, 1.0)
FLAGS = ("failed", "truncated", "unparseable")
FORCED = "forced"
"""The column for replies that reached the thinking budget. Older tables lack it."""
_LOSSES = {"failed": "failed", "truncated": "were cut off", "unjudged": "have no verdict"}
_UNEVEN = 0.2


def count_forced(rows: pd.DataFrame) -> int:
    return int(rows[FORCED].sum()) if FORCED in rows else 0


def flag_counts(rows: pd.DataFrame, flags: Sequence[str] = FLAGS) -> dict[str, int]:
    counts = {flag: int(rows[flag].sum()) for flag in flags}
    return counts | ({FORCED: forced} if (forced := count_forced(rows)) else {})


def by_arm(finding: Finding, arms: Mapping[str, Mapping[str, int]], measured: str = "") -> Finding:
    """With each arm's counts, and a caveat if one lost far more of its replies than the other.

    A difference in what is `measured` is the finding itself.
    """
    finding = finding.model_copy(update={"counts_by_arm": {k: dict(v) for k, v in arms.items()}})
    for kind, words in _LOSSES.items():
        shares = [own.get(kind, 0) / max(own["replies"], 1) for own in arms.values()]
        if kind != measured and max(shares) - min(shares) >= _UNEVEN:
            finding = finding.doubted(f"{shares[0]:.0%} vs {shares[1]:.0%} {words}")
    return finding


def flags_in(rows: pd.DataFrame) -> list[str]:
    return [flag for flag in (*FLAGS, FORCED) if flag in rows]


@dataclass(frozen=True)
class Outcome:
    column: str
    label: str
    bounds: Bounds | None = RATE


@dataclass(frozen=True)
class Arms:
    replies: pd.DataFrame
    cluster: str
    """The column to resample by."""
    unit: str

    def level(self, outcome: Outcome, arm: str) -> Interval:
        rows = self._rows(arm)
        return cluster_mean(_values(rows, outcome), rows[self.cluster], outcome.bounds)

    def contrast(
        self,
        name: str,
        outcome: Outcome,
        arm: str,
        control: str,
        published: float | None = None,
    ) -> Finding:
        ours, theirs = self._rows(arm), self._rows(control)
        found = paired_difference(
            _values(ours, outcome),
            ours[self.cluster],
            _values(theirs, outcome),
            theirs[self.cluster],
            outcome.bounds,
        )
        both = pd.concat([ours, theirs])
        finding = Finding(
            name=name,
            description=f"{outcome.label}: {arm}",
            **asdict(found.interval),
            unit=self.unit,
            control=control,
            published=published,
            level=found.level,
            control_level=found.control_level,
            counts={"replies": len(both)} | flag_counts(both),
        )
        each = {arm: ours, control: theirs}
        counts = {key: {"replies": len(own)} | flag_counts(own) for key, own in each.items()}
        return by_arm(finding, counts, outcome.column)

    def _rows(self, arm: str) -> pd.DataFrame:
        return self.replies[self.replies["arm"] == arm]


def _values(rows: pd.DataFrame, outcome: Outcome) -> pd.Series:
    """A failed call has no outcome, whatever its row holds."""
    return rows[outcome.column].astype(float).mask(rows["failed"])
