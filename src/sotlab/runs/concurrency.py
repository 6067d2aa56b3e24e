"""Running calls side by side."""

import asyncio
import os
import threading
from collections.abc import Coroutine, Iterable
from functools import cache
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


def on_lasting_loop(work: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine on the one loop that lasts as long as this process.

    A semaphore or a client that a user's code shares between calls belongs to one loop.
    """
    future = asyncio.run_coroutine_threadsafe(work, _lasting_loop(os.getpid()))
    try:
        return future.result()
    finally:
        future.cancel()


@cache
def _lasting_loop(_process: int) -> asyncio.AbstractEventLoop:
    # Cached by process id, since a forked process would inherit the loop without its thread.
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sotlab rewards", daemon=True).start()
    return loop
