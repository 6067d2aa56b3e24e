"""Steered clones: can copies of one model, each with its own vector, stand in for a mixed team?"""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, cycle, islice
from statistics import fmean

import pandas as pd

from sotlab.plan.analysis import Analysis
from sotlab.plan.comparing import contrasts, levels
from sotlab.plan.plan import Plan
from sotlab.plan.speakers import SpeakerConfig
from sotlab.societies.challenges import FreeForm
from sotlab.stats.contrasts import Arms, Outcome, count_forced
from sotlab.stats.finding import Finding
from sotlab.studies.bridges.config import BridgesConfig, ClonesConfig
from sotlab.studies.bridges.members import (
    Exchanges,
    Lineups,
    add_study,
    feature_warnings,
    steered,
)
from sotlab.studies.war_room import analysis
from sotlab.studies.war_room import study as war_room
from sotlab.studies.war_room.analysis import Differentiation, read_whole
from sotlab.studies.war_room.config import WarRoomConfig
from sotlab.text.damage import is_degenerate

_PLAIN, _FEATURES, _MIXED = "plain-clones", "feature-clones", "mixed-models"
_QUALITY = Outcome("quality", "Quality")
_IN_TASKS = [
    Outcome("first_diversity", "Diversity of first proposals"),
    Outcome("last_diversity", "Diversity after exchange"),
    _QUALITY,
]
_ROLES = Outcome("excess", "Cosine of roles, less its shuffled null", None)
_WORDS = Outcome("words_apart", "Distance between vocabularies", None)


def add_clones(config: BridgesConfig, settings: ClonesConfig, plan: Plan) -> None:
    speakers, lineups = _cast(config, settings)
    teams = Exchanges("tasks", config, plan, speakers, lineups)
    series = {
        _series(team, brief): {"members": seats, "brief": brief, "crash": "none"}
        for brief in settings.chats.briefs
        for team, seats in lineups.items()
    }
    chats = {"speakers": speakers, "sampling": config.sampling, "series": series}
    chats |= {key: value for key, value in settings.chats if key != "briefs"}
    room = add_study(war_room, "room", plan, language="en", **chats)

    def analyse() -> list[Analysis]:
        detail = replace(teams.overview, title="Clones: the episodes", warnings=())
        in_chats = _in_chats(*room, list(lineups), settings.chats.briefs)
        return [_in_tasks(config, teams, list(lineups)), detail, *in_chats]

    plan.report(analyse, ["clones.quality: feature-clones - random-clones"])


def _cast(config: BridgesConfig, own: ClonesConfig) -> tuple[dict[str, SpeakerConfig], Lineups]:
    plain, seats = SpeakerConfig(model=config.model), range(config.teams.size)
    hot = config.sampling.model_copy(update={"temperature": own.temperature})
    models = [plain, *(SpeakerConfig(model=model) for model in own.others.values())]
    others = [steered(config, instead="other", draw=seat) for seat in seats[:-1]]
    first_draw = config.seed * len(seats)
    teams = {
        _PLAIN: [plain] * len(seats),
        _FEATURES: [steered(config), *others],
        "random-clones": [steered(config, instead="random", draw=first_draw + n) for n in seats],
        "hot-clones": [SpeakerConfig(model=config.model, sampling=hot)] * len(seats),
        "persona-clones": [plain.model_copy(update={"persona": own.personas[n]}) for n in seats],
        _MIXED: list(islice(cycle(models), len(seats))),
    }
    lineups = {team: [f"{team.split('-')[0]}-{seat}" for seat in seats] for team in teams}
    speakers = {k: v for team in teams for k, v in zip(lineups[team], teams[team], strict=True)}
    return speakers, lineups


def _series(team: str, brief: str) -> str:
    return f"{team}-on-{brief}"


def _pairs(teams: Sequence[str]) -> list[tuple[str, str]]:
    against_plain = [(team, _PLAIN) for team in teams if team != _PLAIN]
    return against_plain + [(_FEATURES, team) for team in teams if team not in (_PLAIN, _FEATURES)]


def _unless_floored(
    arms: Arms,
    prefix: str,
    outcome: Outcome,
    teams: Sequence[str],
    is_floored: Callable[[tuple[str, str]], bool],
) -> list[Finding]:
    pairs = _pairs(teams)
    found = zip(contrasts(arms, [outcome], pairs, prefix), pairs, strict=True)
    return [own.doubted("at the floor" if is_floored(pair) else "") for own, pair in found]


