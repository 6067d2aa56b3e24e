"""The study's report."""

from collections.abc import Iterator, Sequence

import pandas as pd

from sotlab.plan.analysis import Analysis
from sotlab.plan.features import pages
from sotlab.plan.features.config import CONVERSATIONAL, MEANS, OTHER
from sotlab.plan.features.gates import is_ungated, open_in_reply
from sotlab.plan.features.outcomes import UNSTEERED, dose_grid, dose_response
from sotlab.plan.labels import spoken
from sotlab.plan.replies import reply_warnings
from sotlab.report.views import Curve, Grid, View
from sotlab.stats.contrasts import Outcome
from sotlab.stats.finding import Finding
from sotlab.studies.steering import arms as names
from sotlab.studies.steering.arms import FEATURE, RANDOM, Design, arm_name
from sotlab.studies.steering.choice_report import other_pages
from sotlab.studies.steering.equal_tokens import detectable, equal_tokens
from sotlab.studies.steering.results import Results

ORGANISM_WARNING = "The organism calibrates the instrument, and is no evidence about large models."
_X_LABEL = "dose (× median residual norm)"


def held_out(results: Results) -> Iterator[Analysis]:
    design = results.design
    yield _main(results)
    yield from (_beside(results, name) for name in design.config.beside)
    yield from (_other_gate(results, name) for name in design.config.steering.other_gates)
    yield _controls(results)
    yield _every_dose(results)
    if results.replies["correct"].notna().any():
        yield equal_tokens(results)
    yield _behaviours(results)
    if design.config.direction:
        return
    yield _diversity(results)
    yield pages.feature_page(design.chosen, curves(results, ["marker_rate", "accuracy"]))
    yield from other_pages(design)


def curves(results: Results, keys: Sequence[str | Outcome], condition: str = "") -> list[Curve]:
    """Each outcome against the dose, with a line for each direction."""
    design = results.design
    doses, one_norm = design.doses.items(), design.feature.raw(1, "residual")
    series = {
        kind: {0.0: UNSTEERED}
        | {raw / one_norm: arm_name(kind, name, condition) for name, raw in doses}
        for kind in (design.kind, RANDOM, *(() if condition else design.config.beside))
    }
    outcomes = (results.outcomes[key] if isinstance(key, str) else key for key in keys)
    return [dose_response(results.arms, outcome, series, _X_LABEL) for outcome in outcomes]


def _main(results: Results) -> Analysis:
    design, arm, random = results.design, results.main_arm, results.random_arm
    config, target = design.config, design.setting.lab.target
    against_random = {key: results.contrast(key, arm, random) for key in results.outcomes}
    planned = ["accuracy: *", f"{config.selection.metric or 'fluent_marker_rate'}: *"]
    findings = [found.marked_planned(planned) for found in against_random.values()]
    findings.append(results.contrast("accuracy", arm, UNSTEERED))
    if "vote" in config.steering.controls:
        findings += results.against_vote(arm)
    salad = ", or is word salad: unlikely, and little likelier than its own tokens shuffled"
    plotted = [key for key in results.outcomes if key not in ("repetition", "truncated_rate")]
    return Analysis(
        "Steering on held-out problems",
        f"The chosen {design.kind} and dose, at {design.gate_name}, against a random direction of "
        "equal norm at the same gate, which is new for each problem. All arms of a problem share "
        f"their sampling seed. The marker rate is the share of replies with {target.name}. A reply "
        f"is degenerate if it is empty or loops{salad if config.reread else ''}. "
        + "The vote is among as many unsteered samples as come nearest to the steered reply's "
        "tokens. " * ("vote" in config.steering.controls) + detectable(against_random["accuracy"]),
        findings,
        [
            *curves(results, plotted),
            dose_grid(design.feature, design.doses),
            results.viewer("Steered replies", arm, random, UNSTEERED),
        ],
        [
            *reply_warnings(results.replies),
            *never_opened(results),
            *[ORGANISM_WARNING] * bool(config.organism),
        ],
    )


def never_opened(results: Results) -> list[str]:
    """A gate that stays shut leaves a reply unsteered."""
    design, setting = results.design, results.design.setting
    if is_ungated(design.gate) or "prompt" in design.gate.parts:
        return []
    rows = results.replies[
        (results.replies["arm"] == results.main_arm) & ~results.replies["failed"]
    ]
    shut = sum(
        not open_in_reply(
            [design.gate], setting.model.reader.chat, setting.prompt(prompt), ids.tolist()
        )[:-1].any()
        for prompt, ids in zip(rows["prompt"], rows["token_ids"], strict=True)
    )
    return [
        f"The gate never opened in {shut:,} of {len(rows):,} replies, which count as steered."
    ] * bool(shut)


