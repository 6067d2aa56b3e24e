"""Turns requests into calls of a running `AsyncLLM`, and gathers their probes' readings."""

import asyncio
import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sotlab.engines.calls import Reply, Request
from sotlab.engines.chat import Chat, Rendered
from sotlab.engines.interventions.gates import spans_of
from sotlab.engines.interventions.intervention import Intervention, as_readings
from sotlab.engines.interventions.wire import Carried
from sotlab.engines.schemas import spaced
from sotlab.engines.thinking import FORCED_LOGPROB, binding_budget, second_part
from sotlab.engines.tokenizer import check_round_trip
from sotlab.engines.vllm_engine.readings import STEERED, UNSEEN, ReadingFetcher, Record
from sotlab.engines.vllm_engine.survey import obstacle
from sotlab.errors import CallFailed, EngineError, UserError
from sotlab.runs.hashing import digest

IF_OUT_OF_MEMORY = (
    "If it ran out of memory, lower engine.max_context or engine.vllm.max_num_seqs, change "
    "engine.gpu_memory, or raise engine.tensor_parallel."
)
_KEPT_STARTS = 1024


@dataclass
class _Written:
    """A reply so far."""

    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    record: Record = field(default_factory=Record)


@dataclass(frozen=True)
class _Text:
    """A prompt and its finished reply, with what it takes to run them again in the same way."""

    carried: Carried
    salt: str | None
    prompt_ids: list[int]
    reply_ids: list[int]

    @property
    def ids(self) -> list[int]:
        return self.prompt_ids + self.reply_ids


