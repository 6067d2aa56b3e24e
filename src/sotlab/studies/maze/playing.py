"""The stages that play every condition on every maze, and read the route that was agreed."""

import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

from sotlab.engines.calls import user_turn
from sotlab.engines.config import Sampling
from sotlab.engines.speaker import Speaker
from sotlab.engines.structured import checked_json, object_of
from sotlab.errors import CallFailed
from sotlab.runs.concurrency import together
from sotlab.runs.folder import Run
from sotlab.runs.hashing import derive_seed
from sotlab.runs.stages import Cost, PerItem, Rows, Stage
from sotlab.societies import maze_game
from sotlab.societies.maze_game import Game, Script
from sotlab.studies.maze.conditions import MUTE, OPENER, Condition, conditions
from sotlab.studies.maze.config import MazeStudyConfig
from sotlab.studies.speakers import seated
from sotlab.tasks.mazes import planners
from sotlab.tasks.mazes.generators import Split, generate
from sotlab.tasks.mazes.maze import Maze
from sotlab.tasks.mazes.routes import Named, Step, leads_somewhere, read_moves, read_route
from sotlab.tasks.mazes.scoring import lenient_walk, walk

BLIND, HALF_MAP = "blind walk", "half-map planner"
_JUDGING = Sampling(temperature=0, max_tokens=2048)
_FLOOR_DRAWS = 16
Moves = Sequence[tuple[int, Step]]
"""Each with the index of the message that settled it."""


def play_stage(config: MazeStudyConfig, run: Run) -> Stage:
    speakers, models = seated(config.speakers, run, config.sampling, config.seed)
    played = conditions(config)

    async def play(index: int, split: Split, condition: Condition) -> dict[str, Any]:
        game, failure = Game(f"maze {index}"), ""
        try:
            await _play(game, split, condition, speakers, config)
        except CallFailed as error:
            failure = str(error)
        return {"maze": index, "arm": condition.name, "reason": failure, **asdict(game)}

    async def work(index: int) -> Rows:
        split = generate(config.mazes, config.seed, index)
        return {"games": await together(play(index, split, own) for own in played)}

    calls = config.mazes.count * sum(config.turns if own.second else 2 for own in played)
    return Stage(
        "play",
        f"{len(played)} conditions on each of {config.mazes.count} mazes",
        PerItem(lambda: range(config.mazes.count), work),
        outputs=("games",),
        models=models,
        cost=Cost(calls, calls * max(own.sampling.max_tokens for own in speakers.values())),
    )


def views_of(split: Split, condition: Condition) -> Sequence[Maze]:
    """The halves are dealt at random, so the first seat's is no better than the second's."""
    return [split.maze] * (2 if condition.second else 1) if condition.whole else split.halves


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


def score_stage(config: MazeStudyConfig, run: Run) -> Stage:
    judge = config.judge.speaker(run, _JUDGING, config.seed) if config.judge else None
    by_name = {own.name: own for own in conditions(config)}

    async def score(maze: Maze, game: Mapping[str, Any]) -> dict[str, Any]:
        condition, messages, reason = by_name[game["arm"]], list(game["messages"]), game["reason"]
        try:
            moves = [] if reason else await _moves(messages, condition.second is None, judge)
        except CallFailed as error:
            moves, reason = [], f"The judge failed: {error}"
        row = {key: game[key] for key in ("maze", "arm", "tokens", "trimmed")}
        row |= {"failed": bool(reason), "reason": reason, "truncated": game["truncated"] > 0}
        row |= {"unparseable": not moves and not reason, "messages": len(messages)}
        row["forced"] = game.get("forced", 0) > 0
        unfinished = len(messages) == config.turns and maze_game.DONE not in messages[-1]
        row["unfinished"] = unfinished and condition.second is not None
        return row | _outcome(maze, moves, condition.at)

    async def work(games: list[dict[str, Any]]) -> Rows:
        split = generate(config.mazes, config.seed, index := games[0]["maze"])
        scored = await together(score(split.maze, game) for game in games)
        return {"scores": [*scored, *_floors(split, index, config.seed)]}

    calls = config.mazes.count * len(by_name) if judge else 0
    return Stage(
        "score",
        "the agreed routes are walked, beside those of players who never talk",
        PerItem(
            lambda: [own.to_dict("records") for _, own in run.table("games").groupby("maze")], work
        ),
        inputs=("games",),
        outputs=("scores",),
        models=(judge.model,) if judge else (),
        cost=Cost(calls, calls * judge.sampling.max_tokens) if judge else Cost(),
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
    found = checked_json(await judge.reply(prompt, draw=0, schema=schema), schema)["moves"]
    for own in (own for own in found if not read_moves(own["to"])):
        raise CallFailed(f"It gave the move {own['to']!r}, which is no cell or direction.")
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
