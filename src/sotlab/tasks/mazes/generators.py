"""The generator of Davidson et al. (arXiv 2511.02687), and one whose mazes need both halves."""

import random
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Literal

from pydantic import Field

from sotlab.errors import UserError
from sotlab.runs.hashing import derive_seed
from sotlab.runs.settings import Role, Settings
from sotlab.tasks.mazes.maze import GOAL, HIDDEN, OPEN, START, WALL, Cell, Maze, apart, neighbours
from sotlab.tasks.mazes.planners import defeats

_WALKS, _ENOUGH_WALKS, _HARD_TRIES = 500, 10, 20_000


class MazeConfig(Settings):
    """Which mazes are generated."""

    count: int = Field(100, ge=1)
    """The number of mazes. Raising it keeps the earlier ones."""
    generator: Annotated[Literal["paper", "hard"], Role.FIXED] = "paper"
    """`paper` makes mazes as the paper does. `hard` starts off the diagonal, and defeats a planner
    that has either half alone."""
    side: Annotated[int, Role.FIXED] = Field(6, ge=3, le=40)
    """The number of cells along each edge."""
    walls: Annotated[float, Role.FIXED] = Field(0.3, ge=0, le=1)
    """The fraction of cells that are walls, as far as the route leaves room."""

    @property
    def wall_count(self) -> int:
        """The number of walls, where there is room for all."""
        return int(self.side**2 * self.walls + 1e-9)


@dataclass(frozen=True)
class Split:
    """A maze, and the two views of it that partners are given."""

    maze: Maze
    halves: tuple[Maze, Maze]


def generate(config: MazeConfig, seed: int, index: int) -> Split:
    """The maze of that number, with its halves."""
    rng = random.Random(derive_seed("maze", seed, index))
    cells = _cells(config.side)
    if config.generator == "paper":
        least = int(1.5 * config.side)
        goal = rng.choice([cell for cell in cells if sum(cell) >= least])
        return deal(_walled(_walk(goal, config.side, rng), cells, config, rng), rng)
    for _ in range(_HARD_TRIES):
        start, goal = rng.sample(cells, 2)
        if start[0] != start[1] and apart(start, goal) >= config.side - 1:
            # Sparse walls leave a route by chance. Dense ones need one to be kept clear.
            clear = [start, goal] if config.walls < 0.4 else _wander(start, goal, config.side, rng)
            if clear and start in (maze := _walled(clear, cells, config, rng)).to_goal:
                split = deal(maze, rng)
                if all(defeats(maze, half) for half in split.halves):
                    return split
    raise UserError(
        f"No maze of side {config.side} with walls at {config.walls:g} was found that needs both "
        "halves. Raise mazes.side, or bring mazes.walls nearer to 0.35."
    )


def _walk(goal: Cell, side: int, rng: random.Random) -> list[Cell]:
    """A walk from the top left to the goal, which the walls will leave clear."""
    walks = []
    for _ in range(_WALKS):
        walk = _wander((0, 0), goal, side, rng)
        if walk and len(walk) - 1 <= (side - 1) ** 2:
            walks.append(walk)
        if len(walks) == _ENOUGH_WALKS:
            break
    if walks:
        return rng.choice(walks)
    # In a large maze no random walk gets there, and a random staircase stands in.
    path = [(0, 0)]
    for down in rng.sample([1] * goal[0] + [0] * goal[1], sum(goal)):
        path.append((path[-1][0] + down, path[-1][1] + 1 - down))
    return path


def _wander(start: Cell, goal: Cell, side: int, rng: random.Random) -> list[Cell] | None:
    """A random walk that never touches itself. None if it gets stuck."""
    walk, closed = [start], {start}
    while walk[-1] != goal:
        around = neighbours(walk[-1])
        onward = [
            cell for cell in around if cell not in closed and 0 <= min(cell) <= max(cell) < side
        ]
        if not onward:
            return None
        closed.update(around)
        walk.append(rng.choice(onward))
    return walk


def _walled(clear: list[Cell], cells: list[Cell], config: MazeConfig, rng: random.Random) -> Maze:
    """A maze from the first cell of `clear` to its last, with walls on other cells."""
    free = [cell for cell in cells if cell not in clear]
    walls = rng.sample(free, min(len(free), config.wall_count))
    empty = Maze((OPEN * config.side,) * config.side)
    return empty.replaced(set(walls), WALL).replaced({clear[0]}, START).replaced({clear[-1]}, GOAL)


def deal(maze: Maze, rng: random.Random) -> Split:
    """Deal the cells into two views at random. Both show the start and the goal."""
    grid = product(range(len(maze.rows)), range(len(maze.rows[0])))
    cells = [cell for cell in grid if maze[cell] in (OPEN, WALL)]
    rng.shuffle(cells)
    first, second = (maze.replaced(set(cells[turn::2]), HIDDEN) for turn in (0, 1))
    return Split(maze, (first, second))


def _cells(side: int) -> list[Cell]:
    return list(product(range(side), range(side)))
