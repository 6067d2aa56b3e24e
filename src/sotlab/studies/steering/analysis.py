"""The chosen setting against a random direction and the unsteered model."""

from collections.abc import Sequence
from dataclasses import replace

from sotlab import (
    Analysis,
    Arms,
    Curve,
    Finding,
    Grid,
    View,
    Viewer,
    reply_warnings,
)
from sotlab.features.gates import is_ungated, open_in_reply
from sotlab.features.names import figure
from sotlab.studies.steering import wording
from sotlab.studies.steering.arms import Design
from sotlab.studies.steering.results import DOSE_LABEL, Results
from sotlab.studies.steering.search import RANDOM, UNSTEERED

ORGANISM_WARNING = "The organism calibrates the instrument, and is no evidence about large models."
_DETECTED_OVER_HALF_WIDTH = 2.80 / 1.96  # For 80% power at 5%, two-sided.


def compare_with_random(results: Results) -> None:
    """Add the section that answers the question, with each outcome against the dose."""
    design, choice, config = results.design, results.design.choice, results.design.config
    # These stand unless the experiment names its outcomes.
    planned = [
        f"{name}: * - {RANDOM} at *"
        for name in ("accuracy", config.selection.metric or "fluent_marker_rate")
    ]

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
        wording.tell(design, section.findings)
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
            views=[*_led_by(planned, section.findings, views), dose_grid(design)],
            warnings=warnings,
        )

    choice.plan.compare(
        "Steering on held-out problems",
        results.replies,
        results.outcomes,
        pairs=lambda: [(choice.arm, choice.random_arm), (choice.arm, UNSTEERED)],
        curves=results.dose_lines,
        x_label=DOSE_LABEL,
        text=text,
        planned=planned,
        marker=choice.search.marker if config.concerns_target else None,
        check_intact=False,  # A reply that loops is one of the outcomes here.
        amend=amend,
    )


def _led_by(planned: list[str], findings: Sequence[Finding], views: list[View]) -> list[View]:
    """The views, with the curves of the planned outcomes first, as the report's picture."""
    titles = [
        finding.description.partition(": ")[0]
        for pattern in dict.fromkeys(planned)
        for finding in findings
        if finding.is_named([pattern]) and not finding.is_audited
    ]
    curves = {view.title: view for view in views if isinstance(view, Curve)}
    leads = [curves[title] for title in titles if title in curves]
    others = [view for view in views if not any(view is lead for lead in leads)]
    return [*(lead.model_copy(update={"lead": True}) for lead in leads), *others]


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
    if size >= 1:
        return f"With {accuracy.n} problems, any change in accuracy could well be missed."
    return (
        f"With {accuracy.n} problems, a true change in accuracy of about {100 * size:.0f} points "
        "would show four times in five. A smaller one could well be missed."
    )
