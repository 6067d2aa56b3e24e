"""A maze, the part of it that one partner sees, and the cheapest routes through either."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

Cell = tuple[int, int]
"""Row and column, from 0 at the top left."""
START, GOAL, OPEN, WALL, HIDDEN = "@*.#?"
STEPS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
LARGEST = 100


@dataclass(frozen=True)
class Maze:
    rows: tuple[str, ...]

    @classmethod
    def checked(cls, rows: Sequence[str]) -> "Maze":
        """Raises ValueError for a grid that is not a whole, solvable maze."""
        cells = "".join(rows)
        if len(set(map(len, rows))) != 1 or max(len(rows), len(rows[0])) > LARGEST:
            raise ValueError(f"its rows must be of one length, and its sides at most {LARGEST}")
        if set(cells) - {START, GOAL, OPEN, WALL} or (cells.count(START), cells.count(GOAL)) != (
            1,
            1,
        ):
            raise ValueError(
                f"it must have one {START}, one {GOAL}, and otherwise {OPEN} and {WALL}"
            )
        if (maze := cls(tuple(rows))).start not in maze.to_goal:
            raise ValueError("no route leads from its start to its goal")
        return maze

    def __getitem__(self, cell: Cell) -> str:
        """Beyond the edge is wall."""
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
        """Steps from each cell that can get there."""
        return self.costs(lambda _: 1)

    def costs(self, entering: Callable[[Cell], int]) -> dict[Cell, int]:
        """The least cost from each cell to the goal, around the walls that are shown."""
        found: dict[Cell, int] = {}
        waiting = [(0, self.goal)]
        while waiting:
            cost, cell = heapq.heappop(waiting)
            if cell not in found:
                found[cell] = cost
                for other in self.exits(cell):
                    heapq.heappush(waiting, (cost + entering(cell), other))
        return found

    def exits(self, cell: Cell) -> Iterator[Cell]:
        return (other for other in neighbours(cell) if self[other] != WALL)

    def replaced(self, cells: set[Cell], symbol: str) -> "Maze":
        return Maze(
            tuple(
                "".join(symbol if (r, c) in cells else own for c, own in enumerate(row))
                for r, row in enumerate(self.rows)
            )
        )


def neighbours(cell: Cell) -> list[Cell]:
    return [(cell[0] + down, cell[1] + across) for down, across in STEPS.values()]


def apart(a: Cell, b: Cell) -> int:
    return abs(a[0] - b[0]) + abs(a[1] - b[1])
