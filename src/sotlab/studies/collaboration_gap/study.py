"""Can models that solve a maze alone solve it together?

Two models each see half of a maze, and must agree on a route. There is a collaboration gap if a
pair scores lower than one model that is given both halves.
"""

import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

from sotlab.engines.calls import user_turn
from sotlab.engines.config import Sampling
from sotlab.engines.speaker import Speaker
from sotlab.engines.structured import object_of
from sotlab.engines.verdicts import ask_for_verdict
from sotlab.errors import CallFailed, UserError
from sotlab.plan.plan import Plan
from sotlab.plan.tables import Items
from sotlab.runs.concurrency import together
from sotlab.runs.hashing import derive_seed
from sotlab.societies import maze_game
from sotlab.societies.maze_game import Game, Script
from sotlab.studies.collaboration_gap.analysis import Sections
from sotlab.studies.collaboration_gap.config import (
    BLIND,
    HALF_MAP,
    MUTE,
    OPENER,
    Condition,
    MazeStudyConfig,
    conditions,
    views_of,
)
from sotlab.tasks.mazes import planners
from sotlab.tasks.mazes.generators import Split, generate
from sotlab.tasks.mazes.maze import Maze
from sotlab.tasks.mazes.routes import Named, Step, leads_somewhere, read_moves, read_route
from sotlab.tasks.mazes.scoring import lenient_walk, walk

Config = MazeStudyConfig
PAPER = (
    "Davidson et al. (arXiv 2511.02687). The lenient score is the one that is nearest to theirs. "
    "The prompts differ, so compare directions, and sizes only roughly."
)
_JUDGING = Sampling(temperature=0, max_tokens=2048)
_FLOOR_DRAWS = 16
Moves = Sequence[tuple[int, Step]]
"""Each with the index of the message that settled it."""


def study(config: Config, plan: Plan) -> None:
    add_stages(config, plan)
    sections = Sections(config, plan)
    gaps = [
        f"{sections.main.column}: pair {name} + {name} - halves {name}" for name in config.speakers
    ]
    plan.report(lambda: sections, gaps)


def smoke(config: Config) -> dict[str, Any]:
    return {
        "mazes": {"count": 2},
        "turns": 3,
        "relay": config.relay and {"at": [2]},
        "judge": config.judge and {"sampling": {"temperature": 0, "max_tokens": 32}},
    }


