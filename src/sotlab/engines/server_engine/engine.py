"""An OpenAI-compatible server by URL. The openai client does the retries and the back-off."""

import asyncio
import logging
import re
from collections.abc import Mapping
from typing import Any

import openai

from sotlab.engines.calls import Reply, Request, user_turn
from sotlab.engines.chat import finish_prompt
from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.identity import SERVER_HEADER, STEERED_HEADER, Served, model_options
from sotlab.engines.server_engine.client import Client
from sotlab.engines.server_engine.health import Health, promptly
from sotlab.engines.server_engine.responses import Received
from sotlab.errors import CallFailed, EngineError, UserError, suggest
from sotlab.runs.hashing import digest
from sotlab.text.reasoning import opens_reasoning
from sotlab.text.secrets import is_repeated

log = logging.getLogger(__name__)

_ONE_TOKEN = Sampling(temperature=0, max_tokens=1)


class ServerEngine:
    def __init__(self, config: ModelConfig) -> None:
        self._config, settings = config, config.engine
        self._client = Client(config)
        self._url = self._client.url
        self._health = Health(self._url, settings, self._probe)
        self._takes_raw_text = False
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._name = config.name
        self._served: Served | None = None
        self._template_opens: bool | None = None
        self._bos = ""
        self.width: int | None = None

    async def connect(self, pinned: str | None) -> str:
        """Learn what the server runs, and return the fingerprint of its weights."""
        try:
            await promptly(self._get_acquainted(), self._config.engine)
        except CallFailed as error:
            raise EngineError(f"{self._url} is not ready. {error}") from None
        self._check_options()
        if self._served:
            self._check_commit(self._served.weights)
            self.width = self._served.width
            return self._served.weights
        log.info("%s does not say which weights it runs, so its name is trusted.", self._url)
        return pinned if pinned and not pinned.startswith("served:") else f"served:{self._name}"

    async def generate(self, request: Request) -> Reply:
        if request.steering and self._served is None:
            raise UserError(f"{self._url} cannot steer. Start the server with `sotlab serve`.")
        self._takes_raw_text = isinstance(request.prompt, str)
        async with self._slots, self._health.watching():
            return await self._ask(request)

    async def close(self) -> None:
        await self._health.close()
        await self._client.api.close()

    async def _ask(self, request: Request) -> Reply:
        text, opened = await self._as_text(request)
        with self._client.translated_errors():
            response = await self._send(request, text)
            self._check_headers(request, response.headers)
            received = Received()
            if request.on_progress:
                async with response.parse() as stream:
                    async for chunk in stream:
                        received.add(chunk.to_dict(warnings=False))
                        request.on_progress(received.text(opened))
            else:
                received.add(response.http_response.json())
            reply = received.reply(request, opened)
        if self._client.key and is_repeated(self._client.key, reply.text):
            raise CallFailed("The server's reply repeats the API key, so it is not kept.")
        return reply

    async def _probe(self) -> Reply:
        prompt = "Hello" if self._takes_raw_text else user_turn("Hello")
        return await self._ask(Request(prompt, _ONE_TOKEN))

    async def _get_acquainted(self) -> None:
        with self._client.translated_errors():
            response = await self._client.api.models.with_raw_response.list()
            self._name = self._choose([model.id for model in response.parse().data])
            self._served = _served(response.headers)
        if (rendered := await self._render(user_turn("Hello"))) is not None:
            self._bos = (await self._as_read({"prompt": "?"}) or "").rpartition("?")[0].strip()
            self._template_opens = opens_reasoning(rendered)

    def _choose(self, names: list[str]) -> str:
        if self._name in names:
            return self._name
        if self._name == self._config.url and len(names) == 1:
            return names[0]
        raise UserError(
            f"{self._url} does not serve {self._name!r}. Put the URL in engine.url, and one of "
            f"its models in name. {suggest(self._name, names)}"
        )

    def _check_options(self) -> None:
        wanted, actual = model_options(self._config), self._served.options if self._served else {}
        # Template arguments go with each request, so only a server's own defaults can differ.
        sent = {"template_args"} - actual.keys()
        for name in sorted((wanted.keys() | actual.keys()) - sent):
            if wanted.get(name) != actual.get(name):
                raise UserError(
                    f"The model's {name} is {wanted.get(name)!r} here, and {self._url} declares "
                    f"{actual.get(name)!r}. Set it alike in the config and for `sotlab serve`."
                )

    def _check_commit(self, served: str) -> None:
        """A branch or tag could be checked only by asking the hub."""
        wanted = self._config.revision or ""
        both_commits = all(re.fullmatch(r"[0-9a-f]{40}", own) for own in (wanted, served))
        if both_commits and wanted != served:
            raise UserError(
                f"The model's revision is {wanted} here, and {self._url} serves {served}. "
                "Set it alike in the config and for `sotlab serve`."
            )

    def _check_headers(self, request: Request, headers: Mapping[str, str]) -> None:
        """On every reply, since another server may have taken over the address."""
        if request.steering and headers.get(STEERED_HEADER) != digest(request.steering.identity):
            raise EngineError(f"{self._url} answered a steered request without steering it.")
        now, before = _served(headers), self._served
        if (now and (now.weights, now.options)) != (before and (before.weights, before.options)):
            raise EngineError(f"{self._url} now serves another model than when the stage began.")

    async def _as_text(self, request: Request) -> tuple[str | None, bool | None]:
        """The prompt as raw text, or None to send messages, and whether it opens a think block."""
        if isinstance(request.prompt, str):
            return finish_prompt(request.prompt, request)
        if not request.prefill and not (request.schema is not None and self._template_opens):
            return None, self._template_opens
        # A server that continues a last message leaves out what its template writes to open one.
        text = await self._render(request.prompt)
        if text is None:
            raise UserError(f"A prefill needs vLLM's /tokenize route, which {self._url} lacks.")
        return finish_prompt(text, request)

    async def _render(self, messages: Any) -> str | None:
        """The prompt as the server's template writes it, if the server will show that."""
        arguments = self._config.template_args
        return await self._as_read({"messages": messages, "chat_template_kwargs": arguments})

    async def _as_read(self, body: dict[str, Any]) -> str | None:
        """The text of the tokens that the server would make of a prompt."""
        root, post = self._url.removesuffix("/v1"), self._client.api.post
        with self._client.translated_errors():
            try:
                found: Any = await post(f"{root}/tokenize", body=body, cast_to=object)
                if not isinstance(found, dict) or not found.get("tokens"):
                    return None
                found = await post(
                    f"{root}/detokenize", body={"tokens": found["tokens"]}, cast_to=object
                )
            except openai.APIStatusError as error:
                if error.status_code == 429 or error.status_code >= 500:
                    raise
                return None
            return found["prompt"]

    async def _send(self, request: Request, text: str | None) -> Any:
        sampling = request.sampling
        # Neutral values are sent too, or the server would use the model's own defaults.
        body = sampling.model_dump() | {
            "top_k": sampling.top_k or -1,
            "seed": request.seed,
            "stop": list(request.stop),
            "return_token_ids": True,
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
        }
        if request.schema is not None:
            schema = {"name": "reply", "schema": request.schema, "strict": True}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if request.steering:
            body["vllm_xargs"] = request.steering.to_wire()
        if request.logprobs:
            body["logprobs"] = True if text is None else 0
        if request.on_progress:
            body["stream_options"] = {"include_usage": True}
        common: dict[str, Any] = {"model": self._name, "stream": bool(request.on_progress)}
        if text is None:
            body["chat_template_kwargs"] = self._config.template_args
            chat: Any = self._client.api.chat.completions.with_raw_response
            return await chat.create(messages=request.prompt, extra_body=body, **common)
        has_bos = bool(self._bos) and text.startswith(self._bos)
        body["add_special_tokens"] = isinstance(request.prompt, str) and not has_bos
        raw = self._client.api.completions.with_raw_response
        return await raw.create(prompt=text, extra_body=body, **common)


def _served(headers: Mapping[str, str]) -> Served | None:
    declared = headers.get(SERVER_HEADER)
    return Served.model_validate_json(declared) if declared else None
