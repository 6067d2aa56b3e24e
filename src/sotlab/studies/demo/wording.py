"""What the demo's report says of its findings."""

from sotlab import Plan


def say_of_the_organism(plan: Plan) -> None:
    """The sentences on steering it, and on training it."""
    against = "{level}, against {control_level} with a random direction"
    plan.say(
        "organism.doubt: *",
        higher=f"Steering made the organism doubt more: its “wait”s per trace were {against}.",
        lower=f"Steering made the organism doubt less: its “wait”s per trace were {against}.",
        cannot_tell=f"The run cannot tell whether steering changed how often the organism doubts: "
        f"its “wait”s per trace were {against}.",
    )
    plan.say(
        "organism.accuracy: *",
        higher="Steering helped it: it solved {levels} of the puzzles.",
        lower="Steering harmed it: it solved {levels} of the puzzles.",
        cannot_tell="The run cannot tell whether steering helped it: it solved {levels} of the "
        "puzzles.",
    )
    for name, what, unit in (("doubt", "doubt", "per trace"), ("accuracy", "accuracy", "%")):
        plan.say(
            f"rl.{name}: *",
            what=what,
            unit=unit,
            in_doubt=("Under RL its {what} rose {change}.", "Under RL its {what} fell {change}."),
            cannot_tell="Under RL its {what} went {change}, which may be chance.",
        )
    rose = ("higher", "higher in doubt")
    plan.conclude(
        "In a toy model, yes: a feature made it doubt and helped it, and RL seems to as well.",
        {"organism.*": "higher", "rl.*": rose},
    )
    plan.conclude(
        "In a toy model, a feature made it doubt and helped it.", {"organism.*": "higher"}
    )


def say_of_the_model(plan: Plan, model: str) -> None:
    """The sentences on steering the language model of that name."""
    name = model.rstrip("/").rpartition("/")[2].replace("{", "{{").replace("}", "}}")
    what = "fluent replies with a word of surprise"
    figures = "{level} of replies, against {control_level} with a random direction"
    plan.say(
        "fluent_marker_rate: *",
        unit="%",
        higher=f"In {name}, steering brought more {what}: {figures}.",
        lower=f"In {name}, steering brought fewer {what}: {figures}.",
        cannot_tell=f"In {name}, the run cannot tell whether steering brought more {what}: "
        f"{figures}.",
    )
