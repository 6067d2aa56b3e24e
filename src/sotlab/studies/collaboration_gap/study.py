"""Can models that solve a maze alone solve it together?

Two copies of a model each see half of a maze, and must agree on a route. There is a collaboration
gap if they score lower than one copy that has both halves. A score is the share of the way to the
goal that a route covers before any illegal step.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

from sotlab import (
    CallFailed,
    Hardware,
    Items,
    ModelConfig,
    Plan,
    Problem,
    Speaker,
    SpeakerConfig,
    TrainingArm,
    UserError,
    together,
)
from sotlab.runs.hashing import derive_seed
from sotlab.runs.manifest import hardware
from sotlab.societies import maze_game
from sotlab.societies.maze_game import Game, Moves, Rulebook, Script
from sotlab.societies.rl_protocols import maze_problem
from sotlab.studies.collaboration_gap import wording
from sotlab.studies.collaboration_gap.analysis import Sections
from sotlab.studies.collaboration_gap.config import (
    MUTE,
    OPENER,
    TRAINED,
    Condition,
    MazeStudyConfig,
    MazeTrainingConfig,
    conditions,
    conditions_after,
)
from sotlab.studies.collaboration_gap.imported import add_imported
from sotlab.studies.collaboration_gap.scoring import JUDGING, extracted_moves, floors, route_scores
from sotlab.studies.collaboration_gap.training_report import TrainedGames, TrainingSections
from sotlab.tasks.mazes.generators import Split, generate
from sotlab.tasks.mazes.maze import Maze
from sotlab.tasks.mazes.routes import read_route

Config = MazeStudyConfig
PAPER = (
    "Davidson et al. (arXiv 2511.02687). The lenient score is the one that is nearest to theirs. "
    "The prompts differ, so compare directions, and sizes only roughly."
)
_WATCHED_MAZES = 32
"""How many of the study's mazes a policy plays while it trains, for its learning curve."""
_DRAWS_PER_TRAINING_MAZE = 20


def study(config: Config, plan: Plan) -> None:
    """Report the gap in the games that the players play, and in any imported ones."""
    if config.players:
        _add_played(config, plan)
    if config.imported:
        add_imported(config, plan)
    wording.tell(config, plan)


def _add_played(config: Config, plan: Plan) -> None:
    """Play and score every condition, report the gap, and then do any training."""
    add_stages(config, plan)
    sections = Sections(config, plan)
    outcomes = {
        outcome: [f"{outcome}: pair {name} + {name} - halves {name}" for name in config.players]
        for outcome in ("strict", "lenient", "solved")
    }
    plan.report(lambda: sections, outcomes[config.score], outcomes=outcomes)
    if config.training:
        _add_training(config, config.training, plan)


def smoke(config: Config) -> dict[str, Any]:
    """The settings that shrink an experiment to a smoke run."""
    sizes: dict[str, Any] = {"mazes": {"count": 2}, "turns": 3}
    sizes["organisms"] = {name: {"steps": 4} for name in config.organisms}
    if config.relay:
        sizes["relay"] = {"at": [2]}
    if config.judge:
        sizes["judge"] = {"sampling": {"temperature": 0, "max_tokens": 32}}
    if config.training:
        machines = config.training.hardware
        rl = {"steps": 2, "problems_per_step": machines.processes, "rollouts": 2, "max_tokens": 8}
        sizes["training"] = {"seeds": 1, "mazes": 2 * machines.processes, "rl": rl}
        sizes["training"] |= {"evaluation": {"every": 2}, "keep": {"every": None}}
        # The processes shrink to this machine's GPUs. `submit` keeps them all.
        if not machines.launcher and (gpus := len(hardware()["gpus"])) < machines.processes:
            processes = math.gcd(machines.processes, max(1, gpus))
            fsdp = machines.fsdp and processes > 1
            sizes["training"]["hardware"] = {"processes": processes, "fsdp": fsdp}
    return sizes


def add_stages(config: Config, plan: Plan) -> None:
    """Have the players play every condition on every maze, and score the games."""
    _check_turns(config, plan)
    if organisms := config.stored_organisms:
        plan.stage(
            "organisms",
            lambda name: {"organism": name, "folder": str(organisms[name].ensure())},
            list(organisms),
            about="the organisms are pretrained",
            hardware=Hardware(),
        )
    _add_games(config, plan, config.players, conditions(config))