def _in_tasks(config: BridgesConfig, teams: Exchanges, names: Sequence[str]) -> Analysis:
    assert config.feature
    others = config.feature.other_features()[: config.teams.size - 1]
    features = ", ".join(str(int(own["feature"])) for own in (config.feature.record(), *others))
    arms = Arms(teams.outcomes, "instance", "instance")
    findings = contrasts(arms, _IN_TASKS[:-1], _pairs(names), "clones.")
    floored = {name for name in names if teams.at_floor(name)}
    findings += _unless_floored(arms, "clones.", _QUALITY, names, floored.issuperset)
    return Analysis(
        "Steered clones on optimisation tasks",
        f"Feature clones have the found feature and others of like density ({features}), at one "
        "norm. They recover what mixing gives if they gain as much on the plain clones as the "
        "mixed team does. A stronger model in that team also raises its quality, which shows in "
        "the quality of a lone proposal. Each steered team has one set of vectors, so intervals "
        "do not cover the luck of that draw.",
        findings,
        [levels(arms, [*_IN_TASKS, Outcome("solo", "Quality of a lone proposal")], names)],
        [*feature_warnings(config), *teams.overview.warnings],
    )


def _in_chats(
    config: WarRoomConfig, plan: Plan, names: Sequence[str], briefs: Sequence[str]
) -> list[Analysis]:
    messages = analysis.agreed(plan, list(config.judges))
    roles = Differentiation(
        config, messages, plan.read("chats"), analysis.counts_by_series(plan, messages)
    )
    table = plan.read("chats").merge(roles.scores, on=analysis.CHAT)
    table = table.merge(_texts(plan.read("messages")), on=analysis.CHAT)
    analyses = []
    for brief in briefs:
        own = table.assign(arm=table["series"].map({_series(name, brief): name for name in names}))
        arms = Arms(own, "run", "run")
        floors = {name: text for name in names if (text := roles.floor(_series(name, brief)))}
        findings = _unless_floored(
            arms, f"clones.{brief}.", _ROLES, names, partial(_either_in, floors)
        )
        findings += contrasts(arms, [_WORDS], _pairs(names), f"clones.{brief}.")
        shown = [_ROLES, Outcome("cosine", "Cosine"), _WORDS, Outcome("degenerate", "Degenerate")]
        if config.series[_series(_PLAIN, brief)].is_scored:
            best = own["quality"].astype(float).groupby(own["arm"]).max()
            unsolved = {name for name in names if not best[name] > 0}
            findings += _unless_floored(
                arms, f"clones.{brief}.", _QUALITY, names, unsolved.issuperset
            )
            shown.append(_QUALITY)
        analyses.append(
            Analysis(
                f"Steered clones in the war room: {brief}",
                "A lower cosine means that members' roles differ more. Damaged text would also "
                "set their vocabularies apart, so read that beside the degenerate share.",
                findings,
                [levels(arms, shown, names)],
                list(floors.values()),
            )
        )
    coded, chats = analysis.judges(config, plan), read_whole(config, plan, "Clones: the chats")
    analyses[-1] = replace(analyses[-1], warnings=[*analyses[-1].warnings, *coded.warnings])
    detail = replace(chats, views=[*coded.views, *chats.views])
    return [*analyses, replace(detail, text=f"{coded.text} {chats.text}")]


def _either_in(teams: Container[str], pair: tuple[str, str]) -> bool:
    return any(team in teams for team in pair)


def _texts(messages: pd.DataFrame) -> pd.DataFrame:
    rows, distance = [], FreeForm("").distance
    for (series, run), chat in messages.groupby(analysis.CHAT, sort=False):
        said = [text for text in chat.groupby("speaker")["text"].agg(" ".join) if text.strip()]
        apart = fmean(distance(*two) for two in combinations(said, 2)) if said[1:] else None
        rows.append(
            {"series": series, "run": run, "words_apart": apart, "unparseable": apart is None}
            | {"degenerate": chat["text"].map(is_degenerate).mean()}
            | {"failed": (chat["failure"] != "").any(), "truncated": chat["truncated"].any()}
            | {"forced": count_forced(chat) > 0}
        )
    return pd.DataFrame(rows)
