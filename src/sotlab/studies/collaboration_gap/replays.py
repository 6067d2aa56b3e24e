"""Every game in the viewer, message by message, beside the maps that were seen."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from sotlab import Analysis, Entry, Message, Plan, Transcript, Viewer
from sotlab.studies.collaboration_gap.config import Condition, MazeStudyConfig, conditions
from sotlab.tasks.mazes.generators import Split, generate

_FATES = {
    "unparseable": "It settled on no move.",
    "unfinished": "It was still going at the limit of turns.",
    "truncated": "A message was cut off.",
    "trimmed": "It outgrew the context, and lost older messages.",
}


def replays(
    config: MazeStudyConfig, plan: Plan, games: Sequence[Condition] = (), title: str = "Games"
) -> Analysis:
    """The section that shows every game, message by message, beside the maps that were seen."""
    said = plan.table("games").read()[["maze", "arm", "authors", "messages"]]
    played = said.merge(plan.table("scores").read().drop(columns="messages"), on=["maze", "arm"])
    by_name = {condition.name: condition for condition in games or conditions(config)}

    def entries() -> Iterator[Entry]:
        for maze, rows in played.groupby("maze"):
            split = generate(config.mazes, config.seed, int(maze))
            transcripts = [
                _transcript(row, by_name[row["arm"]], split) for row in rows.to_dict("records")
            ]
            yield Entry(id=f"maze {maze}", transcripts=transcripts)

    alone = [condition.first for condition in by_name.values() if condition.kind == "halves"]
    gaps = {f"pair {name} + {name}": f"halves {name}" for name in alone}
    viewer = Viewer(title=title, sides=list(next(iter(gaps.items()))), controls=gaps)
    return Analysis(
        "Replay",
        "Every game. A score is the share of the distance to the goal that the route makes good "
        "before any illegal step. Strict reads cells as (row, column) from 0, as the maps number "
        "them. Lenient takes the best of 16 conventions, and its route is the one drawn. A game "
        "is marked correct if that route solves the maze.",
        views=[plan.shelve(viewer, entries())],
    )


def _transcript(row: dict[str, Any], condition: Condition, split: Split) -> Transcript:
    path = json.loads(row["path"])
    messages = [
        Message(
            heading=f"{n + 1}. {author}" + (f", seat {n % 2 + 1}" if condition.second else ""),
            text=text,
            moves=[(line, column) for message, line, column in path if message == n],
        )
        for n, (author, text) in enumerate(zip(row["authors"], row["messages"], strict=True))
    ]
    if row["failed"]:
        messages.append(Message(kind="notice", heading="No score", text=row["reason"]))
    seen = zip(_viewers(condition), condition.views(split), strict=True)
    maps = [(name, list(view.rows)) for name, view in seen]
    if not condition.whole:
        maps.append(("The whole maze", list(split.maze.rows)))
    return Transcript(
        name=row["arm"],
        note="It has no score." if row["failed"] else _ending(row),
        correct=None if row["failed"] else bool(row["solved"]),
        messages=messages,
        maps=maps,
    )


def _viewers(condition: Condition) -> Sequence[str]:
    """Who saw each of the condition's views."""
    first = condition.first
    if condition.second is None:
        halves = [f"{first} sees this half", f"{first} sees this half too"]
        return [f"{first} sees the whole maze"] if condition.whole else halves
    if condition.then:
        first += f", then {condition.then} from message {condition.at + 1}"
    return [f"Seat 1: {first}", f"Seat 2: {condition.second}"]


def _ending(row: dict[str, Any]) -> str:
    notes = [f"Strict score {row['strict']:.2f}, lenient {row['lenient']:.2f}."]
    if row["fault"]:
        notes.append(f"The route stops because {row['fault']}.")
    notes += [fate for key, fate in _FATES.items() if row[key]]
    return " ".join(notes)
