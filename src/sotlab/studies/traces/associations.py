"""Behaviour against difficulty and against correctness, and the mediation model."""

from collections.abc import Iterator, Mapping

import pandas as pd

from sotlab.plan.labels import LENGTH, spoken
from sotlab.report.views import Curve, Series
from sotlab.stats.bootstrap import cluster_mean
from sotlab.stats.finding import Finding
from sotlab.stats.mediation import mediate
from sotlab.stats.missing import doubted_for_missing
from sotlab.stats.regression import coefficient
from sotlab.studies.traces.config import PairConfig
from sotlab.studies.traces.measures import Judged, scorable, values_by_model

Pairs = Mapping[str, PairConfig]

_DIFFICULTIES = {
    "complexity": ("the judge's complexity, from 1 to 7", "a problem one point easier"),
    "error_rate": ("the control models' error rate", "problems that they all solve"),
}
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
    """Only reasoning models' traces, so that no trace helps to set its own difficulty."""
    reasoning = dict.fromkeys(pair.reasoning for pair in pairs.values())
    graded = judged.traces[~judged.traces["model"].isin(reasoning)]
    errors = 1 - graded.groupby("problem")["correct"].mean()
    for model in reasoning:
        rows = judged.of(model).assign(error_rate=lambda own: own["problem"].map(errors))
        for measure in _DIFFICULTIES:
            if len(rated := rows.dropna(subset=measure)):
                yield model, measure, rated


def difficulty_findings(judged: Judged, pairs: Pairs) -> Iterator[Finding]:
    for model, measure, rows in _by_difficulty(judged, pairs):
        words, control = _DIFFICULTIES[measure]
        for label in judged.main_labels:
            found = coefficient(rows, f"rate_{label}", measure, "problem", [LENGTH])
            yield judged.finding(
                f"difficulty.{measure}.{model}.{label}",
                found,
                rows,
                [f"rate_{label}"],
                description=f"{spoken(label)} per 1,000 words, on {words}: {model}",
                control=control,
            )


def difficulty_curves(judged: Judged, pairs: Pairs) -> list[Curve]:
    group = judged.codebook.labels[judged.main_labels[0]].group
    if group not in judged.groups:
        return []
    series: dict[str, list[Series]] = {}
    for model, measure, rows in _by_difficulty(judged, pairs):
        steps = (rows[measure].astype(float) * _CURVE_STEPS).round() / _CURVE_STEPS
        levels = {
            step: cluster_mean(own[f"rate_group_{group}"], own["problem"])
            for step, own in rows.groupby(steps)
        }
        values = {k: [getattr(v, k) for v in levels.values()] for k in ("estimate", "low", "high")}
        own = Series(name=model, x=list(levels), y=values.pop("estimate"), **values)
        series.setdefault(measure, []).append(own)
    title = f"{spoken(group)} behaviours per 1,000 words"
    return [
        Curve(title=title, x_label=_DIFFICULTIES[m][0], series=own) for m, own in series.items()
    ]


def correctness_findings(judged: Judged) -> Iterator[Finding]:
    """Among a model's own samples on a problem if there are several, and else across models."""
    rows = judged.traces.dropna(subset="correct")
    rows = rows.assign(cell=rows.groupby(["problem", "model"]).ngroup())
    repeated = rows["cell"].duplicated().any()
    absorb = ["cell"] if repeated else ["problem", "model"]
    labels = dict.fromkeys([*judged.main_labels, *judged.codebook.group("cognitive")])
    for label in labels if len(rows) else ():
        yield judged.finding(
            f"correctness.{label}",
            coefficient(rows, "correct", f"rate_{label}", "problem", [LENGTH], absorb),
            rows,
            [f"rate_{label}"],
            description=f"Accuracy, for one more {spoken(label).lower()} per 1,000 words",
            control=f"{'the same model' if repeated else 'other models'} on the same problem",
        )


def mediation_findings(judged: Judged, pairs: Pairs) -> Iterator[Finding]:
    social = [f"rate_group_{group}" for group in judged.groups if group != "cognitive"]
    cognitive = [f"rate_{label}" for label in judged.codebook.group("cognitive")]
    unused = ([] if social else ["first", "both"]) + ([] if cognitive else ["both", "second"])
    for name, pair in pairs.items():
        due = scorable(judged.of(pair.reasoning, pair.instruct))
        rows = due.dropna(subset="correct")
        if rows.empty:
            continue
        rows = rows.assign(reasoning=rows["model"] == pair.reasoning)
        paths = mediate(rows, "reasoning", social, cognitive, "correct", "problem", [LENGTH])
        for path in (path for path in paths if path not in unused):
            finding = judged.finding(
                f"{name}.mediation.{path}",
                paths[path],
                due,
                social + cognitive,
                description=f"{_PATHS[path]}: accuracy of {pair.reasoning}",
                models=(pair.reasoning, pair.instruct),
                measured=["correct"],
                control=pair.instruct,
            )
            yield doubted_for_missing(finding, values_by_model(due, "correct", pair))
