"""What the demo's report says of its findings."""

from sotlab import Plan
from sotlab.text.braces import escape_braces


def say_of_the_organism(plan: Plan) -> None:
    """The sentences on steering it, and on training it."""
    waits = "it wrote “wait” {level} times a trace, against {control_level} with a random direction"
    plan.say(
        "organism.doubt: *",
        higher=f"Steering made the organism doubt more: {waits}.",
        lower=f"Steering made the organism doubt less: {waits}.",
        cannot_tell=f"The run cannot tell whether steering made the organism doubt more: {waits}.",
    )
    solved = "it solved {level} of the puzzles, against {control_level}"
    plan.say(
        "organism.accuracy: *",
        unit="%",
        higher=f"Steering helped it: {solved}.",
        lower=f"Steering harmed it: {solved}.",
        cannot_tell=f"The run cannot tell whether steering helped it: {solved}.",
    )
    for what, unit in (("doubt", "per trace"), ("accuracy", "%")):
        plan.say(
            f"rl.{what}: *",
            what=what,
            unit=unit,
            in_doubt=("Under RL its {what} rose {change}.", "Under RL its {what} fell {change}."),
            cannot_tell="Under RL its {what} went {change}, but the run cannot tell that from "
            "chance.",
        )
    rose = ("higher", "higher in doubt")
    plan.conclude(
        "In a toy model, yes: a feature does both, and a reward seems to.",
        {"organism.*": "higher", "rl.*": rose},
    )
    plan.conclude("In a toy model, a feature does both.", {"organism.*": "higher"})


def say_of_the_model(plan: Plan, model: str, target: str) -> None:
    """The sentences on steering the language model of that name toward the `target`."""
    name = escape_braces(model.rstrip("/").rpartition("/")[2])
    what = f"fluent replies with {target}"
    figures = "{level} of replies, against {control_level} with a random direction"
    plan.say(
        "fluent_marker_rate: *",
        unit="%",
        higher=f"In {name}, steering brought more {what}: {figures}.",
        lower=f"In {name}, steering brought fewer {what}: {figures}.",
        cannot_tell=f"In {name}, the run cannot tell whether steering brought more {what}: "
        f"{figures}.",
    )
