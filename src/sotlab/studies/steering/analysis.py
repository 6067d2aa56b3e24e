"""The report on the held-out problems."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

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
    Table,
    Viewer,
    reply_warnings,
)
from sotlab.features.gates import is_ungated, open_in_reply
from sotlab.features.names import CONVERSATIONAL, MEANS, OTHER, figure
from sotlab.stats.contrasts import LENGTH, RATE, reply_counts, spoken
from sotlab.stats.mediation import mediate
from sotlab.stats.missing import doubted_for_missing
from sotlab.stats.regression import coefficient
from sotlab.studies.steering import arms as named
from sotlab.studies.steering.arms import CONTROL_OF, Design, budget_name
from sotlab.studies.steering.config import OUTCOMES, Control
from sotlab.studies.steering.search import FEATURE, RANDOM, UNSTEERED, arm_name
from sotlab.studies.steering.search_report import selection_curves
from sotlab.studies.steering.votes import VOTE, equal_token_votes

Pair = tuple[str, str]
ORGANISM_WARNING = "The organism calibrates the instrument, and is no evidence about large models."
_X_LABEL = "dose (× median residual norm)"
ACCURACY = OUTCOMES["accuracy"]
_RANDOM_GATE = (
    "A random gate opens on the same share of tokens as the probe did, but by chance, so it shows "
    "whether the probe's timing matters."
)
_CAPS = 12
_USUAL_SHARE = 0.75
_DETECTED_OVER_HALF_WIDTH = 2.80 / 1.96  # For 80% power at 5%, two-sided.
_PAGES = 4
_SHOWN_EXPLANATIONS = 40
_PATHS = {
    "total": "Total",
    "direct": "Direct",
    "second": "Through cognitive behaviours",
    "controls": "Through length",
}


@dataclass(frozen=True)
class Results:
    """The tables of the test, and which outcomes the report compares in them."""

    design: Design
    replies: Table
    """Every arm's replies, with their markers, any readings and any labels."""
    votes: Table | None
    capability: Table | None
    explanations: Table | None

    @property
    def main_outcomes(self) -> list[str | Outcome]:
        """What the experiment asks about, or else the paper's two outcomes, and any metrics."""
        config = self.design.config
        names = config.outcomes or ("fluent_marker_rate", "accuracy")
        return self._outcomes([*names, *config.metrics])

    @property
    def outcomes(self) -> list[str | Outcome]:
        """Those, and what else steering may do to a reply."""
        config = self.design.config
        further = list(OUTCOMES) if config.follows_paper else ["accuracy", "degenerate_rate"]
        if config.concerns_target:
            further.append("fluent_marker_rate")
        return list(dict.fromkeys([*self.main_outcomes, *self._outcomes([*further, "tokens"])]))

    @cached_property
    def arms(self) -> Arms:
        return self.replies.arms()

    @property
    def is_graded(self) -> bool:
        return bool(self.arms.replies["correct"].notna().any())

    def has(self, arm: str) -> bool:
        return bool((self.arms.replies["arm"] == arm).any())

    def contrasts(self, outcomes: Sequence[str | Outcome], pairs: Sequence[Pair]) -> list[Finding]:
        """The findings for each outcome and pair of arms."""
        return self.arms.contrasts(self._measured(outcomes), pairs)

    def curves(self, outcomes: Sequence[str | Outcome], gate: str = "") -> list[Curve]:
        """Each outcome against the dose, at the chosen gate or at one of `other_gates`."""
        lines = self.dose_lines(gate)
        return [
            Curve.of(self.arms, outcome, lines, _X_LABEL) for outcome in self._measured(outcomes)
        ]

    def against_random(self, kind: str, condition: str = "") -> list[Pair]:
        """A kind of direction and its random control, at every dose."""
        return [
            (arm_name(kind, dose, condition), arm_name(RANDOM, dose, condition))
            for dose in self.design.doses
        ]

    def dose_lines(self, condition: str = "") -> dict[str, dict[float, str]]:
        """For each direction, its arm at each dose, in the unit `residual`."""
        choice = self.design.choice
        kinds = [choice.kind, RANDOM, *([] if condition else choice.config.beside)]
        one_norm = choice.direction.raw(1, "residual")
        doses = {raw / one_norm: name for name, raw in self.design.doses.items()}
        return {
            kind: {0.0: UNSTEERED}
            | {x: arm_name(kind, dose, condition) for x, dose in doses.items()}
            for kind in kinds
        }

    def _measured(self, outcomes: Sequence[str | Outcome]) -> list[Outcome]:
        """Each outcome once, and accuracy only if something is graded."""
        rows = self.arms.replies
        resolved = (Outcome.of(rows, name) if isinstance(name, str) else name for name in outcomes)
        return [
            outcome for outcome in dict.fromkeys(resolved) if self.is_graded or outcome != ACCURACY
        ]

    def _outcomes(self, names: Sequence[str]) -> list[str | Outcome]:
        """Each name as an outcome or a column. One that this run does not measure is left out."""
        config, labels = self.design.config, self.replies.labels
        known: dict[str, str | Outcome] = {name: name for name in config.metrics}
        known |= OUTCOMES | {outcome.column: outcome for outcome in OUTCOMES.values()}
        if not config.reread:
            del known["log_perplexity"]
        for label in labels:
            known[label] = Outcome.of_label(label)
            known |= {f"{m}_{label}": Outcome.of_label(label, m) for m in ("rate", "has", "count")}
        return list(dict.fromkeys(known[name] for name in names if name in known))


