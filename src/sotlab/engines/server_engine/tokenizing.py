"""The routes beside OpenAI's that show how a server reads a prompt."""

import datetime
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import openai

from sotlab.engines.calls import Prompt, user_turn
from sotlab.engines.server_engine.client import Client
from sotlab.errors import UserError

log = logging.getLogger(__name__)

_LATER_TURN = [
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": "<think>A greeting.</think>Hello."},
    {"role": "user", "content": "Again"},
]


class ServerTokenizer:
    """A server's tokenizer and template. Each method gives None if it lacks the routes."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def encode(self, text: str, add_special_tokens: bool) -> list[int] | None:
        body = {"prompt": text, "add_special_tokens": add_special_tokens}
        return await self._post("tokenize", body, "tokens")

    async def render(self, messages: Prompt, arguments: Mapping[str, Any]) -> str | None:
        """The prompt as the server's template writes it."""
        return await self.as_read({"messages": messages, "chat_template_kwargs": arguments})

    async def as_read(self, body: dict[str, Any]) -> str | None:
        """The text of the tokens that the server would make of a prompt."""
        if not (tokens := await self._post("tokenize", body, "tokens")):
            return None
        return await self.decode(tokens)

    async def decode(self, tokens: Sequence[int]) -> str | None:
        # vLLM answers with `prompt`, and SGLang with `text`.
        body = {"tokens": list(tokens), "skip_special_tokens": False}
        return await self._post("detokenize", body, "prompt", "text")

    async def llama_cpp_prompt(self, arguments: Mapping[str, Any]) -> str | None:
        """A first prompt, as llama.cpp's template writes it."""
        body = {"messages": user_turn("Hello"), "chat_template_kwargs": arguments}
        return await self._post("apply-template", body, "prompt")

    async def ollama_context(self, name: str) -> int | None:
        """The context with which Ollama has loaded the model."""
        running = await self._ask(self._client.api.get, "api/ps", "models")
        return next(
            (model.get("context_length") for model in running or () if model.get("name") == name),
            None,
        )

    async def check_template(self, arguments: Mapping[str, Any]) -> None:
        """Check another server's template, which is known only by the prompts that it writes."""
        url, hello = self._client.url, user_turn("Hello")
        if (rendered := await self.render(hello, arguments)) is None:
            return
        if str(datetime.date.today().year) in rendered:
            log.warning(
                "%s seems to write today's date into each prompt, so the same call gets another "
                "prompt tomorrow. `sotlab serve` holds the date still.",
                url,
            )
        for name, value in arguments.items():
            # An argument that the template reads gives another prompt with another value.
            other = not value if isinstance(value, bool) else f"another {name}"
            if not await self._differ(arguments, {**arguments, name: other}):
                raise UserError(
                    f"template_args.{name} makes no difference to a prompt on {url}. Check its "
                    "name, or remove it."
                )

    async def _differ(self, arguments: Mapping[str, Any], others: Mapping[str, Any]) -> bool:
        """Whether they give other prompts, for a first turn or a later one."""
        for chat in (user_turn("Hello"), _LATER_TURN):
            if await self.render(chat, arguments) != await self.render(chat, others):
                return True
        return False

    async def _post(self, route: str, body: dict[str, Any], *keys: str) -> Any:
        return await self._ask(partial(self._client.api.post, body=body), route, *keys)

    async def _ask(self, method: Callable[..., Any], route: str, *keys: str) -> Any:
        """The first of `keys` in the route's response, or None."""
        root = self._client.url.removesuffix("/v1")
        with self._client.translated_errors():
            try:
                response = await method(f"{root}/{route}", cast_to=object)
            except openai.APIStatusError as error:
                if error.status_code == 429 or error.status_code >= 500:
                    raise
                return None  # It has no such route.
        return next(
            (response[key] for key in keys if isinstance(response, dict) and key in response), None
        )
