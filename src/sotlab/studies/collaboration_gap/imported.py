"""Maze games that were played elsewhere: their scores, and the report on them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any

import pandas as pd

from sotlab import (
    Analysis,
    Arms,
    CallFailed,
    Entry,
    Finding,
    Grid,
    Message,
    Plan,
    Speaker,
    Transcript,
    UserError,
    Viewer,
)
from sotlab.runs.hashing import digest
from sotlab.societies import maze_game
from sotlab.societies.maze_game import MoveForm, Moves, Rulebook
from sotlab.studies.collaboration_gap import wording
from sotlab.studies.collaboration_gap.analysis import LENIENT, SCORES, SOLVED, STRICT
from sotlab.studies.collaboration_gap.config import BLIND, MazeStudyConfig
from sotlab.studies.collaboration_gap.scoring import JUDGING, extracted_moves, floors, route_scores
from sotlab.tasks.mazes.generators import Split
from sotlab.tasks.mazes.maze import Maze, maze_in
from sotlab.tasks.mazes.routes import leads_somewhere, marks_final, read_route
from sotlab.text.debates import Debate, read_debates
from sotlab.text.reasoning import split_reasoning
from sotlab.text.traces import first_value

Row = dict[str, Any]
_OUTCOMES = (STRICT, LENIENT, SOLVED)
_NEEDS_A_JUDGE = (
    "No route is marked as final or named by both partners, so code cannot read the game. Give a "
    "`judge`."
)


def add_imported(config: MazeStudyConfig, plan: Plan) -> None:
    """Score every imported game as a played one is scored, and report pairs against lone play."""
    games = [
        _game(log, debate)
        for log, source in config.imported.items()
        for debate in read_debates(source.path)
    ]
    judge = plan.speaker(config.judge, JUDGING) if config.judge else None
    if judge:
        plan.name_judge(f"{judge.model.name}, which reads the routes")

    async def score(game: Row) -> Row:
        """the routes of the imported games are walked"""
        return await _scored(game, config.moves, judge)

    table = plan.stage(
        "import",
        score,
        games,
        speakers=[judge] if judge else [],
        tables=["imported"],
        keys=("log", "game"),
    )
    outcomes = {outcome.column: [f"imported.{outcome.column}: *"] for outcome in _OUTCOMES}
    plan.report(lambda: _sections(config, plan, table.read()), outcomes[config.score], outcomes)


def _game(log: str, debate: Debate) -> Row:
    """A game's row, before it is scored."""
    maze, turns = maze_in(debate.instance), debate.turns
    if len(debate.agents) > 2:
        raise UserError(
            f"{debate.instance.place}: this game has {len(debate.agents)} players, and a game has "
            "one or two. Tell games on one maze apart with a `condition` or a `run` field."
        )
    if "round" in debate.instance.fields:
        turns = sorted(turns, key=lambda turn: turn.round)
    is_alone = len(debate.agents) == 1
    said = [(turn.agent, split_reasoning(turn.trace.text).answer) for turn in turns]
    if not is_alone:  # A player who repeats its own move has not had it accepted.
        runs = groupby(said, key=lambda line: line[0])
        said = [(agent, "\n".join(text for _, text in lines)) for agent, lines in runs]
    condition = first_value(debate.instance, None, ("condition", "arm"))
    kind = "solo" if is_alone else "pair"
    return {
        "log": log,
        "game": debate.name,
        "maze": digest(maze.text)[:12],
        "grid": maze.text,
        "arm": f"{kind} {log}" + ("" if condition in (None, kind) else f" ({condition})"),
        "is_alone": is_alone,
        "authors": [agent for agent, _ in said],
        "messages": [text for _, text in said],
        "truncated": any(turn.trace.cut_off for turn in turns),
        "reason": next((turn.trace.failure for turn in turns if turn.trace.failure), ""),
    }


async def _scored(game: Row, form: MoveForm, judge: Speaker | None) -> Row:
    messages, reason = game["messages"], game["reason"]
    moves: Moves = []
    try:
        if not reason and judge:
            moves = await extracted_moves(messages, judge)
        elif not reason:
            moves = _moves_alone(messages) if game["is_alone"] else _moves_agreed(messages, form)
    except CallFailed as error:
        reason = str(error)
    flags = {"failed": bool(reason), "reason": reason, "unparseable": not (moves or reason)}
    return game | flags | route_scores(_maze(game["grid"]), moves)


def _maze(grid: str) -> Maze:
    return Maze(tuple(grid.split()))


def _moves_alone(messages: Sequence[str]) -> Moves:
    """A lone player's last route, or the move of each message if it goes step by step."""
    routes = [(index, read_route(text)) for index, text in enumerate(messages)]
    whole = [(index, route) for index, route in routes if leads_somewhere(route)]
    steps = [(n, move) for n, text in enumerate(messages) if (move := maze_game.named_move(text))]
    if len(steps) > 1 or (steps and not whole):
        return steps
    index, route = whole[-1] if whole else routes[-1]
    return [(index, step) for step in route]


