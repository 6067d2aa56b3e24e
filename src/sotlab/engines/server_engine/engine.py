"""An OpenAI-compatible server by URL. The openai client does the retries and the back-off."""

import asyncio
import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from sotlab.engines.calls import Reply, Request, prompt_characters, user_turn
from sotlab.engines.chat import finish_prompt
from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.identity import SERVER_HEADER, STEERED_HEADER, Served, model_options
from sotlab.engines.interventions.wire import Carried
from sotlab.engines.server_engine import dialects
from sotlab.engines.server_engine.client import Client
from sotlab.engines.server_engine.health import Health, promptly
from sotlab.engines.server_engine.rate_limits import RateLimits
from sotlab.engines.server_engine.responses import Received
from sotlab.engines.server_engine.tokenizing import ServerTokenizer
from sotlab.engines.servers import BY_NAME
from sotlab.engines.template import check_arguments
from sotlab.engines.thinking import (
    FORCED_LOGPROB,
    binding_budget,
    check_room_to_answer,
    is_thinking,
    second_part,
)
from sotlab.errors import CallFailed, ContextOverflow, EngineError, UserError, suggest
from sotlab.runs.hashing import digest
from sotlab.text.reasoning import open_mark, opens_reasoning
from sotlab.text.secrets import is_repeated

log = logging.getLogger(__name__)

_ONE_TOKEN = Sampling(temperature=0, max_tokens=1)
_OLLAMA_CONTEXT = 4096  # Its smallest default.
_FEWEST_CHARS_PER_TOKEN = 2.5  # As in mathematics.


