"""Learning curves, one for each seed, and the findings that take the seed as their unit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

from sotlab.judging.codebook import Codebook
from sotlab.plan.analysis import Analysis
from sotlab.plan.labels import spoken
from sotlab.plan.replies import ACCURACY
from sotlab.report.views import Coefficients, Curve, Series
from sotlab.stats.contrasts import BY_LENGTH, FLAGS, Outcome, flag_counts, flags_in, follows_length
from sotlab.stats.finding import Counts, Finding
from sotlab.stats.missing import doubted_for_missing
from sotlab.stats.seeds import first_crossing, mean_height, seed_mean
from sotlab.studies.emergence.config import EmergenceConfig
from sotlab.text.words import per_1000_words

REWARD = Outcome("reward", "Held-out reward", None)
_SCORES = ["correct", "reward"]
POINT = ["arm", "seed", "step"]
Axis = Literal["step", "spent"]
_AXES = {"step": "RL step", "spent": "millions of rollout tokens"}
_CONTRASTS = [
    ("none", "shuffled"),
    *((arm, "none") for arm in ("dialogue", "monologue", "format", "matched")),
    *(("dialogue", control) for control in ("monologue", "format", "matched")),
]
_AREAS: dict[str, tuple[Axis, str]] = {
    "area": ("step", "Mean accuracy over steps"),
    "area_at_equal_tokens": ("spent", "Mean accuracy over equal tokens"),
}


def behaviours(codebook: Codebook) -> dict[str, str]:
    return {"doubt": "Doubt"} | {name: spoken(name) for name in codebook.labels}


def points(
    traces: pd.DataFrame, steps: pd.DataFrame, batch: int, counted: Sequence[str]
) -> pd.DataFrame:
    """A row for each arm, seed and tested step. A missing score or label is left out."""
    grouped = traces.groupby(POINT)
    means = traces.filter(["correct", "reward", "tokens", "words", "voices"]).astype(float)
    table = means.groupby([traces[key] for key in POINT]).mean()
    table["unjudged"] = grouped["unjudged"].sum()
    table[flags_in(traces)] = grouped[flags_in(traces)].sum()
    table["traces"] = grouped.size()
    keys = [traces[key] for key in POINT]
    table = table.join(means.filter(_SCORES).isna().groupby(keys).sum().add_prefix("missing_"))
    for name in counted:
        counts = traces[f"count_{name}"].astype(float)
        rates = per_1000_words(counts, traces["words"].astype(float).replace(0, np.nan))
        table[f"count_{name}"] = counts.groupby(keys).mean()
        table[f"rate_{name}"] = rates.groupby(keys).mean()
    lengths = steps.set_index(POINT)["completions/mean_length"].sort_index()
    spent = lengths.groupby(["arm", "seed"]).cumsum() * batch / 1e6
    table["spent"] = spent.reindex(table.index, fill_value=0.0)
    return table.reset_index()


@dataclass(frozen=True)
class Curves:
    model: str
    arms: Sequence[str]
    points: pd.DataFrame
    traces: pd.DataFrame | None = None
    """The held-out traces, where the points have their scores."""

    @property
    def score(self) -> Outcome:
        """Accuracy, or the held-out reward where no problem has a grader."""
        return ACCURACY if self.points["correct"].notna().any() else REWARD

    def plot(self, outcome: Outcome, axis: Axis = "step", bands: bool = True) -> Curve:
        series = []
        for arm in self.arms:
            rows = self._arm(arm)
            by_step = [part for _, part in rows.groupby("step")]
            levels = [seed_mean(part[outcome.column]) for part in by_step]
            floor = -np.inf if (rows[outcome.column].astype(float) < 0).any() else 0
            low = [None if level.low is None else max(level.low, floor) for level in levels]
            series.append(
                Series(
                    name=arm,
                    x=[part[axis].mean() for part in by_step],
                    y=[level.estimate for level in levels],
                    low=low if bands else None,
                    high=[level.high for level in levels] if bands else None,
                )
            )
        return Curve(
            title=outcome.label, x_label=_AXES[axis], series=series, y_range=outcome.bounds
        )

    def by_seed(self, arm: str, summary: Callable[[pd.DataFrame], float | None]) -> pd.Series:
        found = {seed: summary(rows) for seed, rows in self._arm(arm).groupby("seed")}
        return pd.Series(found, dtype=float)

    def at(self, arm: str, column: str, step: int) -> pd.Series:
        rows = self._arm(arm)
        return rows[rows["step"] == step].set_index("seed")[column].astype(float)

    def change(self, outcome: Outcome, arm: str) -> Finding:
        """From the first step to the last."""
        last = int(self.points["step"].max())
        sides = {f"step {step}": (arm, step) for step in (last, 0)}
        finding = self.finding(
            f"{outcome.column}: {arm} - step 0",
            f"{outcome.label}: {arm}, step {last}",
            self.at(arm, outcome.column, last),
            "step 0",
            self.at(arm, outcome.column, 0),
            {name: self.counts(outcome, *side) for name, side in sides.items()},
        )
        finding = self.bounded(finding, outcome, sides)
        if outcome.rate and finding.excludes_zero:
            lengths = (self.at(arm, "words", step).mean() for step in (last, 0))
            per_word = self.change(Outcome(outcome.rate, "", None), arm)
            if follows_length(finding, *lengths) and not finding.agrees_with(per_word):
                finding = finding.doubted(BY_LENGTH)
        return finding

    def finding(
        self,
        name: str,
        description: str,
        values: pd.Series,
        control: str,
        control_values: pd.Series,
        arms: Mapping[str, Counts],
    ) -> Finding:
        """Paired by seed, since arms with one seed meet the same problems in the same order."""
        differences = (values - control_values).dropna()
        seeds = differences.index
        return Finding.of(
            f"{self.model}.{name}",
            description,
            seed_mean(differences),
            unit="seed",
            control=control,
            levels=(seed_mean(values[seeds]).estimate, seed_mean(control_values[seeds]).estimate),
            arms=arms,
        )

    def counts(self, outcome: Outcome, arm: str, step: int | None = None) -> dict[str, int]:
        rows = self._arm(arm)
        rows = rows if step is None else rows[rows["step"] == step]
        kinds = ["traces", *FLAGS, "unjudged"] if outcome.judged else ["traces", *FLAGS]
        counts = flag_counts(rows, [kind for kind in kinds if kind in rows])
        if missing := int(sum(rows.get(f"missing_{outcome.column}", []))):
            counts["missing"] = missing
        return counts

    def bounded(
        self, finding: Finding, outcome: Outcome, sides: Mapping[str, tuple[str, int | None]]
    ) -> Finding:
        """The finding, with a caveat if the scores that its sides lack could undo it.

        A side is an arm at one step, or at all of them.
        """
        if self.traces is None or outcome.column not in _SCORES:
            return finding
        values = {}
        for name, (arm, step) in sides.items():
            rows = self.traces[self.traces["arm"] == arm].sort_values(POINT)
            rows = rows if step is None else rows[rows["step"] == step]
            values[name] = rows.set_index("problem")[outcome.column].astype(float)
        # A point is the mean of the scores that it has, whichever problems the other side lacks.
        return doubted_for_missing(finding, values, outcome.bounds, paired=False)

    def _arm(self, arm: str) -> pd.DataFrame:
        return self.points[self.points["arm"] == arm].sort_values("step")


def compare(curves: Curves, config: EmergenceConfig) -> list[Analysis]:
    pairs = [pair for pair in _CONTRASTS if set(pair) <= set(curves.arms)]
    if not pairs:
        return []
    findings = [found for pair in pairs for found in _findings(curves, config, pair)]
    rows = {
        f"{arm} - {control}": {
            label: f"{curves.model}.{name}: {arm} - {control}"
            for name, (_, label) in _AREAS.items()
        }
        for arm, control in pairs
    }
    text = (
        "The area under an accuracy curve is given as its mean height: over all steps, and over as "
        "many rollout tokens as the thriftier arm spent, since longer traces cost more. "
        "A head start from priming counts in both."
    )
    view = Coefficients(title="Area under the curve", x_label="difference in accuracy", rows=rows)
    return [Analysis(f"{curves.model}: arms compared", text, findings, [view])]


def intervene(curves: Curves, config: EmergenceConfig, outcomes: Sequence[Outcome]) -> Analysis:
    """The arms in which RL was kept from a behaviour, against the reward-only arm."""
    curves, last = replace(curves, arms=["none", *config.interventions]), config.rl.steps
    findings = []
    for arm in config.interventions:
        findings += [curves.change(curves.score, arm), *_findings(curves, config, (arm, "none"))]
        for outcome in outcomes:
            ours, theirs = (curves.at(side, outcome.column, last) for side in (arm, "none"))
            counts = {side: curves.counts(outcome, side, last) for side in (arm, "none")}
            name, title = f"{outcome.column}: {arm} - none", f"{outcome.label}: {arm}, step {last}"
            findings.append(curves.finding(name, title, ours, "none", theirs, counts))
    described = (f"{name} has {arm.description}" for name, arm in config.interventions.items())
    return Analysis(
        f"{curves.model}: interventions",
        f"These arms are not reward-only. In training, {'; '.join(described)}. The held-out tests "
        "are free of that, so they show what each policy has learnt.",
        findings,
        [curves.plot(outcome) for outcome in (curves.score, *outcomes)],
    )


def _findings(curves: Curves, config: EmergenceConfig, pair: Sequence[str]) -> Iterator[Finding]:
    arm, control = pair

    def finding(name: str, label: str, values: list[pd.Series], step: int | None = None) -> Finding:
        counts = {side: curves.counts(curves.score, side, step) for side in pair}
        name = f"{name}: {arm} - {control}"
        return curves.finding(name, f"{label}: {arm}", values[0], control, values[1], counts)

    last, score = config.rl.steps, curves.score
    for name, (axis, label) in _AREAS.items():
        label = label.replace("accuracy", score.label.lower())
        until = min(curves.at(side, axis, last).min() for side in pair)
        area = partial(_area, column=score.column, axis=axis, until=until)
        found = finding(name, label, [curves.by_seed(side, area) for side in pair])
        yield curves.bounded(found, score, {side: (side, None) for side in pair})
    if score is ACCURACY and arm not in config.interventions:
        yield _steps_to_threshold(curves, config, pair, finding)
    for step in sorted({*config.compare_at, last}):
        levels = [curves.at(side, score.column, step) for side in pair]
        found = finding(f"step_{step}", f"{score.label} at step {step}", levels, step)
        yield curves.bounded(found, score, {side: (side, step) for side in pair})


def _steps_to_threshold(
    curves: Curves, config: EmergenceConfig, pair: Sequence[str], finding: Callable[..., Finding]
) -> Finding:
    last = config.rl.steps
    crossing = partial(_crossing, level=config.threshold)
    steps = [curves.by_seed(side, crossing) for side in pair]
    found = finding("steps", f"Steps to {config.threshold:.0%}", [s.fillna(last) for s in steps])
    if never := sum(int(runs.isna().sum()) for runs in steps):
        caveat = f"{never} of {2 * config.seeds} runs never got there, and count as step {last}"
        found = found.doubted(caveat)
    return found


def _area(curve: pd.DataFrame, column: str, axis: Axis, until: float) -> float:
    return mean_height(curve[axis], curve[column], until)


def _crossing(curve: pd.DataFrame, level: float) -> float | None:
    return first_crossing(curve["step"], curve["correct"], level)
