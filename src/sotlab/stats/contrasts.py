"""Findings from a table of replies, with one row per reply and an `arm` column."""

from dataclasses import asdict, dataclass

import pandas as pd

from sotlab.stats.bootstrap import Bounds, Interval, cluster_mean, paired_difference
from sotlab.stats.finding import Finding

RATE = (0.0, 1.0)
FLAGS = ("failed", "truncated", "unparseable")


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
        return Finding(
            name=name,
            description=f"{outcome.label}: {arm}",
            **asdict(found.interval),
            unit=self.unit,
            control=control,
            published=published,
            level=found.level,
            control_level=found.control_level,
            counts={"replies": len(both)} | {flag: int(both[flag].sum()) for flag in FLAGS},
        )

    def _rows(self, arm: str) -> pd.DataFrame:
        return self.replies[self.replies["arm"] == arm]


def _values(rows: pd.DataFrame, outcome: Outcome) -> pd.Series:
    """A failed call has no outcome, whatever its row holds."""
    return rows[outcome.column].astype(float).mask(rows["failed"])
