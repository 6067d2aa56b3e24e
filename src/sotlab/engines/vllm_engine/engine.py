"""vLLM in this process's event loop. It batches whatever is waiting."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sotlab.engines.calls import Reply, Request
from sotlab.engines.chat import Chat, Rendered
from sotlab.engines.files import ModelFiles
from sotlab.engines.steering import Steering
from sotlab.engines.tokenizer import check_round_trip
from sotlab.engines.vllm_engine.arguments import check_layout, engine_arguments, import_vllm
from sotlab.errors import CallFailed, EngineError, UserError

_SHUTDOWN_SECONDS = 20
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


class VllmClient:
    """Turns requests into calls of a running `AsyncLLM`."""

    def __init__(self, llm: Any, chat: Chat, layers: Sequence[int]) -> None:
        self._llm, self._chat, self._layers = llm, chat, list(layers)
        check_round_trip(llm.get_tokenizer(), f"{llm.model_config.served_model_name} in vLLM")
        self._numbers = itertools.count()
        self.width: int = llm.model_config.get_hidden_size()

    def check(self, steering: Steering) -> None:
        """A request that the worker could not honour would stop the whole engine."""
        if steering.layer not in self._layers:
            raise UserError(
                f"vLLM started with hooks on layers {self._layers}, not {steering.layer}. "
                "Add it to engine.steer_layers, or to --layer for `sotlab serve`."
            )
        steering.check_fits(max(self._layers) + 1, self.width)

    async def generate(self, request: Request) -> Reply:
        from vllm.exceptions import VLLMClientError
        from vllm.v1.engine.exceptions import EngineDeadError, EngineGenerateError

        rendered = self._chat.render(request, self._llm.model_config.max_model_len)
        prompt = {"type": "token", "prompt_token_ids": rendered.ids}
        if request.steering:
            self.check(request.steering)
            prompt["cache_salt"] = request.steering.cache_salt(rendered.ids)
        name = f"sotlab-{next(self._numbers)}"
        try:
            async for result in self._llm.generate(prompt, self._parameters(request), name):
                output = result.outputs[0]
                if request.on_progress and not result.finished:
                    request.on_progress(self._chat.decode(rendered, output.token_ids))
        except (EngineDeadError, EngineGenerateError, VLLMClientError) as error:
            # When its output handler dies, vLLM reports that as each waiting call's own failure.
            if isinstance(error, EngineDeadError) or self._llm.errored:
                message = f"The vLLM engine died. Its own log is above. {_IF_OUT_OF_MEMORY}"
                raise EngineError(message) from error
            raise CallFailed(f"vLLM refused the call: {error.__cause__ or error}") from error
        return self._reply(request, rendered, output)

    def _parameters(self, request: Request) -> Any:
        from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

        sampling, kinds = request.sampling, RequestOutputKind
        schema = None if request.schema is None else json.dumps(request.schema)
        return SamplingParams(
            **sampling.model_dump(exclude_none=True),
            seed=request.seed,
            stop=list(request.stop),
            stop_token_ids=[] if sampling.ignore_eos else list(self._chat.eos_ids),
            logprobs=0 if request.logprobs else None,
            structured_outputs=StructuredOutputsParams(json=schema) if schema else None,
            extra_args=request.steering and request.steering.to_wire(),
            # The reply is decoded once, at its end. Only stop strings need text on the way.
            detokenize=bool(request.stop),
            skip_special_tokens=False,
            spaces_between_special_tokens=False,
            output_kind=kinds.CUMULATIVE if request.on_progress else kinds.FINAL_ONLY,
            skip_clone=True,
        )

    def _reply(self, request: Request, rendered: Rendered, output: Any) -> Reply:
        if output.finish_reason not in ("stop", "length"):
            raise CallFailed(f"vLLM ended the call with {output.finish_reason!r}.")
        ids, logprobs = list(output.token_ids), None
        if request.logprobs:
            logprobs = [
                step[token].logprob for step, token in zip(output.logprobs, ids, strict=True)
            ]
        return self._chat.reply(request, rendered, ids, logprobs, "vllm")
