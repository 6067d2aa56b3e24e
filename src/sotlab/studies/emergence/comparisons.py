"""Arm against arm: the area under the curve, the steps to a threshold, and single steps."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from sotlab.report.views import Coefficients
from sotlab.stats.finding import Finding
from sotlab.stats.seeds import first_crossing, mean_height
from sotlab.studies.emergence.config import EmergenceConfig
from sotlab.studies.emergence.curves import Axis, Curves
from sotlab.studies.study import Analysis

_CONTRASTS = [
    ("none", "shuffled"),
    *((arm, "none") for arm in ("dialogue", "monologue", "format", "matched")),
    *(("dialogue", control) for control in ("monologue", "format", "matched")),
]
_AREAS: dict[str, tuple[Axis, str]] = {
    "area": ("step", "Mean accuracy over steps"),
    "area_at_equal_tokens": ("spent", "Mean accuracy over equal tokens"),
}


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


def _findings(curves: Curves, config: EmergenceConfig, pair: Sequence[str]) -> Iterator[Finding]:
    arm, control = pair

    def finding(name: str, label: str, values: list[pd.Series], step: int | None = None) -> Finding:
        counts = {side: curves.counts(side, step) for side in pair}
        name = f"{name}: {arm} - {control}"
        return curves.finding(name, f"{label}: {arm}", values[0], control, values[1], counts)

    last = config.rl.steps
    for name, (axis, label) in _AREAS.items():
        until = min(curves.at(own, axis, last).min() for own in pair)
        area = partial(_area, axis=axis, until=until)
        yield finding(name, label, [curves.by_seed(own, area) for own in pair])
    crossing = partial(_crossing, level=config.threshold)
    steps = [curves.by_seed(own, crossing) for own in pair]
    found = finding("steps", f"Steps to {config.threshold:.0%}", [s.fillna(last) for s in steps])
    if never := sum(int(own.isna().sum()) for own in steps):
        caveat = f"{never} of {2 * config.seeds} runs never got there, and count as step {last}"
        found = found.doubted(caveat)
    yield found
    for step in sorted({*config.compare_at, last}):
        levels = [curves.at(own, "correct", step) for own in pair]
        yield finding(f"step_{step}", f"Accuracy at step {step}", levels, step)


def _area(curve: pd.DataFrame, axis: Axis, until: float) -> float:
    return mean_height(curve[axis], curve["correct"], until)


def _crossing(curve: pd.DataFrame, level: float) -> float | None:
    return first_crossing(curve["step"], curve["correct"], level)
