"""Steered clones: can copies of one model, each with its own vector, stand in for a mixed team?"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import combinations, cycle, islice
from statistics import fmean

import pandas as pd

from sotlab import Analysis, Arms, Finding, Grid, Outcome, Plan, SpeakerConfig
from sotlab.societies.challenges import FreeForm
from sotlab.stats.contrasts import count_forced
from sotlab.studies.bridges.config import BridgesConfig, ClonesConfig
from sotlab.studies.bridges.members import (
    Exchanges,
    Lineups,
    add_study,
    feature_warnings,
    steered,
    with_caveats,
)
from sotlab.studies.war_room import study as war_room
from sotlab.studies.war_room.chats import read_whole
from sotlab.studies.war_room.coding import CHAT, agreed, counts_by_series, judges
from sotlab.studies.war_room.config import WarRoomConfig
from sotlab.studies.war_room.differentiation import Differentiation
from sotlab.text.damage import is_degenerate

_PLAIN, _FEATURES, _MIXED = "plain-clones", "feature-clones", "mixed-models"
_FLOOR = "at the floor"
_QUALITY = Outcome("quality", "Quality")
_IN_TASKS = [
    Outcome("first_diversity", "Diversity of first proposals"),
    Outcome("last_diversity", "Diversity after exchange"),
    _QUALITY,
]
_ROLES = Outcome("excess", "Cosine of roles, less its shuffled null", None)
_WORDS = Outcome("words_apart", "Distance between vocabularies", None)


def add_clones(config: BridgesConfig, settings: ClonesConfig, plan: Plan) -> None:
    """Set teams of clones beside a team of mixed models, on tasks and in a group chat."""
    speakers, lineups = _cast(config, settings)
    teams = list(lineups)
    _compare_on_tasks(config, plan, Exchanges("tasks", config, plan, speakers, lineups), teams)

    series = {
        _series(team, brief): {"members": seats, "brief": brief, "crash": "none"}
        for brief in settings.chats.briefs
        for team, seats in lineups.items()
    }
    chats = {"speakers": speakers, "sampling": config.sampling, "series": series}
    chats |= {key: value for key, value in settings.chats if key != "briefs"}
    room_config, room = add_study(war_room, "room", plan, language="en", **chats)
    roles = cache(partial(_roles, room_config, room))
    for brief in settings.chats.briefs:
        _compare_in_chats(room_config, room, roles, teams, brief)
    plan.report(lambda: [_chats_section(room_config, room)])


def _cast(
    config: BridgesConfig, settings: ClonesConfig
) -> tuple[dict[str, SpeakerConfig], Lineups]:
    """Every speaker by name, and the names in each team."""
    plain, seats = SpeakerConfig(model=config.model), range(config.teams.size)
    hot = config.sampling.model_copy(update={"temperature": settings.temperature})
    models = [plain, *(SpeakerConfig(model=model) for model in settings.others.values())]
    others = [steered(config, instead="other", draw=seat) for seat in seats[:-1]]
    first_draw = config.seed * len(seats)  # Runs with other seeds share no random direction.
    teams = {
        _PLAIN: [plain] * len(seats),
        _FEATURES: [steered(config), *others],
        "random-clones": [
            steered(config, instead="random", draw=first_draw + seat) for seat in seats
        ],
        "hot-clones": [SpeakerConfig(model=config.model, sampling=hot)] * len(seats),
        "persona-clones": [
            plain.model_copy(update={"persona": settings.personas[seat]}) for seat in seats
        ],
        _MIXED: list(islice(cycle(models), len(seats))),
    }
    lineups = {team: [f"{team.split('-')[0]}-{seat}" for seat in seats] for team in teams}
    speakers = {lineups[team][seat]: teams[team][seat] for team in teams for seat in seats}
    return speakers, lineups


def _series(team: str, brief: str) -> str:
    return f"{team}-on-{brief}"


def _pairs(teams: Sequence[str]) -> list[tuple[str, str]]:
    """Each team against the plain clones, and the feature clones against each of the rest."""
    against_plain = [(team, _PLAIN) for team in teams if team != _PLAIN]
    return against_plain + [(_FEATURES, team) for team in teams if team not in (_PLAIN, _FEATURES)]


def _compare_on_tasks(
    config: BridgesConfig, plan: Plan, exchanges: Exchanges, teams: Sequence[str]
) -> None:
    def text() -> str:
        assert config.feature
        others = config.feature.other_features()[: config.teams.size - 1]
        features = ", ".join(str(int(row["feature"])) for row in (config.feature.record(), *others))
        return (
            f"Feature clones have the found feature and others of like density ({features}), at "
            "one norm. They recover what mixing gives if they gain as much on the plain clones as "
            "the mixed team does. A stronger model in that team also raises its quality, which "
            "shows in the quality of a lone proposal. Each steered team has one set of vectors, so "
            "intervals do not cover the luck of that draw."
        )

    def amend(analysis: Analysis, arms: Arms) -> Analysis:
        floored = set(filter(exchanges.at_floor, teams))

        def caveat(finding: Finding, *pair: str) -> str:
            return _FLOOR if _is_on(finding, _QUALITY) and floored.issuperset(pair) else ""

        shown = [*_IN_TASKS, Outcome("solo", "Quality of a lone proposal")]
        return replace(
            with_caveats(analysis, caveat),
            views=[Grid.of(arms, shown, teams)],
            warnings=[*feature_warnings(config), *exchanges.overview.warnings],
        )

    plan.compare(
        "Steered clones on optimisation tasks",
        exchanges.outcomes,
        _IN_TASKS,
        pairs=_pairs(teams),
        text=text,
        by="instance",
        prefix="clones.",
        planned=["clones.quality: feature-clones - random-clones"],
        overview=False,
        amend=amend,
    )
    plan.report(lambda: [replace(exchanges.overview, title="Clones: the episodes", warnings=())])


def _compare_in_chats(
    config: WarRoomConfig,
    room: Plan,
    roles: Callable[[], Differentiation],
    teams: Sequence[str],
    brief: str,
) -> None:
    quality = [_QUALITY] if config.series[_series(_PLAIN, brief)].is_scored else []

    def of_the_brief(chats: pd.DataFrame) -> pd.DataFrame:
        rows = chats.merge(roles().scores, on=CHAT)
        rows = rows.merge(_vocabularies(room.table("messages").read()), on=CHAT)
        team_of = {_series(team, brief): team for team in teams}
        return rows.assign(arm=rows["series"].map(team_of)).dropna(subset="arm")

    def amend(analysis: Analysis, arms: Arms) -> Analysis:
        floors = {team: text for team in teams if (text := roles().floor(_series(team, brief)))}

        def caveat(finding: Finding, *pair: str) -> str:
            if _is_on(finding, _ROLES) and floors.keys() & pair:
                return _FLOOR
            if _is_on(finding, _QUALITY):
                scores = arms.replies.loc[arms.replies["arm"].isin(pair), "quality"]
                return "" if scores.astype(float).max() > 0 else _FLOOR
            return ""

        shown = [_ROLES, Outcome("cosine", "Cosine"), _WORDS, Outcome("degenerate", "Degenerate")]
        return replace(
            with_caveats(analysis, caveat),
            views=[Grid.of(arms, [*shown, *quality], teams)],
            warnings=[*floors.values(), *judges(config, room).warnings],
        )

    room.compare(
        f"Steered clones in the war room: {brief}",
        room.table("chats").transformed(of_the_brief),
        [_ROLES, _WORDS, *quality],
        pairs=_pairs(teams),
        text="A lower cosine means that members' roles differ more. Damaged text would also set "
        "their vocabularies apart, so read that beside the degenerate share.",
        by="run",
        prefix=f"clones.{brief}.",
        planned=False,
        overview=False,
        amend=amend,
    )


def _is_on(finding: Finding, outcome: Outcome) -> bool:
    return finding.name.partition(":")[0].endswith(f".{outcome.column}")


def _roles(config: WarRoomConfig, room: Plan) -> Differentiation:
    """How far the members' roles differ, by the flags on which all judges agree."""
    messages = agreed(room, list(config.judges))
    chats = room.table("chats").read()
    return Differentiation(config, messages, chats, counts_by_series(room, messages))


def _chats_section(config: WarRoomConfig, room: Plan) -> Analysis:
    """The judges' agreement, and the chats themselves."""
    coded, chats = judges(config, room), read_whole(config, room, "Clones: the chats")
    return replace(chats, text=f"{coded.text} {chats.text}", views=[*coded.views, *chats.views])


def _vocabularies(messages: pd.DataFrame) -> pd.DataFrame:
    """A row for each chat: the mean distance between its members' words, and how it was damaged."""
    rows, distance = [], FreeForm("").distance
    for (series, run), chat in messages.groupby(CHAT, sort=False):
        said = [text for text in chat.groupby("speaker")["text"].agg(" ".join) if text.strip()]
        distances = [distance(*pair) for pair in combinations(said, 2)]
        rows.append(
            {
                "series": series,
                "run": run,
                "words_apart": fmean(distances) if distances else None,
                "unparseable": not distances,
                "degenerate": chat["text"].map(is_degenerate).mean(),
                "failed": (chat["failure"] != "").any(),
                "truncated": chat["truncated"].any(),
                "forced": count_forced(chat) > 0,
            }
        )
    return pd.DataFrame(rows)
