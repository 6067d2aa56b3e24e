"""The routes. Each hands its work to the model's event loop, which is on another thread."""

import asyncio
import json
import logging
import traceback
from collections.abc import AsyncIterator, Callable, Coroutine
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from sotlab import report
from sotlab.errors import CallFailed, EngineError, UserError, is_out_of_memory
from sotlab.play.guard import Guard
from sotlab.play.handover import Handover
from sotlab.play.playground import Playground
from sotlab.play.replies import Event
from sotlab.play.settings import Pairs, Place, Search, Source, StoppedReply, StudyRequest, Trial
from sotlab.runs.config import validate
from sotlab.runs.disk import DiskFull
from sotlab.text.secrets import redact
from sotlab.text.unicode import well_formed

log = logging.getLogger(__name__)

_STATIC = Path(__file__).parent / "static"
_REPORT_STYLE = Path(report.__file__).parent / "templates" / "report.css"
_REQUEST_BYTES = 2**20
_EXPECTED = (UserError, CallFailed, EngineError, DiskFull, OSError)


def web_app(playground: Playground, handover: Handover, token: str) -> ASGIApp:
    """The page and its API, behind the guard."""

    async def parsed(request: Request, kind: Any) -> Any:
        if playground.status["state"] != "ready":
            raise UserError(f"The playground is not ready. {playground.status['message']}")
        try:
            body = well_formed(await request.json())
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict):
            raise UserError("The request is not a JSON object.")
        return validate(kind, body, "Not accepted")

    def answering(path: str, kind: Any, work: Callable[[Any], Coroutine[Any, Any, Any]]) -> Route:
        async def answer(request: Request) -> Response:
            return JSONResponse(await handover.run(work(await parsed(request, kind))))

        return Route(f"/api/{path}", answer, methods=["POST"])

    async def status(_: Request) -> Response:
        """While the model loads, its loop is too busy to be asked."""
        now = playground.status
        is_ready = now["state"] == "ready"
        return JSONResponse(now | await handover.run(playground.overview()) if is_ready else now)

    async def replies(request: Request) -> Response:
        trial, loop = await parsed(request, Trial), asyncio.get_running_loop()
        events: asyncio.Queue[Event] = asyncio.Queue()

        def send(event: Event) -> None:
            loop.call_soon_threadsafe(events.put_nowait, event)

        return _Events(events, asyncio.create_task(handover.run(playground.replies(trial, send))))

    routes = [
        Route("/", lambda _: FileResponse(_STATIC / "index.html")),
        Route("/static/report.css", lambda _: FileResponse(_REPORT_STYLE)),
        Mount("/static", StaticFiles(directory=_STATIC)),
        Route("/api/status", status),
        Route("/api/replies", replies, methods=["POST"]),
        answering("search", Search, playground.search),
        answering("contexts", Source, playground.contexts),
        answering("firing", Place, playground.firing),
        answering("feature", Source, playground.feature),
        answering("stopped", StoppedReply, playground.stopped),
        answering("vector", Pairs, playground.library.make),
        answering("pairs", Source, playground.library.pairs),
        answering("remove", Source, playground.library.remove),
        answering("put-back", Source, playground.library.put_back),
        answering("study", StudyRequest, playground.study),
    ]
    handlers: Any = dict.fromkeys([*_EXPECTED, Exception], _refused)
    app = Starlette(routes=routes, exception_handlers=handlers, max_body_size=_REQUEST_BYTES)
    return Guard(app, token)


class _Events(StreamingResponse):
    """A line of JSON for each event. When the page hangs up, the work is cancelled."""

    def __init__(self, events: asyncio.Queue[Event], work: asyncio.Future[None]) -> None:
        super().__init__(self._lines(events), media_type="application/x-ndjson")
        self._work = work
        work.add_done_callback(lambda _: events.put_nowait(self._ending()))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Starlette may learn of a hang-up only at its next write, which a long prompt delays.
        tasks = [
            asyncio.create_task(self.stream_response(send)),
            asyncio.create_task(self.listen_for_disconnect(receive)),
        ]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in (self._work, *tasks):
                task.cancel()

    async def _lines(self, events: asyncio.Queue[Event]) -> AsyncIterator[str]:
        while True:
            event = await events.get()
            yield json.dumps(event) + "\n"
            if event["kind"] in ("end", "error"):
                return

    def _ending(self) -> Event:
        if not self._work.cancelled() and (error := self._work.exception()):
            if not isinstance(error, _EXPECTED):
                log.error("%s", "".join(traceback.format_exception(error)))
            return {"kind": "error", "message": explained(error)}
        return {"kind": "end"}


def explained(error: BaseException) -> str:
    """An error as a message for the page, without any API key."""
    if isinstance(error, _EXPECTED):
        return redact(str(error))
    if is_out_of_memory(error):
        return "Out of memory. Reading activations takes a second copy of the model's weights."
    return redact(f"A fault in sotlab, which the terminal shows: {type(error).__name__}: {error}")


def _refused(_: Request, error: Exception) -> Response:
    status = 400 if isinstance(error, UserError | CallFailed) else 500
    return JSONResponse({"message": explained(error)}, status)
