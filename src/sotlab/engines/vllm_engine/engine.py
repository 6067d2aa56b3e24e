"""vLLM in this process's event loop. It batches whatever is waiting."""

import asyncio
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sotlab.engines.calls import Reply, Request
from sotlab.engines.chat import Chat, Rendered
from sotlab.engines.files import ModelFiles
from sotlab.engines.steering import PROMPT_LENGTH_KEY, Steering
from sotlab.engines.thinking import FORCED_LOGPROB, binding_budget, second_part
from sotlab.engines.tokenizer import check_round_trip
from sotlab.engines.vllm_engine.arguments import check_layout, engine_arguments, import_vllm
from sotlab.errors import CallFailed, EngineError, UserError

_SHUTDOWN_SECONDS = 20
_DOSE_ROUNDING = 0.02
_IF_OUT_OF_MEMORY = (
    "If it ran out of memory, lower engine.max_context or engine.vllm.max_num_seqs, change "
    "engine.gpu_memory, or raise engine.tensor_parallel."
)


class VllmEngine:
    def __init__(self, files: ModelFiles, layers: Sequence[int]) -> None:
        vllm = import_vllm()
        from vllm.usage.usage_lib import UsageContext
        from vllm.v1.engine.async_llm import AsyncLLM

        chat = Chat(files)
        self._scratch = TemporaryDirectory(prefix="sotlab-")
        arguments = engine_arguments(files, chat, layers, Path(self._scratch.name))
        try:
            config = vllm.AsyncEngineArgs(**arguments).create_engine_config(UsageContext.LLM_CLASS)
            if layers:
                check_layout(config)
            self.llm = AsyncLLM.from_vllm_config(config, disable_log_stats=True)
        except (ValueError, RuntimeError) as error:
            kind = UserError if isinstance(error, ValueError) else EngineError
            advice = "" if kind is UserError else f" {_IF_OUT_OF_MEMORY}"
            raise kind(f"vLLM did not start {files.config.name}: {error}{advice}") from error
        try:
            self.client = VllmClient(self.llm, chat, layers)
        except BaseException:
            self.llm.shutdown(timeout=_SHUTDOWN_SECONDS)  # Nobody has this engine to close yet.
            raise
        self.width: int | None = self.client.width

    async def generate(self, request: Request) -> Reply:
        return await self.client.generate(request)

    async def close(self) -> None:
        # The weights and the cache live in child processes, and go with them.
        self.llm.shutdown(timeout=_SHUTDOWN_SECONDS)
        self._scratch.cleanup()
        del self.llm, self.client


@dataclass
class _Written:
    """A reply so far."""

    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


