"""A maze, the part of it that one partner sees, and the cheapest routes through either."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from sotlab.errors import UserError
from sotlab.text.rows import Row

Cell = tuple[int, int]
"""Row and column, from 0 at the top left."""
START, GOAL, OPEN, WALL, HIDDEN = "@*.#?"
STEPS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
LARGEST = 100


@dataclass(frozen=True)
class Maze:
    """A grid of cells, or a view of one in which some are hidden."""

    rows: tuple[str, ...]

    @classmethod
    def checked(cls, rows: Sequence[str]) -> "Maze":
        """The maze of a user's grid. Raises ValueError unless it is whole and solvable."""
        cells = "".join(rows)
        if len(set(map(len, rows))) != 1 or max(len(rows), len(rows[0])) > LARGEST:
            raise ValueError(f"its rows must be of one length, and its sides at most {LARGEST}")
        has_both_ends = cells.count(START) == cells.count(GOAL) == 1
        if set(cells) - {START, GOAL, OPEN, WALL} or not has_both_ends:
            raise ValueError(
                f"it must have one {START}, one {GOAL}, and otherwise {OPEN} and {WALL}"
            )
        if (maze := cls(tuple(rows))).start not in maze.to_goal:
            raise ValueError("no route leads from its start to its goal")
        return maze

    def __getitem__(self, cell: Cell) -> str:
        """The cell's symbol. Beyond the edge is wall."""
        row, column = cell
        inside = 0 <= row < len(self.rows) and 0 <= column < len(self.rows[0])
        return self.rows[row][column] if inside else WALL

    @property
    def text(self) -> str:
        return "\n".join(self.rows)

    @cached_property
    def start(self) -> Cell:
        return divmod("".join(self.rows).index(START), len(self.rows[0]))

    @cached_property
    def goal(self) -> Cell:
        return divmod("".join(self.rows).index(GOAL), len(self.rows[0]))

    @cached_property
    def to_goal(self) -> dict[Cell, int]:
        """The number of steps to the goal, from each cell that can get there."""
        return self.costs(lambda _: 1)

    def costs(self, entering: Callable[[Cell], int]) -> dict[Cell, int]:
        """The least cost from each cell to the goal, around the walls that are shown."""
        least: dict[Cell, int] = {}
        waiting = [(0, self.goal)]  # Dijkstra's search, outwards from the goal.
        while waiting:
            cost, cell = heapq.heappop(waiting)
            if cell not in least:
                least[cell] = cost
                for other in self.exits(cell):
                    heapq.heappush(waiting, (cost + entering(cell), other))
        return least

    def exits(self, cell: Cell) -> Iterator[Cell]:
        """The cell's neighbours that are not shown as walls."""
        return (other for other in neighbours(cell) if self[other] != WALL)

    def replaced(self, cells: set[Cell], symbol: str) -> "Maze":
        """The maze with another symbol in these cells."""
        return Maze(
            tuple(
                "".join(symbol if (r, c) in cells else old for c, old in enumerate(row))
                for r, row in enumerate(self.rows)
            )
        )


def maze_in(row: Row) -> Maze:
    """The maze in a row's `grid`, which is text, a list of lines, or a list of lists of cells."""
    grid = row.decoded("grid")
    lines = grid.split() if isinstance(grid, str) else row.items("grid", '["@.#", "..*"]')
    texts = ["".join(map(str, line)) if isinstance(line, list) else str(line) for line in lines]
    try:
        return Maze.checked([text.replace(" ", "") for text in texts] or [""])
    except ValueError as error:
        raise UserError(f"{row.place}: 'grid' is not a maze: {error}.") from None


def neighbours(cell: Cell) -> list[Cell]:
    """The four cells around this one, on the grid or off it."""
    return [(cell[0] + down, cell[1] + across) for down, across in STEPS.values()]


def apart(a: Cell, b: Cell) -> int:
    """The Manhattan distance between two cells."""
    return abs(a[0] - b[0]) + abs(a[1] - b[1])
