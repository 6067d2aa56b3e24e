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
        tasks = self._cells[cell[1:]]["task"]
        return float(self._unless_failed(cell).groupby(tasks).mean().mean())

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
        if not (groups := self._by_task(both)):
            nothing = Interval(None, None, None, 0)
            return self.finding(
                name, description, nothing, (None, None), cells, control, control_cells
            )

        def sides(means: Any) -> tuple[Any, Any]:
            return mean(means[..., :split]).mean(-1), combine(means[..., split:]).mean(-1)

        level, control_level = sides(np.array([own.mean(0) for own in groups]))
        found = bootstrap_by_group(groups, lambda means: np.subtract(*sides(means)))
        levels = float(level), float(control_level)
        return self.finding(name, description, found, levels, cells, control, control_cells)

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
        """Each [instances, cells], without the instances on which any of them had a call fail."""
        table = pd.concat(map(self._unless_failed, cells), axis=1).dropna()
        tasks = self._cells[cells[0][1:]]["task"]
        return [rows.to_numpy(float) for _, rows in table.groupby(tasks)]

    def _unless_failed(self, cell: Cell) -> pd.Series:
        column, team, arm = cell
        rows, failed = self._cells[team, arm], "failed" + column.removeprefix("q")
        return rows[column].mask(rows[failed] > 0) if failed in rows else rows[column]

    def finding(
        self,
        name: str,
        description: str,
        found: Interval,
        levels: tuple[float | None, float | None],
        cells: Sequence[Cell],
        control: str,
        control_cells: Sequence[Cell],
    ) -> Finding:
        """With the counts of the episodes and calls behind both sides."""
        arms, counts = {}, {}
        if cells:
            arms = {"arm": self._calls(cells), "control": self._calls(control_cells)}
            both = dict.fromkeys(cell[1:] for cell in (*cells, *control_cells))
            episodes = pd.concat(self._cells[key] for key in both)
            sampled = self._calls([cell for cell in control_cells if cell[0] != "q"])
            counts = {
                "episodes": len(episodes),
                "unsolved": int((~episodes["valid"]).sum()),
                "calls failed": int(episodes["failed"].sum()) + sampled["calls failed"],
                **flag_counts(episodes, ("truncated", "trimmed")),
            }
        finding = Finding.of(
            name,
            description,
            found,
            unit="instance",
            control=control,
            levels=levels,
            arms=arms,
            counts=counts,
        )
        return finding.doubted(
            "calls failed on some instances" if counts.get("calls failed") else ""
        )

    def _calls(self, cells: Sequence[Cell]) -> dict[str, int]:
        """Of the episodes, or for a cell such as `q_tokens`, of the samples at that budget."""
        columns = {"calls": "calls", "calls failed": "failed", "truncated": "truncated"}
        counts = dict.fromkeys(columns, 0)
        for column, team, arm in dict.fromkeys(cells):
            rows, budget = self._cells[team, arm], column.removeprefix("q")
            for kind, name in columns.items():
                counts[kind] += int(rows[name + budget].sum()) if name + budget in rows else 0
        return counts

    @cached_property
    def _cells(self) -> dict[Any, pd.DataFrame]:
        return dict(list(self.episodes.set_index("instance").groupby(["team", "arm"])))