class ServerEngine:
    """Generates on a server. Call `connect` first."""

    def __init__(self, config: ModelConfig) -> None:
        self._config, settings = config, config.engine
        self._client = Client(config)
        self._url = self._client.url
        self.tokenizer = ServerTokenizer(self._client)
        self._health = Health(self._url, settings, self._probe)
        self._dialect = dialects.PLAIN
        self._limits = RateLimits(settings)
        self._cuts_prompts_at: int | None = None
        self._has_tokenize = self._takes_raw_text = False
        self._probe_sampling = _ONE_TOKEN
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._name = config.name
        self._served: Served | None = None
        self._template_opens: bool | None = None  # A think block. None where that cannot be seen.
        self._answering: str | None = None  # The model's name in the first response.
        self._bos = ""
        self.width: int | None = None
        self.is_float16 = True

    @property
    def name(self) -> str:
        """The server's own name for the model, once connected."""
        return self._name

    @property
    def served(self) -> Served | None:
        """What the server declared on connecting. None unless it is `sotlab serve`."""
        return self._served

    async def connect(self, pinned: str | None) -> str:
        """Learn what the server runs, and return the fingerprint of its weights."""
        try:
            await promptly(self._get_acquainted(), self._config.engine)
        except CallFailed as error:
            raise EngineError(f"{self._url} is not ready. {error}") from None
        self._check_options()
        if self._served:
            self._check_commit(self._served.weights)
            self.width, self.is_float16 = self._served.width, self._served.is_float16
            return self._served.weights
        log.info("%s does not say which weights it runs, so its name is trusted.", self._url)
        # A run that began on declared weights keeps their key.
        return pinned if pinned and not pinned.startswith(BY_NAME) else BY_NAME + self._name

    async def generate(self, request: Request) -> Reply:
        if request.intervention and self._served is None:
            raise UserError(f"{self._url} cannot steer or probe. Start it with `sotlab serve`.")
        if self._served:
            request.sampling.check_vllm_takes_it()
            if request.intervention:
                for part in request.intervention.parts:
                    part.check_width(self._served.width)
        self._takes_raw_text = isinstance(request.prompt, str)
        if self._dialect.hides_reasoning:  # Such a service refuses a probe with other settings.
            self._probe_sampling = request.sampling
        self._check_room(request)
        async with self._slots:
            await self._limits.wait(request)
            async with self._health.watching():
                return await self._ask(request)

    async def close(self) -> None:
        await self._health.close()
        await self._client.api.close()

    async def _ask(self, request: Request) -> Reply:
        text, opened = await self._as_text(request)
        if text is not None and (budget := binding_budget(request)):
            return await self._ask_within(budget, request, text, opened)
        return await self._exchange(request, text, opened)

    async def _ask_within(
        self, budget: int, request: Request, text: str, opened: bool | None
    ) -> Reply:
        """A reply in two parts. The second continues from the very tokens of the first."""
        prompt_ids = await self.tokenizer.encode(text, self._adds_bos(request, text))
        if not prompt_ids:
            raise self._lacks_tokenize("A thinking budget")
        first = await self._exchange(_at_most(request, budget), text, opened)
        if not first.truncated:
            return first
        if not first.token_ids:
            raise UserError(f"A thinking budget needs token ids, which {self._url} withholds.")
        forced = is_thinking(first.text, first.opened_think)
        room = request.sampling.max_tokens - len(first.token_ids)
        seam = len(prompt_ids) + len(first.token_ids) - 1  # The first part ran up to here.
        if forced:
            closing = open_mark(text + first.text.removeprefix(request.prefill)).closing
            closing += request.sampling.answer_lead
            if not (closing_ids := await self.tokenizer.encode(closing, add_special_tokens=False)):
                raise self._lacks_tokenize("A thinking budget")
            check_room_to_answer(request.sampling, len(closing_ids))
            first = _joined(first, closing, closing_ids, [FORCED_LOGPROB] * len(closing_ids))
            room -= len(closing_ids)
        show, written = request.on_progress, first.text.removeprefix(request.prefill)
        on_progress = (lambda more: show(written + more)) if show else None
        tell, written_ids = request.on_tokens, first.token_ids or []
        on_tokens = (lambda more, _: tell(written_ids + more, [])) if tell else None
        rest = second_part(_at_most(request, room))
        rest = replace(rest, prefill="", on_progress=on_progress, on_tokens=on_tokens)
        ids = [*prompt_ids, *written_ids]
        second = await self._exchange(rest, ids, opened, _carried(request, opened, len(prompt_ids)))
        whole = _joined(first, second.text, second.token_ids or [], second.logprobs or [])
        # The server accounts for the whole reply, since it was told where that began.
        spans = second.steered_spans
        if first.steered_spans is not None and spans is not None:
            spans = _spliced(first.steered_spans, spans, seam)
        return replace(
            whole,
            finish_reason=second.finish_reason,
            forced=forced,
            readings=second.readings,
            steered_spans=spans,
        )

    async def _exchange(
        self,
        request: Request,
        text: str | list[int] | None,
        opened: bool | None,
        carried: Carried | None = None,
    ) -> Reply:
        """One request. `text` is the prompt as text or tokens, or None to send its messages."""
        with self._client.translated_errors():
            response = await self._send(request, text, carried or _carried(request, opened))
            self._check_headers(request, response.headers)
            received = Received()
            if request.on_progress:
                async with response.parse() as stream:
                    async for chunk in stream:
                        received.add(chunk.to_dict(warnings=False))
                        request.on_progress(received.text(opened))
                        if request.on_tokens:
                            request.on_tokens(list(received.token_ids), [])
            else:
                received.add(response.http_response.json())
            reply = received.reply(request, opened)
        self._check_name(received.model)
        if self._client.key and is_repeated(self._client.key, reply.text):
            raise CallFailed("The server's reply repeats the API key, so it is not kept.")
        return reply

    async def _probe(self) -> Reply:
        """The smallest call that shows whether the server works."""
        prompt = "Hello" if self._takes_raw_text else user_turn("Hello")
        return await self._ask(Request(prompt, self._probe_sampling))

    async def _get_acquainted(self) -> None:
        """Find out the model's name, the kind of server, and how its template starts a reply."""
        with self._client.translated_errors():
            response = await self._client.api.models.with_raw_response.list()
            models = response.parse().data
            self._name = self._choose([model.id for model in models])
            self._served = _served(response.headers)
            known = dialects.recognise(
                self._config, [getattr(model, "owned_by", None) for model in models]
            )
        if self._served or known in (None, dialects.VLLM, dialects.SGLANG):
            await self._read_template()
        is_vllm = self._served or (known is None and self._has_tokenize)
        self._dialect = dialects.VLLM if is_vllm else known or dialects.PLAIN
        if self._dialect.hides_reasoning:
            self._template_opens = False
        elif self._dialect is dialects.LLAMA_CPP:
            rendered = await self.tokenizer.llama_cpp_prompt(self._config.template_args)
            self._template_opens = None if rendered is None else opens_reasoning(rendered)
        elif not self._dialect.extra_sampling:
            log.info(
                "%s is %s, so its own top_k and penalties apply.", self._url, self._dialect.title
            )
        if self._template_opens is None and self._config.reasons is False:
            self._template_opens = False
        if self._dialect is dialects.OLLAMA:
            await self._probe()  # It states a model's context only once that is loaded.
            stated = await self.tokenizer.ollama_context(self._name)
            self._cuts_prompts_at = stated or self._config.engine.max_context or _OLLAMA_CONTEXT

    async def _read_template(self) -> None:
        arguments = self._config.template_args
        if (rendered := await self.tokenizer.render(user_turn("Hello"), arguments)) is not None:
            # Whatever comes before a bare prompt is the BOS that the server adds.
            bare = await self.tokenizer.as_read({"prompt": "?"}) or ""
            self._bos = bare.rpartition("?")[0].strip()
            self._template_opens, self._has_tokenize = opens_reasoning(rendered), True
        if self._served:
            check_arguments(self._config, self._served.template_variables)
        elif rendered is not None:
            await self.tokenizer.check_template(arguments)

    def _check_room(self, request: Request) -> None:
        """Refuse a prompt that Ollama might cut, which it does without a word."""
        tokens = prompt_characters(request.prompt) / _FEWEST_CHARS_PER_TOKEN
        if self._cuts_prompts_at and tokens + request.sampling.max_tokens > self._cuts_prompts_at:
            raise ContextOverflow(
                f"The prompt and max_tokens may not fit Ollama's context of "
                f"{self._cuts_prompts_at:,} tokens, and it would cut the prompt. Raise "
                "OLLAMA_CONTEXT_LENGTH on the server."
            )

    def _choose(self, names: list[str]) -> str:
        """The model to ask for, among those that the server lists."""
        if self._name in names or f"models/{self._name}" in names:  # As Gemini lists them.
            return self._name
        if self._name == self._config.url and len(names) == 1:
            return names[0]
        raise UserError(
            f"{self._url} does not serve {self._name!r}. Put the URL in engine.url, and one of "
            f"its models in name. {suggest(self._name, names)}"
        )

    def _check_options(self) -> None:
        """Refuse settings that differ from the server's, since the journal's key would be false."""
        wanted, actual = model_options(self._config), self._served.options if self._served else {}
        # Template arguments go with each request, so only a server's own defaults can differ.
        sent = {"label", "extra_body", "reasons"} | {"template_args"} - actual.keys()
        for name in sorted((wanted.keys() | actual.keys()) - sent):
            if wanted.get(name) != actual.get(name):
                raise UserError(
                    f"The model's {name} is {wanted.get(name)!r} here, and {self._url} declares "
                    f"{actual.get(name)!r}. Set it alike in the config and for `sotlab serve`."
                )

    def _check_commit(self, served: str) -> None:
        """Refuse another commit than `revision`. A branch or tag cannot be checked from here."""
        wanted = self._config.revision or ""
        both_commits = all(re.fullmatch(r"[0-9a-f]{40}", revision) for revision in (wanted, served))
        if both_commits and wanted != served:
            raise UserError(
                f"The model's revision is {wanted} here, and {self._url} serves {served}. "
                "Set it alike in the config and for `sotlab serve`."
            )

    def _check_name(self, name: str | None) -> None:
        """Stop if the name changes. A hosted model may answer under a fuller one, but only one."""
        self._answering = self._answering or name
        if name and name != self._answering:
            raise EngineError(
                f"{self._url} answered as {self._answering!r:.80}, and now as {name!r:.80}. "
                "Replies of two models would be mixed, so the work stops here."
            )

    def _check_headers(self, request: Request, headers: Mapping[str, str]) -> None:
        """Check the model and the steering of each reply. Another server may have the address."""
        intervention = request.intervention
        if intervention and headers.get(STEERED_HEADER) != digest(intervention.identity):
            raise EngineError(f"{self._url} answered a steered request without steering it.")
        now, before = _served(headers), self._served
        if _model_of(now) != _model_of(before):
            raise EngineError(f"{self._url} now serves another model than when the stage began.")

    async def _as_text(self, request: Request) -> tuple[str | None, bool | None]:
        """The prompt as raw text, or None to send messages, and whether it opens a think block."""
        if isinstance(request.prompt, str):
            return finish_prompt(request.prompt, request)
        # Messages will do, unless the text must go on from a place that the template cannot write.
        closes_think = request.schema is not None and self._template_opens and self._has_tokenize
        if not (request.prefill or closes_think or binding_budget(request)):
            return None, self._template_opens
        # A server that continues a last message leaves out what its template writes to open one.
        arguments = self._config.template_args
        text = (
            await self.tokenizer.render(request.prompt, arguments) if self._has_tokenize else None
        )
        if text is None:
            raise self._lacks_tokenize("A prefill" if request.prefill else "A thinking budget")
        return finish_prompt(text, request)

    def _lacks_tokenize(self, feature: str) -> UserError:
        return UserError(f"{feature} needs vLLM's /tokenize route, which {self._url} lacks.")

    def _adds_bos(self, request: Request, text: str) -> bool:
        has_bos = bool(self._bos) and text.startswith(self._bos)
        return isinstance(request.prompt, str) and not has_bos

    async def _send(
        self, request: Request, text: str | list[int] | None, carried: Carried | None
    ) -> Any:
        body = self._dialect.body(request, self._config, is_chat=text is None)
        if carried:
            body["vllm_xargs"] = carried.to_wire()
        common: dict[str, Any] = {"model": self._name, "stream": bool(request.on_progress)}
        if text is None:
            chat: Any = self._client.api.chat.completions.with_raw_response
            return await chat.create(messages=request.prompt, extra_body=body, **common)
        if self._dialect is dialects.VLLM:
            body["add_special_tokens"] = isinstance(text, str) and self._adds_bos(request, text)
        raw = self._client.api.completions.with_raw_response
        return await raw.create(prompt=text, extra_body=body, **common)


