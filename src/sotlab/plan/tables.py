"""Handles on what a stage will work through and write. Each is read only once it is needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from sotlab.errors import UserError
from sotlab.runs.folder import Run
from sotlab.runs.stages import Download
from sotlab.tasks.benchmarks.problem import Problem

if TYPE_CHECKING:
    from sotlab.plan.judging import Verdicts


@dataclass(frozen=True)
class Table:
    """A table that a stage writes. Read it in a later stage, or in a view."""

    name: str
    run: Run
    stage: str
    most_rows: int = 0
    most_tokens: int = 0
    """In a row's text."""
    keys: tuple[str, ...] = ("problem", "arm", "sample")
    """The columns that name a row."""
    arms: tuple[str, ...] = ()
    """Where they are known beforehand."""
    joined: tuple[Callable[[pd.DataFrame], pd.DataFrame], ...] = ()
    """Each adds the columns of a later stage, such as a judge's."""
    verdicts: "Verdicts | None" = None

    @property
    def labels(self) -> list[str]:
        """Those that its judge gives."""
        return list(self.verdicts.codebook.labels) if self.verdicts else []

    def read(self) -> pd.DataFrame:
        if not self.run.table_path(self.name).exists():
            raise UserError(
                f"This step needs the table {self.name!r}, which the stage {self.stage!r} writes. "
                "Run that first: only a later stage or a view can read it."
            )
        rows = self.run.table(self.name)
        for join in self.joined if len(rows) else ():
            rows = join(rows)
        return rows

    def records(self) -> list[dict[str, Any]]:
        """Its rows, as dicts."""
        return self.read().to_dict("records")

    def joining(self, join: Callable[[pd.DataFrame], pd.DataFrame]) -> Self:
        return replace(self, joined=(*self.joined, join))


@dataclass(frozen=True)
class Items:
    """What a stage works through, such as problems."""

    load: Callable[[], Sequence[Any]]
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
        whole = self.identity
        return replace(
            self,
            load=lambda: self.load()[start : None if stop == self.most else stop],
            most=stop - start,
            identity=whole and (lambda: [whole(), start, stop]),
        )


def problems_in(table: Table) -> Items:
    """The problems that an earlier stage stored."""
    return Items(lambda: [Problem(**row) for row in table.records()], table.most_rows)
