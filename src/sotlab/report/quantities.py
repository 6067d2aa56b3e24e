"""Figures as people say them: "54%", "+47 points", "0.91 per 1,000 words"."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from sotlab.stats.finding import Finding

PERCENT = "%"


@dataclass(frozen=True)
class Scale:
    """A unit, with the decimals that tell some findings' levels apart."""

    unit: str
    decimals: int
    reach: float
    """The most by which two levels can differ. An interval that goes beyond it is cut there."""

    @classmethod
    def of(cls, findings: Sequence[Finding], unit: str) -> Self:
        """Whole percentages or two digits, and up to two more where a difference needs them."""
        figures = [v for f in findings for v in (f.level, f.control_level, f.estimate) if v]
        gap = max(map(_resolution, findings), default=0)
        fewest = max(0, _first_digit(max(map(abs, figures), default=0) or 1) + 1)
        if unit == PERCENT:
            fewest, gap = 0, 100 * gap
        needed = _first_digit(gap) if gap > 1e-9 else 0
        # A regression's estimate can pass 1 too, and to cut that would give another result.
        are_shares = unit == PERCENT and all(
            has_levels_within_one(f) and abs(f.estimate or 0) <= 1 for f in findings
        )
        return cls(unit, min(max(fewest, needed), fewest + 2), 1 if are_shares else math.inf)

    def levels(self, values: Sequence[float]) -> str:
        """One level, or the range of several. Only a percentage has its unit."""
        least, most = self._number(min(values)), self._number(max(values))
        text = least if least == most else f"{least}{' to ' if min(values) < 0 else '–'}{most}"
        return text + PERCENT if self.unit == PERCENT else text

    def differences(self, values: Sequence[float]) -> str:
        """One difference, or the range of several, with signs and the unit."""
        values = [min(max(value, -self.reach), self.reach) for value in values]
        ends = dict.fromkeys(self._number(end, "+") for end in (min(values), max(values)))
        text = " to ".join(ends)
        if self.unit == PERCENT:
            return f"{text} point" if text in ("+1", "−1") else f"{text} points"
        return self.with_unit(text)

    def with_unit(self, text: str) -> str:
        """The text with the unit after it. A percentage has its own."""
        return text if self.unit == PERCENT else f"{text} {self.unit}".strip()

    def _number(self, value: float, sign: str = "") -> str:
        if self.unit == PERCENT:
            value *= 100
        if abs(value) < 1e-12:
            return "0"
        # Rounding must not turn a little into none, or nearly all into all.
        decimals = self.decimals
        if round(value, decimals) == 0:
            decimals = _first_digit(value)
        if self.unit == PERCENT and round(value, decimals) == 100 and value < 100 - 1e-9:
            decimals = _first_digit(100 - value)
        return f"{value:{sign},.{decimals}f}".replace("-", "−")


def is_adjusted(finding: Finding) -> bool:
    """Whether its estimate is not simply the gap between its levels."""
    if finding.level is None or finding.control_level is None:
        return False
    gap = finding.level - finding.control_level
    return not math.isclose(gap, finding.estimate or 0, rel_tol=0.01, abs_tol=1e-9)


def has_levels_within_one(finding: Finding) -> bool:
    levels = (finding.level, finding.control_level)
    return all(level is not None and 0 <= level <= 1 for level in levels)


def _resolution(finding: Finding) -> float:
    """The size of its difference, or of its uncertainty. Finer digits would be noise."""
    return max(abs(finding.estimate or 0), ((finding.high or 0) - (finding.low or 0)) / 2)


def _first_digit(value: float) -> int:
    """The decimal place of a value's first digit: 2 for 0.03, and -1 for 30."""
    return -math.floor(math.log10(abs(value)) + 1e-9)
