"""Telling a call that fails from a server that fails every call, which must stop the run."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from sotlab.engines.config import EngineConfig
from sotlab.errors import CallFailed, ContextOverflow, EngineError, UserError

log = logging.getLogger(__name__)

_FAILURES_IN_A_ROW = 64
_LONGEST_BACK_OFF = 120.0  # The most of a Retry-After that the openai client obeys.
_USUAL_BACK_OFF = 8.0
_PROMPT_SECONDS = 60.0
_TICKS = 100

Result = TypeVar("Result")


async def promptly(work: Coroutine[Any, Any, Result], settings: EngineConfig) -> Result:
    """Await what a working server answers at once, without the patience that a reply needs."""
    seconds = (settings.retries + 1) * min(settings.timeout, _PROMPT_SECONDS)
    seconds += settings.retries * _USUAL_BACK_OFF
    task = asyncio.create_task(work)
    try:
        # In ticks, so that the minutes for which a loading model holds the loop count as one.
        for _ in range(_TICKS):
            await asyncio.wait([task], timeout=seconds / _TICKS)
            if task.done():
                return task.result()
    finally:
        task.cancel()
    raise CallFailed(f"No reply within {seconds:g} s.")


class Health:
    """Watches a server's calls. After many failures or a silence, `probe` asks for one token."""

    def __init__(
        self, url: str, settings: EngineConfig, probe: Callable[[], Coroutine[Any, Any, object]]
    ) -> None:
        self._url, self._settings, self._probe = url, settings, probe
        self._replies = self._failures = 0
        self._deadlines: set[asyncio.Timeout] = set()
        self._examination: asyncio.Task[None] | None = None
        self._verdict: str | None = None

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Watch one call, with its retries. Raises `EngineError` once the server is condemned."""
        self._raise_verdict()
        timeout, loop = self._settings.timeout, asyncio.get_running_loop()
        alarm = loop.call_later(timeout, self._examine_if_silent, self._replies)
        try:
            async with self._deadline():
                yield
        except ContextOverflow:
            raise  # The prompt's fault, and not the server's.
        except CallFailed:
            self._failures += 1
            if self._failures >= _FAILURES_IN_A_ROW and not self._verdict:
                await asyncio.wait([self._examine()])
            self._raise_verdict()
            raise
        finally:
            alarm.cancel()
        self._replies, self._failures = self._replies + 1, 0

    async def close(self) -> None:
        if self._examination:
            self._examination.cancel()
            await asyncio.wait([self._examination])

    @asynccontextmanager
    async def _deadline(self) -> AsyncIterator[None]:
        """A limit on the whole call, since the client's starts again at each byte that comes."""
        timeout, retries = self._settings.timeout, self._settings.retries
        deadline = asyncio.timeout((retries + 2) * timeout + retries * _LONGEST_BACK_OFF)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                yield
        except TimeoutError:
            raise CallFailed(f"No reply within {timeout:g} s.") from None
        finally:
            self._deadlines.discard(deadline)

    def _examine_if_silent(self, replies_before: int) -> None:
        """Examine a server that has stalled, before it costs every call all of its retries."""
        if self._replies == replies_before and self._settings.retries:
            self._examine()

    def _examine(self) -> asyncio.Task[None]:
        """The examination that is under way, or a new one."""
        if self._examination is None or self._examination.done():
            self._examination = asyncio.create_task(self._judge())
        return self._examination

    async def _judge(self) -> None:
        log.warning("%s is giving no replies. Asking it for a single token.", self._url)
        before = self._replies
        try:
            await promptly(self._probe(), self._settings)
        except (CallFailed, EngineError, UserError) as error:
            if self._replies == before:  # Any reply meanwhile shows that it is only busy.
                self._condemn(error)
        self._failures = 0

    def _condemn(self, cause: Exception) -> None:
        """Give the server up, and end the calls that wait on it."""
        self._verdict = (
            f"{self._url} fails every call, even one for a single token. {cause} "
            "Mend the server, and run the same command again."
        )
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)

    def _raise_verdict(self) -> None:
        if self._verdict:
            raise EngineError(self._verdict) from None
