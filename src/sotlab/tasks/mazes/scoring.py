"""A route's score: strictly as written, and under whichever convention suits it best."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from sotlab.tasks.grade import Grade, no_answer
from sotlab.tasks.mazes.maze import STEPS, WALL, Cell, Maze, apart
from sotlab.tasks.mazes.routes import Named, Step, read_route
from sotlab.text.reasoning import split_reasoning


@dataclass(frozen=True)
class Convention:
    """A way to number a maze's cells."""

    origin: int = 0
    column_first: bool = False
    from_bottom: bool = False
    from_right: bool = False

    def cell(self, named: Named, maze: Maze) -> Cell:
        row, column = named.first - self.origin, named.second - self.origin
        row, column = (column, row) if self.column_first else (row, column)
        return (
            len(maze.rows) - 1 - row if self.from_bottom else row,
            len(maze.rows[0]) - 1 - column if self.from_right else column,
        )


STRICT = Convention()
_CONVENTIONS = [
    Convention(origin, *flips) for origin in (0, 1) for flips in product((False, True), repeat=3)
]


@dataclass(frozen=True)
class Walk:
    """How far a route gets through a maze."""

    cells: list[Cell]
    """Where it stood at the start, and after each legal entry of the route."""
    fault: str | None
    """Why it stopped early, if it did."""
    score: float
    """The share of the shortest distance that was made good. It can be negative."""

    @property
    def solved(self) -> bool:
        return self.score == 1 and not self.fault


def walk(maze: Maze, route: Sequence[Step], convention: Convention = STRICT) -> Walk:
    """Follow a route up to its first illegal step. Naming the cell that it is on is no step."""
    cells, fault = [maze.start], None
    for step in route:
        here = cells[-1]
        if isinstance(step, str):
            there = (here[0] + STEPS[step][0], here[1] + STEPS[step][1])
        else:
            there = convention.cell(step, maze)
        if isinstance(step, Named) and step.lettered and convention is STRICT:
            fault = "its cells are lettered"
        elif apart(here, there) > 1:
            fault = f"{there} is not next to {here}"
        elif maze[there] == WALL:
            fault = f"{there} is a wall, or off the grid"
        if fault:
            break
        cells.append(there)
    whole = maze.to_goal[maze.start]
    return Walk(cells, fault, (whole - maze.to_goal[cells[-1]]) / whole)


def lenient_walk(maze: Maze, route: Sequence[Step]) -> Walk:
    """The walk under the convention that suits it best. Directions mean the same under all.

    Unlike in Davidson et al. (arXiv 2511.02687), the corners are true reflections.
    """
    walks = (walk(maze, route, convention) for convention in _CONVENTIONS)
    return max(walks, key=lambda walked: (walked.solved, walked.score, len(walked.cells)))


@dataclass(frozen=True)
class RouteGrade(Grade):
    """A route's strict score, with its lenient one."""

    lenient_score: float = 0

    def as_json(self) -> dict[str, object]:
        return super().as_json() | {"lenient_score": self.lenient_score}


def grade(maze: Maze, response: str) -> RouteGrade:
    """Score the route that a reply commits to."""
    if not (route := read_route(response)):
        return RouteGrade(False, 0, no_answer(split_reasoning(response), "no route").reason)
    walked = walk(maze, route)
    ending = (
        "reaches the goal" if walked.solved else f"ends at {walked.cells[-1]}, short of the goal"
    )
    lenient = lenient_walk(maze, route).score
    return RouteGrade(not walked.fault, walked.score, walked.fault or ending, lenient_score=lenient)
