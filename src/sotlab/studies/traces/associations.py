"""What behaviours go with: a problem's difficulty, a right answer, and a model's advantage."""

from collections.abc import Iterator

import pandas as pd

from sotlab import Curve, Finding, Series, cluster_mean
from sotlab.stats.contrasts import LENGTH, spoken
from sotlab.stats.mediation import mediate
from sotlab.stats.missing import doubted_for_missing
from sotlab.stats.regression import coefficient
from sotlab.studies.traces.judged import Judged, Pairs, scorable, values_by_arm

_DIFFICULTIES = {
    "complexity": ("the judge's complexity, from 1 to 7", "a problem one point easier"),
    "error_rate": ("the control models' error rate", "problems that they all solve"),
}
"""Each measure of difficulty in words, with what a slope on it is a difference from."""
_PATHS = {
    "total": "Total",
    "direct": "Direct",
    "first": "Through social behaviours alone",
    "both": "Through social, then cognitive behaviours",
    "second": "Through cognitive behaviours alone",
    "controls": "Through length",
}
_CURVE_STEPS = 4


def _by_difficulty(judged: Judged, pairs: Pairs) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each tested arm and measure of difficulty, with the arm's traces that have that measure."""
    tested = dict.fromkeys(pair.arm for pair in pairs.values())
    # Errors are those of the other arms, so that no trace helps to set its own difficulty.
    others = judged.traces[~judged.traces["arm"].isin(tested)]
    errors = 1 - others.groupby("problem")["correct"].mean()
    for arm in tested:
        rows = judged.of(arm)
        rows = rows.assign(error_rate=rows["problem"].map(errors))
        for measure in _DIFFICULTIES:
            if len(rated := rows.dropna(subset=measure)):
                yield arm, measure, rated


def difficulty_findings(judged: Judged, pairs: Pairs) -> Iterator[Finding]:
    """The slope of each main label's rate on difficulty, adjusted for log length."""
    for arm, measure, rows in _by_difficulty(judged, pairs):
        words, control = _DIFFICULTIES[measure]
        for label in judged.main_labels:
            yield judged.finding(
                f"difficulty.{measure}.{arm}.{label}",
                coefficient(rows, f"rate_{label}", measure, "problem", [LENGTH]),
                rows,
                [f"rate_{label}"],
                description=f"{spoken(label)} per 1,000 words, on {words}: {arm}",
                control=control,
            )


def difficulty_curves(judged: Judged, pairs: Pairs) -> list[Curve]:
    """The main group's raw rate against each measure of difficulty, with a line for each arm."""
    group = judged.codebook.labels[judged.main_labels[0]].group
    if group not in judged.groups:
        return []
    lines: dict[str, list[Series]] = {}
    for arm, measure, rows in _by_difficulty(judged, pairs):
        steps = (rows[measure].astype(float) * _CURVE_STEPS).round() / _CURVE_STEPS
        levels = {
            step: cluster_mean(at_step[f"rate_group_{group}"], at_step["problem"])
            for step, at_step in rows.groupby(steps)
        }
        lines.setdefault(measure, []).append(Series.of(arm, list(levels), list(levels.values())))
    title = f"{spoken(group)} behaviours per 1,000 words"
    return [
        Curve(title=title, x_label=_DIFFICULTIES[measure][0], y_label=title, series=series)
        for measure, series in lines.items()
    ]


def correctness_findings(judged: Judged) -> Iterator[Finding]:
    """The slope of accuracy on each label's rate, within a problem.

    It is among an arm's samples on the problem if there are several, and otherwise across arms.
    """
    rows = judged.traces.dropna(subset="correct")
    if rows.empty:
        return
    rows = rows.assign(cell=rows.groupby(["problem", "arm"]).ngroup())
    has_samples = rows["cell"].duplicated().any()
    absorb = ["cell"] if has_samples else ["problem", "arm"]
    for label in dict.fromkeys([*judged.main_labels, *judged.codebook.group("cognitive")]):
        yield judged.finding(
            f"correctness.{label}",
            coefficient(rows, "correct", f"rate_{label}", "problem", [LENGTH], absorb),
            rows,
            [f"rate_{label}"],
            description=f"Accuracy, for one more {spoken(label).lower()} per 1,000 words",
            control=f"{'the same model' if has_samples else 'other models'} on the same problem",
        )


def mediation_findings(judged: Judged, pairs: Pairs) -> Iterator[Finding]:
    """Each arm's advantage in accuracy, split into paths through length and behaviours."""
    social = [f"rate_group_{group}" for group in judged.groups if group != "cognitive"]
    cognitive = [f"rate_{label}" for label in judged.codebook.group("cognitive")]
    unused = ([] if social else ["first", "both"]) + ([] if cognitive else ["both", "second"])
    for name, pair in pairs.items():
        due = scorable(judged.of(*pair.both))
        rows = due.dropna(subset="correct")
        if rows.empty:
            continue
        rows = rows.assign(tested=rows["arm"] == pair.arm)
        paths = mediate(rows, "tested", social, cognitive, "correct", "problem", [LENGTH])
        for path, interval in paths.items():
            if path in unused:
                continue
            finding = judged.finding(
                f"{name}.mediation.{path}",
                interval,
                due,
                social + cognitive,
                description=f"{_PATHS[path]}: accuracy of {pair.arm}",
                arms=pair.both,
                measured=["correct"],
                control=pair.control,
            )
            yield doubted_for_missing(finding, values_by_arm(due, "correct", pair))
