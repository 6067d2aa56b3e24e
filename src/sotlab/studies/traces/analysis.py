"""One judge's analyses, with one correction for multiple tests over all of them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from sotlab.judging.controls import Control
from sotlab.judging.personality import DIVERSITIES
from sotlab.plan.analysis import Analysis
from sotlab.plan.comparing import OVERTURNED
from sotlab.plan.controls import control_grid, control_warnings, controls_caveat
from sotlab.plan.judging import Verdicts
from sotlab.plan.labels import spoken
from sotlab.report.views import Coefficients, Grid
from sotlab.stats.corrections import corrected
from sotlab.studies.traces import associations
from sotlab.studies.traces.differences import Comparison, without_damaged
from sotlab.studies.traces.measures import Judged

_METHOD = (
    "Prevalence is the share of traces with the behaviour. It and the rate come from a regression "
    "over all models, with problem fixed effects, log length and errors clustered by problem. "
    "Levels are raw means. A longer trace has more chances to show anything, which log length "
    "removes only in part, so trust a prevalence only if it also holds at equal length: there the "
    "longer trace of each pair is read in stretches as long as the shorter."
)


def analyse_judge(judged: Judged, pairs: associations.Pairs, verdicts: Verdicts) -> list[Analysis]:
    controls, finds_personas = verdicts.controls, verdicts.finds_personas
    comparisons = [Comparison(judged, *named) for named in pairs.items()]
    others = [label for label in judged.codebook.labels if label not in judged.main_labels]
    main = _behaviours(judged, comparisons, judged.main_labels, "each model minus its control")
    rest = _behaviours(
        judged, comparisons, others, "the other behaviours, and the balance of roles"
    )
    balances = [finding for comparison in comparisons for finding in comparison.balances()]
    analyses = [
        replace(
            main,
            text=f"Labelled by {judged.config.description}. {_METHOD}",
            views=[*main.views, control_grid(controls)],
            warnings=_warnings(judged, controls)
            + (verdicts.audit.warnings if verdicts.audit else []),
        ),
        *([_personas(judged, comparisons, controls)] if finds_personas else []),
        replace(rest, findings=[*rest.findings, *balances], folded=True),
        *_associations(judged, pairs),
        Analysis(
            f"{judged.title}: every behaviour by model",
            "Each cell: prevalence, mean count per trace, and count per 1,000 words.",
            views=[_levels(judged)],
            folded=True,
        ),
    ]
    tested = corrected([finding for own in analyses for finding in own.findings])
    intact, checks = without_damaged(judged, pairs, tested)
    analyses.insert(1, intact)
    final = {}
    for finding in (*tested, *intact.findings):
        of_personas = not {"personas", "diversity"}.isdisjoint(finding.name.split("."))
        finding = finding.doubted_unless(checks.get(finding.name, finding), OVERTURNED)
        final[finding.name] = finding.judge_doubted(controls_caveat(controls, of_personas))
    return [
        replace(own, findings=[final[finding.name] for finding in own.findings])
        for own in analyses
        if own.findings or own.views
    ]


def _behaviours(
    judged: Judged, comparisons: Sequence[Comparison], labels: Sequence[str], title: str
) -> Analysis:
    findings, plots = [], []
    for comparison in comparisons if labels else ():
        found = {spoken(label): comparison.behaviour(label) for label in labels}
        findings += [finding for own in found.values() for finding in own]
        rows = {
            label: {"adjusted for log length": adjusted.name, "at equal length": matched.name}
            for label, (adjusted, matched, _) in found.items()
        }
        plots.append(
            Coefficients(title=_versus(comparison), x_label="difference in prevalence", rows=rows)
        )
    return Analysis(f"{judged.title}: {title}", "The measures are as above.", findings, plots)


def _personas(
    judged: Judged, comparisons: Sequence[Comparison], controls: Sequence[Control]
) -> Analysis:
    embedded = judged.traces["diversity_expertise"].count() or (
        judged.config.model and judged.config.embedder
    )
    kinds = [name for name in DIVERSITIES if name != "expertise" or embedded]
    findings, plots = [], []
    for own in comparisons:
        found = {
            spoken(name): own.adjusted(
                f"diversity.{name}",
                f"diversity_{name}",
                f"{spoken(name)} diversity",
                own.pair.published.get(name),
            )
            for name in kinds
        }
        findings += [own.adjusted("personas", "voices", "Personas"), *found.values()]
        rows = {name: {"adjusted for log length": finding.name} for name, finding in found.items()}
        plots.append(Coefficients(title=_versus(own), x_label="difference in diversity", rows=rows))
    return Analysis(
        f"{judged.title}: personas",
        "A trait's diversity is its SD among a trace's personas, on the BFI-10's scale of 1 to 5. "
        "Expertise diversity is the mean cosine distance from the centroid. One voice scores 0.",
        findings,
        plots,
        control_warnings([control for control in controls if control.measure == "personas"]),
    )


def _associations(judged: Judged, pairs: associations.Pairs) -> Iterator[Analysis]:
    yield Analysis(
        f"{judged.title}: behaviour against difficulty",
        "Slopes in each model but the controls, adjusted for log length. Curves are raw means.",
        list(associations.difficulty_findings(judged, pairs)),
        associations.difficulty_curves(judged, pairs),
        folded=True,
    )
    yield Analysis(
        f"{judged.title}: behaviour and correctness",
        "Within a problem, adjusted for the model and for log length. These are associations: a "
        "model that is stuck may both doubt more and fail more.",
        list(associations.correctness_findings(judged)),
        folded=True,
    )
    yield Analysis(
        f"{judged.title}: mediation",
        "A model's advantage within a problem, split into a path through log length "
        "and, at equal length, paths through rates of behaviour, with a bootstrap over problems. "
        "Where the two models' lengths barely overlap, the paths extrapolate and may cancel. "
        "The mediators were observed and not set, so a common cause would fit as well.",
        list(associations.mediation_findings(judged, pairs)),
        folded=True,
    )


def _levels(judged: Judged) -> Grid:
    models = dict(list(judged.traces.groupby("model", sort=False)))
    rows = [["Median words", *(f"{own['words'].median():,.0f}" for own in models.values())]]
    for label in judged.codebook.labels:
        rows.append([spoken(label), *(_cell(own, label) for own in models.values())])
    return Grid(title="Levels", columns=["", *map(str, models)], rows=rows)


def _cell(traces: pd.DataFrame, label: str) -> str:
    known = traces.dropna(subset=f"has_{label}")
    if known.empty:
        return "no data"
    count = known[f"count_{label}"].astype(float)
    rate = known[f"rate_{label}"].mean()
    return f"{(count > 0).mean():.0%} | {count.mean():.2f} | {rate:.2f}"


def _warnings(judged: Judged, controls: Sequence[Control]) -> list[str]:
    traces = judged.traces[~judged.traces["failed"]]
    warnings = control_warnings([control for control in controls if control.measure != "personas"])
    if failures := [found for found in map(json.loads, traces["failures"]) if found]:
        warnings.append(
            f"The judge failed on all or part of {len(failures):,} of {len(traces):,} traces. "
            f"Those verdicts are missing, not zero. One said: {failures[0][0]}"
        )
    if discarded := int(traces["discarded"].sum()):
        kept = sum(map(len, traces["span_label"]))
        warnings.append(
            f"{discarded:,} claims were not in the text and were discarded. {kept:,} quotes stand."
        )
    problems = traces.drop_duplicates("problem")
    if (
        judged.config.model
        and judged.config.complexity
        and (unrated := problems["complexity"].isna().sum())
    ):
        warnings.append(f"{unrated:,} problems have no complexity: no question, or no verdict.")
    return warnings


def _versus(comparison: Comparison) -> str:
    return f"{comparison.pair.reasoning} minus {comparison.pair.instruct}"
