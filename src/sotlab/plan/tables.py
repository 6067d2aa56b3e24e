"""Handles on what a stage will work through and write. Each is read only once it is needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd

from sotlab.errors import UserError
from sotlab.plan.metrics import Metric
from sotlab.plan.stored_table import StoredTable
from sotlab.plan.verdicts import Verdicts
from sotlab.runs.stages import Download
from sotlab.stats.contrasts import Arms
from sotlab.tasks.benchmarks.problem import Problem


@dataclass(frozen=True)
class Items:
    """What a stage works through, such as problems."""

    load: Callable[[], Sequence[Any]]
    """Lists them. It is called once the earlier stages have run."""
    most: int
    """An upper bound on their number, for a dry run."""
    downloads: tuple[Download, ...] = ()
    identity: Callable[[], Any] | None = None
    """All that decides them, as JSON, where that is known without a download."""

    def split(self, first: int) -> tuple[Self, Self]:
        """The first so many, and the rest."""
        if not 0 < first < self.most:
            raise UserError(f"{first} cannot be split off {self.most} problems. Raise their count.")
        return self._part(0, first), self._part(first, self.most)

    def _part(self, start: int, stop: int) -> Self:
        identity = self.identity
        return replace(
            self,
            load=lambda: self.load()[start : None if stop == self.most else stop],
            most=stop - start,
            identity=(lambda: [identity(), start, stop]) if identity else None,
        )


@dataclass(frozen=True)
class Table(StoredTable):
    """A table that a stage writes. Read it in a later stage, or in a report."""

    arm_names: tuple[str, ...] = ()
    """Its arms, where they are known beforehand."""
    metrics: dict[str, Metric] | None = field(default=None, hash=False)
    """The metrics that its stage stores as columns. None unless its rows are single replies."""
    verdicts: Verdicts | None = None
    """The judge whose labels it has."""

    @property
    def labels(self) -> list[str]:
        """The labels that its judge gives."""
        return list(self.verdicts.codebook.labels) if self.verdicts else []

    def arms(self, rows: pd.DataFrame | None = None, by: str = "problem", unit: str = "") -> Arms:
        """Its rows, or `rows` made from them, ready to be compared in pairs `by` a column.

        Findings on labels carry the judge's caveats. `unit` is their word for what `by` names.
        """
        rows = self.read() if rows is None else rows
        arms = self.verdicts.arms(rows, by) if self.verdicts else Arms(rows, by, by)
        return replace(arms, unit=unit or by)

    def problems(self) -> Items:
        """Its rows as problems, for a table whose stage stored each problem's fields."""
        return Items(lambda: [Problem(**row) for row in self.records()], self.most_rows)