class VllmClient:
    """Turns requests into calls of a running `AsyncLLM`."""

    def __init__(self, llm: Any, chat: Chat, layers: Sequence[int]) -> None:
        self._llm, self._chat, self._layers = llm, chat, list(layers)
        check_round_trip(llm.get_tokenizer(), f"{llm.model_config.served_model_name} in vLLM")
        self._numbers = itertools.count()
        self._dose_check: asyncio.Task[None] | None = None
        self._is_float16 = str(llm.model_config.dtype) == "torch.float16"
        self.width: int = llm.model_config.get_hidden_size()

    def check(self, steering: Steering) -> None:
        """A request that the worker could not honour would stop the whole engine."""
        if steering.layer not in self._layers:
            raise UserError(
                f"vLLM started with hooks on layers {self._layers}, not {steering.layer}. "
                "Add it to engine.steer_layers, or to --layer for `sotlab serve`."
            )
        steering.check_fits(max(self._layers) + 1, self.width, float16=self._is_float16)

    async def generate(self, request: Request) -> Reply:
        """A reply with a thinking budget is made in two parts, which share their prefix cache."""
        request.sampling.check_vllm_takes_it()
        rendered = self._chat.render(request, self._llm.model_config.max_model_len)
        if request.steering:
            self.check(request.steering)
            self._dose_check = self._dose_check or asyncio.create_task(self._check_doses())
            await asyncio.shield(self._dose_check)
        written, most, budget = _Written(), request.sampling.max_tokens, binding_budget(request)
        closing = []
        stopped = await self._extend(written, request, rendered, budget or most)
        if budget and not stopped:
            closing = self._chat.closing_ids(request, rendered, written.ids)
            written.ids += closing
            written.logprobs += [FORCED_LOGPROB] * len(closing)
            await self._extend(written, second_part(request), rendered, most)
        logprobs = written.logprobs if request.logprobs else None
        return self._chat.reply(request, rendered, written.ids, logprobs, "vllm", bool(closing))

    async def _check_doses(self) -> None:
        for report in await self._llm.collective_rpc("steering_report"):
            for layer, dose in zip(self._layers, report["doses"], strict=True):
                if not abs(dose - 1) <= _DOSE_ROUNDING:
                    raise EngineError(
                        f"Steering at layer {layer} arrives at {dose:.2f} times its dose, so no "
                        "steered call will be made. engine.vllm.cpu_offload_gb can cause this."
                    )

    async def _extend(
        self, written: _Written, request: Request, rendered: Rendered, length: int
    ) -> bool:
        """Generate until the reply has `length` tokens. Returns whether it ended by itself."""
        from vllm.exceptions import VLLMClientError
        from vllm.v1.engine.exceptions import EngineDeadError, EngineGenerateError

        prompt = {"type": "token", "prompt_token_ids": rendered.ids + written.ids}
        if request.steering:
            prompt["cache_salt"] = request.steering.cache_salt(rendered.ids)
        parameters = self._parameters(request, rendered, length - len(written.ids))
        try:
            async for result in self._llm.generate(
                prompt, parameters, f"sotlab-{next(self._numbers)}"
            ):
                output = result.outputs[0]
                if request.on_progress and not result.finished:
                    so_far = [*written.ids, *output.token_ids]
                    request.on_progress(self._chat.decode(rendered, so_far))
        except (EngineDeadError, EngineGenerateError, VLLMClientError) as error:
            # When its output handler dies, vLLM reports that as each waiting call's own failure.
            if isinstance(error, EngineDeadError) or self._llm.errored:
                message = f"The vLLM engine died. Its own log is above. {_IF_OUT_OF_MEMORY}"
                raise EngineError(message) from error
            raise CallFailed(f"vLLM refused the call: {error.__cause__ or error}") from error
        if output.finish_reason not in ("stop", "length"):
            raise CallFailed(f"vLLM ended the call with {output.finish_reason!r}.")
        written.ids += output.token_ids
        if request.logprobs:
            steps = zip(output.logprobs, output.token_ids, strict=True)
            written.logprobs += [step[token].logprob for step, token in steps]
        return output.finish_reason == "stop"

    def _parameters(self, request: Request, rendered: Rendered, max_tokens: int) -> Any:
        from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

        sampling, steering, kinds = request.sampling, request.steering, RequestOutputKind
        schema = None if request.schema is None else json.dumps(request.schema)
        return SamplingParams(
            **sampling.for_vllm() | {"max_tokens": max_tokens},
            seed=request.seed,
            stop=list(request.stop),
            stop_token_ids=[] if sampling.ignore_eos else list(self._chat.eos_ids),
            logprobs=0 if request.logprobs else None,
            structured_outputs=StructuredOutputsParams(json=schema) if schema else None,
            extra_args=steering and steering.to_wire() | {PROMPT_LENGTH_KEY: len(rendered.ids)},
            # The reply is decoded once, at its end. Only stop strings need text on the way.
            detokenize=bool(request.stop),
            skip_special_tokens=False,
            spaces_between_special_tokens=False,
            output_kind=kinds.CUMULATIVE if request.on_progress else kinds.FINAL_ONLY,
            skip_clone=True,
        )
