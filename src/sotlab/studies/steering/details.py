"""The folded sections: the other doses, and the paper's further measures."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from sotlab import (
    Analysis,
    Arms,
    Curve,
    Finding,
    Grid,
    Interval,
    Outcome,
    Series,
)
from sotlab.features.names import figure
from sotlab.stats.contrasts import LENGTH, RATE, reply_counts, spoken
from sotlab.stats.mediation import mediate
from sotlab.stats.missing import doubted_for_missing
from sotlab.stats.regression import coefficient
from sotlab.studies.steering.config import OUTCOMES
from sotlab.studies.steering.controls import against_vote
from sotlab.studies.steering.results import ACCURACY, Results
from sotlab.studies.steering.search import UNSTEERED
from sotlab.studies.steering.search_report import selection_curves

_CAPS = 12
_USUAL_SHARE = 0.75
_PAGES = 4
_SHOWN_EXPLANATIONS = 40
_PATHS = {
    "total": "Total",
    "direct": "Direct",
    "second": "Through cognitive behaviours",
    "controls": "Through length",
}


def sections(results: Results) -> Iterator[Analysis]:
    """The other doses, and those of the paper's measures that apply."""
    choice, config = results.design.choice, results.design.config
    if len(results.design.doses) > 1:
        yield _other_doses(results)
    if results.is_graded and ACCURACY in results.main_outcomes:
        yield _equal_tokens(results)
    if results.replies.verdicts:
        yield _behaviours(results)
    if config.direction:
        return
    if config.explainer or (config.follows_paper and config.reread):
        yield diversity(results)
    yield choice.search.page(choice.row, results.curves([OUTCOMES["marker_rate"], ACCURACY]))
    for row in choice.search.candidates().head(_PAGES).to_dict("records"):
        if (row["sae"], row["feature"]) != (choice.row["sae"], choice.row["feature"]):
            yield choice.search.page(row, selection_curves(config, choice.search, row), folded=True)


def _other_doses(results: Results) -> Analysis:
    choice, findings = results.design.choice, []
    for arm, random in results.against_random(choice.kind):
        if arm != choice.arm:
            findings += results.contrasts(results.outcomes, [(arm, random)])
            findings += results.contrasts(results.main_outcomes, [(arm, UNSTEERED)])
            findings += against_vote(results, arm)
    text = "The same comparisons at the doses that were not chosen."
    return Analysis("Every other dose", text, findings, folded=True)


def _equal_tokens(results: Results) -> Analysis:
    """Accuracy when no arm may spend more than another."""
    choice, replies = results.design.choice, results.arms.replies

    def within(cap: int) -> Arms:
        is_late = ~(replies["tokens"].astype(float) <= cap)
        scores = replies["correct"].astype(float)
        capped = scores.mask(is_late & scores.notna(), 0)
        return Arms(replies.assign(correct=capped), "problem", "problem")

    usual = int(choice.baseline.read()["tokens"].astype(float).quantile(_USUAL_SHARE, "higher"))
    outcome = Outcome("correct", f"Right within {usual} tokens", name="accuracy_within")
    kinds = [choice.kind, *choice.config.beside]
    pairs = [pair for kind in kinds for pair in results.against_random(kind)]

    longest = replies["tokens"].astype(float).max()
    caps = np.unique(np.linspace(0, longest, _CAPS + 1).astype(int)[1:]).tolist()
    by_cap = list(map(within, caps))
    series = [
        Series.of(arm, caps, [arms.level(ACCURACY, arm) for arms in by_cap])
        for arm in (UNSTEERED, *(arm for arm, _ in pairs), choice.random_arm)
    ]
    curve = Curve(
        title="Right within so many tokens",
        x_label="tokens",
        y_label="Accuracy",
        series=series,
        y_range=RATE,
    )
    text = (
        f"Here a reply counts as right only if it ended within {usual} tokens, as "
        f"{_USUAL_SHARE:.0%} of the unsteered selection replies did."
    )
    findings = within(usual).contrasts([outcome], pairs)
    return Analysis("Accuracy at equal tokens", text, findings, [curve], folded=True)


