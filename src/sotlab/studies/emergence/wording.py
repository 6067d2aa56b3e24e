"""What a report of RL says of its findings, of its arms and of the paper."""

from collections.abc import Sequence

from sotlab import Plan
from sotlab.studies.emergence.config import EmergenceConfig

PAPER = "Kim et al. (arXiv 2601.10825) trained Qwen2.5-3B on Countdown with PPO."
_SHAPES = "so compare the shapes of curves, and not their values"
_ARMS = {
    "none": "plain RL",
    "shuffled": "shuffled rewards",
    "dialogue": "dialogue priming",
    "monologue": "monologue priming",
    "format": "format priming",
    "matched": "length-matched monologue priming",
}
_ROSE, _FELL = ("higher", "higher in doubt"), ("lower", "lower in doubt")


def of_imported(config: EmergenceConfig, plan: Plan) -> None:
    """The words for runs that were trained elsewhere. Each is one seed, so none is ever clear."""
    plan.ask(
        "",
        "The last steps of an RL run that was trained elsewhere are set against its first. If "
        "reward alone grows a society of thought, conversation rises with accuracy. It is counted "
        "outside trials, which are lines that only work out a sum.",
    )
    plan.cite(f"{PAPER} This run has another judge, {_SHAPES}.")
    for name in config.imported:
        where = _where(name, list(config.imported))
        _say_change(plan, f"{name}.correct: last - first", "accuracy", where, unit="%")
        _say_change(plan, f"{name}.rate_dialogue: last - first", "conversation", where)
        _say_change(plan, f"{name}.rate_failed_trials: last - first", "failed trials", where)
    _conclude(plan, "*.correct: last - first", "*.rate_dialogue: last - first", "conversation")


def of_trained(config: EmergenceConfig, plan: Plan) -> None:
    """The words for runs that sotlab trains."""
    controls = {f"{name}-random": f"{name} in a random direction" for name in config.interventions}
    needed = [f"{name}-random" for name, arm in config.interventions.items() if arm.needs_control]
    plan.name_arms({arm: _ARMS[arm] for arm in config.arms} | {c: controls[c] for c in needed})
    for name in config.model_names:
        where = _where(name, config.model_names)
        under = f"{where}under plain RL, " if len(config.arms) + len(controls) > 1 else where
        _say_change(plan, f"{name}.correct: none - step 0", "accuracy", under, unit="%")
        _say_change(plan, f"{name}.reward: none - step 0", "the held-out reward", where)
        _say_change(plan, f"{name}.rate_doubt: none - step 0", "doubt", where)
        plan.say(
            f"{name}.area: dialogue - matched",
            higher=f"{where}priming with dialogue beat a monologue of the same length, in "
            "{what}: {levels}.",
            lower=f"{where}priming with dialogue did worse than a monologue of the same length, "
            "in {what}: {levels}.",
        )
    if _ask(config, plan):
        return
    plan.ask(
        "",
        "A model is trained by RL, and tested on held-out problems as it learns. If reward alone "
        "grows a society of thought, signs of one rise with accuracy. The planned sign is doubt, "
        "such as the word “wait”.",
    )
    if config.is_organism:
        plan.cite(f"{PAPER} This run trains a toy, so none of its figures compare with theirs.")
    else:
        plan.cite(f"{PAPER} This run trains with {config.rl.method} and another judge, {_SHAPES}.")
    yes = "In a toy model, yes" if config.is_organism else "Yes"
    _conclude(plan, "*.correct: none - step 0", "*.rate_doubt: none - step 0", "doubt", yes)


def _ask(config: EmergenceConfig, plan: Plan) -> bool:
    """With another protocol, reward or learner, the run does not answer the paper's question.

    Returns whether it asks another.
    """
    rl = config.rl
    probes = [f"the probe {name}" for name, probe in config.probes.items() if probe.weight]
    followed = "Its score and its behaviours on held-out problems are followed from step to step."
    if rl.protocol:
        beside = f", beside the frozen {' and '.join(rl.partners)}" if rl.partners else ""
        plan.ask(
            "What does training in this protocol change?",
            f"A model is trained by RL in episodes of {rl.protocol}{beside}. {followed}",
        )
    elif rewards := [*rl.own_rewards, *probes]:
        plan.ask(
            "What does training with this reward change?",
            f"A model is trained by RL with {' and '.join(rewards)} in its reward. {followed}",
        )
    elif rl.vectors:
        plan.ask(
            "What can RL teach through steering vectors alone?",
            f"RL learns vectors that are added to a model, and changes no weight. {followed}",
        )
    else:
        return False
    return True


def _where(name: str, names: Sequence[str]) -> str:
    """What opens a sentence about one of several runs or models."""
    return f"in {name}, " if len(names) > 1 else ""


def _say_change(plan: Plan, name: str, what: str, where: str, unit: str = "") -> None:
    rose, fell = f"{where}{{what}} rose {{change}}.", f"{where}{{what}} fell {{change}}."
    plan.say(
        name,
        what=what,
        unit=unit,
        higher=rose,
        lower=fell,
        in_doubt=(rose, fell),
        no_effect=f"{where}{{what}} stayed level: {{levels}} at the start.",
        cannot_tell=f"{where}the run cannot tell whether {{what}} changed ({{change}}).",
    )


def _conclude(plan: Plan, accuracy: str, sign: str, what: str, yes: str = "Yes") -> None:
    """The question is whether the sign of a society rose with accuracy."""
    plan.conclude(
        f"{yes}, as far as {what} shows: it grew with accuracy.",
        {accuracy: "higher", sign: "higher"},
    )
    plan.conclude(
        f"{what.capitalize()} seems to have grown with accuracy.", {accuracy: _ROSE, sign: _ROSE}
    )
    absent = f"{what} did not grow with accuracy."
    plan.conclude(f"No: {absent}", {accuracy: "higher", sign: ("lower", "no effect")})
    plan.conclude(f"Apparently not: {absent}", {accuracy: _ROSE, sign: (*_FELL, "no effect")})
    plan.conclude("This run cannot tell.", {sign: "cannot tell"})
    plan.conclude(
        "This run cannot tell, since accuracy did not clearly rise.",
        {accuracy: (*_FELL, "no effect", "cannot tell")},
    )
