"""From a game's messages to its scores, and the scores of players who never talk."""

import json
import random
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from sotlab import (
    CallFailed,
    Sampling,
    Speaker,
)
from sotlab.engines.calls import user_turn
from sotlab.engines.structured import object_of
from sotlab.engines.verdicts import ask_for_verdict
from sotlab.runs.hashing import derive_seed
from sotlab.societies import maze_game
from sotlab.societies.maze_game import Moves
from sotlab.studies.collaboration_gap.config import (
    BLIND,
    HALF_MAP,
)
from sotlab.tasks.mazes import planners
from sotlab.tasks.mazes.generators import Split
from sotlab.tasks.mazes.maze import Maze
from sotlab.tasks.mazes.routes import Named, read_moves
from sotlab.tasks.mazes.scoring import lenient_walk, walk

JUDGING = Sampling(temperature=0, max_tokens=2048)
_FLOOR_DRAWS = 16


async def extracted_moves(messages: Sequence[str], judge: Speaker) -> Moves:
    """The moves that the judge copies out of a dialogue."""
    number = {"type": "integer", "minimum": 1, "maximum": len(messages)}
    move_schema = object_of({"message": number, "to": {"type": "string", "maxLength": 24}})
    schema = object_of({"moves": {"type": "array", "items": move_schema}})
    lines = (f"{n + 1}. Agent {n % 2 + 1}: {text}" for n, text in enumerate(messages))
    prompt = user_turn(maze_game.FULL("extract", conversation="\n\n".join(lines)))
    moves = (await ask_for_verdict(judge, prompt, schema))["moves"]
    if unreadable := [move["to"] for move in moves if not read_moves(move["to"])]:
        raise CallFailed(f"It gave the move {unreadable[0]!r}, which is no cell or direction.")
    return [(move["message"] - 1, step) for move in moves for step in read_moves(move["to"])]


def route_scores(maze: Maze, moves: Moves, handover: int = 0) -> dict[str, Any]:
    """A route's scores. It is `alive` if no illegal step was settled before the handover."""
    route = [step for _, step in moves]
    strict, lenient = walk(maze, route), lenient_walk(maze, route)
    early = lenient_walk(maze, [step for message, step in moves if message < handover])
    path = [[message, *cell] for (message, _), cell in zip(moves, lenient.cells[1:], strict=False)]
    return {
        "strict": strict.score,
        "lenient": lenient.score,
        "solved": float(lenient.solved),
        "alive": not early.fault,
        "fault": lenient.fault or "",
        "path": json.dumps(path),
    }


def floors(split: Split, index: int, seed: int) -> list[dict[str, Any]]:
    """The mean scores of two players who never talk, as rows of `scores`."""
    rng, maze = random.Random(derive_seed("floors", seed, index)), split.maze
    players = {
        BLIND: ([planners.blind(maze)], 0),
        HALF_MAP: (split.halves, planners.RISKS["careful"]),
    }
    rows = []
    for name, (views, risk) in players.items():
        routes = (planners.plan(views[n % len(views)], risk, rng) for n in range(_FLOOR_DRAWS))
        # Their routes are written as cells, and go through the same scoring as any model's.
        draws = [route_scores(maze, [(0, Named(*cell)) for cell in route]) for route in routes]
        means = {key: fmean(draw[key] for draw in draws) for key in ("strict", "lenient", "solved")}
        flags = dict.fromkeys(("failed", "truncated", "unparseable", "forced"), False)
        rows.append(
            {"maze": index, "arm": name, "shortest": maze.to_goal[maze.start], **means, **flags}
        )
    return rows
