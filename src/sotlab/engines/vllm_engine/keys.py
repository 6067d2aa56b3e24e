"""The key that a server demands of its clients."""

import hmac
import os

from sotlab.engines.config import ModelConfig
from sotlab.engines.vllm_engine.accounting import Message, Send
from sotlab.engines.vllm_engine.gate import App, Receive
from sotlab.errors import UserError

_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def server_key(config: ModelConfig, host: str) -> str | None:
    """The key for a server on `host`. Only one that listens on loopback may have none."""
    variable = config.engine.api_key_env
    if variable and not os.environ.get(variable):
        raise UserError(f"engine.api_key_env names {variable}, which is not set.")
    if not variable and host not in _LOOPBACK:
        raise UserError(
            f"With --host {host!r}, anyone who reaches this machine could use the server. Put a "
            "key in an environment variable, and name it: engine.api_key_env=MY_KEY"
        )
    return os.environ[variable] if variable else None


class KeyGate:
    """Middleware that demands a key on every route but /health.

    vLLM checks its key only under /v1 and the like. Other routes generate, or take new weights.
    """

    def __init__(self, app: App, key: str) -> None:
        self._app, self._expected = app, f"Bearer {key}".encode()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        offered = dict(scope.get("headers", ())).get(b"authorization", b"")
        is_open = scope["type"] == "lifespan" or scope["path"] == "/health"
        if is_open or hmac.compare_digest(offered, self._expected):
            return await self._app(scope, receive, send)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        headers = [(b"content-type", b"application/json")]
        await send({"type": "http.response.start", "status": 401, "headers": headers})
        return await send({"type": "http.response.body", "body": b'{"error": "Unauthorized"}'})
