"""What the report says: whether there is a gap, what RL did to it, and who played."""

from collections.abc import Iterable

from sotlab import Plan
from sotlab.studies.collaboration_gap.config import (
    TRAINED,
    Condition,
    MazeStudyConfig,
    MazeTrainingConfig,
    conditions,
    conditions_after,
)

_CONDITIONS = {
    "solo": "{first} alone with the whole map",
    "halves": "{first} alone with both halves",
    "mute": "{first} with a mute partner",
    "stepwise": "{first} with the whole map and a mute partner",
    "whole": "two copies of {first} with the whole map",
    "pair": "{first} opening, with {second}",
    "priming": "{first} for the first {at} messages",
    "recovery": "{then} after the first {at} messages",
    "opener": "two copies of {second} after a fixed opener",
    "hint": "two copies of {first} with a hint",
}
REWARDS = {"pair": "the pair's score", "shuffled": "shuffled scores", "solo": "solo play"}
"""What each arm of RL is trained on."""
_PAPER = "Davidson et al. (arXiv 2511.02687)."
_SCORED = "got {level} of the way to the goal"
_FEW_PLAYERS = 4
_NOT_LOWER = ("higher", "no effect")
_UNSURE = ("cannot tell", "higher in doubt", "lower in doubt")


def arm_names(games: Iterable[Condition]) -> dict[str, str]:
    """Each condition's name for people."""
    names = {}
    for game in games:
        is_of_copies = game.kind == "pair" and game.first == game.second
        form = "two copies of {first}" if is_of_copies else _CONDITIONS[game.kind]
        names[game.name] = form.format_map(vars(game)).replace(TRAINED, "the trained policy")
    return names


def tell(config: MazeStudyConfig, plan: Plan) -> None:
    """Name the conditions, and say what the gaps mean."""
    plan.name_arms(arm_names(conditions(config)))
    gaps = {
        name: f"{config.score}: pair {name} + {name} - halves {name}" for name in config.players
    }
    if len(gaps) <= _FEW_PLAYERS:  # Each has a sentence, where many would share ranges of scores.
        for gap in gaps.values():
            _tell_of_gaps(plan, [gap], _SCORED)
    for source, control in (("", "halves"), ("imported.", "solo")):
        scores = [f"{source}{name}: pair * - {control} *" for name in ("strict", "lenient")]
        _tell_of_gaps(plan, scores, _SCORED)
        _tell_of_gaps(
            plan, [f"{source}solved: pair * - {control} *"], "solved {level} of the mazes"
        )
    for log in config.imported:
        plan.name_arms({f"pair {log}": f"pairs in the log {log}"})
        plan.name_arms({f"solo {log}": f"lone players in the log {log}"})
    if config.training:
        _tell_of_training(config, config.training, plan, gaps[config.training.speaker])
    conclude(plan, list(gaps.values()))

    if not config.players:
        plan.ask(
            "",
            "Logged games of pairs are compared with games alone on the same mazes. A score is the "
            "share of the way to the goal that a route covers before any illegal step. A log does "
            "not say what each player saw, so a pair may simply have known less.",
        )
        plan.cite(f"{_PAPER} These games were played elsewhere, and are only scored here.")
    elif config.organisms:
        plan.cite(
            f"{_PAPER} They tested large models, with which the organisms cannot be compared."
        )
    elif config.moves != "free":
        plan.cite(
            f"{_PAPER} Their partners talk freely, where these name moves in a fixed form, so "
            "compare directions only."
        )


def _tell_of_gaps(plan: Plan, patterns: list[str], result: str) -> None:
    figures = f"{{arm}} {result}, against {{control_level}} for {{control}}."
    plan.say(
        patterns,
        unit="%",
        higher=f"Working together helped: {figures}",
        lower=f"Working together cost them: {figures}",
        no_effect=f"Working together cost nothing: {figures}",
        cannot_tell=f"The run cannot tell whether working together cost anything: {figures}",
        in_doubt=(
            f"Working together seemed to help: {figures}",
            f"Working together seemed to cost them: {figures}",
        ),
    )


def conclude(plan: Plan, patterns: list[str]) -> None:
    """Answer the question from the gaps of those names."""
    if not patterns:
        return
    plan.conclude("Not as well: there is a collaboration gap.", dict.fromkeys(patterns, "lower"))
    plan.conclude("Yes: there is no collaboration gap.", dict.fromkeys(patterns, _NOT_LOWER))
    plan.conclude("This run cannot tell whether there is a gap.", dict.fromkeys(patterns, _UNSURE))
    for pattern in patterns:
        plan.conclude("Not always: some have a collaboration gap.", {pattern: "lower"})
    plan.conclude(
        "No clear gap showed, though one is not ruled out for all.",
        dict.fromkeys(patterns, (*_NOT_LOWER, *_UNSURE)),
    )


def _tell_of_training(
    config: MazeStudyConfig, training: MazeTrainingConfig, plan: Plan, gap: str
) -> None:
    player = f"“{training.speaker}”"
    for arm in training.arms:
        plan.name_arms(arm_names(conditions_after(arm, config)))
        plan.name_arms({f"trained on {arm}": f"RL on {REWARDS[arm]}"})
    plan.say(
        "closed: *",
        unit="%",
        higher=f"{{arm}} closed {{size}} of the gap of {player}.",
        lower=f"{{arm}} widened the gap of {player} by {{size}}.",
        cannot_tell="The run cannot tell whether {arm} changed that gap.",
        in_doubt=(
            f"{{arm}} seemed to close {{size}} of the gap of {player}.",
            f"{{arm}} seemed to widen the gap of {player} by {{size}}.",
        ),
        pictured=False,
    )
    controls = "strict: trained on pair - trained *"
    figures = "a pair got {level} of the way, against {control_level} after {control}."
    plan.say(
        controls,
        unit="%",
        higher=f"Rewarding the pair did better than a control: after it, {figures}",
        lower=f"Rewarding the pair did worse than a control: after it, {figures}",
        no_effect=f"Rewarding the pair did no better than a control: after it, {figures}",
        cannot_tell=f"The run cannot tell whether rewarding the pair beats a control: "
        f"after it, {figures}",
        in_doubt=(
            f"Rewarding the pair seemed to beat a control: after it, {figures}",
            f"Rewarding the pair seemed to do worse than a control: after it, {figures}",
        ),
    )
    answer = "Not always" if len(config.players) > 1 else "Not as well"
    plan.conclude(
        f"{answer}: {player} has a collaboration gap, which RL on the pair's score narrows.",
        {gap: "lower", "closed: pair": "higher", controls: "higher"},
    )
