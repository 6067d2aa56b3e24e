"""The sections on further directions, gates, controls and problems."""

from dataclasses import replace
from functools import partial

import pandas as pd

from sotlab import (
    Analysis,
    Arms,
    Finding,
    Grid,
    Outcome,
    Table,
    reply_warnings,
)
from sotlab.features.gates import is_ungated
from sotlab.features.names import CONVERSATIONAL, MEANS, OTHER
from sotlab.studies.steering import arms as named
from sotlab.studies.steering.arms import CONTROL_OF, Design, budget_name
from sotlab.studies.steering.config import OUTCOMES, Control
from sotlab.studies.steering.results import ACCURACY, Pair, Results
from sotlab.studies.steering.search import FEATURE, UNSTEERED, arm_name
from sotlab.studies.steering.votes import VOTE, equal_token_votes

_RANDOM_GATE = (
    "A random gate opens on the same share of tokens as the probe did, but by chance, so it shows "
    "whether the probe's timing matters."
)


def compare_with_other_controls(results: Results) -> None:
    """Add a section for each further thing that the settings ask to be tried."""
    choice, config = results.design.choice, results.design.config
    compare = partial(choice.plan.compare, planned=False, overview=False, check_intact=False)
    if capability := results.capability:
        # An experiment that asks about accuracy may have it only on these problems.
        offered = {"accuracy": ["capability.accuracy: *"]}
        choice.plan.report(lambda: [_cost(results, capability)], outcomes=offered)
    for name, recipe in config.beside.items():
        compare(
            f"Beside it: {name}",
            results.replies,
            results.outcomes,
            pairs=partial(_pairs_beside, results, name),
            text=f"This direction is {recipe.description}. It is added at the chosen "
            f"{choice.kind}'s layer, gate and norms, which were not chosen for it.",
        )
    for name, gate in config.steering.other_gates.items():
        compare(
            f"Another gate: {name}",
            results.replies,
            results.outcomes,
            pairs=partial(_pairs_at_gate, results, name),
            amend=partial(_with_curves, results, name),
            text=f"The {choice.kind} and its random control, at {gate.name}."
            + (f" {_RANDOM_GATE}" if named.has_probe(gate) else ""),
        )
    choice.plan.report(lambda: _controls(results))
    if config.steering.thinking_budgets:
        choice.plan.report(lambda: [_thinking_budgets(results)])


def _cost(results: Results, capability: Table) -> Analysis:
    choice, arms = results.design.choice, capability.arms()
    replies, controls = arms.replies, [UNSTEERED, choice.random_arm]
    outcomes = [ACCURACY] if replies["correct"].notna().any() else []
    outcomes += [Outcome.of(replies, name) for name in choice.config.metrics]
    outcomes += [OUTCOMES["degenerate_rate"], OUTCOMES["tokens"]]
    # On the report's first screen, these must not be taken for those of the held-out problems.
    labelled = [replace(o, label=f"{o.label} on the second set of problems") for o in outcomes]
    pairs = [(choice.arm, control) for control in controls]
    findings = arms.contrasts(labelled, pairs, "capability.")
    warnings = [f"On the second set of problems: {text}" for text in reply_warnings(replies)]
    if outcomes[0] == ACCURACY and findings[0].high is not None and findings[0].high < 0:
        warnings.append(
            "The chosen setting has a cost. On the second set of problems its accuracy, minus the "
            f"unsteered model's, is {findings[0].difference_text}."
        )
    viewer = choice.plan.viewer("Replies to the second set", replies, [choice.arm, *controls])
    return Analysis(
        "What it costs on other problems",
        "The chosen setting, on a second set of problems that played no part in choosing it. Here "
        "a reply is degenerate if it is empty or loops.",
        findings,
        [Grid.of(arms, outcomes), viewer],
        warnings,
    )


def _pairs_beside(results: Results, name: str) -> list[Pair]:
    choice = results.design.choice
    return [*results.against_random(name), (choice.arm, arm_name(name, choice.dose))]


def _pairs_at_gate(results: Results, name: str) -> list[Pair]:
    choice, by_chance = results.design.choice, results.design.random_gate_arm(name)
    pairs = results.against_random(choice.kind, name)
    if results.has(by_chance):
        pairs.append((arm_name(choice.kind, choice.dose, name), by_chance))
    return pairs


def _with_curves(results: Results, gate: str, section: Analysis, _arms: Arms) -> Analysis:
    outcomes = [*results.main_outcomes, OUTCOMES["degenerate_rate"]]
    return replace(section, views=[*results.curves(outcomes, gate), *section.views])


