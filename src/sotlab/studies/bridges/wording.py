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
_UNSURE = ("cannot tell", "higher in doubt", "lower in doubt")


@dataclass(frozen=True)
class _Experiment:
    """One experiment's question, and its planned findings in words."""

    question: str
    method: str
    planned: str
    """The pattern of their names."""
    claim: str
    """The sentence up to its figures, with `{compared}` for words such as "better than"."""
    figures: str
    unit: str = ""


_EXPERIMENTS = {
    "dialogue": _Experiment(
        "Do separate agents reason better than one model that voices them all?",
        "Separate agents and one model that voices them write equally many tokens.",
        "dialogue.correct: agents at * - society at *",
        "separate agents {did} {compared} one model that voices them all",
        "an accuracy of {levels}",
        "%",
    ),
    "surprise": _Experiment(
        "Does steering make an agent better at catching a partner's false statements?",
        "An agent, steered by the feature or at random, hears true and false statements.",
        "surprise.discernment: feature at * - random at *",
        "At catching a partner's false statements, an agent steered by the feature {did} "
        "{compared} one steered at random",
        "the share of false statements that it challenged, less that of true ones, was {levels}",
        "%",
    ),
    "clones": _Experiment(
        "Do clones that are each steered by another feature make a better team?",
        "Teams of clones, steered by features or at random, exchange solutions to the same tasks.",
        "clones.quality: feature-clones - random-clones",
        "As a team, clones steered by features {did} {compared} clones steered at random",
        "a quality of {levels}",
    ),
    "training": _Experiment(
        "Does training make a model a better partner, beyond its gain in skill?",
        "Checkpoints of one training run play mazes in pairs and alone, and are compared at "
        "matched skill alone.",
        "training.mazes.gap_matched: *",
        "As a partner in a maze, at matched skill, the model of {{arm}} {did} {compared} that of "
        "{{control}}",
        "a pair's score less the score alone moved by {difference}",
        "%",
    ),
}


def tell(config: BridgesConfig, plan: Plan) -> None:
    """Name the arms, and say what the planned findings of the experiments that run mean."""
    plan.name_arms(_NAMES | _TEAMS | dict(_names_of_settings(config)))
    running = [wording for key, wording in _EXPERIMENTS.items() if getattr(config, key)]
    for budget in sorted(config.dialogue.budgets) if config.dialogue else ():
        dialogue = _EXPERIMENTS["dialogue"]
        planned = dialogue.planned.replace("*", str(budget))
        claim = f"With {budget:,} tokens to write, {dialogue.claim}"
        _say(plan, replace(dialogue, planned=planned, claim=claim))
    for experiment in running:
        _say(plan, experiment)
    method = " ".join(experiment.method for experiment in running)
    # An experiment's own `outcomes` bring their own question.
    is_alone = len(running) == 1 and not config.outcomes
    plan.ask(running[0].question if is_alone else "", method)

    patterns = [experiment.planned for experiment in running]
    if config.training and not _starts_with_the_earliest(config.training):
        return
    if is_alone:
        plan.conclude("Yes.", {patterns[0]: "higher"})
        plan.conclude("No, the reverse.", {patterns[0]: "lower"})
        plan.conclude("No.", {patterns[0]: ("lower", "no effect")})
        plan.conclude("This run cannot tell.", {patterns[0]: _UNSURE})
        return
    plan.conclude("This run cannot tell, in any experiment.", dict.fromkeys(patterns, _UNSURE))
    # The dialogue sets inner voices against outer ones, and so says nothing of help or harm.
    of_teamwork = [pattern for pattern in patterns if not pattern.startswith("dialogue.")]
    for helped, harmed in permutations(of_teamwork, 2):
        plan.conclude("Both: it depends on the experiment.", {helped: "higher", harmed: "lower"})
    answers = {
        "higher": "They helped in at least one experiment, and did clear harm in none.",
        "lower": "They did harm in at least one experiment, and clearly helped in none.",
    }
    for verdict, answer in answers.items():
        rest = dict.fromkeys(of_teamwork, (verdict, "no effect", *_UNSURE))
        for pattern in of_teamwork:
            plan.conclude(answer, rest | {pattern: (verdict,)})
    plan.conclude(
        "No clear help or harm showed.", dict.fromkeys(of_teamwork, ("no effect", *_UNSURE))
    )


def _say(plan: Plan, experiment: _Experiment) -> None:
    def sentence(did: str, compared: str) -> str:
        return f"{experiment.claim.format(did=did, compared=compared)}: {experiment.figures}."

    plan.say(
        experiment.planned,
        unit=experiment.unit,
        higher=sentence("did", "better than"),
        lower=sentence("did", "worse than"),
        no_effect=sentence("did", "as well as"),
        cannot_tell=sentence("may have done", "better or worse than"),
        in_doubt=(sentence("seemed to do", "better than"), sentence("seemed to do", "worse than")),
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