def _moves_agreed(messages: Sequence[str], form: MoveForm) -> Moves:
    """A pair's moves. Of free talk, only what code can read without a guess."""
    if form != "free":
        return Rulebook(form).agreed(messages)
    if moves := maze_game.agreed_route(messages) or maze_game.agreed_moves(messages):
        return moves
    routes = list(map(read_route, messages))
    for index in reversed(range(len(messages))):
        if leads_somewhere(routes[index]) and marks_final(messages[index]):
            return [(index, step) for step in routes[index]]
    named = [(index, route) for index, route in enumerate(routes) if leads_somewhere(route)]
    # Partners who go a few steps at a time name many routes, of which the last is only a part.
    if len(named) > 1 and all(one == other for (_, one), (_, other) in pairwise(named)):
        return [(named[-1][0], step) for step in named[-1][1]]
    if any(maze_game.named_move(text) or maze_game.named_route(text) for text in messages):
        return []  # They named moves in a form that code reads, and agreed on none.
    raise CallFailed(_NEEDS_A_JUDGE)


def _sections(config: MazeStudyConfig, plan: Plan, games: pd.DataFrame) -> Iterator[Analysis]:
    main, seed = SCORES[config.score], config.seed
    blind = [
        floors(Split(_maze(grid), (_maze(grid), _maze(grid))), index, seed)[0] | {"maze": maze}
        for index, (maze, grid) in enumerate(games.groupby("maze")["grid"].first().items())
    ]
    arms = Arms(pd.concat([games, pd.DataFrame(blind)], ignore_index=True), "maze", "maze")
    leads = {
        arm: arms.contrast(f"floor: {arm} - {BLIND}", main, arm, BLIND)
        for arm in games["arm"].unique()
    }
    findings, warnings = [], []
    for pair, controls in _controls(games).items():
        if not controls:
            warnings.append(f"“{pair}”: no log has a player alone on its mazes, so it has no gap.")
        for control in controls:
            caveat = "at the floor alone" if _is_at_floor(leads[control]) else ""
            gaps = arms.contrasts(_OUTCOMES, [(pair, control)], "imported.")
            findings += [gap.doubted(caveat) for gap in gaps]
    planned = [gap.name for gap in findings if gap.is_named([f"imported.{config.score}: *"])]
    wording.conclude(config, plan, planned)
    if failed := int(games["failed"].sum()):
        example = games.loc[games["failed"], "reason"].iloc[0]
        warnings.append(f"{failed} of {len(games)} games have no score. One said: {example}")
    if moveless := int(games["unparseable"].sum()):
        warnings.append(f"{moveless} of {len(games)} games settled on no move, and score 0.")
    yield Analysis(
        "The gap in the imported games",
        "A score is the share of the distance to the goal that a route makes good before any "
        "illegal step. The gap is a pair less a player alone, on the mazes that both have. A log "
        "does not say what each player saw, so a lack of information and a failure to collaborate "
        "are not told apart.",
        [*findings, *leads.values()],
        [Grid.of(arms, _OUTCOMES)],
        warnings,
    )
    entries = (
        Entry(id=f"maze {maze}", transcripts=list(_transcripts(rows)))
        for maze, rows in games.groupby("maze", sort=False)
    )
    yield Analysis(
        "Replay of the imported games",
        "Every game, with the route that its lenient score follows.",
        views=[plan.shelve(Viewer(title="Imported games"), entries)],
    )


def _controls(games: pd.DataFrame) -> Mapping[str, list[str]]:
    """For each arm of pairs, the arms that play its mazes alone: those of its own log, if any."""
    controls = {}
    for pair, played in games[~games["is_alone"]].groupby("arm", sort=False):
        alone = games[games["is_alone"] & games["maze"].isin(played["maze"])]
        in_its_log = alone[alone["log"].isin(played["log"])]
        controls[pair] = list((alone if in_its_log.empty else in_its_log)["arm"].unique())
    return controls


def _is_at_floor(lead: Finding) -> bool:
    least = lead.estimate if lead.low is None else lead.low
    return least is not None and least <= 0


def _transcripts(games: pd.DataFrame) -> Iterator[Transcript]:
    repeats = games.groupby("arm").cumcount()
    for game, repeat in zip(games.to_dict("records"), repeats, strict=True):
        path = json.loads(game["path"])
        messages = [
            Message(
                heading=f"{n + 1}. {author}",
                text=text,
                moves=[(line, column) for message, line, column in path if message == n],
            )
            for n, (author, text) in enumerate(zip(game["authors"], game["messages"], strict=True))
        ]
        scores = f"Strict score {game['strict']:.2f}, lenient {game['lenient']:.2f}."
        yield Transcript(
            name=f"{game['arm']}, game {repeat + 1}" if repeat else game["arm"],
            note=f"It has no score. {game['reason']}" if game["failed"] else scores,
            correct=None if game["failed"] else bool(game["solved"]),
            messages=messages,
            maps=[("The whole maze", game["grid"].split())],
        )
