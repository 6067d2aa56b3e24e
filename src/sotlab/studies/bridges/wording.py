"""What the report says of each experiment, and what its arms are."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations

from sotlab import Plan
from sotlab.studies.bridges.config import BridgesConfig, TrainingConfig
from sotlab.studies.collaboration_gap import wording as mazes
from sotlab.studies.collaboration_gap.config import Condition

_FORMS = {
    "monologue": "one voice",
    "interrupted": "one voice in short turns",
    "vote": "a vote of samples",
    "society": "one model voicing a society",
    "agents": "separate agents",
}
_NAMES = {
    "feature": "the feature",
    "random": "a random direction",
    "unsteered-with-peers": "an unsteered agent with peers",
    "feature-with-peers": "a steered agent with peers",
    "random-with-peers": "a randomly steered agent with peers",
    "exchange": "seeing solutions",
    "exchange-alone": "working alone",
    "step last": "the last step",
}
_TEAMS = {
    "plain-clones": "plain clones",
    "feature-clones": "clones steered by features",
    "random-clones": "clones steered at random",
    "hot-clones": "clones at another temperature",
    "persona-clones": "clones with personas",
    "mixed-models": "mixed models",
}
_ANY = ("higher", "lower", "no effect", "unclear")


@dataclass(frozen=True)
class _Experiment:
    """One experiment's question, and its planned findings in words."""

    question: str
    method: str
    planned: str
    """The pattern of their names."""
    arm: str
    """Its sentence up to the verb."""
    control: str
    """The rest, after a verb such as "beat"."""
    unit: str = ""


_EXPERIMENTS = {
    "dialogue": _Experiment(
        "Do separate agents reason better than one model that voices them all?",
        "Separate agents and one model that voices them write equally many tokens.",
        "dialogue.correct: agents at * - society at *",
        "Separate agents",
        "one model voicing them all, in accuracy at {what_levels}",
        "%",
    ),
    "surprise": _Experiment(
        "Does steering make an agent better at catching a partner's false statements?",
        "An agent, steered by the feature or at random, hears true and false statements. Its net "
        "share is that of the false ones that it challenges, less that of the true.",
        "surprise.discernment: feature at * - random at *",
        "Steering by the feature",
        "random steering at catching false statements (net {levels})",
        "%",
    ),
    "clones": _Experiment(
        "Do clones that are each steered by another feature make a better team?",
        "Teams of clones, steered by features or at random, exchange solutions to the same tasks.",
        "clones.quality: feature-clones - random-clones",
        "Clones steered by features",
        "clones steered at random in quality ({levels})",
    ),
    "training": _Experiment(
        "Does training make a model a better partner, beyond its gain in skill?",
        "Checkpoints of one training run play mazes in pairs and alone. They are compared, at "
        "matched skill alone, in a pair's score less the score alone.",
        "training.mazes.gap_matched: *",
        "At matched skill, {arm}",
        "{control} as a partner in a maze ({difference})",
        "%",
    ),
}


def tell(config: BridgesConfig, plan: Plan) -> None:
    """Name the arms, and say what the planned findings of the experiments that run mean."""
    plan.name_arms(_NAMES | _TEAMS | dict(_names_of_settings(config)))
    running = [wording for key, wording in _EXPERIMENTS.items() if getattr(config, key)]
    for experiment in running:
        if config.dialogue and experiment is _EXPERIMENTS["dialogue"]:
            for budget in sorted(config.dialogue.budgets):
                planned = experiment.planned.replace("*", str(budget))
                _say(plan, replace(experiment, planned=planned), what=f"{budget:,} tokens")
        else:
            _say(plan, experiment)
    method = " ".join(experiment.method for experiment in running)
    if plan.outcomes:  # They bring their own question.
        plan.ask("", method)
        return
    is_alone = len(running) == 1
    plan.ask(running[0].question if is_alone else "", method)

    patterns = [experiment.planned for experiment in running]
    if config.training and not _starts_with_the_earliest(config.training):
        return
    if is_alone:
        plan.conclude("Yes.", {patterns[0]: "higher"})
        plan.conclude("No, the reverse.", {patterns[0]: "lower"})
        plan.conclude("No.", {patterns[0]: ("lower", "no effect")})
        plan.conclude("This run cannot tell.", {patterns[0]: "unclear"})
        plan.conclude("Not clearly.", {patterns[0]: ("lower", "no effect", "unclear")})
        plan.conclude("Clearly so only in some cases.", {patterns[0]: _ANY})
        return
    plan.conclude("This run cannot tell, in any experiment.", dict.fromkeys(patterns, "unclear"))
    # The dialogue sets inner voices against outer ones, and so says nothing of help or harm.
    of_teamwork = [pattern for pattern in patterns if not pattern.startswith("dialogue.")]
    for helped, harmed in permutations(of_teamwork, 2):
        plan.conclude("Both: it depends on the experiment.", {helped: "higher", harmed: "lower"})
    answers = {
        "higher": "Teamwork gained in at least one experiment, and clearly suffered in none.",
        "lower": "Teamwork suffered in at least one experiment, and clearly gained in none.",
    }
    for verdict, answer in answers.items():
        rest = dict.fromkeys(of_teamwork, (verdict, "no effect", "unclear"))
        for pattern in of_teamwork:
            plan.conclude(answer, rest | {pattern: (verdict,)})
    plan.conclude(
        "Teamwork neither clearly gained nor clearly suffered.",
        dict.fromkeys(of_teamwork, ("no effect", "unclear")),
    )


def _say(plan: Plan, experiment: _Experiment, what: str = "") -> None:
    def sentence(verb: str) -> str:
        return f"{experiment.arm} {verb} {experiment.control}."

    plan.say(
        experiment.planned,
        what=what,
        unit=experiment.unit,
        higher=sentence("beat"),
        lower=sentence("trailed"),
        no_effect=sentence("matched"),
        cannot_tell=sentence("did not clearly differ from"),
        in_doubt=(sentence("seemed to beat"), sentence("seemed to trail")),
    )


def _names_of_settings(config: BridgesConfig) -> Iterator[tuple[str, str]]:
    """The names of the arms whose keys depend on the settings."""
    if config.dialogue:
        for form, name in _FORMS.items():
            yield form, name
            for budget in config.dialogue.budgets:
                yield f"{form} at {budget}", f"{name} ({budget:,} tokens)"
    if config.clones:
        for team, name in _TEAMS.items():
            for brief in config.clones.chats.briefs:
                yield f"{team}-on-{brief}", f"{name}, on {brief}"
    if config.training:
        player = "checkpoint"
        games = [Condition("solo", player), Condition("halves", player)]
        yield from mazes.arm_names([*games, Condition("pair", player, player)]).items()


def _starts_with_the_earliest(training: TrainingConfig) -> bool:
    """Whether the checkpoint with which the others are compared comes before them all."""
    first, *others = training.steps
    return first != "last" and all(step == "last" or step > first for step in others)
