"""What the report says: whether talking cost diversity and quality, and who the teams are."""

from sotlab import Plan
from sotlab.studies.interaction_tax.config import MIXED, ArmConfig, TeamsConfig

_PROTOCOLS = {
    "single_shot": "one proposal",
    "best_of_n": "best of several",
    "vote": "majority vote",
    "self_refine": "revising one's best",
    "vgs": "evolving a population",
    "chain": "revising in turn",
    "magicore": "solver, reviewer and refiner",
    "moa": "merging proposals",
    "hpe": "planner and executors",
    "society": "one model as a society",
}
_SEEING = {
    "nothing": "working alone",
    "scores": "seeing scores",
    "critiques": "seeing critiques",
    "solutions": "seeing solutions",
}
_PAPER = "Ann, Liu and Tan (arXiv 2608.23541)."


def arm_names(config: TeamsConfig) -> dict[str, str]:
    """Names for the teams and arms whose keys the user did not choose."""
    names = {speaker: f"copies of {speaker}" for speaker in config.speakers}
    if MIXED in config.lineups:
        names[MIXED] = "mixed team"
    for key, arm in config.all_arms.items():
        if key == arm.protocol:
            names[key] = _protocol_name(arm)
    twins = {key: arm for key, arm in config.all_arms.items() if key not in config.arms}
    for key, arm in twins.items():
        names[key] = _protocol_name(arm)
        if sum(other.protocol == arm.protocol for other in twins.values()) > 1:
            names[key] += f" (twin of {key.rpartition('-')[0]})"
    return names


def _protocol_name(arm: ArmConfig) -> str:
    if arm.protocol == "exchange":
        return _SEEING[arm.sees]
    if arm.protocol == "moa" and arm.synthesis is False:
        return "selecting a proposal"
    return _PROTOCOLS.get(arm.protocol, arm.protocol)


# ---- Teams that play


def tell_of_teams(config: TeamsConfig, plan: Plan) -> None:
    """Say what the findings of the teams mean."""
    plan.name_arms(arm_names(config))
    team = config.planned_team
    who = "the mixed team" if team == MIXED else f"the team “{team}”"
    if team in config.speakers:
        who = f"a team of copies of {team}"
    tasks = "optimisation tasks" if config.tasks else "benchmark problems"
    if config.tasks and config.problems:
        tasks += " and benchmark problems"
    quality = "Quality runs from 0 to 1, and is the score of the team's final answer."
    is_on_its_scale = config.anchors == "paper" and not config.problems
    is_on_its_scale &= all(task.instances == "paper" for task in config.tasks.values())
    if talking := config.talking_arms(team):
        plan.ask(
            "",
            f"Teams solve {tasks} twice from the same first proposals: once seeing each other's "
            "work, and once alone. Diversity is the mean distance between members' solutions, "
            f"from 0 to 1. {quality}",
        )
        _tell_of_talk(config, plan, who, talking, is_on_its_scale)
    else:
        plan.ask(
            "Does a team's protocol beat independent samples?",
            f"Teams solve {tasks}. Each protocol is compared with the best of as many independent "
            f"proposals as take the same tokens. {quality}",
        )
        _conclude_of_samples(config, plan)
    _tell_of_gains(plan, is_on_its_scale)
    plan.say("copying: *", what="the share of revisions that copy a peer", unit="%")
    if is_on_its_scale:
        plan.cite(f"{_PAPER} Quality is on their scale here, but distance is not.")
    else:
        plan.cite(
            f"{_PAPER} Quality and distance are on other scales here, so only the direction of a "
            "finding can be compared with theirs."
        )


def _tell_of_talk(
    config: TeamsConfig, plan: Plan, who: str, talking: list[str], comparable: bool
) -> None:
    team = config.planned_team
    at_once = [arm for arm in talking if config.all_arms[arm].from_round == 1]
    talk = "talk ({arm})" if len(talking) > 1 else "talk"
    diversity = [f"diversity: {team}, {arm}, round 1" for arm in at_once]
    _say_of_talk(plan, diversity, talk, who, comparable=False)
    silent = "In round 1, talk had not yet begun ({arm})."
    plan.say(f"diversity: {team}, *, round 1", no_effect=silent, cannot_tell=silent)
    _say_of_talk(plan, [f"interaction: {team}, *"], talk, who, comparable)
    if not at_once:
        return
    # The question is about the fullest form of talk that was played.
    asked = [arm for arm in at_once if config.all_arms[arm].sees == "solutions"] or at_once
    talk = "talking" if asked == talking else "seeing each other's solutions"
    if asked != talking and config.all_arms[asked[0]].sees != "solutions":
        talk = "talking from the first round"

    def given(pattern: str, verdict: str | tuple[str, ...]) -> dict[str, str | tuple[str, ...]]:
        return {pattern.format(f"{team}, {arm}"): verdict for arm in asked}

    spread, answer = "diversity: {}, round 1", "interaction: {}"
    cost, lost = f"Yes: {talk} cost the team diversity", given(spread, "lower")
    plan.conclude(f"{cost}, and quality too.", lost | given(answer, "lower"))
    plan.conclude(f"{cost}, though its answers got better.", lost | given(answer, "higher"))
    plan.conclude(f"{cost}.", lost)
    plan.conclude(f"No: {talk} cost the team no diversity.", given(spread, ("higher", "no effect")))
    plan.conclude(f"This run cannot tell whether {talk} costs diversity.", given(spread, "unclear"))
    for arm in asked:
        plan.conclude("In some forms of talk it did.", {spread.format(f"{team}, {arm}"): "lower"})
    not_lower = ("higher", "no effect", "unclear")
    plan.conclude("No form of talk clearly cost diversity.", given(spread, not_lower))


