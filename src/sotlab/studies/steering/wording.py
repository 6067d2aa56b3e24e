"""What the report says: what the chosen direction did, and what each arm is."""

from collections.abc import Mapping, Sequence

from sotlab import Finding
from sotlab.stats.corrections import corrected
from sotlab.studies.steering.arms import INSTRUCTED, Design
from sotlab.studies.steering.search import RANDOM, UNSTEERED
from sotlab.studies.steering.search_report import failed_search
from sotlab.text.braces import escape_braces
from sotlab.text.markers import SURPRISE_MARKERS

METHOD = (
    "The direction gets its dose and gate on one split of problems. It is then added to the "
    "residual stream on another, and compared with the unsteered model and with a random direction "
    "of the same size."
)
_DOSES = {
    "residual": "{}× the stream's norm",
    "max_activation": "{}× its largest activation",
    "raw": "{}× its vector",
    "norm": "a norm of {}",
}
_CONTROLS = {f"{RANDOM} at *": "with a random direction of the same size", UNSTEERED: "unsteered"}
_FEW_WORDS = 3


def arm_names(design: Design) -> dict[str, str]:
    """Names for the parts of the arms' keys: the kinds of direction, and the doses."""
    kind = design.choice.kind
    names = {kind: f"the {kind}", RANDOM: "a random direction", INSTRUCTED: "given an instruction"}
    for key in design.doses:
        dose, unit = key.split()
        names[key] = _DOSES[unit].format(dose)
    return names


def tell(design: Design, findings: Sequence[Finding]) -> None:
    """Say what the findings on the chosen setting mean."""
    choice, plan = design.choice, design.choice.plan
    plan.name_arms(arm_names(design))
    target = target_in_words(design)
    outcomes = {
        "accuracy": "accuracy",
        "fluent_marker_rate": f"the share of replies that are sound and have {target}",
        "marker_rate": f"the share of replies with {target}",
    }
    for outcome, what in outcomes.items():
        if not any(finding.is_named([f"{outcome}: *"]) for finding in findings):
            continue
        for control, words in _CONTROLS.items():
            figures = f"{{level}}, against {{control_level}} {words}."
            steering = "Adding {arm}" if outcome == "accuracy" else "Steering"
            plan.say(
                f"{outcome}: {choice.kind} at * - {control}",
                unit="%",
                higher=f"{steering} raised {what}: {figures}",
                lower=f"{steering} lowered {what}: {figures}",
                no_effect=f"{steering} did not change {what}: {figures}",
                cannot_tell=f"The run cannot tell whether {steering.lower()} changed {what}: "
                f"{figures}",
                in_doubt=(
                    f"{steering} seemed to raise {what}: {figures}",
                    f"{steering} seemed to lower {what}: {figures}",
                ),
            )
    if design.config.follows_paper:
        _conclude(design, {finding.name: finding for finding in corrected(findings)})


def target_in_words(design: Design) -> str:
    """What the search looked for, to go in a sentence. A few words of the user's are spelt out."""
    search = design.config.search
    if search.label or search.markers == SURPRISE_MARKERS or len(search.markers) > _FEW_WORDS:
        words = design.choice.search.target.name
    else:
        words = " or ".join(f"“{word}”" for word in search.markers)
    return escape_braces(words)


def _conclude(design: Design, findings: dict[str, Finding]) -> None:
    choice, plan = design.choice, design.choice.plan
    second = design.config.selection.metric or "fluent_marker_rate"
    accuracy, markers = (f"{name}: * - {RANDOM} at *" for name in ("accuracy", second))
    # The points of a sweep share one conclusion, so it cannot rest on what one of them found.
    failure = "" if plan.run.sweep else failed_search(choice)
    unsure = "It cannot answer the question." if failure else "This run cannot tell."

    def conclude(text: str, given: Mapping[str, str | Sequence[str]]) -> None:
        plan.conclude(f"{failure} {text}".strip(), given)

    gain = findings.get(f"accuracy: {choice.arm} - {UNSTEERED}")
    if gain is None:  # Nothing is graded.
        plan.ask("Does a direction in the residual stream change the model's replies?", METHOD)
        conclude("Yes, and not as a random direction does.", {markers: ("higher", "lower")})
        conclude("No more than a random direction does.", {markers: "no effect"})
        conclude(unsure, {markers: "unclear"})
        return
    # A direction can beat a random one only by doing less harm.
    if plan.run.sweep:
        beats = "At every point, it gave better answers than a random direction did."
    elif gain.is_clear and (gain.estimate or 0) > 0:
        whose = "the organism's" if design.config.steered_organism else "the"
        beats = f"Yes: this direction made {whose} answers better."
    else:
        beats = "It beat a random direction, but did not clearly beat the unsteered model."
    conclude(beats, {accuracy: "higher"})
    conclude("No: it gave worse answers than a random direction.", {accuracy: "lower"})
    conclude("No: it did no better than a random direction.", {accuracy: "no effect"})
    conclude(
        "It changed the replies, but this run cannot tell whether it reasons better.",
        {accuracy: "unclear", markers: ("higher", "lower")},
    )
    conclude(unsure, {accuracy: "unclear"})
