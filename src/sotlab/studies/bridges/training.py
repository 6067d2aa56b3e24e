"""Training and teamwork: the collaboration gap and the interaction tax, at matched solo skill."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace

import pandas as pd

from sotlab import Analysis, Arms, Curve, Finding, Grid, Outcome, Plan, Series, SpeakerConfig
from sotlab.stats.contrasts import flags_in
from sotlab.stats.matching import at_matched_skill, doubt_about_match
from sotlab.studies.bridges.config import BridgesConfig, TrainingConfig
from sotlab.studies.bridges.members import CHANGE, Exchanges, add_study
from sotlab.studies.collaboration_gap import study as collaboration_gap
from sotlab.studies.collaboration_gap.analysis import Sections
from sotlab.studies.collaboration_gap.replays import replays

_SOLO = Outcome("solo", "Solo skill", None)
_GAP = Outcome("gap", "Pair less alone", None)
_TAXES = [
    Outcome("quality_tax", "Quality, exchange less alone", CHANGE),
    Outcome("diversity_tax", "Diversity, exchange less alone", CHANGE),
]
_PLAYER = "checkpoint"
_MATCHED = (
    "Difficulty moves a checkpoint's solo skill, which gives the slope of the outcome on skill. "
    "The matched difference is what that slope leaves unexplained. It assumes a straight line, and "
    "that difficulty acts only through skill. Intervals cover the problems, and not the luck of "
    "one training run."
)


def add_training(config: BridgesConfig, settings: TrainingConfig, plan: Plan) -> None:
    """Have each checkpoint play mazes and exchange solutions, and compare it with the first.

    Each checkpoint has stages of its own, so that only one is loaded at a time.
    """
    policy, mazes = settings.model_dump(include={"run", "arm", "seed"}), settings.mazes
    players = {}
    for step in settings.steps:
        trained = policy | {"step": None if step == "last" else step}
        speaker = {"model": settings.model or config.model, "trained": trained}
        players[step] = {_PLAYER: SpeakerConfig.model_validate(speaker)}
    games = {
        (f"step {step}", side): Sections(
            *add_study(
                collaboration_gap,
                f"step-{step}.side-{side}",
                plan,
                speakers=speakers,
                mazes={"count": mazes.count, "side": side},
                moves="free" if mazes.judge else "machine",
                controls=(),
                **{key: value for key, value in mazes if key not in ("count", "sides")},
            )
        )
        for step, speakers in players.items()
        for side in mazes.sides
    }
    lineups = {"clones": [_PLAYER] * config.teams.size}
    teams = {
        f"step {step}": Exchanges(f"step-{step}", config, plan, speakers, lineups)
        for step, speakers in players.items()
    }
    plan.report(
        lambda: [_gap(games), _tax(teams), *_transcripts(games, teams)],
        ["training.mazes.gap_matched: *"],
        outcomes={
            "solo": ["training.*.solo: *"],
            **{
                outcome.column: [f"training.*.{outcome.column}_matched: *"]
                for outcome in (_GAP, *_TAXES)
            },
        },
    )


def _transcripts(
    games: Mapping[tuple[str, int], Sections], teams: Mapping[str, Exchanges]
) -> Iterator[Analysis]:
    for (step, side), game in games.items():
        section = replays(game.config, game.plan)
        yield replace(section, title=f"Training: the games of {step}, at side {side}", folded=True)
    for step, team in teams.items():
        yield team.episodes(f"Training: the episodes of {step}")


def _gap(games: Mapping[tuple[str, int], Sections]) -> Analysis:
    """The collaboration gap of each checkpoint, on mazes of every side."""
    tables = []
    for (step, side), game in games.items():
        scores = game.plan.table("scores").read().set_index("maze")
        solo, halves, pair = arms = [
            scores[scores["arm"] == arm]
            for arm in (f"solo {_PLAYER}", f"halves {_PLAYER}", f"pair {_PLAYER} + {_PLAYER}")
        ]
        # Skill is from a game of its own, so that its luck is no part of the gap.
        score = game.main.column
        table = pd.concat(arms).groupby("maze")[flags_in(solo)].any()
        table = table.assign(solo=solo[score], gap=pair[score] - halves[score], arm=step)
        tables.append(table.assign(difficulty=side, problem=f"{side}/" + table.index.astype(str)))
    table = pd.concat(tables, ignore_index=True)
    able = {step for (step, _), game in games.items() if not game.floored}
    floored = [step for step in table["arm"].unique() if step not in able]
    warnings = [
        f"Alone, “{step}” does not clearly beat a blind walk on any side, so its gap says nothing "
        "about collaboration."
        for step in floored
    ]
    short = "too few turns" if any(game.has_too_few_turns for game in games.values()) else ""
    if short:
        warnings.append("Some mazes need more turns than a pair has, which widens every gap.")
    if failed := int(table["failed"].sum()):
        warnings.append(f"{failed} mazes are left out of a checkpoint, since a call failed.")
    text = f"The gap is a pair of clones less one of them alone with both halves. {_MATCHED}"
    title = "The collaboration gap across checkpoints"
    return Analysis(title, text, *_compared("mazes", table, [_GAP], floored, short), warnings)


def _tax(teams: Mapping[str, Exchanges]) -> Analysis:
    """The interaction tax of each checkpoint, on tasks of every difficulty."""
    tables = [team.outcomes.read().assign(arm=step) for step, team in teams.items()]
    table = pd.concat(tables, ignore_index=True)
    table = table.rename(columns={"task": "difficulty", "instance": "problem"})
    floored = [step for step, team in teams.items() if team.at_floor("clones")]
    return Analysis(
        "The interaction tax across checkpoints",
        f"The tax is a team that exchanges solutions less its twin that works alone. {_MATCHED}",
        *_compared("tasks", table, _TAXES, floored),
        [f"“{step}”: {text}" for step, team in teams.items() for text in team.overview.warnings],
    )


def _compared(
    name: str,
    table: pd.DataFrame,
    outcomes: Sequence[Outcome],
    floored: Sequence[str],
    caveat: str = "",
) -> tuple[list[Finding], list[Curve | Grid]]:
    """Each step against the first, as it is and at matched skill, with levels and curves.

    The `caveat` goes with any difference that is found.
    """
    arms = Arms(table, "problem", "problem")
    first, *later = steps = table["arm"].unique().tolist()
    findings = arms.contrasts([_SOLO], [(step, first) for step in later], f"training.{name}.")
    for outcome in outcomes:
        for step in later:
            (raw,) = arms.contrasts([outcome], [(step, first)], f"training.{name}.")
            floor = "at the floor alone" if step in floored or first in floored else ""
            findings += [
                finding.doubted(floor or (caveat if finding.excludes_zero else ""))
                for finding in (raw, _matched(raw, table, outcome, step))
            ]
    curves = [_against_skill(table, outcome) for outcome in outcomes]
    return findings, [Grid.of(arms, [_SOLO, *outcomes], steps), *curves]


def _matched(raw: Finding, table: pd.DataFrame, outcome: Outcome, step: str) -> Finding:
    """What is left of a difference once the change in solo skill is allowed for."""
    known = table[~table["failed"]].set_index(["difficulty", "problem"])
    sides = (
        known.loc[known["arm"] == arm, ["solo", outcome.column]] for arm in (step, raw.control)
    )
    both = pd.concat(sides, axis=1).dropna()
    difficulties = both.index.get_level_values("difficulty")
    # For each difficulty, [problems, 4]: the step's skill and outcome, and then the control's.
    ladder = [both[difficulties == level].to_numpy(float) for level in table["difficulty"].unique()]
    changes = {
        "name": raw.name.replace(":", "_matched:", 1),
        "description": f"{outcome.label}, at matched skill: {step}",
        "level": None,
        "control_level": None,
    }
    matched = raw.model_copy(update=changes | asdict(at_matched_skill(ladder)))
    matched = matched.doubted(doubt_about_match(ladder))
    return matched.doubted(
        "rests on the slope alone" if matched.excludes_zero and not raw.excludes_zero else ""
    )


def _against_skill(table: pd.DataFrame, outcome: Outcome) -> Curve:
    known = table[~table["failed"]].dropna(subset=["solo", outcome.column])
    means = known.groupby(["arm", "difficulty"], sort=False)[["solo", outcome.column]].mean()
    series = [
        Series(name=step, x=line["solo"].tolist(), y=line[outcome.column].tolist())
        for step, line in means.sort_values("solo").groupby("arm")
    ]
    return Curve(
        title=outcome.label,
        x_label="solo skill, by difficulty",
        y_label=outcome.label,
        series=series,
    )
