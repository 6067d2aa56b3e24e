"""The axis that a table's interval bars share."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from sotlab.stats.finding import Finding

_SIZES = (1, 30)
"""The bounds between shares, counts or rates, and lengths. On one axis, the small would vanish."""
_ROUND_STEPS = (1, 1.5, 2, 3, 4, 5, 6, 8, 10)


@dataclass(frozen=True)
class Axis:
    """An axis from `-reach` to `reach`, with zero in the middle."""

    reach: float

    @classmethod
    def holding(cls, findings: Iterable[Finding]) -> Self:
        """The narrowest axis with a round reach that holds all of the findings' figures."""
        values = (
            value
            for finding in findings
            for value in (finding.estimate, finding.low, finding.high, finding.published)
        )
        widest = max((abs(value) for value in values if value), default=1.0)
        power = 10.0 ** math.floor(math.log10(widest))
        return cls(power * _ROUND_STEPS[bisect_left(_ROUND_STEPS, round(widest / power, 9))])

    def place(self, value: float) -> str:
        """A value's place along the axis, as a CSS percentage."""
        return f"{50 + 50 * value / self.reach:.1f}%"


def outcome_of(finding: Finding) -> str:
    """What a finding measures: its description up to the arm's name."""
    return (finding.description or finding.name).partition(":")[0]


def tables_by_outcome(findings: Iterable[Finding]) -> dict[str, int]:
    """For each outcome, the number of the table that it shares with others of its size."""
    tables: dict[str, int] = {}
    for finding in findings:
        # Levels say what the unit is. The interval of a share can be wider than 1.
        values = (
            (finding.estimate,) if finding.level is None else (finding.level, finding.control_level)
        )
        table = bisect_left(_SIZES, max(abs(value or 0) for value in values))
        tables[outcome_of(finding)] = max(table, tables.get(outcome_of(finding), 0))
    return tables


def in_tables(findings: list[Finding]) -> list[list[Finding]]:
    """The findings, grouped so that those of a like size share an axis."""
    tables = tables_by_outcome(findings)
    return [
        [finding for finding in findings if tables[outcome_of(finding)] == table]
        for table in dict.fromkeys(tables.values())
    ]