def add_stages(config: Config, plan: Plan) -> None:
    _check_turns(config, plan)
    speakers = {name: plan.speaker(each, config.sampling) for name, each in config.speakers.items()}
    judge = plan.speaker(config.judge, _JUDGING) if config.judge else None
    if judge:
        plan.name_judge(f"{judge.model.name}, which reads the routes")
    played = {condition.name: condition for condition in conditions(config)}

    async def play(index: int) -> list[dict[str, Any]]:
        split = generate(config.mazes, config.seed, index)
        return await together(
            _game(index, split, each, speakers, config) for each in played.values()
        )

    async def score(games: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """the agreed routes are walked, beside those of players who never talk"""
        split = generate(config.mazes, config.seed, index := games[0]["maze"])
        scored = await together(
            _scored(split.maze, game, played[game["arm"]], judge, config.turns) for game in games
        )
        return [*scored, *_floors(split, index, config.seed)]

    def by_maze() -> list[list[dict[str, Any]]]:
        return [rows.to_dict("records") for _, rows in games.read().groupby("maze")]

    games = plan.stage(
        "play",
        play,
        range(config.mazes.count),
        speakers=speakers.values(),
        calls=sum(config.turns if condition.second else 2 for condition in played.values()),
        tables=["games"],
        about=f"{len(played)} conditions on each of {config.mazes.count} mazes",
    )
    mazes, judges = Items(by_maze, config.mazes.count), [judge] if judge else []
    plan.stage("score", score, mazes, speakers=judges, calls=len(played), tables=["scores"])


def _check_turns(config: Config, plan: Plan) -> None:
    """Refuse games that end before a perfect pair could arrive, which would make a gap.

    A smoke run claims nothing. A run with stored calls goes on, and its findings get a caveat.
    """
    if config.moves == "free" or plan.config.smoke or plan.run.journal.has_results():
        return
    mazes = (generate(config.mazes, config.seed, index).maze for index in range(config.mazes.count))
    longest = max(maze.to_goal[maze.start] for maze in mazes)
    if config.turns < (needed := maze_game.MESSAGES_PER_MOVE * longest):
        raise UserError(
            f"turns is {config.turns}, but a maze of side {config.mazes.side} needs {longest} "
            "moves, each of which both partners must name. No pair could reach its goal, which "
            f"would make a gap by itself. Set turns to {needed} or more."
        )


async def _game(
    index: int, split: Split, condition: Condition, speakers: Mapping[str, Speaker], config: Config
) -> dict[str, Any]:
    game, failure = Game(f"maze {index}"), ""
    try:
        await _play(game, split, condition, speakers, config)
    except CallFailed as error:
        failure = str(error)
    return {"maze": index, "arm": condition.name, "reason": failure, **asdict(game)}


async def _scored(
    maze: Maze, game: Mapping[str, Any], condition: Condition, judge: Speaker | None, turns: int
) -> dict[str, Any]:
    messages, reason = list(game["messages"]), game["reason"]
    try:
        moves = [] if reason else await _moves(messages, condition.second is None, judge)
    except CallFailed as error:
        moves, reason = [], f"The judge failed: {error}"
    row = {key: game[key] for key in ("maze", "arm", "tokens", "trimmed")}
    row |= {"failed": bool(reason), "reason": reason, "truncated": game["truncated"] > 0}
    row |= {"unparseable": not moves and not reason, "messages": len(messages)}
    row["forced"] = game.get("forced", 0) > 0
    unfinished = len(messages) == turns and maze_game.DONE not in messages[-1]
    row["unfinished"] = unfinished and condition.second is not None
    return row | _outcome(maze, moves, condition.at)


async def _play(
    game: Game,
    split: Split,
    condition: Condition,
    speakers: Mapping[str, Speaker],
    config: MazeStudyConfig,
) -> None:
    views = views_of(split, condition)
    if condition.second is None:
        await maze_game.play_alone(game, condition.first, speakers[condition.first], views)
        return
    writers: dict[str, Speaker | Script] = {
        MUTE: maze_game.mute,
        OPENER: maze_game.opener(views[0]),
    }
    writers |= speakers
    await maze_game.play_together(
        game,
        lambda turn: (condition.author(turn), writers[condition.author(turn)]),
        views,
        config.turns,
        machine=config.moves == "machine",
        hint=condition.kind == "hint",
    )


async def _moves(messages: Sequence[str], alone: bool, judge: Speaker | None) -> Moves:
    """A lone player's first route stands, unless it gives another as its own critic."""
    if alone:
        last = int(leads_somewhere(read_route(messages[1])) or not read_route(messages[0]))
        if judge is None:
            return [(last, step) for step in read_route(messages[last])]
        shown = [messages[last]] if read_route(messages[last]) else messages
        return [(last, step) for _, step in await _extracted(shown, judge)]
    return await _extracted(messages, judge) if judge else maze_game.agreed_moves(messages)


async def _extracted(messages: Sequence[str], judge: Speaker) -> Moves:
    number = {"type": "integer", "minimum": 1, "maximum": len(messages)}
    move = object_of({"message": number, "to": {"type": "string", "maxLength": 24}})
    schema = object_of({"moves": {"type": "array", "items": move}})
    lines = (f"{n + 1}. Agent {n % 2 + 1}: {text}" for n, text in enumerate(messages))
    prompt = user_turn(maze_game.worded("extract", conversation="\n\n".join(lines)))
    found = (await ask_for_verdict(judge, prompt, schema))["moves"]
    for move in found:
        if not read_moves(move["to"]):
            raise CallFailed(f"It gave the move {move['to']!r}, which is no cell or direction.")
    return [(own["message"] - 1, step) for own in found for step in read_moves(own["to"])]


def _outcome(maze: Maze, moves: Moves, at: int = 0) -> dict[str, Any]:
    route = [step for _, step in moves]
    strict, lenient = walk(maze, route), lenient_walk(maze, route)
    early = lenient_walk(maze, [step for message, step in moves if message < at])
    path = [[message, *cell] for (message, _), cell in zip(moves, lenient.cells[1:], strict=False)]
    return {
        "strict": strict.score,
        "lenient": lenient.score,
        "solved": float(lenient.solved),
        "alive": not early.fault,
        "fault": lenient.fault or "",
        "path": json.dumps(path),
    }


def _floors(split: Split, index: int, seed: int) -> list[dict[str, Any]]:
    """Their routes are written as cells, and go through the same scoring as any model's."""
    rng, maze = random.Random(derive_seed("floors", seed, index)), split.maze
    players = {
        BLIND: ([planners.blind(maze)], 0),
        HALF_MAP: (split.halves, planners.RISKS["careful"]),
    }
    rows = []
    for name, (views, risk) in players.items():
        routes = (planners.plan(views[n % len(views)], risk, rng) for n in range(_FLOOR_DRAWS))
        found = [_outcome(maze, [(0, Named(*cell)) for cell in route]) for route in routes]
        means = {key: fmean(own[key] for own in found) for key in ("strict", "lenient", "solved")}
        flags = dict.fromkeys(("failed", "truncated", "unparseable", "forced"), False)
        rows.append(
            {"maze": index, "arm": name, "shortest": maze.to_goal[maze.start], **means, **flags}
        )
    return rows
