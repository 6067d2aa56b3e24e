"""The playground on a loopback port.

The model has the calling thread, as in every other command. The web server has another, so that
the page is served, and says so, while the model loads.
"""

import asyncio
import os
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn
from starlette.types import ASGIApp

from sotlab.errors import UserError
from sotlab.play.handover import Handover
from sotlab.play.playground import Playground
from sotlab.play.subject import Subject
from sotlab.play.web import explained, web_app
from sotlab.runs.journal import Journal

HOST = "127.0.0.1"
_TELLING_SECONDS = 1.5  # For an open page to ask once more, and learn why the model did not load.
_CLOSING_SECONDS = 2


async def serve(
    subject: Subject, port: int, out: Path, announce: Callable[[int, str], None]
) -> None:
    """Serve until cancelled. `announce` is given the port, and the link with the token."""
    token = secrets.token_urlsafe(24)
    with (
        _listening(port) as listener,
        TemporaryDirectory(prefix="sotlab-") as scratch,
        Journal(scratch) as journal,
    ):
        playground = Playground(subject, journal, out)
        handover = Handover(asyncio.get_running_loop())
        try:
            with _web_server(web_app(playground, handover, token), listener), closing(handover):
                port = listener.getsockname()[1]
                # A browser sends no fragment, so the token is in no log and no Referer.
                announce(port, f"http://{HOST}:{port}/#token={token}")
                await _start(playground)
                await asyncio.Event().wait()
        finally:
            await playground.backend.close()


async def _start(playground: Playground) -> None:
    try:
        await playground.start()
    except Exception as error:
        playground.status = {"state": "failed", "message": explained(error)}
        await asyncio.sleep(_TELLING_SECONDS)
        raise


def _listening(port: int) -> socket.socket:
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise UserError(
            f"Cannot listen on {HOST}:{port}: {os.strerror(error.errno or 0)}. "
            "Give another --port, or --port 0 for any free one."
        ) from None
    # Connections inherit it. Without it, each small write waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _web_server(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    config = uvicorn.Config(
        app,
        loop="asyncio",
        ws="none",
        lifespan="off",
        proxy_headers=False,
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=_CLOSING_SECONDS,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="sotlab-web", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(_CLOSING_SECONDS + 1)
