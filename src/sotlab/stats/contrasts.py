"""Findings from a table of replies, with one row per reply and an `arm` column."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from sotlab.errors import UserError, suggest
from sotlab.stats.audit import prediction_powered
from sotlab.stats.bootstrap import (
    Bounds,
    Difference,
    Interval,
    cluster_mean,
    paired_difference,
    unpaired_difference,
)
from sotlab.stats.finding import Finding
from sotlab.stats.missing import doubted_for_missing

RATE = (0.0, 1.0)
FLAGS = ("failed", "truncated", "unparseable")
FORCED = "forced"
"""The column for replies that reached the thinking budget. A user's table may lack it."""
LENGTH = "log_words"
"""The column of each reply's log length, which every table with a judge's labels has."""
OVERTURNED = "it does not hold without the traces that are cut off or loop"
BY_LENGTH = "length alone could explain it"
_UNLIKE_LENGTH = 1.2
_ROUNDING = 1e-6


def spoken(name: str) -> str:
    """A column's or a label's name as words: `perspective_shift` is "Perspective shift"."""
    return name.replace("_", " ").capitalize()


def count_forced(rows: pd.DataFrame) -> int:
    """The number of replies that reached the thinking budget."""
    return int(rows[FORCED].sum()) if FORCED in rows else 0


def flag_counts(rows: pd.DataFrame, flags: Sequence[str] = FLAGS) -> dict[str, int]:
    """The number of rows with each flag. One that has no column was never raised."""
    counts = {flag: int(rows[flag].sum()) if flag in rows else 0 for flag in flags}
    return counts | ({FORCED: forced} if (forced := count_forced(rows)) else {})


def reply_counts(
    rows: pd.DataFrame,
    judged: Sequence[str] = (),
    flags: Sequence[str] = FLAGS,
    measured: Sequence[str] = (),
) -> dict[str, int]:
    """A finding's counts.

    A reply that did not fail is `unjudged` if it lacks any of the `judged` columns, and `missing`
    if it lacks any of the `measured` ones.
    """
    counts = {"replies": len(rows)} | flag_counts(rows, flags)
    if judged:
        counts["unjudged"] = _count_lacking(rows, judged)
    if measured and (missing := _count_lacking(rows, measured)):
        counts["missing"] = missing
    return counts


def _count_lacking(rows: pd.DataFrame, columns: Sequence[str]) -> int:
    return int((rows[list(columns)].isna().any(axis=1) & ~_has_failed(rows)).sum())


def flags_in(rows: pd.DataFrame) -> list[str]:
    """The flags that the table has a column for."""
    return [flag for flag in (*FLAGS, FORCED) if flag in rows]


def follows_length(finding: Finding, length: float, control_length: float) -> bool:
    """Whether one arm is much the longer, and is the one that shows more."""
    unlike = max(length, control_length) > _UNLIKE_LENGTH * min(length, control_length)
    return unlike and (length - control_length) * (finding.estimate or 0) > 0


@dataclass(frozen=True)
class Outcome:
    """A column to compare between arms."""

    column: str
    label: str
    """Its name in a report."""
    bounds: Bounds | None = RATE
    """The range of its values. The default is that of a share, and None is for any number."""
    judged: bool = False
    """Whether it comes from a judge."""
    rate: str | None = None
    """For a count or a prevalence, which grow with length: the column of the same per word."""
    name: str = ""
    """What its findings are called, where that is not its column."""

    @classmethod
    def of(cls, rows: pd.DataFrame, name: str) -> Self:
        """The outcome of a column, or of `accuracy`. One that holds only 0 and 1 is a share.

        In a judged table, `count_`, `has_` and `rate_` columns rest on the judge.
        """
        column = "correct" if name == "accuracy" and name not in rows else name
        if column not in rows:
            raise UserError(f"There is no column {name!r}. {suggest(name, rows.columns):.300}")
        measure, _, label = column.partition("_")
        if measure in ("count", "has", "rate") and LENGTH in rows and f"rate_{label}" in rows:
            return cls.of_label(label, measure)
        try:
            values = rows[column].astype(float).dropna()
        except (TypeError, ValueError):
            raise UserError(
                f"The column {column!r} holds no numbers, so it cannot be compared."
            ) from None
        if np.isinf(values).any():
            raise UserError(f"The column {column!r} holds an infinity. Give None for no value.")
        title = "Accuracy" if column == "correct" else spoken(column)
        bounds = RATE if values.isin([0, 1]).all() else None
        return cls(column, title, bounds, name="" if name == column else name)

    @classmethod
    def of_label(cls, label: str, measure: str = "rate") -> Self:
        """A judge's label, or `group_NAME`, as a `rate` per 1,000 words, a `count`, or `has`."""
        column, title = f"{measure}_{label}", spoken(label.removeprefix("group_"))
        if measure == "rate":
            return cls(column, f"{title}, per 1,000 words", None, judged=True)
        kind, bounds = ("prevalence", RATE) if measure == "has" else ("per reply", None)
        return cls(column, f"{title}, {kind}", bounds, judged=True, rate=f"rate_{label}")

    def fitted_to(self, rows: pd.DataFrame) -> Self:
        """The outcome, without its bounds if a value lies beyond them. They would cut intervals."""
        if self.bounds is None:
            return self
        values, (lowest, highest) = _values(rows, self), self.bounds
        is_beyond = values.min() < lowest - _ROUNDING or values.max() > highest + _ROUNDING
        return replace(self, bounds=None) if is_beyond else self


