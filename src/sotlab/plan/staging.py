"""A study's function as the `Stage` that the runner and Slurm take."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from sotlab.engines.interventions.intervention import listed
from sotlab.engines.model import Model
from sotlab.engines.steering import Steering
from sotlab.errors import UserError
from sotlab.plan.metrics import Metric, metric_values
from sotlab.plan.speakers import Steered
from sotlab.plan.tables import Items, Table
from sotlab.runs.hashing import digest
from sotlab.runs.inputs import input_digests
from sotlab.runs.progress import track
from sotlab.runs.stages import PerItem, PerJob, Rows

Over = Items | Table | Sequence[Any]


def as_items(over: Over) -> Items:
    """A table's rows or a list as `Items`."""
    if isinstance(over, Table):
        return Items(over.records, over.most_rows)
    return over if isinstance(over, Items) else Items(lambda: over, len(over))


def summary_of(function: Callable[..., Any]) -> str:
    """The first line of a function's docstring."""
    return (
        (inspect.getdoc(function) or "").partition("\n")[0] if inspect.isroutine(function) else ""
    )


@dataclass(frozen=True)
class Staged:
    """A function, with what must happen before and after each call of it."""

    name: str
    function: Callable[..., Any]
    items: Items | None
    tables: Mapping[str, str]
    """The name in the run folder of each table, by the study's name for it."""
    metrics: Mapping[str, Mapping[str, Metric]]
    """The metrics to add to each row, by the table's name in the run folder."""
    steered: Sequence[Steered]
    on_start: Callable[[], None]
    stores_results: bool
    """Whether each item's work is kept outside the tables, so that shards can share it out."""

    def work(self) -> PerItem | PerJob | Callable[[], Rows]:
        """The work, in a form that says whether shards can share it out by calls or by jobs."""
        is_async = inspect.iscoroutinefunction(self.function)
        if self.items is None:
            return PerItem(lambda: self._started([None]), self._once) if is_async else self._alone
        if is_async:
            return PerItem(self._load, self._call)
        if self.stores_results:
            return PerJob(self._load, lambda item: self._rows(self.function(item)))
        return self._in_turn

    def kept_by(self, models: Sequence[Model]) -> Callable[[], str] | None:
        """A digest of what a user's stage was declared with, by which its tables are kept.

        None for sotlab's functions, whose tables are made again from the journal and the artefacts.
        """
        function = self.function.func if isinstance(self.function, partial) else self.function
        if (getattr(function, "__module__", None) or "").partition(".")[0] == "sotlab":
            return None

        def declared() -> str:
            weights = input_digests(model.config for model in models)
            return digest(
                [repr(self.items.load() if self.items else None), sorted(weights.values())]
            )

        return declared

    def _load(self) -> Sequence[Any]:
        assert self.items
        return self._started(self.items.load())

    def _started(self, items: Sequence[Any]) -> Sequence[Any]:
        self.on_start()
        for speaker in self.steered:  # vLLM must know its hooked layers before it starts.
            for steering in listed(speaker.steering(""), Steering):
                for layer in steering.layers:
                    speaker.base.model.expect_steering(layer)
        return items

    def _alone(self) -> Rows:
        self._started([])
        return self._rows(self.function())

    def _in_turn(self) -> Rows:
        results = [self._rows(self.function(item)) for item in track(list(self._load()), self.name)]
        return {
            table: [row for rows in results for row in rows.get(table, ())]
            for table in self.tables.values()
        }

    async def _once(self, _: None) -> Rows:
        return self._rows(await self.function())

    async def _call(self, item: Any) -> Rows:
        return self._rows(await self.function(item))

    def _rows(self, result: Any) -> Rows:
        """What the function returned as rows by table, with any metrics."""
        by_table = dict.fromkeys(self.tables, result) if len(self.tables) == 1 else result
        if not isinstance(by_table, Mapping) or not by_table.keys() <= self.tables.keys():
            raise UserError(
                f"The stage {self.name!r} must return rows by table: {', '.join(self.tables)}."
            )
        written = {self.tables[name]: self._listed(rows) for name, rows in by_table.items()}
        for table, metrics in self.metrics.items():
            written[table] = [
                {**row, **metric_values(row, metrics)} for row in written.get(table, ())
            ]
        return written

    def _listed(self, rows: Any) -> list[Mapping[str, Any]]:
        if isinstance(rows, pd.DataFrame):
            return rows.to_dict("records")
        if isinstance(rows, Mapping):
            return [rows]
        if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
            return list(rows)
        raise UserError(
            f"The stage {self.name!r} returned {rows!r:.60}. Return a row as a dict, a list of "
            "rows, or a DataFrame."
        )
