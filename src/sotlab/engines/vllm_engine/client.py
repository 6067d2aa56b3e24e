"""Turns requests into calls of a running `AsyncLLM`, and gathers their probes' readings."""

import asyncio
import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sotlab.engines.calls import Reply, Request
from sotlab.engines.chat import Chat, Rendered
from sotlab.engines.interventions.intervention import Intervention, as_readings
from sotlab.engines.interventions.wire import Carried
from sotlab.engines.thinking import FORCED_LOGPROB, binding_budget, second_part
from sotlab.engines.tokenizer import check_round_trip
from sotlab.engines.vllm_engine.readings import ReadingFetcher, Readings
from sotlab.engines.vllm_engine.survey import obstacle
from sotlab.errors import CallFailed, EngineError, UserError

IF_OUT_OF_MEMORY = (
    "If it ran out of memory, lower engine.max_context or engine.vllm.max_num_seqs, change "
    "engine.gpu_memory, or raise engine.tensor_parallel."
)


@dataclass
class _Written:
    """A reply so far."""

    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    readings: Readings = field(default_factory=dict)


class VllmClient:
    def __init__(self, llm: Any, chat: Chat, layers: Sequence[int]) -> None:
        self._llm, self._chat, self._layers = llm, chat, list(layers)
        check_round_trip(llm.get_tokenizer(), f"{llm.model_config.served_model_name} in vLLM")
        self._numbers, self._fetcher = itertools.count(), ReadingFetcher(llm)
        self._survey: asyncio.Task[Any] | None = None
        self._obstacle: str | None = None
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
        """A request that the worker could not honour would stop the whole engine."""
        for layer in (layer for layer in intervention.layers if layer not in self._layers):
            raise UserError(
                f"vLLM started with hooks on layers {self._layers}, not {layer}. "
                "Add it to engine.steer_layers, or to --layer for `sotlab serve`."
            )
        if self._obstacle:
            raise UserError(f"This model cannot be steered or probed on vLLM. {self._obstacle}")
        if intervention.probes and self._llm.vllm_config.parallel_config.data_parallel_size > 1:
            raise UserError("Probes do not support data parallelism. Turn it off in engine.vllm.")
        shape = max(self._layers) + 1, self.width, self._chat.vocab_size
        intervention.check_fits(*shape, float16=self.is_float16)

    def keyed(self, carried: Carried) -> Carried:
        """With a new key for its readings, if it has probes."""
        key = f"readings-{next(self._numbers)}" if carried.intervention.probes else None
        return replace(carried, readings_key=key)

    async def generate(self, request: Request) -> Reply:
        """A reply with a thinking budget is made in two parts, which share their prefix cache."""
        request.sampling.check_vllm_takes_it()
        # The last token is read by generating one more.
        context = self._llm.model_config.max_model_len - bool(request.probes)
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
        logprobs = written.logprobs if request.logprobs else None
        reply = self._chat.reply(request, rendered, written.ids, logprobs, "vllm", bool(closing))
        if request.probes and (carried := _carried(request, rendered)):
            salt = carried.intervention.cache_salt(rendered.ids)
            whole = await self._completed(
                written.readings, carried, salt, rendered.ids, written.ids
            )
            reply = replace(reply, readings=whole)
        return reply

    async def account(
        self, carried: Carried, salt: str | None, prompt_ids: list[int], reply_ids: list[int]
    ) -> dict[str, Any]:
        """The steered spans and the readings of a reply that vLLM's own server made."""
        own, length = carried.intervention, carried.prompt_length or len(prompt_ids)
        prompt_ids, reply_ids = prompt_ids[:length], prompt_ids[length:] + reply_ids
        found: dict[str, Any] = {}
        if own.steerings:
            found["steered_spans"] = own.steered_spans(
                self._chat.marks, prompt_ids, reply_ids, carried.in_reasoning
            )
        if own.probes:
            known = await self._fetch(carried)
            found["readings"] = await self._completed(known, carried, salt, prompt_ids, reply_ids)
        return found

    async def _fetch(self, carried: Carried | None) -> Readings:
        if not carried or not carried.readings_key:
            return {}
        return await self._fetcher.fetch(carried.readings_key, len(carried.intervention.probes))

    async def _completed(
        self,
        known: Readings,
        carried: Carried,
        salt: str | None,
        prompt_ids: list[int],
        reply_ids: list[int],
    ) -> list[list[float]]:
        """Reads what never ran: the token that ended the reply, and any from the prefix cache."""
        from vllm.sampling_params import SamplingParams

        if missing := [place for place in range(len(reply_ids)) if place not in known]:
            again = self.keyed(replace(carried, prompt_length=len(prompt_ids)))
            parameters = SamplingParams(
                max_tokens=1,
                temperature=0,
                detokenize=False,
                extra_args=again.to_wire(binary=True),
                skip_reading_prefix_cache=missing != [len(reply_ids) - 1],
            )
            await self._call(prompt_ids + reply_ids, salt, parameters)
            known = await self._fetch(again) | known
        if not known.keys() >= set(range(len(reply_ids))):
            raise CallFailed("vLLM's worker did not keep the probes' readings.")
        return as_readings([known[place] for place in range(len(reply_ids))])

    async def _extend(
        self, written: _Written, request: Request, rendered: Rendered, length: int
    ) -> bool:
        """Generate until the reply has `length` tokens. Returns whether it ended by itself."""
        carried, wanted = _carried(request, rendered), length - len(written.ids)
        carried = carried and self.keyed(carried)
        # One token more, which is dropped, costs less than a second call to read the last.
        parameters = self._parameters(request, carried, wanted + bool(request.probes))

        def show(ids: Sequence[int]) -> None:
            if request.on_progress:
                request.on_progress(self._chat.decode(rendered, [*written.ids, *ids[:wanted]]))

        salt = carried.intervention.cache_salt(rendered.ids) if carried else None
        output = await self._call(rendered.ids + written.ids, salt, parameters, show)
        ids = output.token_ids[:wanted]
        written.ids += ids
        if request.logprobs:
            steps = zip(output.logprobs[:wanted], ids, strict=True)
            written.logprobs += [step[token].logprob for step, token in steps]
        found = await self._fetch(carried)
        written.readings |= {n: own for n, own in found.items() if n < len(written.ids)}
        return output.finish_reason == "stop" and len(output.token_ids) <= wanted

    async def _call(
        self,
        ids: list[int],
        salt: str | None,
        parameters: Any,
        show: Callable[[Sequence[int]], None] = lambda _: None,
    ) -> Any:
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
        schema = None if request.schema is None else json.dumps(request.schema)
        return SamplingParams(
            **sampling.for_vllm() | {"max_tokens": max_tokens},
            seed=request.seed,
            stop=list(request.stop),
            stop_token_ids=[] if sampling.ignore_eos else list(self._chat.eos_ids),
            logprobs=0 if request.logprobs else None,
            structured_outputs=StructuredOutputsParams(json=schema) if schema else None,
            extra_args=carried and carried.to_wire(binary=True),
            # The reply is decoded once, at its end. Only stop strings need text on the way.
            detokenize=bool(request.stop),
            skip_special_tokens=False,
            spaces_between_special_tokens=False,
            output_kind=kinds.CUMULATIVE if request.on_progress else kinds.FINAL_ONLY,
            skip_clone=True,
        )


def _carried(request: Request, rendered: Rendered) -> Carried | None:
    own = request.intervention
    return Carried(own, len(rendered.ids), rendered.in_reasoning) if own else None
