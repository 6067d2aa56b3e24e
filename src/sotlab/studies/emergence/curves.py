"""Learning curves, one for each seed, and the findings that take the seed as their unit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

from sotlab import Curve, Finding, Outcome, Series
from sotlab.stats.contrasts import ACCURACY, BY_LENGTH, FLAGS, flag_counts, flags_in, follows_length
from sotlab.stats.missing import doubted_for_missing
from sotlab.stats.seeds import first_crossing, mean_height, seed_mean

REWARD = Outcome("reward", "Held-out reward", None)
Axis = Literal["step", "spent"]
Pair = tuple[str, str]
"""An arm and its control."""
AREAS: dict[str, tuple[Axis, str]] = {
    "area": ("step", "Mean accuracy over steps"),
    "area_at_equal_tokens": ("spent", "Mean accuracy over equal tokens"),
}
_POINT = ["arm", "seed", "step"]
_AXES = {"step": "RL step", "spent": "millions of rollout tokens"}

_Side = tuple[str, int | None]
"""An arm at one step, or at all of them."""


def points(
    traces: pd.DataFrame,
    steps: pd.DataFrame,
    rollouts_per_step: int,
    measured: Sequence[str] = ("correct", "reward"),
    judged: Sequence[str] = (),
) -> pd.DataFrame:
    """A row for each arm, seed and tested step, with the mean of each column over its traces.

    A trace that lacks a value is left out of that mean, and is counted.
    """
    keys = [traces[key] for key in _POINT]
    values = traces.filter([*measured, *judged]).astype(float)
    table = values.groupby(keys).mean()
    flags = [*flags_in(traces), "unjudged"]
    table[flags] = traces[flags].groupby(keys).sum()
    table["traces"] = traces.groupby(keys).size()
    lacking = values.filter(measured).isna()
    if "failed" in traces:  # A failed episode is counted as that, and not twice.
        lacking = lacking.mask(traces["failed"], other=False, axis=0)
    table = table.join(lacking.groupby(keys).sum().add_prefix("missing_"))
    lengths = steps.set_index(_POINT)["completions/mean_length"].sort_index()
    spent = lengths.groupby(["arm", "seed"]).cumsum() * rollouts_per_step / 1e6
    table["spent"] = spent.reindex(table.index, fill_value=0.0)
    return table.reset_index()


@dataclass(frozen=True)
class Curves:
    """The learning curves of one model's arms."""

    model: str
    arms: Sequence[str]
    points: pd.DataFrame
    traces: pd.DataFrame | None = None
    """The held-out traces behind the points, where there are any."""

    @property
    def score(self) -> Outcome:
        """Accuracy, or the held-out reward where no problem has a grader."""
        return ACCURACY if self.points["correct"].notna().any() else REWARD

    @property
    def last_step(self) -> int:
        return int(self.points["step"].max())

    def plot(self, outcome: Outcome, axis: Axis = "step", lead: bool = False) -> Curve:
        """Each arm's mean over seeds, with its t interval as a band."""
        series = []
        for arm in self.arms:
            rows = self._rows(arm)
            by_step = [seeds for _, seeds in rows.groupby("step")]
            levels = [seed_mean(seeds[outcome.column]) for seeds in by_step]
            # The band of a count or a share does not reach below zero.
            floor = -np.inf if (rows[outcome.column].astype(float) < 0).any() else 0
            series.append(
                Series(
                    name=arm,
                    x=[seeds[axis].mean() for seeds in by_step],
                    y=[level.estimate for level in levels],
                    low=[None if level.low is None else max(level.low, floor) for level in levels],
                    high=[level.high for level in levels],
                )
            )
        labels = {"title": outcome.label, "x_label": _AXES[axis], "y_label": outcome.label}
        return Curve(
            **labels, series=series, y_range=outcome.bounds, is_share=outcome == ACCURACY, lead=lead
        )

    def change(self, outcome: Outcome, arm: str) -> Finding:
        """The outcome at the arm's last step, against its first."""
        steps = (self.last_step, 0)
        sides: dict[str, _Side] = {f"{arm}, step {step}": (arm, step) for step in steps}
        finding = self._finding(
            f"{outcome.column}: {arm} - step 0",
            f"{outcome.label}: {arm}, step {self.last_step}",
            "step 0",
            [self._at(arm, outcome.column, step) for step in steps],
            outcome,
            sides,
        )
        finding = self._bounded(finding, outcome, sides)
        if outcome.rate and finding.excludes_zero:
            lengths = (self._at(arm, "words", step).mean() for step in steps)
            per_word = self.change(Outcome(outcome.rate, "", None), arm)
            if follows_length(finding, *lengths) and not finding.agrees_with(per_word):
                finding = finding.doubted(BY_LENGTH)
        return finding

    def contrast(self, outcome: Outcome, pair: Pair) -> Finding:
        """The outcome in an arm against its control, at the last step."""
        title = f"{outcome.label}: {pair[0]}, step {self.last_step}"
        finding = self._at_step(outcome.column, title, outcome, pair, self.last_step)
        if outcome.rate and finding.excludes_zero:
            lengths = (self._at(arm, "words", self.last_step).mean() for arm in pair)
            per_word = self.contrast(Outcome(outcome.rate, "", None), pair)
            if follows_length(finding, *lengths) and not finding.agrees_with(per_word):
                finding = finding.doubted(BY_LENGTH)
        return finding

    def scores_at(self, pair: Pair, steps: Sequence[int] = ()) -> Iterator[Finding]:
        """The score of an arm against its control, at those steps and at the last."""
        for step in sorted({*steps, self.last_step}):
            title = f"{self.score.label} at step {step}: {pair[0]}"
            yield self._at_step(f"step_{step}", title, self.score, pair, step)

    def areas(self, pair: Pair) -> Iterator[Finding]:
        """The mean height of the score's curve, as far along each axis as both arms went."""
        (arm, control), score = pair, self.score
        sides: dict[str, _Side] = {side: (side, None) for side in pair}
        for name, (axis, label) in AREAS.items():
            until = min(self._at(side, axis, self.last_step).min() for side in pair)
            area = partial(_area, column=score.column, axis=axis, until=until)
            finding = self._finding(
                f"{name}: {arm} - {control}",
                f"{label.replace('accuracy', score.label.lower())}: {arm}",
                control,
                [self._by_seed(side, area) for side in pair],
                score,
                sides,
            )
            yield self._bounded(finding, score, sides)

    def steps_to(self, threshold: float, pair: Pair) -> Finding:
        """How many steps an arm needs to reach that accuracy, against its control."""
        (arm, control), last = pair, self.last_step
        steps = {side: self._by_seed(side, partial(_crossing, level=threshold)) for side in pair}
        finding = self._finding(
            f"steps: {arm} - {control}",
            f"Steps to {threshold:.0%}: {arm}",
            control,
            [by_seed.fillna(last) for by_seed in steps.values()],
            ACCURACY,
            {side: (side, None) for side in pair},
        )
        never = [
            f"{by_seed.isna().sum()} of {len(by_seed)} runs of “{side}”"
            for side, by_seed in steps.items()
            if by_seed.isna().any()
        ]
        if never:
            caveat = f"{' and '.join(never)} never got there, and count as step {last}"
            return finding.doubted(caveat)
        return finding

    def _at_step(self, name: str, title: str, outcome: Outcome, pair: Pair, step: int) -> Finding:
        arm, control = pair
        sides: dict[str, _Side] = {side: (side, step) for side in pair}
        values = [self._at(side, outcome.column, step) for side in pair]
        name = f"{name}: {arm} - {control}"
        finding = self._finding(name, title, control, values, outcome, sides)
        return self._bounded(finding, outcome, sides)

    def _finding(
        self,
        name: str,
        description: str,
        control: str,
        by_seed: Sequence[pd.Series],
        outcome: Outcome,
        sides: Mapping[str, _Side],
    ) -> Finding:
        """Paired by seed, since arms with one seed meet the same problems in the same order."""
        values, control_values = by_seed
        differences = (values - control_values).dropna()
        seeds = differences.index
        return Finding.of(
            f"{self.model}.{name}",
            description,
            seed_mean(differences),
            unit="seed",
            control=control,
            levels=(seed_mean(values[seeds]).estimate, seed_mean(control_values[seeds]).estimate),
            arms={name: self._counts(outcome, *side) for name, side in sides.items()},
            measured=outcome.column,
            is_share=outcome == ACCURACY and not name.startswith("steps:"),
        )

    def _counts(self, outcome: Outcome, arm: str, step: int | None) -> dict[str, int]:
        rows = self._rows(arm, step)
        kinds = ["traces", *FLAGS, "unjudged"] if outcome.judged else ["traces", *FLAGS]
        counts = flag_counts(rows, [kind for kind in kinds if kind in rows])
        if missing := int(sum(rows.get(f"missing_{outcome.column}", []))):
            counts["missing"] = missing
        return counts

    def _bounded(self, finding: Finding, outcome: Outcome, sides: Mapping[str, _Side]) -> Finding:
        """The finding, with a caveat if the values that its sides lack could undo it."""
        if self.traces is None or f"missing_{outcome.column}" not in self.points:
            return finding
        values = {}
        for name, (arm, step) in sides.items():
            rows = self.traces[self.traces["arm"] == arm].sort_values(_POINT)
            rows = rows if step is None else rows[rows["step"] == step]
            values[name] = rows.set_index("problem")[outcome.column].astype(float)
        # A point is the mean of the values that it has, whichever problems the other side lacks.
        return doubted_for_missing(finding, values, outcome.bounds, paired=False)

    def _by_seed(self, arm: str, summary: Callable[[pd.DataFrame], float | None]) -> pd.Series:
        summaries = {seed: summary(curve) for seed, curve in self._rows(arm).groupby("seed")}
        return pd.Series(summaries, dtype=float)

    def _at(self, arm: str, column: str, step: int) -> pd.Series:
        return self._rows(arm, step).set_index("seed")[column].astype(float)

    def _rows(self, arm: str, step: int | None = None) -> pd.DataFrame:
        rows = self.points[self.points["arm"] == arm].sort_values("step")
        return rows if step is None else rows[rows["step"] == step]


def _area(curve: pd.DataFrame, column: str, axis: Axis, until: float) -> float:
    return mean_height(curve[axis], curve[column], until)


def _crossing(curve: pd.DataFrame, level: float) -> float | None:
    return first_crossing(curve["step"], curve["correct"], level)
