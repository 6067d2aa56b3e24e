"""The study's report."""

from collections.abc import Iterator, Sequence

import pandas as pd

from sotlab.plan.analysis import Analysis
from sotlab.plan.features import pages
from sotlab.plan.features.config import CONVERSATIONAL, MEANS, OTHER
from sotlab.plan.features.lab import FeatureLab
from sotlab.plan.features.outcomes import (
    UNSTEERED,
    dose_grid,
    dose_response,
    target_highlights,
    with_markers,
)
from sotlab.plan.labels import spoken
from sotlab.plan.replies import reply_warnings, transcripts
from sotlab.report.views import Curve, Grid, View
from sotlab.stats.contrasts import Arms, Outcome
from sotlab.studies.steering import arms as names
from sotlab.studies.steering.arms import FEATURE, RANDOM, Design, arm_name
from sotlab.studies.steering.results import OUTCOMES, Results
from sotlab.studies.steering.selection import ranking, ranking_grid, tried_replies

_X_LABEL = "dose (× median residual norm)"
_PAGES = 4


def choice(design: Design, lab: FeatureLab) -> list[Analysis]:
    selection, ratings = design.config.selection, lab.plan.read("ratings")
    text = (
        f"The best candidates steered {selection.problems} selection problems. The most sound "
        f"replies with {lab.target.name}, less the degenerate ones, came from "
        f"{pages.feature_name(design.chosen)} at {design.main_dose}. Accuracy played no part. A "
        "reply is degenerate if it is empty, loops, or has a log perplexity under the plain model "
        "above the model's loss on the corpus."
    )
    unrated = int(ratings["conversation_ratio"].isna().sum())
    notice = f"The judge gave no rating for {unrated:,} of {len(ratings):,} features."
    warnings = [notice] if unrated else []
    grid = ranking_grid(ranking(lab), selection.unit)
    return [
        pages.search_summary(lab),
        Analysis("The choice", text, views=[grid], warnings=warnings),
    ]


def held_out(results: Results, lab: FeatureLab) -> Iterator[Analysis]:
    yield _main(results, lab)
    yield _controls(results)
    yield _every_dose(results)
    yield _behaviours(results)
    yield _diversity(results)
    yield pages.feature_page(results.design.chosen, _curves(results, ["marker_rate", "accuracy"]))
    yield from _other_pages(results.design, lab)


def _curves(results: Results, keys: Sequence[str | Outcome]) -> list[Curve]:
    doses, one_norm = results.design.doses.items(), results.design.feature.raw(1, "residual")
    series = {
        kind: {0.0: UNSTEERED} | {raw / one_norm: arm_name(kind, name) for name, raw in doses}
        for kind in (FEATURE, RANDOM)
    }
    outcomes = (OUTCOMES[key] if isinstance(key, str) else key for key in keys)
    return [dose_response(results.arms, outcome, series, _X_LABEL) for outcome in outcomes]


def _main(results: Results, lab: FeatureLab) -> Analysis:
    design, arm = results.design, results.main_arm
    random = arm_name(RANDOM, design.main_dose)
    findings = [results.contrast(key, arm, random) for key in results.outcomes]
    findings = [
        found.marked_planned(["accuracy: *", "fluent_marker_rate: *"]) for found in findings
    ]
    findings.append(results.contrast("accuracy", arm, UNSTEERED))
    if "vote" in design.config.steering.controls:
        findings += results.against_vote(arm)
    shown = results.replies[results.replies["arm"].isin([UNSTEERED, arm, random])]
    plotted = [
        key for key in OUTCOMES if key not in ("marker_density", "repetition", "truncated_rate")
    ]
    return Analysis(
        "Steering on held-out problems",
        f"The chosen feature and dose, on {design.config.steering.tokens} tokens, against a random "
        "direction of equal norm that is new for each problem. All arms of a problem share their "
        f"sampling seed. The marker rate is the share of replies with {lab.target.name}. The vote "
        "is among as many unsteered samples as come nearest to the steered reply's tokens.",
        findings,
        [
            *_curves(results, plotted),
            dose_grid(design.feature, design.doses),
            transcripts(shown, target_highlights(lab.target)),
        ],
        reply_warnings(results.replies),
    )


def _controls(results: Results) -> Analysis:
    design, arm = results.design, results.main_arm
    vectors = {kind: arm_name(kind, design.main_dose) for kind in (CONVERSATIONAL, OTHER, MEANS)}
    pairs = [(arm, control) for control in (*vectors.values(), names.PROMPTED, names.FORCED)]
    pairs += [(vectors[CONVERSATIONAL], vectors[OTHER]), (names.ABLATED, names.RANDOM_ABLATED)]
    pairs += [(names.ABLATED, names.OTHERS_ABLATED), (names.ABLATED, UNSTEERED)]
    pairs += [(names.RESAMPLED, UNSTEERED)]
    wanted = design.config.steering.controls
    absent = [
        kind
        for kind, name in vectors.items()
        if not results.has(name)
        and ("difference_of_means" if kind == MEANS else "matched") in wanted
    ]
    return Analysis(
        "The other controls",
        "Vectors are added at the feature's norm. A forced “Wait” goes on from the unsteered reply "
        "where that has tokens left, and then has a marker by construction. Ablation removes the "
        "stream's whole component along a direction. Two unsteered arms that differ only in seed "
        "should show nothing.",
        [
            results.contrast(key, *pair)
            for pair in pairs
            if all(map(results.has, pair))
            for key in ("fluent_marker_rate", "accuracy")
        ],
        [_levels(results), _matching(design)],
        [f"The scan gave nothing for the control “{kind}”, so it was not run." for kind in absent],
    )


