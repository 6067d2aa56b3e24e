"""ASGI middleware in front of vLLM's server. No steered request gets past it unchecked."""

import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from sotlab.engines.identity import SERVER_HEADER, STEERED_HEADER, Served
from sotlab.engines.interventions.wire import Carried, is_carried
from sotlab.engines.vllm_engine.accounting import AccountingSender, Message, Send
from sotlab.engines.vllm_engine.client import VllmClient
from sotlab.errors import UserError
from sotlab.runs.hashing import digest
from sotlab.text.limits import REQUEST_BYTES

Receive = Callable[[], Awaitable[Message]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

_STEERED_PATHS = ("/v1/completions", "/v1/chat/completions")


class SteeringGate:
    """Refuses bad steering, salts the prefix cache, and confirms steering in a header."""

    def __init__(self, app: App, served: Served, client: VllmClient) -> None:
        self._app, self._client = app, client
        self._header = (SERVER_HEADER.encode(), json.dumps(served.model_dump()).encode())

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = [self._header]
        try:
            body = await _read_body(receive)
            if admitted := self._admit(scope["path"], body):
                carried, salt, body = admitted
                identity = digest(carried.intervention.identity)
                headers.append((STEERED_HEADER.encode(), identity.encode()))
                if not carried.intervention.is_plain:
                    send = AccountingSender(send, partial(self._client.account, carried, salt))
        except UserError as error:
            return await _refuse(send, str(error))
        # The body has been read, so vLLM is handed it again.
        unread = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] == 200:
                message = message | {"headers": [*message.get("headers", ()), *headers]}
            await send(message)

        return await self._app(scope, receive_again, send_with_headers)

    def _admit(self, path: str, body: bytes) -> tuple[Carried, str | None, bytes] | None:
        """A steered request's intervention, its cache salt and the body to pass on. Else None."""
        with_steering: list[Any] = []  # Every JSON object that has a key of steering, at any depth.

        def note_steering(fields: dict[str, Any]) -> dict[str, Any]:
            if is_carried(fields):
                with_steering.append(fields)
            return fields

        try:
            request = json.loads(body, object_hook=note_steering)
        except (ValueError, RecursionError):
            return None  # vLLM words its own refusal.
        extra: Any = request.get("vllm_xargs") if isinstance(request, dict) else None
        carried = Carried.from_wire(extra if isinstance(extra, dict) else None)
        if not with_steering:
            return None
        # Anywhere else, vLLM would ignore it, or hand it to the worker unchecked.
        if carried is None or len(with_steering) > 1 or path not in _STEERED_PATHS:
            raise UserError(f"Steering goes in vllm_xargs, on {' or '.join(_STEERED_PATHS)}.")
        if request.get("use_beam_search"):
            raise UserError("Steering does not support beam search.")
        intervention = carried.intervention
        self._client.check(intervention)
        steers_all_alike = intervention.is_plain and intervention.steerings[0].tokens == "all"
        if _has_several_prompts(request.get("prompt")) and not steers_all_alike:
            raise UserError("Send one prompt per request, unless all tokens are steered alike.")
        if not intervention.is_plain and request.get("n") not in (None, 1):
            raise UserError("Gates, lists and probes take one reply per request.")
        # Where the prompt ends is not known before vLLM renders it, so all that shapes it counts.
        shaping = {
            key: value for key, value in request.items() if key not in ("seed", "vllm_xargs")
        }
        shaping["reply_began"] = carried.prompt_length, carried.in_reasoning
        salt = request.get("cache_salt")
        if intervention.steerings:
            salt = digest([intervention.cache_salt(json.dumps(shaping)), str(salt)])
        # Sent on as checked, so that vLLM's own coercions cannot change what the worker reads.
        carried = self._client.keyed(carried)
        others = {key: value for key, value in extra.items() if not is_carried({key: value})}
        checked = {"cache_salt": salt, "vllm_xargs": others | carried.to_wire()}
        if not intervention.is_plain:
            checked["return_token_ids"] = True  # The account is made from them.
        return carried, salt, json.dumps(request | checked).encode()


def _has_several_prompts(prompt: Any) -> bool:
    """Whether a completion's prompt is a list of prompts, and not one list of token ids."""
    return isinstance(prompt, list) and len(prompt) > 1 and not isinstance(prompt[0], int)


async def _read_body(receive: Receive) -> bytes:
    body = bytearray()
    while True:
        message = await receive()
        body += message.get("body", b"")
        if len(body) > REQUEST_BYTES:
            raise UserError(f"The request is larger than {REQUEST_BYTES:,} bytes.")
        if not message.get("more_body"):
            return bytes(body)


async def _refuse(send: Send, reason: str) -> None:
    body = json.dumps({"error": {"message": reason, "type": "SteeringError", "code": 400}}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 400, "headers": headers})
    await send({"type": "http.response.body", "body": body})
