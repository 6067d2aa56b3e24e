"""A handle on the rows that a stage writes. They are read only once they are needed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd

from sotlab.errors import UserError
from sotlab.runs.folder import Run

REPLY_KEYS = ("problem", "arm", "sample")
"""The columns that name a row in a table of replies, or of their labels."""


@dataclass(frozen=True)
class StoredTable:
    """A table in a run's folder, with any changes that are made to it as it is read."""

    name: str
    run: Run
    stage: str
    """The stage that writes it."""
    most_rows: int = 0
    """An upper bound on its rows, for a dry run."""
    most_tokens: int = 0
    """An upper bound on the tokens of a row's text."""
    keys: tuple[str, ...] = REPLY_KEYS
    """The columns that name a row."""
    transforms: tuple[Callable[[pd.DataFrame], pd.DataFrame], ...] = ()
    """Functions that the stored rows pass through, such as the join with a judge's labels."""

    def read(self) -> pd.DataFrame:
        """Its rows. Call this in a later stage or in a report, and not while declaring a study."""
        if not self.run.table_path(self.name).exists():
            raise UserError(
                f"This step needs the table {self.name!r}, which the stage {self.stage!r} writes. "
                "Run that first: only a later stage or a view can read it."
            )
        rows = self.run.table(self.name)
        if rows.empty:  # It has no columns either, so nothing could be joined to it.
            return rows
        for transform in self.transforms:
            rows = transform(rows)
        return rows

    def records(self) -> list[dict[str, Any]]:
        """Its rows, as dicts."""
        return self.read().to_dict("records")

    def transformed(self, function: Callable[[pd.DataFrame], pd.DataFrame]) -> Self:
        """The same table, whose rows pass through the function whenever they are read."""
        return replace(self, transforms=(*self.transforms, function))
