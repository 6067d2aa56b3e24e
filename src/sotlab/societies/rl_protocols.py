"""The built-in protocols that `rl.protocol` names: the maze game, and teams on graded problems.

In each, `speaker` is the policy, and `rl.partners` arrive as keyword arguments.
"""

import json
import math
import random
from collections.abc import Awaitable, Callable
from typing import Any, get_args

from sotlab.engines.speaker import Speaker
from sotlab.errors import CallFailed, UserError
from sotlab.runs.config import validate
from sotlab.runs.hashing import derive_seed
from sotlab.societies import maze_game
from sotlab.societies.catalogue import BUILT_IN, play, unread_rules
from sotlab.societies.challenges import Graded
from sotlab.societies.maze_game import Game, MoveForm, Moves, Rulebook
from sotlab.societies.rules import Rules
from sotlab.societies.team import Team
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.mazes.generators import Split, deal
from sotlab.tasks.mazes.maze import Maze, maze_in
from sotlab.tasks.mazes.scoring import walk
from sotlab.text.rows import Row

__all__ = [
    "best_of_n",
    "chain",
    "debate",
    "exchange",
    "hpe",
    "magicore",
    "maze",
    "maze_alone",
    "moa",
    "self_refine",
    "single_shot",
    "society",
    "vgs",
    "vote",
]

POLICY = "policy"
_TEAM_SIZE = 3


def maze_problem(split: Split, name: str) -> Problem:
    """A maze with its halves, as a problem to train on."""
    fields = {"grid": split.maze.rows, "halves": [half.rows for half in split.halves]}
    return Problem(name, "maze", "", split.maze.text, "maze", json.dumps(fields))


async def maze(
    speaker: Speaker,
    problem: Problem,
    *,
    first: Speaker | None = None,
    second: Speaker | None = None,
    moves: MoveForm = "machine",
    turns: int = 50,
    terse: bool = False,
) -> dict[str, Any]:
    """A pair with half of the maze each. The policy has each seat that no partner takes."""
    if first and second:
        raise UserError("rl.partners take both seats of the maze. Leave one to the policy.")
    if moves == "free" or moves not in get_args(MoveForm):
        raise UserError(f"rl.protocol: the maze's moves are `machine` or `route`, not {moves!r}.")
    seats = [("first", first) if first else (POLICY, speaker)]
    seats.append(("second", second) if second else (POLICY, speaker))
    split, game, rulebook = _split_of(problem), Game(problem.id), Rulebook(moves, turns, terse)
    await maze_game.play_together(game, lambda turn: seats[turn % 2], split.halves, rulebook)
    return _maze_row(split.maze, game, rulebook.agreed(game.messages))


async def maze_alone(speaker: Speaker, problem: Problem, *, terse: bool = False) -> dict[str, Any]:
    """The policy alone with the whole maze, and then as its own critic."""
    whole, game = _split_of(problem).maze, Game(problem.id)
    await maze_game.play_alone(game, POLICY, speaker, [whole], Rulebook(terse=terse))
    return _maze_row(whole, game, maze_game.solo_moves(game.messages))


def _split_of(problem: Problem) -> Split:
    """The problem's maze and halves. A user's row has only a `grid`, which is dealt by its id."""
    whole = maze_in(Row(problem.fields, problem.id))
    if problem.benchmark != "maze":
        return deal(whole, random.Random(derive_seed("halves", problem.id)))
    first, second = (Maze(tuple(rows)) for rows in problem.fields["halves"])
    return Split(whole, (first, second))


def _maze_row(whole: Maze, game: Game, moves: Moves) -> dict[str, Any]:
    """The reward is the strict score: the share of the distance that the route makes good."""
    walked = walk(whole, [step for _, step in moves])
    text = "\n\n".join(game.messages)
    return {"reward": walked.score, "correct": walked.solved, "text": text}


def _team_protocol(name: str) -> Callable[..., Awaitable[dict[str, Any]]]:
    """A team's protocol as an episode whose reward is the score of the team's answer."""

    async def episode(
        speaker: Speaker,
        problem: Problem,
        *,
        seats: list[str] | None = None,
        **settings: Any,
    ) -> dict[str, Any]:
        partners = {key: value for key, value in settings.items() if isinstance(value, Speaker)}
        rules = _rules(name, {key: settings[key] for key in settings.keys() - partners.keys()})
        if seats is None:
            seats = [POLICY, *partners] if partners else [POLICY] * _TEAM_SIZE
        speakers = {POLICY: speaker, **partners}
        _check_seated([*seats, rules.lead] if rules.lead else seats, speakers)
        team = Team(Graded(problem), speakers, seats, rules)
        chosen = await play(BUILT_IN[name].function, team)
        # A team goes on without a member whose call failed, but its score is then not the policy's.
        if team.usage.failed:
            raise CallFailed(f"{team.usage.failed} of the team's {team.usage.calls} calls failed.")
        if chosen is None:
            return {"reward": 0.0, "correct": False}
        score = chosen.solution.correct
        if math.isnan(score):
            raise CallFailed(chosen.assessment.reason or "The grader gave no score.")
        return {"reward": score, "correct": score, "text": chosen.text}

    episode.__name__ = episode.__qualname__ = name
    return episode


def _rules(protocol: str, settings: dict[str, Any]) -> Rules:
    rules = validate(Rules, settings, f"rl.protocol {protocol}")
    if unread := unread_rules(protocol, rules):
        raise UserError(f"rl.protocol: {protocol} has no use for `{unread[0]}`.")
    if rules.as_published:
        raise UserError("rl.protocol: the policy samples at rl.temperature. Remove as_published.")
    return rules


def _check_seated(named: list[str], speakers: dict[str, Speaker]) -> None:
    if set(named) != speakers.keys():
        raise UserError(
            f"rl.protocol: `seats` and `lead` name {', '.join(dict.fromkeys(named))}. They must "
            f"name each of these, and no other: {', '.join(speakers)}."
        )


best_of_n = _team_protocol("best_of_n")
chain = _team_protocol("chain")
debate = _team_protocol("debate")
exchange = _team_protocol("exchange")
hpe = _team_protocol("hpe")
magicore = _team_protocol("magicore")
moa = _team_protocol("moa")
self_refine = _team_protocol("self_refine")
single_shot = _team_protocol("single_shot")
society = _team_protocol("society")
vgs = _team_protocol("vgs")
vote = _team_protocol("vote")
