"""The findings and tables that the four analyses share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sotlab.report.views import Curve, Grid, Series
from sotlab.stats.contrasts import Arms, Outcome
from sotlab.stats.finding import Finding

CHANGE = (-1.0, 1.0)
"""The bounds of a difference between two rates."""
_UNLIKE_SHARES = 0.1
Line = Sequence[tuple[float, str]]
"""Places on an axis, each with its arm."""


@dataclass(frozen=True)
class Comparison:
    name: str
    """Starts the name of each finding."""
    arms: Arms

    def findings(
        self, outcomes: Iterable[Outcome], pairs: Sequence[tuple[str, str]]
    ) -> list[Finding]:
        return [
            self.arms.contrast(f"{self.name}.{own.column}: {arm} - {control}", own, arm, control)
            for own in outcomes
            for arm, control in pairs
        ]

    def of_readable(
        self, outcomes: Iterable[Outcome], pairs: Sequence[tuple[str, str]]
    ) -> list[Finding]:
        """For outcomes that an unreadable reply lacks. Arms that lose unlike shares are flagged."""
        lost = self.arms.replies.groupby("arm")["unparseable"].mean()
        return [
            self.findings([outcome], [(a, b)])[0].doubted(
                f"{lost[a]:.0%} and {lost[b]:.0%} are left out"
                * bool(abs(lost[a] - lost[b]) > _UNLIKE_SHARES)
            )
            for outcome in outcomes
            for a, b in pairs
        ]

    def levels(self, outcomes: Sequence[Outcome], arms: Iterable[str]) -> Grid:
        return Grid(
            title="Levels, with 95% intervals",
            columns=["", *(own.label for own in outcomes)],
            rows=[[arm, *(self.arms.level(own, arm).text for own in outcomes)] for arm in arms],
        )

    def series(self, name: str, outcome: Outcome, line: Line) -> Series:
        levels = [self.arms.level(outcome, arm) for _, arm in line]
        return Series.of(name, [x for x, _ in line], levels)

    def curve(self, outcome: Outcome, x_label: str, lines: Mapping[str, Line]) -> Curve:
        series = [self.series(name, outcome, line) for name, line in lines.items()]
        return Curve(title=outcome.label, x_label=x_label, series=series)
