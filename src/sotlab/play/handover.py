"""Work that the web server's thread hands to the model's event loop."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from sotlab.errors import EngineError

Result = TypeVar("Result")


class Handover:
    """The bridge from the web server's loop to the model's."""

    def __init__(self, model_loop: asyncio.AbstractEventLoop) -> None:
        self._loop = model_loop
        self._pending: set[Future[Any]] = set()
        self._is_closed = False

    async def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Await the work on the model's loop. Cancelling the caller cancels it."""
        self._pending.add(future := asyncio.run_coroutine_threadsafe(work, self._loop))
        if self._is_closed:
            future.cancel()
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if self._is_closed:
                raise EngineError("The playground has stopped.") from None
            raise
        finally:
            self._pending.discard(future)

    def close(self) -> None:
        """Cancel all work, so that every open request can be answered."""
        self._is_closed = True
        for future in list(self._pending):
            future.cancel()