ACCURACY = Outcome("correct", "Accuracy")


@dataclass(frozen=True)
class Arms:
    """A table whose arms are compared, paired by cluster."""

    replies: pd.DataFrame
    cluster: str
    """The column to resample by."""
    unit: str
    """The word for one cluster, such as "problem"."""
    judge_caveat: str = ""
    """The caveat on every finding on a judged outcome."""
    audit_width: float | None = None
    """The width of interval for which an audited finding says how large an audit it needs."""
    audit_caveat: str = ""
    """The caveat on every audited finding."""
    difference: Callable[..., Difference] = paired_difference
    column_caveats: Mapping[str, str] = field(default_factory=dict)
    """The caveat on every finding on each of these columns."""

    def unpaired(self) -> "Arms":
        """The same table, for arms that meet different clusters."""
        return replace(self, difference=unpaired_difference)

    def level(self, outcome: Outcome, arm: str) -> Interval:
        """The outcome's mean in one arm, with its interval."""
        rows = self._rows(arm)
        bounds = outcome.fitted_to(self.replies).bounds
        return cluster_mean(_values(rows, outcome), rows[self.cluster], bounds)

    def is_share(self, outcome: Outcome) -> bool:
        """Whether each reply has the outcome or lacks it, so that its level is a share of them."""
        values = _values(self.replies, outcome).dropna()
        return outcome.bounds == RATE and bool(values.isin([0, 1]).all())

    def contrast(
        self,
        name: str,
        outcome: Outcome,
        arm: str,
        control: str,
        published: float | None = None,
    ) -> Finding:
        """The arm minus its control, with every caveat that the rows give cause for."""
        outcome = outcome.fitted_to(self.replies)
        arm_rows, control_rows = self._rows(arm), self._rows(control)
        difference = self.difference(
            _values(arm_rows, outcome),
            arm_rows[self.cluster],
            _values(control_rows, outcome),
            control_rows[self.cluster],
            outcome.bounds,
        )
        sides = {arm: arm_rows, control: control_rows}
        judged, measured = ([outcome.column], []) if outcome.judged else ([], [outcome.column])
        finding = Finding.of(
            name,
            f"{outcome.label}: {arm}",
            difference.interval,
            unit=self.unit,
            control=control,
            levels=difference.levels,
            arms={
                side: reply_counts(rows, judged, FLAGS, measured) for side, rows in sides.items()
            },
            measured=outcome.column,
            published=published,
            is_share=self.is_share(outcome),
        )
        if outcome.judged:
            finding = self._audited(finding, outcome, arm, control).judge_doubted(self.judge_caveat)
        finding = doubted_for_missing(
            finding.doubted(self.column_caveats.get(outcome.column, "")),
            {
                side: _values(rows, outcome).set_axis(rows[self.cluster])
                for side, rows in sides.items()
            },
            outcome.bounds,
            paired=self.difference is paired_difference,
        )
        # A count grows with length, so where the longer arm has more it must also hold per word.
        differs = finding.excludes_zero or (finding.audited and finding.audited.excludes_zero)
        if (
            outcome.rate
            and differs
            and follows_length(finding, _mean_length(arm_rows), _mean_length(control_rows))
        ):
            per_word = self.contrast(name, Outcome(outcome.rate, "", None, True), arm, control)
            finding = finding.doubted_unless(per_word, BY_LENGTH)
        return finding

    def contrasts(
        self, outcomes: Iterable[Outcome], pairs: Sequence[tuple[str, str]], prefix: str = ""
    ) -> list[Finding]:
        """The finding `OUTCOME: ARM - CONTROL` for each outcome and pair, after the prefix."""
        findings = []
        for outcome in outcomes:
            for arm, control in pairs:
                name = f"{prefix}{outcome.name or outcome.column}: {arm} - {control}"
                findings.append(self.contrast(name, outcome, arm, control))
        return findings

    def _audited(self, finding: Finding, outcome: Outcome, arm: str, control: str) -> Finding:
        rows = self.replies[self.replies["arm"].isin([arm, control]) & ~_has_failed(self.replies)]
        rows = rows.reset_index(drop=True)
        is_arm, clusters = rows["arm"] == arm, rows[self.cluster]

        def difference(values: pd.Series) -> Difference:
            return self.difference(
                values[is_arm], clusters[is_arm], values[~is_arm], clusters[~is_arm]
            )

        audit = prediction_powered(
            rows, outcome.column, "arm", self.cluster, lambda values: difference(values).interval
        )
        levels = difference(audit.outcomes).levels if audit else (None, None)
        return finding.corrected_by(audit, levels, self.audit_width, self.audit_caveat)

    def _rows(self, arm: str) -> pd.DataFrame:
        return self.replies[self.replies["arm"] == arm]


def _values(rows: pd.DataFrame, outcome: Outcome) -> pd.Series:
    """The outcome in each row. A failed call has none, whatever its row holds."""
    return rows[outcome.column].astype(float).mask(_has_failed(rows))


def _has_failed(rows: pd.DataFrame) -> pd.Series:
    return rows["failed"].astype(bool) if "failed" in rows else pd.Series(False, rows.index)


def _mean_length(rows: pd.DataFrame) -> float:
    words = rows["words"] if "words" in rows else rows["text"].str.split().str.len()
    return float(words.astype(float).mask(_has_failed(rows)).mean())
