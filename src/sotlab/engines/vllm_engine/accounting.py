"""Adds to a response of vLLM's server which tokens were steered, and what the probes read."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from sotlab.engines.identity import STEERING_FIELD
from sotlab.errors import CallFailed, EngineError

Message = dict[str, Any]
Send = Callable[[Message], Awaitable[None]]
Account = Callable[[list[int], list[int]], Awaitable[dict[str, Any]]]
"""Gives the field's value, from the prompt's tokens and the reply's."""
_DATA, _DONE, _EVENT_END = b"data: ", b"data: [DONE]", b"\n\n"


class AccountingSender:
    """An ASGI `send` that gives a whole response one more field, and a stream a last chunk."""

    def __init__(self, send: Send, account: Account) -> None:
        self._send, self._account = send, account
        self._start: Message = {}
        self._unread = b""
        self._last: dict[str, Any] = {}
        self._prompt_ids: list[int] = []
        self._reply_ids: list[int] = []

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start = message
            # A whole response's headers wait, since its length and status may yet change.
            if message["status"] != 200 or self._is_stream:
                await self._send(message)
        elif self._start["status"] != 200:
            await self._send(message)
        else:
            self._unread += message.get("body", b"")
            if self._is_stream:
                await self._send(message | {"body": await self._events()})
            elif not message.get("more_body"):
                await self._send_whole()

    @property
    def _is_stream(self) -> bool:
        return dict(self._start["headers"]).get(b"content-type", b"").startswith(b"text/event")

    async def _send_whole(self) -> None:
        self._note(json.loads(self._unread))
        added = await self._added()
        status = 500 if "error" in added else 200
        body = json.dumps(self._last | added if status == 200 else added).encode()
        headers = [header for header in self._start["headers"] if header[0] != b"content-length"]
        headers.append((b"content-length", b"%d" % len(body)))
        await self._send(self._start | {"status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})

    async def _events(self) -> bytes:
        """The events that have arrived whole, with the account put in before the last."""
        *events, self._unread = self._unread.split(_EVENT_END)
        passed = []
        for event in events:
            if event == _DONE and "error" not in self._last:
                names = ("id", "object", "created", "model")
                chunk: dict[str, Any] = {name: self._last.get(name) for name in names}
                passed.append(
                    _DATA + json.dumps(chunk | {"choices": []} | await self._added()).encode()
                )
            elif event.startswith(_DATA) and event != _DONE:
                self._note(json.loads(event.removeprefix(_DATA)))
            passed.append(event)
        return b"".join(event + _EVENT_END for event in passed)

    def _note(self, chunk: dict[str, Any]) -> None:
        """Keep the token ids in one chunk or response."""
        self._last = chunk
        # A chat has the prompt's ids at its top, and a completion in its choice.
        for part in [chunk, *chunk.get("choices", ())]:
            self._prompt_ids = part.get("prompt_token_ids") or self._prompt_ids
            self._reply_ids += part.get("token_ids") or []

    async def _added(self) -> dict[str, Any]:
        """The field to add, or an error in OpenAI's form."""
        try:
            if not self._prompt_ids or not self._reply_ids:
                raise CallFailed("vLLM gave no token ids, so the steering cannot be accounted for.")
            return {STEERING_FIELD: await self._account(self._prompt_ids, self._reply_ids)}
        except (CallFailed, EngineError) as error:
            return {"error": {"message": str(error), "type": "ReadingError", "code": 500}}