# ---- The chosen setting against a random direction and the unsteered model


def compare_with_random(results: Results) -> None:
    """Add the section that answers the question, with each outcome against the dose."""
    design, choice, config = results.design, results.design.choice, results.design.config

    def text() -> str:
        sentences = [
            f"The chosen {choice.kind} and dose, at {choice.row['gate_name']}, against the "
            "unsteered model, and against a random direction of equal norm at the same gate, which "
            "is new for each problem. All arms of a problem share their sampling seed."
        ]
        if config.concerns_target:
            target = choice.search.target.name
            sentences.append(f"The marker rate is the share of replies with {target}.")
        salad = ", or is word salad: unlikely, and little likelier than its own tokens shuffled"
        sentences.append(
            f"A reply is degenerate if it is empty or loops{salad if config.reread else ''}."
        )
        return " ".join(sentences)

    def amend(section: Analysis, arms: Arms) -> Analysis:
        views = [
            view.model_copy(update={"title": "Steered replies", "controls": design.control_of_arm})
            if isinstance(view, Viewer)
            else view
            for view in section.views
        ]
        # Loops are an outcome here, so no arm gets a warning of its own for having some.
        warnings = [*reply_warnings(arms.replies), *never_opened(results)]
        if verdicts := results.replies.verdicts:
            warnings += verdicts.warnings(arms.replies)
        if config.steered_organism:
            warnings.append(ORGANISM_WARNING)
        name = f"accuracy: {choice.arm} - {choice.random_arm}"
        power = [_detectable(finding) for finding in section.findings if finding.name == name]
        return replace(
            section,
            text=" ".join([section.text, *power]).strip(),
            views=[*views, dose_grid(design)],
            warnings=warnings,
        )

    choice.plan.compare(
        "Steering on held-out problems",
        results.replies,
        results.outcomes,
        pairs=lambda: [(choice.arm, choice.random_arm), (choice.arm, UNSTEERED)],
        curves=results.dose_lines,
        x_label=_X_LABEL,
        text=text,
        # These stand unless the experiment names its outcomes.
        planned=[
            f"{name}: * - {RANDOM} at *"
            for name in ("accuracy", config.selection.metric or "fluent_marker_rate")
        ],
        marker=choice.search.marker if config.concerns_target else None,
        check_intact=False,  # A reply that loops is one of the outcomes here.
        amend=amend,
    )


def never_opened(results: Results) -> list[str]:
    """A warning of the replies in which the gate stayed shut, so that nothing was steered."""
    choice, replies = results.design.choice, results.arms.replies
    is_conditional = choice.gate_config.when is not None
    if is_ungated(choice.gate) or ("prompt" in choice.gate.parts and not is_conditional):
        return []
    chat, shut = choice.search.model.reader.chat, 0
    steered = replies[(replies["arm"] == choice.arm) & ~replies["failed"]]
    for row in steered.to_dict("records"):
        if is_conditional:  # Only the engine knew where it opened.
            shut += not (row["token_steered"].any() or row["prompt_tokens_steered"])
            continue
        prompt, ids = choice.config.as_prompt(row["prompt"]), row["token_ids"].tolist()
        # Nothing follows from the last token.
        shut += not open_in_reply([choice.gate], chat, prompt, ids)[:-1].any()
    if not shut:
        return []
    return [
        f"The gate never opened in {shut:,} of {len(steered):,} replies, which count as steered."
    ]


def dose_grid(design: Design) -> Grid:
    """Each dose in every unit."""
    direction = design.choice.direction
    columns = {
        "dose_residual": "× median residual norm",
        "dose_max_activation": "× largest activation",
        "dose_raw": "× decoder row" if direction.is_feature else "× the stored vector",
        "dose_added_norm": "Added norm",
    }
    if not direction.is_feature:
        del columns["dose_max_activation"]
    rows = []
    for name, raw in design.doses.items():
        units = direction.units(raw)
        figures = (figure(units[column], ".3g") for column in columns)
        rows.append([name, *figures, direction.calibrated_on])
    titles = ["Dose", *columns.values(), "Calibrated on"]
    return Grid(title="The doses in every unit", columns=titles, rows=rows)


def _detectable(accuracy: Finding) -> str:
    """A sentence on the size of effect that a comparison of accuracy could have shown."""
    if accuracy.low is None or accuracy.high is None:
        return ""
    size = _DETECTED_OVER_HALF_WIDTH * (accuracy.high - accuracy.low) / 2
    return (
        f"With {accuracy.n} problems, a true change in accuracy of about {100 * size:.0f} points "
        "would show four times in five. A smaller one could well be missed."
    )


# ---- Further directions, gates, controls and problems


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
    findings = results.contrasts(results.main_outcomes, pairs) + _against_vote(results, choice.arm)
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


def _against_vote(results: Results, arm: str) -> list[Finding]:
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


# ---- Details, which are folded


def details(results: Results) -> Iterator[Analysis]:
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
            findings += _against_vote(results, arm)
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
