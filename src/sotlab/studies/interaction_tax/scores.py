"""The quality of each team and arm, and differences in it."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sotlab import (
    Finding,
    Interval,
)
from sotlab.stats.best_of import against_best
from sotlab.stats.bootstrap import bootstrap_by_group
from sotlab.stats.contrasts import flag_counts

Cell = tuple[str, str, str]
"""A column of the table `episodes`, a team and an arm."""
Combine = Callable[[Any], Any]
"""From each task's means of some cells, [..., cells], to one value for the task."""


def _mean(values: Any) -> Any:
    return values.mean(-1)


def _highest(values: Any) -> Any:
    return values.max(-1)


@dataclass(frozen=True)
class Scores:
    """Levels of quality and their differences.

    Tasks weigh alike, and instances are resampled with all of their arms.
    """

    episodes: pd.DataFrame

    def has(self, team: str, arm: str | None) -> bool:
        return (team, arm) in self._by_team_and_arm

    def task_means(self, cell: Cell) -> pd.Series:
        """The cell's mean on each task. It is NaN where all episodes failed."""
        tasks = self._by_team_and_arm[cell[1:]]["task"]
        return self._unless_failed(cell).groupby(tasks).mean()

    def level(self, cell: Cell) -> float:
        return float(self.task_means(cell).mean())

    def contrast(
        self,
        name: str,
        description: str,
        cells: Sequence[Cell],
        control: str,
        control_cells: Sequence[Cell],
        combine: Combine = _mean,
    ) -> Finding:
        """The mean of `cells`, less the `control_cells` as combined within each task."""
        split = len(cells)

        def sides(means: Any) -> tuple[Any, Any]:  # means: [..., tasks, cells]
            return _mean(means[..., :split]).mean(-1), combine(means[..., split:]).mean(-1)

        interval = Interval(None, None, None, 0)
        levels: tuple[float | None, float | None] = (None, None)
        if tasks := self._by_task([*cells, *control_cells]):
            level, control_level = sides(np.array([instances.mean(0) for instances in tasks]))
            interval = bootstrap_by_group(tasks, lambda means: np.subtract(*sides(means)))
            levels = float(level), float(control_level)
        return self.finding(name, description, interval, levels, cells, control, control_cells)

    def against_best(
        self,
        name: str,
        description: str,
        cells: Sequence[Cell],
        control: str,
        control_cells: Sequence[Cell],
    ) -> Finding:
        """The mean of `cells`, less the highest control on each task, allowing for its luck."""
        finding = self.contrast(name, description, cells, control, control_cells, _highest)
        plain = Interval(finding.estimate, finding.low, finding.high, finding.n, finding.p)
        tested = against_best(self._by_task([*cells, *control_cells]), len(cells), plain)
        return finding.model_copy(update=asdict(tested))

    def finding(
        self,
        name: str,
        description: str,
        interval: Interval,
        levels: tuple[float | None, float | None],
        cells: Sequence[Cell],
        control: str,
        control_cells: Sequence[Cell],
    ) -> Finding:
        """An interval as a finding, with the counts of the episodes and calls behind both sides."""
        arms, counts = {}, {}
        if cells:
            arms = {"arm": self._calls(cells), "control": self._calls(control_cells)}
            both = dict.fromkeys(cell[1:] for cell in (*cells, *control_cells))
            episodes = pd.concat(self._by_team_and_arm[key] for key in both)
            sampled = self._calls([cell for cell in control_cells if cell[0] != "q"])
            counts = {
                "episodes": len(episodes),
                "unsolved": int((~episodes["valid"]).sum()),
                "calls failed": int(episodes["failed"].sum()) + sampled["calls failed"],
                **flag_counts(episodes, ("truncated", "trimmed")),
            }
            if ungraded := int(episodes["q"].isna().sum()):
                counts["missing"] = ungraded
        finding = Finding.of(
            name,
            description,
            interval,
            unit="instance",
            control=control,
            levels=levels,
            arms=arms,
            counts=counts,
        )
        if counts.get("calls failed"):
            return finding.doubted("calls failed on some instances")
        return finding.doubted("some answers got no score" if "missing" in counts else "")

    def _by_task(self, cells: Sequence[Cell]) -> list[Any]:
        """For each task [instances, cells], without the instances on which a call failed."""
        table = pd.concat(map(self._unless_failed, cells), axis=1).dropna()
        tasks = self._by_team_and_arm[cells[0][1:]]["task"]
        return [rows.to_numpy(float) for _, rows in table.groupby(tasks)]

    def _unless_failed(self, cell: Cell) -> pd.Series:
        """The cell's value on each instance. A quality is unknown where a call behind it failed."""
        column, team, arm = cell
        rows = self._by_team_and_arm[team, arm]
        if column != "q" and not column.startswith("q_"):
            return rows[column]
        return rows[column].mask(rows["failed" + column.removeprefix("q")] > 0)

    def _calls(self, cells: Sequence[Cell]) -> dict[str, int]:
        """Counts of the episodes' calls, or for a cell such as `q_tokens`, of its samples'."""
        columns = {"calls": "calls", "calls failed": "failed", "truncated": "truncated"}
        counts = dict.fromkeys(columns, 0)
        for column, team, arm in dict.fromkeys(cells):
            rows, budget = self._by_team_and_arm[team, arm], column.removeprefix("q")
            for kind, name in columns.items():
                counts[kind] += int(rows[name + budget].sum())
        return counts

    @cached_property
    def _by_team_and_arm(self) -> dict[Any, pd.DataFrame]:
        return dict(list(self.episodes.set_index("instance").groupby(["team", "arm"])))
