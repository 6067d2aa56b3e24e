"""Players who never talk. What they score is the floor under any pair's score."""

import random
from collections.abc import Callable

from sotlab.tasks.mazes.maze import HIDDEN, OPEN, WALL, Cell, Maze

_STEP = 100
RISKS = {"hopeful": 0, "careful": 50}
"""What a planner adds to a step's cost for a cell that it cannot see."""


def blind(maze: Maze) -> Maze:
    """A view with the start and the goal alone."""
    return Maze(tuple(row.replace(WALL, HIDDEN).replace(OPEN, HIDDEN) for row in maze.rows))


def plan(view: Maze, risk: int, rng: random.Random) -> list[Cell]:
    """One of the cheapest routes, with each choice between equals made at random."""
    entering = _entering(view, risk)
    costs, route = view.costs(entering), [view.start]
    while (here := route[-1]) != view.goal:
        onward = [cell for cell in view.exits(here) if costs[cell] + entering(cell) == costs[here]]
        route.append(rng.choice(onward))
    return route


def defeats(maze: Maze, view: Maze) -> bool:
    """Whether every route that any planner would choose with this view runs into a wall."""
    # If the true walls make the cheapest route dearer, each that seemed cheapest is blocked.
    rules = (_entering(view, risk) for risk in RISKS.values())
    return all(maze.costs(rule)[maze.start] > view.costs(rule)[maze.start] for rule in rules)


def _entering(view: Maze, risk: int) -> Callable[[Cell], int]:
    """The cost to a planner of stepping into a cell."""
    return lambda cell: _STEP + risk if view[cell] == HIDDEN else _STEP