def _behaviours(results: Results) -> Analysis:
    """Counts against the unsteered model, as in the paper, and rates against the control."""
    choice, config = results.design.choice, results.design.config
    verdicts = results.replies.verdicts
    assert verdicts
    groups = [group for group in ("conversational", "cognitive") if verdicts.codebook.group(group)]
    labels = [label for group in groups for label in verdicts.codebook.group(group)]
    kinds = [choice.kind, *config.beside]
    pairs = [pair for kind in kinds for pair in results.against_random(kind)]
    pairs.sort(key=lambda pair: pair[0] != choice.arm)

    findings = list(_mediation(results)) if config.follows_paper and results.is_graded else []
    for arm, random in pairs:
        for label in labels or verdicts.codebook.labels:
            for measure, control in (("count", UNSTEERED), ("rate", random)):
                outcome = Outcome.of_label(label, measure)
                if outcome not in results.outcomes:  # The other sections have those.
                    findings += results.contrasts([outcome], [(arm, control)])
    curves = results.curves([Outcome.of_label(f"group_{group}") for group in groups])
    title, text = "Behaviours", f"Labelled by {config.judge.description}."
    if any(finding.name.startswith("mediation") for finding in findings):
        title += ", and mediation through them"
        text += " The mediators were observed and not set, so a common cause would fit as well."
    return Analysis(title, text, findings, curves, folded=True)


def _mediation(results: Results) -> Iterator[Finding]:
    """As in the paper, on counts; and on rates, with length as a path of its own."""
    arm, verdicts = results.design.choice.arm, results.replies.verdicts
    assert verdicts
    if not (cognitive := verdicts.codebook.group("cognitive")):
        return
    rows = _pair(results, arm, UNSTEERED)
    forms = (("mediation", "count", ()), ("mediation_with_length", "rate", (LENGTH,)))
    for name, measure, controls in forms:
        mediators = [f"{measure}_{label}" for label in cognitive]
        paths = mediate(rows, "steered", [], mediators, "correct", "problem", controls)
        for path, title in _PATHS.items():
            if controls or path != "controls":
                description = f"{title}, on {measure}s: accuracy of {arm}"
                finding = _finding(
                    f"{name}.{path}", description, paths[path], rows, UNSTEERED, "correct"
                )
                # The total effect needs no label.
                yield finding.doubted("" if path == "total" else verdicts.caveat)


def diversity(results: Results) -> Analysis:
    """How many features fire in a reply, and how evenly, with any explanations of them."""
    choice, findings = results.design.choice, []
    columns = [name for name in results.arms.replies if name.startswith(("coverage_", "entropy_"))]
    for arm, random in results.against_random(choice.kind):
        for column in columns:
            title = f"{spoken(column).replace(' ', ' of ')} features: {arm}"
            # Any large vector pushes features over their thresholds, hence the random control.
            for control in (UNSTEERED, random):
                rows, name = _pair(results, arm, control), f"{column}: {arm} - {control}"
                effect = coefficient(rows, column, "steered", "problem", [LENGTH], ["problem"])
                findings.append(_finding(name, title, effect, rows, control, column))
    views, warnings = [], []
    if results.explanations and (explainer := choice.config.explainer):
        explained = results.explanations.read()
        views.append(_explanations(explained, explainer.model.name))
        if failed := int(explained["explanation"].isna().sum()):
            warnings.append(
                f"{failed:,} of {len(explained):,} features have no explanation or class."
            )
    return Analysis(
        "Feature coverage, entropy and explanations",
        "Coverage is how many features of a class fire anywhere in a reply, and entropy is that of "
        "their counts, in nats. Each reply is read under its own steering, and differences are "
        "adjusted for log length. The classes are model-labelled, and hold only the "
        "features that were explained.",
        findings,
        views,
        warnings,
        folded=True,
    )


def _explanations(explained: pd.DataFrame, model: str) -> Grid:
    scores = explained["score"].astype(float)
    mean = f"{figure(scores.mean(), '.2f')} over {scores.count():,} features"
    columns = {
        "feature": ("Feature", ""),
        "explanation": ("Explanation", ""),
        "score": ("Held-out score", ".2f"),
        "personality": ("Personality", ".0f"),
        "expertise": ("Expertise", ".0f"),
    }
    return Grid(
        title=f"By {model}. Mean held-out score {mean}; chance is 0.50",
        columns=[title for title, _ in columns.values()],
        rows=[
            [figure(row[key], form) for key, (_, form) in columns.items()]
            for row in explained.head(_SHOWN_EXPLANATIONS).to_dict("records")
        ],
    )


def _pair(results: Results, arm: str, control: str) -> pd.DataFrame:
    """Two arms' replies for a regression, in which `steered` marks the first."""
    replies = results.arms.replies
    rows = replies[replies["arm"].isin([arm, control])]
    return rows.assign(steered=rows["arm"] == arm)


def _finding(
    name: str, description: str, effect: Interval, rows: pd.DataFrame, control: str, column: str
) -> Finding:
    """A regression's effect as a finding, with the counts of its two arms."""
    sides = {"steered": rows[rows["steered"]], control: rows[~rows["steered"]]}
    counts = {arm: reply_counts(side, measured=[column]) for arm, side in sides.items()}
    finding = Finding.of(name, description, effect, unit="problem", control=control, arms=counts)
    values = {arm: side.set_index("problem")[column] for arm, side in sides.items()}
    return doubted_for_missing(finding, values)
