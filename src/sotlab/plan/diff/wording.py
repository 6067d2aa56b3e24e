"""What a diff's report says of where the two models differ, and of what their shift does."""

from collections.abc import Mapping

from sotlab.plan.core import PlanCore
from sotlab.plan.diff.causal import (
    BASE,
    GIVEN,
    GIVEN_RANDOM,
    PLAIN,
    PLAIN_RANDOM,
    TAKEN,
    TAKEN_RANDOM,
    TRAINED,
    CausalTest,
)
from sotlab.plan.saying import conclude, name_arms, say
from sotlab.stats.finding import Finding
from sotlab.text.braces import escape_braces

_ARMS = {
    GIVEN: "base model plus the shift",
    GIVEN_RANDOM: "base model plus a random direction",
    PLAIN: "base model plus the shift at dose 1",
    PLAIN_RANDOM: "base model plus a random direction at dose 1",
    TAKEN: "trained model less the shift",
    TAKEN_RANDOM: "trained model less a random direction",
}


def tell_of_gate(plan: PlanCore, name: str, places: str) -> None:
    """Say what the finding on the first gate's share of the KL means."""
    after = f"after {escape_braces(places)}"
    figures = "the tokens there are {control_level} of the text, and hold {level} of the difference"
    figures += " between the two models' predictions (the KL)."
    say(
        plan,
        name,
        unit="%",
        higher=f"The change gathers {after}: {figures}",
        lower=f"The change that seemed to gather {after} did not on new problems: {figures}",
        no_effect=f"The change is no larger {after} than elsewhere: {figures}",
        cannot_tell=f"The run cannot tell whether the change gathers {after}: {figures}",
        in_doubt=(
            f"The change seems to gather {after}: {figures}",
            f"The change seems smaller {after} than elsewhere: {figures}",
        ),
    )
    conclude(
        plan, f"Training changed what comes after {places} more than the rest.", {name: "higher"}
    )
    conclude(
        plan,
        "Training changed the model's predictions, but at no place that stood out.",
        {name: ("lower", "no effect"), "kl": "higher"},
    )
    conclude(
        plan,
        "Training changed the model's predictions, but this run cannot tell where most.",
        {name: "cannot tell", "kl": "higher"},
    )


def tell_of_kl(plan: PlanCore) -> None:
    """Say what the mean KL means. It cannot be below zero."""
    sentence = "Over all tokens, the KL from the base model is {level} nats a token."
    say(
        plan,
        "kl",
        unit="nats a token",
        higher=sentence,
        cannot_tell=sentence,
        in_doubt=sentence,
        pictured=False,
    )


def tell_of_causal_test(test: CausalTest, findings: Mapping[str, Finding]) -> None:
    """Say what giving and taking the shift did. Training may have raised or lowered the outcome."""
    plan, setting, aside = test.subject.plan, "its chosen gate and dose", ""
    name_arms(plan, _ARMS)
    if not plan.run.sweep:  # The points of a sweep share their sentences.
        # The gate that gives the gain need not be the one with the most KL.
        setting = f"{escape_braces(test.chosen.places)} with a dose of {test.chosen.dose:g}"
        aside = _on_the_dose(test, findings)
    sides = {
        f"{GIVEN} - {GIVEN_RANDOM}": (f"adding the shift to the base model, at {setting},", aside),
        f"{TAKEN} - {TAKEN_RANDOM}": ("taking the shift from the trained model", ""),
    }
    for pair, (doing, after) in sides.items():
        figures = "{what}: {levels} with a random direction" + f"{after}."
        say(
            plan,
            f"{test.outcome}: {pair}",
            higher=f"{doing} raised {figures}",
            lower=f"{doing} lowered {figures}",
            no_effect=f"{doing} did not change {figures}",
            cannot_tell=f"The run cannot tell whether {doing} changed {figures}",
            in_doubt=(f"{doing} seemed to raise {figures}", f"{doing} seemed to lower {figures}"),
        )


def _on_the_dose(test: CausalTest, findings: Mapping[str, Finding]) -> str:
    """What the fitted dose leaves out: the level that it aimed at, and what a dose of 1 gives."""
    gain = findings[f"{test.outcome}: {TRAINED} - {BASE}"]
    if gain.level is None or gain.control_level is None:
        return ""
    form = ".0%" if gain.is_share else ".3g"
    text = f"training took it from {gain.control_level:{form}} to {gain.level:{form}}"
    plain = findings[f"{test.outcome}: {PLAIN} - {PLAIN_RANDOM}"].level
    if plain is not None and test.chosen.dose != 1:
        text += f", and a dose of 1, which is what training added, gives {plain:{form}}"
    return f" ({text})"
