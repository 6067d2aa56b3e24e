"""A stage declares its inputs, items, models and outputs, and one runner does the rest."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from sotlab.errors import UserError
from sotlab.runs.folder import Run
from sotlab.runs.progress import progress

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Rows = Mapping[str, Sequence[Mapping[str, Any]]]
"""Rows for each output table, by its name."""

_ITEMS_IN_FLIGHT = 4096


class StageModel(Protocol):
    @property
    def name(self) -> str: ...

    def weight_bytes(self) -> int | None:
        """The size of the weights, where that is known without a download."""

    async def close(self) -> None: ...


@dataclass(frozen=True)
class Cost:
    """Upper bounds, for a dry run."""

    calls: int = 0
    tokens: int = 0
    artefact_bytes: int = 0


@dataclass(frozen=True)
class Shard:
    index: int
    count: int


@dataclass(frozen=True)
class Stage:
    name: str
    description: str
    work: Callable[[Any], Awaitable[Rows]]
    """Does one item: a problem with all of its arms."""
    outputs: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    items: Callable[[], Sequence[Any]] | None = None
    """Called once the inputs exist. Without it the stage is one job, and its item is None."""
    models: tuple[StageModel, ...] = ()
    cost: Cost = Cost()
    headline: Callable[[], str] | None = None
    """A line about the outputs, shown when they are written."""


async def run_stage(stage: Stage, run: Run, shard: Shard | None = None) -> None:
    """Run a stage, then free its models.

    A shard only fills the journal. The merge is the unsharded run, which replays every shard's
    calls, makes any that are missing and writes the tables.
    """
    if missing := [name for name in stage.inputs if not run.table_path(name).exists()]:
        raise UserError(
            f"The stage {stage.name!r} needs the table {missing[0]!r}. Run the earlier stages first."
        )
    log.info("%s: %s", stage.name, stage.description)
    started, before = time.monotonic(), run.journal.counts.copy()
    items = stage.items() if stage.items else [None]
    try:
        results = await _work(stage, items[shard.index :: shard.count] if shard else items)
    finally:
        for model in stage.models:
            await model.close()
    if shard is None:
        run.clear_findings()
        for name in stage.outputs:
            run.write_table(name, [row for rows in results for row in rows[name]])
    calls = "".join(f", {n} calls {how}" for how, n in (run.journal.counts - before).items())
    log.info("%s: done in %.0f s%s", stage.name, time.monotonic() - started, calls)


async def _work(stage: Stage, items: Sequence[Any]) -> list[Rows]:
    if stage.items is None:
        return [await stage.work(item) for item in items]
    results: dict[int, Rows] = {}
    waiting = enumerate(items)
    with progress(stage.name, len(items)) as advance:

        async def take_items() -> None:
            for index, item in waiting:
                results[index] = await stage.work(item)
                advance()

        await together(take_items() for _ in range(min(len(items), _ITEMS_IN_FLIGHT)))
    return [results[index] for index in range(len(items))]


async def together(jobs: Iterable[Coroutine[Any, Any, Result]]) -> list[Result]:
    """Like `asyncio.gather`, but the first error cancels the rest before it is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__
    return [task.result() for task in tasks]