def _controls(results: Results) -> list[Analysis]:
    design, choice = results.design, results.design.choice
    vectors = {kind: arm_name(kind, choice.dose) for kind in (CONVERSATIONAL, OTHER, MEANS)}
    words = (named.INSTRUCTED, named.PROMPTED, named.FORCED)
    controls = (design.random_gate_arm(), *vectors.values(), *words)
    pairs = [(choice.arm, control) for control in controls]
    pairs += [
        (named.INSTRUCTED, UNSTEERED),
        (vectors[CONVERSATIONAL], vectors[OTHER]),
        (design.ablated, named.RANDOM_ABLATED),
        (design.ablated, named.OTHERS_ABLATED),
        (design.ablated, UNSTEERED),
        (named.RESEEDED, UNSTEERED),
    ]
    pairs = [pair for pair in pairs if all(map(results.has, pair))]
    findings = results.contrasts(results.main_outcomes, pairs) + against_vote(results, choice.arm)
    warnings = _controls_not_run(results)
    if not (findings or warnings):
        return []
    is_matched = any(results.has(vectors[kind]) for kind in (CONVERSATIONAL, OTHER))
    views = [_matching(design)] if is_matched else []
    return [Analysis("The other controls", _controls_text(results), findings, views, warnings)]


def _controls_text(results: Results) -> str:
    """A sentence on each control that was run."""
    design, choice, settings = results.design, results.design.choice, results.design.config.steering
    sentences = [_RANDOM_GATE] if results.has(design.random_gate_arm()) else []
    if any(results.has(arm_name(kind, choice.dose)) for kind in CONTROL_OF):
        sentences.append(f"Vectors are added at the {choice.kind}'s norm and gate.")
    if results.has(named.INSTRUCTED):
        sentences.append(
            f"In “{named.INSTRUCTED}”, the unsteered model gets this after each question: "
            f"“{settings.instruction}”"
        )
    if results.has(named.FORCED) and is_ungated(choice.gate):
        sentences.append(
            f"A forced “{settings.word}” goes on from the unsteered reply where that has tokens "
            "left."
        )
    elif results.has(named.FORCED):
        sentences.append(
            f"A forced “{settings.word}” is put in at {choice.row['chance_added']:.0%} of the "
            f"places where the gate can open, as often as the {choice.kind} added a marker there "
            "on the selection problems."
        )
    if results.has(design.ablated):
        sentences.append("Ablation removes the stream's whole component along a direction.")
    if results.votes and results.is_graded:
        sentences.append(
            "The vote is among as many unsteered samples as come nearest to the steered reply's "
            "tokens."
        )
    if results.has(named.RESEEDED):
        sentences.append("Two unsteered arms that differ only in seed should show nothing.")
    if design.config.direction and "matched" in design.config.controls:
        sentences.append("A vector has no density, so no features are matched to it.")
    return " ".join(sentences)


def _controls_not_run(results: Results) -> list[str]:
    config, dose = results.design.config, results.design.choice.dose
    possible = [MEANS] if config.direction else list(CONTROL_OF)
    warnings = [
        f"The text gave nothing for the control “{kind}”, so it was not run."
        for kind in possible
        if CONTROL_OF[kind] in config.controls and not results.has(arm_name(kind, dose))
    ]
    # The default list has every control, so only a list of the user's own can be disappointed.
    listed = config.steering.controls
    if listed == type(config.steering)().controls:
        return warnings
    remedies: dict[Control, str] = {
        "prompted": "Give your own prompt in steering.instruction.",
        "forced": "Give the word to force in steering.word.",
        "difference_of_means": "Give the words that it contrasts in search.markers.",
    }
    if config.steering.instruction:
        del remedies["prompted"]  # The user's own prompt has taken its place.
    return warnings + [
        f"The control `{control}` was not run, since its default has nothing to do with these "
        f"outcomes. {remedy}"
        for control, remedy in remedies.items()
        if control in listed and control not in config.controls
    ]


def _matching(design: Design) -> Grid:
    chosen = design.choice.row
    rows = [[FEATURE, str(chosen["feature"]), f"{chosen['density']:.3%}"]]
    directions = design.choice.plan.table("directions").read()
    for kind, pool in directions.dropna(subset="feature").groupby("kind"):
        span = f"{pool['density'].min():.3%} to {pool['density'].max():.3%}"
        rows.append([str(kind), ", ".join(f"{index:.0f}" for index in pool["feature"]), span])
    return Grid(
        title="How closely density is matched", columns=["", "Features", "Active on"], rows=rows
    )


def against_vote(results: Results, arm: str) -> list[Finding]:
    # The table is empty if no problem has an answer to vote on.
    if not results.votes or (samples := results.votes.read()).empty:
        return []
    replies = results.arms.replies
    steered = replies[replies["arm"] == arm]
    votes = equal_token_votes(steered, samples, results.design.config.sampling.max_tokens)
    arms = Arms(pd.concat([steered, votes]), "problem", "problem")
    return arms.contrasts([ACCURACY, OUTCOMES["tokens"]], [(arm, VOTE)])


def _thinking_budgets(results: Results) -> Analysis:
    config, kind = results.design.config, results.design.choice.kind
    pairs = []
    for name in map(budget_name, config.steering.thinking_budgets):
        for arm, random in results.against_random(kind, name):
            pairs += [(arm, random), (arm, f"{UNSTEERED}, {name}")]
    text = (
        "Under a thinking budget, a think block that is still open is closed for the model, which "
        "then answers."
    )
    if budget := config.sampling.thinking_budget:
        text += f" Every other arm of this run has one of {budget} tokens."
    findings = results.contrasts(results.main_outcomes, pairs)
    return Analysis("Under other thinking budgets", text, findings, folded=True)
