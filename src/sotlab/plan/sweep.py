"""A study at every point of a grid of settings, as one run."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product, zip_longest
from math import prod
from typing import Any

from sotlab.errors import UserError
from sotlab.plan.config import StudyConfig
from sotlab.runs.concurrency import together
from sotlab.runs.stages import Cost, PerItem, PerJob, Rows, Stage

Grid = dict[str, list[Any]]
Point = dict[str, Any]
_MOST_POINTS, _SMOKE_VALUES = 1000, 2
# A user's study may have a `question` or `outcomes` of its own, such as a prompt.
_OF_THE_RUN = {*StudyConfig.model_fields, "hardware"} - {"seed", "question", "outcomes"}


def grid_of(sweep: Any, source: str, smoke: bool) -> Grid:
    """The values of each dotted key. Sections are flattened, since an override nests its key."""
    flat = _flattened({} if sweep is None else sweep, "sweep", source)
    grid = {
        key.removeprefix("sweep."): values for key, values in flat.items() if values is not None
    }
    for key, values in grid.items():
        if key.partition(".")[0] in _OF_THE_RUN:
            raise UserError(f"{source}: sweep.{key}: that key is the same for a whole run.")
        if not values or len(set(map(repr, values))) < len(values):
            raise UserError(f"{source}: sweep.{key}: give one or more values, each once.")
    if (size := prod(map(len, grid.values()))) > _MOST_POINTS:
        raise UserError(f"{source}: the sweep has {size:,} points. Keep to {_MOST_POINTS:,}.")
    return {key: values[:_SMOKE_VALUES] for key, values in grid.items()} if smoke else grid


def points_of(grid: Grid) -> list[Point]:
    """Every combination of the grid's values. With no keys, there is one point."""
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def as_overrides(point: Point) -> list[str]:
    """A point as `key=value` overrides."""
    return [
        f"{key}={json.dumps(value, ensure_ascii=False, default=str)}"
        for key, value in point.items()
    ]


def merged_stages(by_point: Sequence[Sequence[Stage]]) -> list[Stage]:
    """The points' stages as one chain, in which those alike in name and models are one stage.

    So a model is loaded once for all points, and their calls are batched and shared.
    """
    done, chain, names = [0] * len(by_point), [], []
    while waiting := [n for n, stages in enumerate(by_point) if done[n] < len(stages)]:
        # The point that is furthest behind goes first, so that the others wait at the next stage.
        behind = min(waiting, key=done.__getitem__)
        first = by_point[behind][done[behind]]
        alike = [n for n in waiting if _kind(by_point[n][done[n]]) == _kind(first)]
        # Points that differ in their models give several stages of one name, which are numbered.
        names.append(first.name)
        copies = names.count(first.name)
        stage = _merged([by_point[n][done[n]] for n in alike])
        chain.append(replace(stage, name=f"{first.name}.{copies}" if copies > 1 else first.name))
        for n in alike:
            done[n] += 1
    return chain


def _flattened(section: Any, key: str, source: str) -> dict[str, list[Any] | None]:
    if isinstance(section, Mapping):
        parts = (_flattened(part, f"{key}.{name}", source) for name, part in section.items())
        return {name: values for part in parts for name, values in part.items()}
    if key == "sweep" or not isinstance(section, list | None):
        raise UserError(
            f"{source}: {key}: give a list for each key, as in sweep: {{seed: [0, 1]}}."
        )
    return {key: section}


def _kind(stage: Stage) -> Any:
    """What the stages of two points must have in common to be run as one."""
    return (
        stage.name,
        stage.models,
        stage.partners,
        stage.hardware,
        isinstance(stage.work, PerItem),
        isinstance(stage.work, PerJob),
    )


def _merged(stages: Sequence[Stage]) -> Stage:
    """One stage that does the work of them all."""
    works: list[Any] = [stage.work for stage in stages]
    work: Any = lambda: _joined([call() for call in works])  # noqa: E731
    if isinstance(works[0], PerItem):
        work = PerItem(partial(_aligned, works), _all_at_once)
    elif isinstance(works[0], PerJob):
        work = PerJob(partial(_aligned, works), lambda jobs: _joined([job() for job in jobs]))
    kept = [stage.kept_by for stage in stages if stage.kept_by]
    return replace(
        stages[0],
        kept_by=(lambda: " ".join(call() for call in kept)) if len(kept) == len(stages) else None,
        description=f"at {len(stages)} of the sweep's points: {stages[0].description}",
        work=work,
        outputs=tuple(name for stage in stages for name in stage.outputs),
        inputs=tuple(name for stage in stages for name in stage.inputs),
        cost=Cost(sum(s.cost.calls for s in stages), sum(s.cost.tokens for s in stages)),
        downloads=tuple(download for stage in stages for download in stage.downloads),
    )


def _aligned(works: Sequence[Any]) -> list[list[Any]]:
    """Every point's nth item together, so that the calls which they share fall in one shard."""
    jobs = [[partial(work.work, item) for item in work.items()] for work in works]
    return [list(filter(None, nth)) for nth in zip_longest(*jobs)]


async def _all_at_once(jobs: Sequence[Any]) -> Rows:
    return _joined(await together(job() for job in jobs))


def _joined(results: Sequence[Rows]) -> Rows:
    return {name: rows for result in results for name, rows in result.items()}
