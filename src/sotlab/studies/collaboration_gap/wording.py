"""What the report says: whether there is a gap, what RL did to it, and who played."""

from collections.abc import Iterable, Sequence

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
_CONTROLS = "strict: trained on pair - trained *"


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
    if _has_sentence_each(config, plan):
        # The trained player comes last, since the sentences on its training follow.
        trained = config.training.speaker if config.training else None
        for name in sorted(config.players, key=lambda name: name == trained):
            _tell_of_player(plan, _gap_of(config, name), name)
    if config.training:
        _tell_of_training(config, config.training, plan)
    for source, control in (("", "halves"), ("imported.", "solo")):
        scores = [f"{source}{name}: pair * - {control} *" for name in ("strict", "lenient")]
        _tell_of_gaps(plan, scores, _SCORED)
        _tell_of_gaps(
            plan, [f"{source}solved: pair * - {control} *"], "solved {level} of the mazes"
        )
    for log in config.imported:
        plan.name_arms({f"pair {log}": f"pairs in the log {log}"})
        plan.name_arms({f"solo {log}": f"lone players in the log {log}"})
    if not config.imported:  # Which gaps a log has is known only once it is scored.
        conclude(config, plan)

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


def _has_sentence_each(config: MazeStudyConfig, plan: Plan) -> bool:
    """Whether each player gets a sentence. Many share one with ranges, and so do other outcomes."""
    return len(config.players) <= _FEW_PLAYERS and not plan.outcomes


def _gap_of(config: MazeStudyConfig, player: str) -> str:
    """The name of the player's planned finding."""
    return f"{config.score}: pair {player} + {player} - halves {player}"


def _tell_of_player(plan: Plan, gap: str, player: str) -> None:
    def sentence(did: str) -> str:
        return f"In a pair, “{player}” {did} alone: {{levels}} of the way to the goal."

    plan.say(
        gap,
        unit="%",
        higher=sentence("did better than"),
        lower=sentence("did worse than"),
        no_effect=sentence("did as well as"),
        cannot_tell=sentence("did not clearly do better or worse than"),
        in_doubt=(sentence("seemed to do better than"), sentence("seemed to do worse than")),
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


def conclude(config: MazeStudyConfig, plan: Plan, imported: Sequence[str] = ()) -> None:
    """Answer the question from the players' gaps, and from the `imported` ones of those names."""
    patterns = [*(_gap_of(config, name) for name in config.players), *imported]
    if not patterns:
        return
    if config.training:
        player, answer = config.training.speaker, "Not always" if patterns[1:] else "Not as well"
        plan.conclude(
            f"{answer}: “{player}” has a collaboration gap, which RL on the pair's score narrows.",
            {_gap_of(config, player): "lower", "closed: pair": "higher", _CONTROLS: "higher"},
        )
    plan.conclude("Not as well: there is a collaboration gap.", dict.fromkeys(patterns, "lower"))
    plan.conclude(
        "Yes: there is no collaboration gap.", dict.fromkeys(patterns, ("higher", "no effect"))
    )
    plan.conclude(
        "This run cannot tell whether there is a gap.", dict.fromkeys(patterns, "unclear")
    )
    for pattern in patterns:
        plan.conclude("Not always: some have a collaboration gap.", {pattern: "lower"})
    plan.conclude(
        "No clear gap showed, though one is not ruled out for all.",
        dict.fromkeys(patterns, ("higher", "no effect", "unclear")),
    )


def _tell_of_training(config: MazeStudyConfig, training: MazeTrainingConfig, plan: Plan) -> None:
    for arm in training.arms:
        plan.name_arms(arm_names(conditions_after(arm, config)))
        plan.name_arms({f"trained on {arm}": f"RL on {REWARDS[arm]}"})
    gap = "the gap" if _has_sentence_each(config, plan) else f"the gap of “{training.speaker}”"
    plan.say(
        "closed: *",
        unit="%",
        higher=f"{{arm}} closed {{size}} of {gap}.",
        lower=f"{{arm}} widened {gap} by {{size}}.",
        cannot_tell=f"{{arm}} did not clearly change {gap}.",
        in_doubt=(
            f"{{arm}} seemed to close {{size}} of {gap}.",
            f"{{arm}} seemed to widen {gap} by {{size}}.",
        ),
        pictured=False,
    )
    against = "{control}: {levels}."
    plan.say(
        _CONTROLS,
        unit="%",
        higher=f"Rewarding the pair beat {against}",
        lower=f"Rewarding the pair trailed {against}",
        no_effect=f"Rewarding the pair matched {against}",
        cannot_tell=f"Rewarding the pair did not clearly differ from {against}",
        in_doubt=(
            f"Rewarding the pair seemed to beat {against}",
            f"Rewarding the pair seemed to trail {against}",
        ),
    )