def _say_of_talk(plan: Plan, patterns: list[str], talk: str, who: str, comparable: bool) -> None:
    """Diversity and quality have the same words, and so share a sentence if they agree."""

    def sentence(did: str) -> str:
        return f"In {who}, {talk} {did} {{what_levels}}, compared with working alone."

    plan.say(
        patterns,
        higher=sentence("raised"),
        lower=sentence("lowered"),
        no_effect=sentence("made little difference to"),
        cannot_tell=sentence("did not clearly change"),
        in_doubt=(sentence("seemed to raise"), sentence("seemed to lower")),
        comparable=comparable,
    )


def _conclude_of_samples(config: TeamsConfig, plan: Plan) -> None:
    pattern = f"equal_tokens: {config.planned_team}, *"
    plan.conclude("Yes: it beat as many tokens of independent samples.", {pattern: "higher"})
    for arm in config.all_arms:
        plan.conclude("Some protocols clearly did.", {pattern.replace("*", arm): "higher"})
    plan.conclude(
        "No: independent samples did as well or better.", {pattern: ("lower", "no effect")}
    )
    plan.conclude("This run cannot tell.", {pattern: "unclear"})
    plan.conclude("None clearly did.", {pattern: ("lower", "no effect", "unclear")})


def _tell_of_gains(plan: Plan, comparable: bool) -> None:
    """The sentences on quality: by factor, and against samples."""
    sides = {
        "factorial.diversity": ("Mixed teams", "teams of one model"),
        "factorial.synthesis": ("Merging proposals", "selecting one"),
        "equal_tokens: *": ("“{arm}”", "independent samples at equal tokens"),
    }
    for pattern, (arm, control) in sides.items():
        against = f"{control} in quality ({{levels}})."
        plan.say(
            pattern,
            higher=f"{arm} beat {against}",
            lower=f"{arm} trailed {against}",
            no_effect=f"{arm} matched {against}",
            cannot_tell=f"{arm} did not clearly differ from {against}",
            in_doubt=(f"{arm} seemed to beat {against}", f"{arm} seemed to trail {against}"),
            comparable=comparable,
        )
    others = ["factorial.*", "meg*", "mig*", "mixing: *", "equal_*", "interaction: *"]
    plan.say(others, comparable=comparable)


# ---- Debates that were held elsewhere


def tell_of_debates(config: TeamsConfig, plan: Plan, log: str) -> None:
    """Say what the findings of the imported debates mean. Those of `log` are planned."""
    vote, diversity = (f"{name}: {log}, final - first" for name in ("vote", "diversity"))
    where = (
        f"Over all {len(config.imported)} logs" if config.imported.keys() - {log} else "In the log"
    )
    figures = "it was right {level} of the time, against {control_level} for the first answers"
    plan.say(
        vote,
        unit="%",
        higher=f"{where}, debate improved the majority vote: {figures}.",
        lower=f"{where}, debate made the majority vote worse: {figures}.",
        no_effect=f"{where}, debate left the majority vote much as it was: {figures} "
        "(95% interval of the change: {interval}).",
        cannot_tell=f"{where}, the run cannot tell whether debate changed the vote: {figures}.",
        in_doubt=(
            f"{where}, debate seemed to improve the majority vote: {figures}.",
            f"{where}, debate seemed to make the majority vote worse: {figures}.",
        ),
    )
    pairs = "the share of pairs of agents who disagreed"
    plan.say(
        diversity,
        unit="%",
        higher=f"The answers grew apart: {pairs} rose {{change}}.",
        lower=f"The answers grew alike: {pairs} fell {{change}}.",
        no_effect=f"The answers stayed as diverse: {pairs} went {{change}}.",
        cannot_tell=f"The run cannot tell whether the answers grew alike: {pairs} went {{change}}.",
        in_doubt=(
            f"The answers seemed to grow apart: {pairs} rose {{change}}.",
            f"The answers seemed to grow alike: {pairs} fell {{change}}.",
        ),
    )
    plan.say(["vote: *", "accuracy: *", "wording: *", "flips: *"], unit="%")
    if config.speakers:  # The question is about the teams that played.
        return
    plan.ask(
        "Does a debate end on a better vote than it began with, and with less diversity?",
        "Each logged debate's last round is compared with its first answers, which had no "
        "interaction.",
    )
    votes = {
        "higher": "The vote got better",
        "lower": "The vote got worse",
        "no effect": "The vote changed little",
        "unclear": "This run cannot tell whether the vote got better",
    }
    spreads = {
        "higher": "Diversity rose",
        "lower": "Diversity fell",
        "no effect": "Diversity held",
        "unclear": "Whether diversity fell is unclear",
    }
    for of_vote, first in votes.items():
        for of_diversity, second in spreads.items():
            plan.conclude(f"{first}. {second}.", {vote: of_vote, diversity: of_diversity})