def _against_random(results: Results, kind: str, condition: str = "") -> list[Finding]:
    return [
        results.contrast(key, arm_name(kind, dose, condition), arm_name(RANDOM, dose, condition))
        for dose in results.design.doses
        for key in results.outcomes
    ]


def _beside(results: Results, name: str) -> Analysis:
    design = results.design
    arm = arm_name(name, design.main_dose)
    findings = _against_random(results, name)
    findings += [
        results.contrast(key, results.main_arm, arm) for key in ("marker_density", "accuracy")
    ]
    return Analysis(
        f"Beside it: {name}",
        f"This direction is {design.config.beside[name].description}. It is added at the chosen "
        f"{design.kind}'s layer, gate and norms, which were not chosen for it.",
        findings,
        [results.viewer(f"Replies beside it: {name}", arm, results.random_arm, UNSTEERED)],
    )


def _other_gate(results: Results, name: str) -> Analysis:
    design, gate = results.design, results.design.config.steering.other_gates[name]
    return Analysis(
        f"Another gate: {name}",
        f"The {design.kind} and its random control, at {gate.name}.",
        _against_random(results, design.kind, name),
        list(curves(results, ["fluent_marker_rate", "degenerate_rate", "accuracy"], name)),
    )


def _controls(results: Results) -> Analysis:
    design, arm = results.design, results.main_arm
    vectors = {kind: arm_name(kind, design.main_dose) for kind in (CONVERSATIONAL, OTHER, MEANS)}
    pairs = [(arm, control) for control in (*vectors.values(), names.PROMPTED, names.FORCED)]
    pairs += [(vectors[CONVERSATIONAL], vectors[OTHER]), (design.ablated, names.RANDOM_ABLATED)]
    pairs += [(design.ablated, names.OTHERS_ABLATED), (design.ablated, UNSTEERED)]
    pairs += [(names.RESAMPLED, UNSTEERED)]
    wanted = {MEANS: "difference_of_means"}
    wanted |= {} if design.config.direction else dict.fromkeys([CONVERSATIONAL, OTHER], "matched")
    absent = [
        kind
        for kind, control in wanted.items()
        if control in design.config.steering.controls and not results.has(vectors[kind])
    ]
    where = (
        "goes on from the unsteered reply where that has tokens left"
        if is_ungated(design.gate)
        else f"is put in at {design.chosen['chance_added']:.0%} of the gate's openings, as often "
        f"as the {design.kind} added a marker on the selection problems"
    )
    keys = dict.fromkeys(["fluent_marker_rate", "accuracy", *design.config.metrics])
    return Analysis(
        "The other controls",
        f"Vectors are added at the {design.kind}'s norm and gate. A forced “Wait” {where}. "
        "Ablation removes the stream's whole component along a direction. Two unsteered arms that "
        "differ only in seed should show nothing."
        + " A vector has no density, so no features are matched to it."
        * bool(design.config.direction),
        [
            results.contrast(key, *pair)
            for pair in pairs
            if all(map(results.has, pair))
            for key in keys
        ],
        [_levels(results), *([] if design.config.direction else [_matching(design)])],
        [f"The text gave nothing for the control “{kind}”, so it was not run." for kind in absent],
    )


def _levels(results: Results) -> Grid:
    replies = results.replies
    rows = []
    for arm, own in replies.groupby("arm", sort=False):
        means = (
            own.loc[~own["failed"], o.column].astype(float).mean()
            for o in results.outcomes.values()
        )
        rows.append(
            [str(arm), *(pages.figure(mean, ".2f") for mean in means), str(own["failed"].sum())]
        )
    return Grid(
        title="Every arm",
        columns=["", *(o.label for o in results.outcomes.values()), "Failed"],
        rows=rows,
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
        arm = arm_name(design.kind, dose)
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
    kinds = [design.kind, *design.config.beside]
    behaviours = [f for kind in kinds for dose in doses for f in results.behaviours(kind, dose)]
    return Analysis(
        "Behaviours, and mediation through them",
        f"Labelled by {judge.description}. The mediators were observed and not set, so a common "
        "cause would fit as well.",
        [*results.mediation(), *behaviours],
        [*curves(results, rates), results.verdicts.grid],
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
