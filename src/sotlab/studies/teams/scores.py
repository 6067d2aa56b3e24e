"""Differences in quality. Tasks weigh alike, and instances are resampled with all of their arms."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sotlab.stats.best_of import against_best
from sotlab.stats.bootstrap import Interval, bootstrap_by_group
from sotlab.stats.contrasts import flag_counts
from sotlab.stats.finding import Finding

Cell = tuple[str, str, str]
"""A column of the table `episodes`, a team and an arm."""
Combine = Callable[[Any], Any]
"""From each task's means of some cells, [..., cells], to one value for the task."""


def mean(values: Any) -> Any:
    return values.mean(-1)


def highest(values: Any) -> Any:
    return values.max(-1)


@dataclass(frozen=True)
class Scores:
    episodes: pd.DataFrame

    def has(self, team: str, arm: str | None) -> bool:
        return (team, arm) in self._cells

    def level(self, cell: Cell) -> float:
        column, team, arm = cell
        return float(self._cells[team, arm].groupby("task")[column].mean().mean())

    def contrast(
        self,
        name: str,
        description: str,
        cells: Sequence[Cell],
        control: str,
        control_cells: Sequence[Cell],
        combine: Combine = mean,
    ) -> Finding:
        """The mean of `cells`, less the `control_cells` as combined within each task."""
        both, split = [*cells, *control_cells], len(cells)
        groups = self._by_task(both)

        def sides(means: Any) -> tuple[Any, Any]:
            return mean(means[..., :split]).mean(-1), combine(means[..., split:]).mean(-1)

        level, control_level = sides(np.array([own.mean(0) for own in groups]))
        return Finding(
            name=name,
            description=description,
            **asdict(bootstrap_by_group(groups, lambda means: np.subtract(*sides(means)))),
            unit="instance",
            control=control,
            level=float(level),
            control_level=float(control_level),
            **self.troubles(both),
        )

    def against_best(
        self,
        name: str,
        description: str,
        cells: Sequence[Cell],
        control: str,
        control_cells: Sequence[Cell],
    ) -> Finding:
        """Less the highest of the `control_cells` on each task, allowing for its luck."""
        found = self.contrast(name, description, cells, control, control_cells, highest)
        plain = Interval(found.estimate, found.low, found.high, found.n, found.p)
        tested = against_best(self._by_task([*cells, *control_cells]), len(cells), plain)
        return found.model_copy(update=asdict(tested))

    def _by_task(self, cells: Sequence[Cell]) -> list[Any]:
        """Each [instances, cells]."""
        table = pd.concat([self._cells[team, arm][column] for column, team, arm in cells], axis=1)
        return [own.to_numpy(float) for _, own in table.groupby(self._cells[cells[0][1:]]["task"])]

    def troubles(self, cells: Sequence[Cell]) -> dict[str, Any]:
        own = pd.concat(self._cells[key] for key in dict.fromkeys(cell[1:] for cell in cells))
        sampled = [
            (f"failed_{cell[0][2:]}", cell[1:]) for cell in cells if cell[0].startswith("q_")
        ]
        failed = int(own["failed"].sum() + sum(self._cells[at][key].sum() for key, at in sampled))
        counts = {
            "episodes": len(own),
            "unsolved": int((~own["valid"]).sum()),
            "calls failed": failed,
            **flag_counts(own, ("truncated", "trimmed")),
        }
        return {"counts": counts, "caveat": "failed calls gave no solution" if failed else ""}

    @cached_property
    def _cells(self) -> dict[Any, pd.DataFrame]:
        return dict(list(self.episodes.set_index("instance").groupby(["team", "arm"])))