def _carried(
    request: Request, opened: bool | None, prompt_length: int | None = None
) -> Carried | None:
    in_reasoning = None if opened is None else is_thinking(request.prefill, opened)
    intervention = request.intervention
    return Carried(intervention, prompt_length, in_reasoning) if intervention else None


def _at_most(request: Request, tokens: int) -> Request:
    return replace(request, sampling=request.sampling.model_copy(update={"max_tokens": tokens}))


def _joined(reply: Reply, text: str, ids: list[int], logprobs: list[float]) -> Reply:
    """The reply, with more text and tokens after it."""
    return replace(
        reply,
        text=reply.text + text,
        completion_tokens=reply.completion_tokens + len(ids),
        token_ids=[*(reply.token_ids or []), *ids],
        logprobs=None if reply.logprobs is None else reply.logprobs + logprobs,
    )


def _spliced(before: list[list[int]], after: list[list[int]], seam: int) -> list[list[int]]:
    """The steered spans of a reply in two parts, each from the call that generated it.

    The second call may read the first part again, and a probe at its threshold then fall otherwise.
    """
    after = [[max(first, seam), last] for first, last in after if last > seam]
    if before and after and before[-1][1] == after[0][0]:
        return [*before[:-1], [before[-1][0], after[0][1]], *after[1:]]
    return before + after


def _model_of(served: Served | None) -> tuple[str, dict[str, Any]] | None:
    return (served.weights, served.options) if served else None


def _served(headers: Mapping[str, str]) -> Served | None:
    """What `sotlab serve` declares in a response's headers. None from any other server."""
    if not (declared := headers.get(SERVER_HEADER)):
        return None
    try:
        return Served.model_validate_json(declared)
    except ValidationError:
        raise EngineError(
            "The server runs another version of sotlab. Restart `sotlab serve` with this one."
        ) from None