def _levels(results: Results) -> Grid:
    replies = results.replies
    rows = []
    for arm, own in replies.groupby("arm", sort=False):
        means = (own.loc[~own["failed"], o.column].astype(float).mean() for o in OUTCOMES.values())
        rows.append(
            [str(arm), *(pages.figure(mean, ".2f") for mean in means), str(own["failed"].sum())]
        )
    return Grid(
        title="Every arm", columns=["", *(o.label for o in OUTCOMES.values()), "Failed"], rows=rows
    )


def _matching(design: Design) -> Grid:
    rows = [[FEATURE, str(design.chosen["feature"]), f"{design.chosen['density']:.3%}"]]
    directions = design.plan.read("directions")
    for kind, own in directions.dropna(subset="feature").groupby("kind") if len(directions) else ():
        span = f"{own['density'].min():.3%} to {own['density'].max():.3%}"
        rows.append([str(kind), ", ".join(f"{index:.0f}" for index in own["feature"]), span])
    return Grid(
        title="How closely density is matched", columns=["", "Features", "Active on"], rows=rows
    )


def _every_dose(results: Results) -> Analysis:
    design, findings = results.design, []
    for dose in (dose for dose in design.doses if dose != design.main_dose):
        arm = arm_name(FEATURE, dose)
        findings += [results.contrast(key, arm, arm_name(RANDOM, dose)) for key in results.outcomes]
        findings.append(results.contrast("accuracy", arm, UNSTEERED))
        findings += results.against_vote(arm) if "vote" in design.config.steering.controls else []
    text = "The same comparisons at the doses that were not chosen."
    return Analysis("Every other dose", text, findings, folded=True)


def _behaviours(results: Results) -> Analysis:
    design, judge = results.design, results.design.config.judge
    groups = [g for g in ("conversational", "cognitive") if results.codebook.group(g)]
    rates = [Outcome(f"rate_group_{g}", f"{spoken(g)}, per 1,000 words", None) for g in groups]
    doses = sorted(design.doses, key=lambda dose: dose != design.main_dose)
    behaviours = [f for dose in doses for f in results.behaviours(dose)]
    return Analysis(
        "Behaviours, and mediation through them",
        f"Labelled by {judge.description}. The mediators were observed and not set, so a common "
        "cause would fit as well.",
        [*results.mediation(), *behaviours],
        [*_curves(results, rates), results.verdicts.grid],
        results.verdicts.warnings(results.replies),
        folded=True,
    )


def _diversity(results: Results) -> Analysis:
    design = results.design
    views: list[View] = []
    warnings = []
    if explainer := design.config.explainer:
        found = design.plan.read("explanations")
        views.append(_explanations(found, explainer.model.name))
        if failed := int(found["explanation"].isna().sum()):
            warnings.append(f"{failed:,} of {len(found):,} features have no explanation or class.")
    return Analysis(
        "Feature coverage, entropy and explanations",
        "Coverage is how many features of a class fire anywhere in a reply, and entropy is that of "
        "their counts, in nats. Each reply is read under its own steering, and differences are "
        "adjusted for log length. The classes are model-labelled, and hold only the "
        "features that were explained.",
        [f for dose in design.doses for f in results.feature_diversity(dose)],
        views,
        warnings,
        folded=True,
    )


def _explanations(found: pd.DataFrame, model: str) -> Grid:
    scores = found["score"].astype(float)
    mean = f"{pages.figure(scores.mean(), '.2f')} over {scores.count():,} features"
    forms = {
        "feature": "",
        "explanation": "",
        "score": ".2f",
        "personality": ".0f",
        "expertise": ".0f",
    }
    return Grid(
        title=f"By {model}. Mean held-out score {mean}; chance is 0.50",
        columns=["Feature", "Explanation", "Held-out score", "Personality", "Expertise"],
        rows=[
            [pages.figure(row[key], form) for key, form in forms.items()]
            for row in found.head(40).to_dict("records")
        ],
    )


def selection_curves(lab: FeatureLab, row: dict[str, object], unit: str) -> list[Curve]:
    """Empty for a feature that was not tried."""
    tried = tried_replies(lab)
    own = tried[(tried["sae"] == row["sae"]) & (tried["feature"] == row["feature"])]
    replies = with_markers(
        pd.concat([own, lab.plan.read("baseline").assign(garbled=False)]), lab.target
    )
    series = {FEATURE: {0.0: UNSTEERED} | dict(zip(own["dose"], own["arm"], strict=True))}
    arms, x_label = Arms(replies, "problem", "problem"), f"dose ({unit}), selection problems"
    keys = ("marker_rate", "degenerate_rate") if len(own) else ()
    return [dose_response(arms, OUTCOMES[key], series, x_label) for key in keys]


def _other_pages(design: Design, lab: FeatureLab) -> Iterator[Analysis]:
    for row in lab.plan.read("candidates").head(_PAGES).to_dict("records"):
        if (row["sae"], row["feature"]) != (design.chosen["sae"], design.chosen["feature"]):
            curves = selection_curves(lab, row, design.config.selection.unit)
            yield pages.feature_page(row, curves, folded=True)
