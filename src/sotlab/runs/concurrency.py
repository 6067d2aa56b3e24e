"""Running calls side by side."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

from sotlab.errors import CallFailed

Result = TypeVar("Result")


async def together(jobs: Iterable[Coroutine[Any, Any, Result]]) -> list[Result]:
    """Like `asyncio.gather`, but the first error cancels the rest before it is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
    except ExceptionGroup as errors:
        # A caller goes on after a failed call, so that must not hide a full disk or a dead engine.
        first = min(errors.exceptions, key=lambda error: isinstance(error, CallFailed))
        raise first from first.__cause__
    return [task.result() for task in tasks]