def _add_games(
    config: Config, plan: Plan, players: Mapping[str, SpeakerConfig], games: Sequence[Condition]
) -> None:
    """Add the stages that write the tables `games` and `scores`."""
    seated = {name for game in games for name in (game.first, game.second, game.then)}
    speakers = {
        name: plan.speaker(player, config.sampling)
        for name, player in players.items()
        if name in seated
    }
    judge = plan.speaker(config.judge, JUDGING) if config.judge else None
    if judge:
        plan.name_judge(f"{judge.model.name}, which reads the routes")
    by_name, rulebook = {game.name: game for game in games}, config.rulebook

    async def play(index: int) -> list[dict[str, Any]]:
        split = generate(config.mazes, config.seed, index)
        return await together(_played(index, split, game, speakers, rulebook) for game in games)

    async def score(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """the agreed routes are walked, beside those of players who never talk"""
        split = generate(config.mazes, config.seed, index := rows[0]["maze"])
        scored = await together(
            _scored(split.maze, row, by_name[row["arm"]], judge, rulebook) for row in rows
        )
        return [*scored, *floors(split, index, config.seed)]

    def by_maze() -> list[list[dict[str, Any]]]:
        return [rows.to_dict("records") for _, rows in played.read().groupby("maze")]

    played = plan.stage(
        "play",
        play,
        range(config.mazes.count),
        speakers=speakers.values(),
        calls=sum(config.turns if game.second else 2 for game in games),
        tables=["games"],
        about=f"{len(games)} conditions on each of {config.mazes.count} mazes",
    )
    mazes, judges = Items(by_maze, config.mazes.count), [judge] if judge else []
    plan.stage("score", score, mazes, speakers=judges, calls=len(games), tables=["scores"])


def _add_training(config: Config, training: MazeTrainingConfig, plan: Plan) -> None:
    """Train a policy for each arm and seed, and have each play the study's mazes."""
    sampling = config.players[training.speaker].sampling
    trained: dict[str, list[TrainedGames]] = {}
    for arm, models in _trained_models(config, training, plan):
        trained[arm], games = [], conditions_after(arm, config)
        for seed, model in enumerate(models):
            # Each policy has stages of its own, so that only one is loaded at a time.
            section = plan.section(f"{arm}-{seed}")
            players = config.players | {TRAINED: SpeakerConfig(model=model, sampling=sampling)}
            _add_games(config, section, players, games)
            trained[arm].append(TrainedGames(section, games))
    outcomes = {outcome: [f"{outcome}: trained on pair - *"] for outcome in ("strict", "solved")}
    outcomes["closed"] = ["closed: *"]
    planned = ["closed: *", "strict: trained on pair - trained *"]
    sections = TrainingSections(config, training.speaker, plan, trained)
    plan.report(lambda: sections, planned, outcomes=outcomes)


def _trained_models(
    config: Config, training: MazeTrainingConfig, plan: Plan
) -> Iterator[tuple[str, list[ModelConfig]]]:
    """Add a stage of RL for pairs and one for play alone. Yields each arm with its models."""
    base, terse = config.players[training.speaker].named_model(), config.rulebook.terse
    for alone in (False, True):
        arms: dict[str, TrainingArm] = {
            arm: TrainingArm(shuffled=arm == "shuffled")
            for arm in training.arms
            if (arm == "solo") == alone
        }
        if not arms:
            continue
        game: dict[str, Any] = {"protocol": f"maze_alone({terse=})", "partners": {}}
        if not alone:
            game = {"protocol": f"maze(moves={config.moves!r}, {terse=}, turns={config.turns})"}
        policies = plan.section("solo" if alone else "rl").train(
            "train",
            {f"{training.speaker}, {'alone' if alone else 'in pairs'}": base},
            *_training_mazes(config, training.mazes),
            training.rl.model_copy(update=game),
            arms=arms,
            seeds=training.seeds,
            calls=2 if alone else config.turns,
            evaluation=training.evaluation,
            keep=training.keep,
            hardware=training.hardware,
        )
        for arm in arms:
            yield arm, [policies.model(arm, seed) for seed in range(training.seeds)]


def _training_mazes(config: Config, count: int) -> tuple[Items, Items]:
    """The mazes to train on, and the few of the study's that are watched meanwhile."""
    watched = min(_WATCHED_MAZES, config.mazes.count)

    def held_out(count: int) -> list[Split]:
        return [generate(config.mazes, config.seed, index) for index in range(count)]

    def unseen() -> list[Problem]:
        # Small mazes repeat, so another seed alone would not keep the study's out.
        taken = {split.maze for split in held_out(config.mazes.count)}
        seed = derive_seed("training mazes", config.seed)
        drawn = (generate(config.mazes, seed, n) for n in range(count * _DRAWS_PER_TRAINING_MAZE))
        splits = list(islice((split for split in drawn if split.maze not in taken), count))
        if len(splits) < count:
            raise UserError(
                "The study's mazes leave too few others to train on. Lower mazes.count, or raise "
                "mazes.side."
            )
        return [maze_problem(split, f"training maze {n}") for n, split in enumerate(splits)]

    def watch() -> list[Problem]:
        return [maze_problem(split, f"maze {n}") for n, split in enumerate(held_out(watched))]

    identity = ["mazes", config.mazes.model_dump(), config.seed]
    return (
        Items(unseen, count, identity=lambda: [*identity, "training", count]),
        Items(watch, watched, identity=lambda: [*identity, "watched", watched]),
    )


def _check_turns(config: Config, plan: Plan) -> None:
    """Refuse games that end before a perfect pair could arrive, which would make a gap.

    A smoke run claims nothing. A run with stored calls goes on, and its findings get a caveat.
    """
    if config.moves == "free" or plan.config.smoke or plan.run.journal.has_results():
        return
    mazes = (generate(config.mazes, config.seed, index).maze for index in range(config.mazes.count))
    longest = max(maze.to_goal[maze.start] for maze in mazes)
    if config.turns >= (needed := config.rulebook.fewest_turns(longest)):
        return
    cause = "a pair must share a map, propose a route and accept it"
    if config.moves == "machine":
        cause = (
            f"a maze of side {config.mazes.side} needs {longest} moves, each of which both "
            "partners must name"
        )
    raise UserError(
        f"turns is {config.turns}, but {cause}. No pair could reach its goal, which would make a "
        f"gap by itself. Set turns to {needed} or more."
    )


async def _played(
    index: int,
    split: Split,
    condition: Condition,
    speakers: Mapping[str, Speaker],
    rulebook: Rulebook,
) -> dict[str, Any]:
    """One game as a row, with its messages up to any call that failed."""
    game, views, failure = Game(f"maze {index}"), condition.views(split), ""
    writers: dict[str, Speaker | Script] = {MUTE: rulebook.mute, OPENER: rulebook.opener(views[0])}
    writers |= speakers

    def player(turn: int) -> tuple[str, Speaker | Script]:
        return condition.author(turn), writers[condition.author(turn)]

    try:
        if condition.second is None:
            name = condition.first
            await maze_game.play_alone(game, name, speakers[name], views, rulebook)
        else:
            hinted = replace(rulebook, hint=condition.kind == "hint")
            await maze_game.play_together(game, player, views, hinted)
    except CallFailed as error:
        failure = str(error)
    return {"maze": index, "arm": condition.name, "reason": failure, **asdict(game)}


async def _scored(
    maze: Maze,
    game: Mapping[str, Any],
    condition: Condition,
    judge: Speaker | None,
    rulebook: Rulebook,
) -> dict[str, Any]:
    """One game's scores and flags."""
    messages, reason, alone = list(game["messages"]), game["reason"], condition.second is None
    try:
        moves = [] if reason else await _moves(messages, alone, judge, rulebook)
    except CallFailed as error:
        moves, reason = [], f"The judge failed: {error}"
    row = {key: game[key] for key in ("maze", "arm", "tokens", "trimmed")}
    row |= {"failed": bool(reason), "reason": reason, "truncated": game["truncated"] > 0}
    row |= {"unparseable": not moves and not reason, "messages": len(messages)}
    row["forced"] = game["forced"] > 0
    row["unfinished"] = not alone and rulebook.ran_out(messages)
    return row | route_scores(maze, moves, condition.at)


async def _moves(
    messages: Sequence[str], alone: bool, judge: Speaker | None, rulebook: Rulebook
) -> Moves:
    """The route that a game settled on, as code or the judge reads it."""
    if judge is None:
        return maze_game.solo_moves(messages) if alone else rulebook.agreed(messages)
    if not alone:
        return await extracted_moves(messages, judge)
    standing = maze_game.standing_message(messages)
    shown = [messages[standing]] if read_route(messages[standing]) else messages
    return [(standing, step) for _, step in await extracted_moves(shown, judge)]
