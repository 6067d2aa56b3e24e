"""Who may use the playground: whoever has its token, on a page that it served itself."""

import hmac
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, since an SSH tunnel may end on another. Any other name may be DNS rebinding.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_NEEDS_TOKEN = (
    "Open the whole link that `sotlab play` printed, with its token, which is new at each start. "
    "Paste it into this tab's address bar, and the setting is kept."
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cache-control": "no-store",
}


class Guard:
    """Middleware that refuses other hosts and origins, and requests for data without the token.

    The page's own files hold no data, and need no token. The token travels in a header, since a
    cookie would go to every other port of this host too.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._authorization = app, f"Bearer {token}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._app
        if refusal := self._refusal(scope["path"], Headers(scope=scope)):
            app = JSONResponse({"message": refusal[1]}, refusal[0])
        await app(scope, receive, send_with_headers)

    def _refusal(self, path: str, headers: Headers) -> tuple[int, str] | None:
        host = headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return 403, "The playground answers only as 127.0.0.1 or localhost. Use an SSH tunnel."
        if headers.get("origin") not in (None, f"http://{host}"):
            return 403, "The playground takes requests only from its own page."
        authorization = headers.get("authorization", "").encode()
        is_page = path == "/" or path.startswith("/static/")
        if not is_page and not hmac.compare_digest(authorization, self._authorization):
            return 401, _NEEDS_TOKEN
        return None