class VllmClient:
    """Makes replies on a vLLM whose worker has hooked `layers`."""

    def __init__(self, llm: Any, chat: Chat, layers: Sequence[int]) -> None:
        self._llm, self._chat, self._layers = llm, chat, list(layers)
        check_round_trip(llm.get_tokenizer(), f"{llm.model_config.served_model_name} in vLLM")
        self._numbers, self._fetcher = itertools.count(), ReadingFetcher(llm)
        self._survey: asyncio.Task[Any] | None = None
        self._obstacle: str | None = None
        self._starts: dict[str, asyncio.Task[Record]] = {}  # See `_cached_start`.
        self._in_flight = 0
        self.is_float16 = str(llm.model_config.dtype) == "torch.float16"
        self.width: int = llm.model_config.get_hidden_size()

    async def find_obstacle(self) -> str | None:
        """Why the hooked layers cannot be steered, if the worker measured a reason."""

        async def ask() -> None:
            reports = await self._llm.collective_rpc("steering_report")
            self._obstacle = obstacle(reports, self._layers)

        self._survey = self._survey or asyncio.create_task(ask())
        await asyncio.shield(self._survey)
        return self._obstacle

    def check(self, intervention: Intervention) -> None:
        """Refuse what the worker could not honour, which would stop the whole engine."""
        if unhooked := [layer for layer in intervention.layers if layer not in self._layers]:
            raise UserError(
                f"vLLM started with hooks on layers {self._layers}, not {unhooked[0]}. "
                "Add it to engine.steer_layers, or to --layer for `sotlab serve`."
            )
        if self._obstacle:
            raise UserError(f"This model cannot be steered or probed on vLLM. {self._obstacle}")
        # Only the first replica would answer the call for a record.
        if (
            intervention.reads_stream
            and self._llm.vllm_config.parallel_config.data_parallel_size > 1
        ):
            raise UserError("Probes do not support data parallelism. Turn it off in engine.vllm.")
        shape = max(self._layers) + 1, self.width, self._chat.vocab_size
        intervention.check_fits(*shape, float16=self.is_float16)

    def keyed(self, carried: Carried) -> Carried:
        """The same, with a new key for its record if the worker is to keep one."""
        key = f"readings-{next(self._numbers)}" if carried.intervention.reads_stream else None
        return replace(carried, readings_key=key)

    async def generate(self, request: Request) -> Reply:
        """One reply."""
        self._in_flight += 1
        try:
            return await self._generate(request)
        finally:
            self._in_flight -= 1
            if not self._in_flight:
                self._starts.clear()  # A trainer may change the weights before the next call.

    async def _generate(self, request: Request) -> Reply:
        """A reply with a thinking budget is made in two parts, which share their prefix cache."""
        request.sampling.check_vllm_takes_it()
        context = self._llm.model_config.max_model_len
        if request.probes:
            context -= 1  # The last token is read by generating one more.
        rendered = self._chat.render(request, context)
        if request.intervention:
            await self.find_obstacle()
            self.check(request.intervention)
        written, most, budget = _Written(), request.sampling.max_tokens, binding_budget(request)
        closing = []
        stopped = await self._extend(written, request, rendered, budget or most)
        if budget and not stopped:
            closing = self._chat.closing_ids(request, rendered, written.ids)
            written.ids += closing
            written.logprobs += [FORCED_LOGPROB] * len(closing)
            await self._extend(written, second_part(request), rendered, most)
        readings, steered = None, []
        if (carried := _carried(request, rendered)) and carried.intervention.reads_stream:
            salt = carried.intervention.cache_salt(rendered.ids)
            text = _Text(carried, salt, rendered.ids, written.ids)
            if request.probes:
                readings = await self._readings(text, written.record)
            if carried.intervention.probe_gates:
                steered = (await self._steered(text, written.record)).tolist()
        logprobs = written.logprobs if request.logprobs else None
        reply = self._chat.reply(
            request, rendered, written.ids, logprobs, "vllm", bool(closing), steered
        )
        return replace(reply, readings=readings) if readings else reply

    async def account(
        self, carried: Carried, salt: str | None, prompt_ids: list[int], reply_ids: list[int]
    ) -> dict[str, Any]:
        """The steered spans and the readings of a reply that vLLM's own server made."""
        length = carried.prompt_length or len(prompt_ids)
        text = _Text(carried, salt, prompt_ids[:length], prompt_ids[length:] + reply_ids)
        record = await self._fetch(carried)
        account: dict[str, Any] = {}
        if carried.intervention.probes:
            account["readings"] = await self._readings(text, record)
        if carried.intervention.steerings:
            account["steered_spans"] = spans_of(await self._steered(text, record))
        return account

    async def _fetch(self, carried: Carried | None) -> Record:
        if not carried or not carried.readings_key:
            return Record()
        return await self._fetcher.fetch(carried.readings_key, len(carried.intervention.probes))

    async def _readings(self, text: _Text, record: Record) -> list[list[float]]:
        """`Reply.readings`. The record lacks the token that ended the reply, and cached ones."""
        places = range(len(text.reply_ids))
        if missing := [place for place in places if place not in record.readings]:
            uses_cache = missing == [places[-1]]
            record.fill_from(await self._read_again(text, len(text.ids), uses_cache))
        if not record.readings.keys() >= set(places):
            raise CallFailed("vLLM's worker did not keep the probes' readings.")
        return as_readings([record.readings[place] for place in places])

    async def _steered(self, text: _Text, record: Record) -> NDArray[np.bool_]:
        """For each token but the reply's last, whether it was steered."""
        intervention, fed = text.carried.intervention, text.reply_ids[:-1]
        opened = intervention.open_gates(
            self._chat.marks, text.prompt_ids, fed, text.carried.in_reasoning
        )
        is_certain = (opened & ~np.uint8(intervention.probe_gates)) > 0
        is_up_to_probe = (opened > 0) & ~is_certain

        def unseen() -> NDArray[np.intp]:
            return np.flatnonzero(is_up_to_probe & (record.outcomes_before(len(opened)) == UNSEEN))

        if len(cached := unseen()):
            record.fill_from(await self._cached_start(text, int(cached[-1]) + 1))
            if len(unseen()):
                raise CallFailed("vLLM's worker did not keep which tokens were steered.")
        return is_certain | (is_up_to_probe & (record.outcomes_before(len(opened)) == STEERED))

    async def _cached_start(self, text: _Text, end: int) -> Record:
        """The outcomes of a text's first tokens, which its request found in the prefix cache.

        The requests that found the same start share one call, so the cache still saves its work.
        """
        steering_alone = Intervention(text.carried.intervention.steerings)
        if not all(gate.ignores_prompt_end for gate in steering_alone.gates):
            end = max(end, len(text.prompt_ids))  # A shorter prompt would open other gates.
        text = replace(text, carried=replace(text.carried, intervention=steering_alone))
        key = digest([text.salt, text.ids[:end]])
        if key not in self._starts:
            self._starts[key] = asyncio.create_task(self._read_again(text, end, uses_cache=False))
            if len(self._starts) > _KEPT_STARTS:
                del self._starts[next(iter(self._starts))]
        try:
            return await asyncio.shield(self._starts[key])
        except CallFailed:
            self._starts.pop(key, None)
            raise

    async def _read_again(self, text: _Text, end: int, uses_cache: bool) -> Record:
        """Run a text's first `end` tokens as a prompt, steered as they were, for their record."""
        from vllm.sampling_params import SamplingParams

        carried = self.keyed(replace(text.carried, prompt_length=len(text.prompt_ids)))
        parameters = SamplingParams(
            max_tokens=1,
            temperature=0,
            detokenize=False,
            extra_args=carried.to_wire(binary=True),
            skip_reading_prefix_cache=not uses_cache,
        )
        await self._call(text.ids[:end], text.salt, parameters)
        return await self._fetch(carried)

    async def _extend(
        self, written: _Written, request: Request, rendered: Rendered, length: int
    ) -> bool:
        """Generate until the reply has `length` tokens. Returns whether it ended by itself."""
        wanted, salt = length - len(written.ids), None
        if carried := _carried(request, rendered):
            carried, salt = self.keyed(carried), carried.intervention.cache_salt(rendered.ids)
        # One token more, which is dropped, costs less than a second call to read the last.
        parameters = self._parameters(request, carried, wanted + 1 if request.probes else wanted)

        def show(ids: Sequence[int]) -> None:
            if request.on_progress:
                request.on_progress(self._chat.decode(rendered, [*written.ids, *ids[:wanted]]))
            if request.on_tokens:
                request.on_tokens([*written.ids, *ids[:wanted]], [])

        output = await self._call(rendered.ids + written.ids, salt, parameters, show)
        ids = output.token_ids[:wanted]
        written.ids += ids
        if request.logprobs:
            steps = zip(output.logprobs[:wanted], ids, strict=True)
            written.logprobs += [step[token].logprob for step, token in steps]
        if carried and carried.readings_key:
            record = await self._fetch(carried)
            written.record.fill_from(record.cut(len(rendered.ids), len(written.ids)))
        return output.finish_reason == "stop" and len(output.token_ids) <= wanted

    async def _call(
        self,
        ids: list[int],
        salt: str | None,
        parameters: Any,
        show: Callable[[Sequence[int]], None] = lambda _: None,
    ) -> Any:
        """One request to vLLM. Returns its last output, and gives `show` the tokens on the way."""
        from vllm.exceptions import VLLMClientError
        from vllm.v1.engine.exceptions import EngineDeadError, EngineGenerateError

        prompt = {"type": "token", "prompt_token_ids": ids} | ({"cache_salt": salt} if salt else {})
        try:
            async for result in self._llm.generate(
                prompt, parameters, f"sotlab-{next(self._numbers)}"
            ):
                output = result.outputs[0]
                if not result.finished:
                    show(output.token_ids)
        except (EngineDeadError, EngineGenerateError, VLLMClientError) as error:
            # When its output handler dies, vLLM reports that as each waiting call's own failure.
            if isinstance(error, EngineDeadError) or self._llm.errored:
                message = f"The vLLM engine died. Its own log is above. {IF_OUT_OF_MEMORY}"
                raise EngineError(message) from error
            raise CallFailed(f"vLLM refused the call: {error.__cause__ or error}") from error
        if output.finish_reason not in ("stop", "length"):
            raise CallFailed(f"vLLM ended the call with {output.finish_reason!r}.")
        return output

    def _parameters(self, request: Request, carried: Carried | None, max_tokens: int) -> Any:
        from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

        sampling, kinds = request.sampling, RequestOutputKind
        schema = None if request.schema is None else json.dumps(spaced(request.schema))
        return SamplingParams(
            **sampling.for_vllm() | {"max_tokens": max_tokens},
            seed=request.seed,
            stop=list(request.stop),
            stop_token_ids=[] if sampling.ignore_eos else list(self._chat.eos_ids),
            logprobs=0 if request.logprobs else None,
            structured_outputs=StructuredOutputsParams(json=schema) if schema else None,
            extra_args=carried.to_wire(binary=True) if carried else None,
            # The reply is decoded once, at its end. Only stop strings need text on the way.
            detokenize=bool(request.stop),
            skip_special_tokens=False,
            spaces_between_special_tokens=False,
            output_kind=kinds.CUMULATIVE if request.on_progress else kinds.FINAL_ONLY,
            skip_clone=True,
        )


def _carried(request: Request, rendered: Rendered) -> Carried | None:
    if not request.intervention:
        return None
    return Carried(request.intervention, len(rendered.ids), rendered.in_reasoning)
