"""Accuracy when no arm may spend more than another."""

import numpy as np
import pandas as pd

from sotlab.plan.analysis import Analysis
from sotlab.plan.features.outcomes import UNSTEERED
from sotlab.report.views import Curve, Series
from sotlab.stats.contrasts import RATE, Arms, Outcome
from sotlab.stats.finding import Finding
from sotlab.studies.steering.arms import RANDOM, arm_name, budget_name, under
from sotlab.studies.steering.results import Results

_CAPS = 12
_USUAL_SHARE = 0.75
_DETECTED_OVER_HALF_WIDTH = 2.80 / 1.96  # For 80% power at 5%, two-sided.


def equal_tokens(results: Results) -> Analysis:
    design, config = results.design, results.design.config
    cap = int(design.plan.read("baseline")["tokens"].astype(float).quantile(_USUAL_SHARE, "higher"))
    capped, outcome = (
        _within(results.replies, cap),
        Outcome("correct", f"Right within {cap} tokens"),
    )
    kinds = [design.kind, *config.beside]
    pairs = [
        (arm_name(kind, dose), arm_name(RANDOM, dose)) for dose in design.doses for kind in kinds
    ]
    findings = [capped.contrast(f"accuracy_within: {a} - {b}", outcome, a, b) for a, b in pairs]
    for name in map(budget_name, config.steering.thinking_budgets):
        for dose in design.doses:
            arm, controls = arm_name(design.kind, dose, name), (arm_name(RANDOM, dose), UNSTEERED)
            findings += [results.contrast("accuracy", arm, under(own, name)) for own in controls]
    budget = config.sampling.thinking_budget
    return Analysis(
        "Accuracy at equal tokens",
        f"Here a reply counts as right only if it ended within {cap} tokens, as {_USUAL_SHARE:.0%} "
        "of the unsteered selection replies did. Under a thinking budget, a think block that is "
        "still open is closed for the model, which then answers."
        + (f" Every arm of this run has one of {budget} tokens." if budget else ""),
        findings,
        [_curve(results, [UNSTEERED, *dict.fromkeys(arm for arm, _ in pairs), results.random_arm])],
        folded=True,
    )


def detectable(finding: Finding) -> str:
    """A sentence on the size of effect that a comparison of accuracy could have shown."""
    if finding.low is None or finding.high is None:
        return ""
    size = _DETECTED_OVER_HALF_WIDTH * (finding.high - finding.low) / 2
    return (
        f"With {finding.n} problems, a true change in accuracy of about {100 * size:.0f} points "
        "would show four times in five. A smaller one could well be missed."
    )


def _within(replies: pd.DataFrame, cap: int) -> Arms:
    in_time = replies["tokens"].astype(float) <= cap
    return Arms(
        replies.assign(correct=replies["correct"].astype(float) * in_time), "problem", "problem"
    )


def _curve(results: Results, arms: list[str]) -> Curve:
    longest = results.replies["tokens"].astype(float).max()
    caps = np.unique(np.linspace(0, longest, _CAPS + 1).astype(int)[1:]).tolist()
    capped, outcome = [_within(results.replies, cap) for cap in caps], Outcome("correct", "")
    series = [Series.of(arm, caps, [own.level(outcome, arm) for own in capped]) for arm in arms]
    return Curve(title="Right within so many tokens", x_label="tokens", series=series, y_range=RATE)
