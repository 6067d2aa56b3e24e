"""A stage declares its inputs, items, models and outputs, and one runner does the rest."""

import asyncio
import gc
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from sotlab.errors import EngineError, UserError
from sotlab.runs.concurrency import together
from sotlab.runs.folder import Run
from sotlab.runs.progress import counted, progress, recorded
from sotlab.runs.records import dependencies, recording_inputs, recording_warnings

log = logging.getLogger(__name__)

Rows = Mapping[str, Sequence[Mapping[str, Any]]]
"""Rows for each output table, by its name."""

_ITEMS_IN_FLIGHT = 4096
_OBJECTS_PER_COLLECTION = 100_000


class StageModel(Protocol):
    """What the runner needs of a model, which lives in a higher package."""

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
    input_tokens: int | None = None
    """An estimate. None where the prompts are not known beforehand."""


@dataclass(frozen=True)
class Download:
    """Something that a stage takes from the hub."""

    kind: str
    name: str
    fetch: Callable[[], object]
    """Loads it as a run would, so that it lands in the cache that a run reads."""
    variant: str = ""
    about: Callable[[], str] | None = None
    """Asks the hub for its size."""


@dataclass(frozen=True)
class Shard:
    """One of `count` equal shares of a stage's items, numbered from 0."""

    index: int
    count: int


@dataclass(frozen=True)
class PerItem:
    """Work that is model calls. An item is a problem with all of its arms."""

    items: Callable[[], Sequence[Any]]
    """Called once the stage's inputs exist."""
    work: Callable[[Any], Awaitable[Rows]]


@dataclass(frozen=True)
class PerJob:
    """Work that fills the machine, one item after another. Each stores its own result."""

    items: Callable[[], Sequence[Any]]
    work: Callable[[Any], Rows]


@dataclass(frozen=True)
class Stage:
    """A step of a study, with all that a run, a dry run and Slurm need to know of it."""

    name: str
    description: str
    work: PerItem | PerJob | Callable[[], Rows]
    outputs: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    models: tuple[StageModel, ...] = ()
    cost: Cost = Cost()
    downloads: tuple[Download, ...] = ()
    """What it takes from the hub, beside its models."""
    hardware: Any = None
    """The `Hardware` that it trains on."""
    training: Any = None
    """Its `RlConfig` or `SftConfig`, which says how much memory that takes."""
    partners: tuple[StageModel, ...] = ()
    """The frozen models that its training calls, beside the `models` that it trains."""
    reads_weights: bool = False
    """It loads its models' weights itself, even where they have a URL."""
    kept_by: Callable[[], str] | None = None
    """For a user's stage, whose work may be in no journal: what it was declared with. It is not
    run again while that, the run's settings and files, and the earlier tables are unchanged."""


def run_stage(
    stage: Stage, run: Run, shard: Shard | None = None, earlier: Sequence[str] = ()
) -> None:
    """Run a stage, then free its models. `earlier` are the tables of the stages before it.

    A shard only fills the journal, or stores artefacts. The merge is the unsharded run, which
    replays every shard's work, does any that is missing and writes the tables.
    """
    if missing := [name for name in stage.inputs if not run.table_path(name).exists()]:
        raise UserError(
            f"The stage {stage.name!r} needs the table {missing[0]!r}. Run earlier stages first."
        )
    if shard and not isinstance(stage.work, PerItem | PerJob):
        raise UserError(f"The stage {stage.name!r} is one job. Run it without --shard.")
    if shard is None:
        run.revise()
    made_from = dependencies(run, stage.kept_by(), earlier) if stage.kept_by else None
    with recorded(run, stage.name, (shard.index, shard.count) if shard else None):
        if made_from and _is_kept(stage, run, made_from):
            log.info("%s: kept, since nothing that it depends on has changed", stage.name)
        else:
            with (
                recording_warnings(run, stage.name, None if shard else made_from),
                recording_inputs(run),
            ):
                _carry_out(stage, run, shard)
    if shard is None:
        run.publish()


def _is_kept(stage: Stage, run: Run, made_from: str) -> bool:
    record = run.manifest().stages.get(stage.name)
    has_tables = all(run.table_path(name).exists() for name in stage.outputs)
    return has_tables and record is not None and record.made_from == made_from


def _carry_out(stage: Stage, run: Run, shard: Shard | None) -> None:
    log.info("%s: %s", stage.name, stage.description)
    started, before = time.monotonic(), run.journal.counts.copy()
    if isinstance(stage.work, PerItem):
        with _rare_collections():
            results = asyncio.run(_work_through(stage, stage.work, shard))
    else:
        try:
            results = (
                _one_by_one(stage.work, shard) if isinstance(stage.work, PerJob) else [stage.work()]
            )
        finally:
            for model in stage.models:
                asyncio.run(model.close())
    counts = run.journal.counts - before
    # A shard may hold just the one problem that always fails. Its merge sees them all.
    if shard is None and counts["failed"] and not counts["made"] and not counts["replayed"]:
        raise EngineError(
            f"All {counts['failed']} calls of {stage.name!r} failed. {run.journal.last_failure}"
        )
    if shard is None:
        run.clear_findings()
        for name in stage.outputs:
            run.write_table(name, [row for rows in results for row in rows.get(name, ())])
    calls = "".join(f", {n} calls {how}" for how, n in counts.items())
    log.info("%s: done in %.0f s%s", stage.name, time.monotonic() - started, calls)


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Collect garbage rarely. With thousands of calls waiting, it would take half the time."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_PER_COLLECTION, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _share(items: Sequence[Any], shard: Shard | None) -> Sequence[Any]:
    return items[shard.index :: shard.count] if shard else items


def _one_by_one(per_job: PerJob, shard: Shard | None) -> list[Rows]:
    items, results = _share(per_job.items(), shard), []
    with counted(len(items)) as count:
        for item in items:
            results.append(per_job.work(item))
            count.done += 1
    return results


async def _work_through(stage: Stage, per_item: PerItem, shard: Shard | None) -> list[Rows]:
    items = _share(per_item.items(), shard)
    results: dict[int, Rows] = {}
    waiting = enumerate(items)
    with progress(stage.name, len(items)) as advance:

        async def take_items() -> None:  # All takers share one iterator, so no item is done twice.
            for index, item in waiting:
                results[index] = await per_item.work(item)
                advance()

        async with AsyncExitStack() as closing:  # Every model, even if one fails to close.
            for model in reversed(stage.models):
                closing.push_async_callback(model.close)
            await together(take_items() for _ in range(min(len(items), _ITEMS_IN_FLIGHT)))
    return [results[index] for index in range(len(items))]
