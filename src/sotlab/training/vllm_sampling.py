"""Rollouts on vLLM. TRL starts or joins it and sends it the weights, and the lab's client calls it.

Both samplers stand where the client expects an `AsyncLLM`.
"""

import asyncio
import shutil
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch

from sotlab.engines.calls import Reply, Request
from sotlab.engines.chat import Chat
from sotlab.engines.startup_check import check_steering
from sotlab.engines.vllm_engine.arguments import hook_arguments, timed_start
from sotlab.engines.vllm_engine.client import VllmClient
from sotlab.errors import EngineError
from sotlab.runs.concurrency import on_lasting_loop
from sotlab.training import bans
from sotlab.training.encoding import Encoding
from sotlab.training.jobs import RlJob
from sotlab.training.sampling import Result
from sotlab.training.trainers import in_bfloat16

_MOST_REQUESTS = 1024  # In flight to a server.
_SENT_TO_A_SERVER = ("seed", "stop", "stop_token_ids", "ignore_eos", "logit_bias")


class _VllmSampler:
    """What the colocated engine and the server share."""

    def __init__(self, job: RlJob, generation: Any) -> None:
        self._job, self._generation = job, generation
        self._client: VllmClient | None = None
        self._loaded_step: int | None = None
        self._is_rollout = False

    async def generate(self, request: Request) -> Reply:
        assert self._client
        return await self._client.generate(request)

    async def close(self) -> None:
        """vLLM ends with the process."""

    def _take_weights(self, step: int) -> None:
        # Where only vectors learn, they travel with each request.
        if step != self._loaded_step and not self._job.rl.vectors:
            with _unpacked_weights():
                self._generation.sync_weights()
        self._loaded_step = step

    def _apply_ban(self, parameters: Any) -> None:
        if self._is_rollout and self._job.banned:
            parameters.logit_bias = bans.logit_bias(self._job.banned)


class ColocatedSampler(_VllmSampler):
    """vLLM in the trainer's process. A turn joins the running batch as soon as it is asked for.

    The engine is stepped on the trainer's thread, which holds its device and streams. Protocols
    run meanwhile on the event loop's thread, and leave their orders in a queue.
    """

    def __init__(self, job: RlJob, generation: Any, chat: Chat, layers: Sequence[int]) -> None:
        super().__init__(job, generation)
        self._engine = engine = generation.llm.llm_engine
        self._orders: SimpleQueue[Callable[[], Any]] = SimpleQueue()
        self._results: dict[str, Future[Any]] = {}
        llm = SimpleNamespace(
            generate=self._generate,
            collective_rpc=self._collective_rpc,
            errored=False,
            model_config=engine.model_config,
            vllm_config=engine.vllm_config,
            get_tokenizer=engine.get_tokenizer,
        )
        self._client = client = VllmClient(llm, chat, layers)
        for layer in layers:
            self._serve(check_steering(client.generate, layer, client.width, client.is_float16))

    def run(self, work: Coroutine[Any, Any, Result], step: int, is_rollout: bool) -> Result:
        self._take_weights(step)
        self._is_rollout = is_rollout
        return self._serve(work)

    def _serve(self, work: Coroutine[Any, Any, Result]) -> Result:
        with ThreadPoolExecutor(1) as waiter:
            done = waiter.submit(on_lasting_loop, work)
            done.add_done_callback(lambda _: self._orders.put(lambda: None))  # Wakes the loop.
            try:
                while not (done.done() and self._orders.empty()):
                    self._advance()
            except BaseException:
                self._fail_calls(until=done)
                raise
        return done.result()

    def _advance(self) -> None:
        """Carry out the waiting orders and take one step. An idle engine waits for an order."""
        if not self._engine.has_unfinished_requests():
            self._orders.get()()
        while not self._orders.empty():
            self._orders.get()()
        if self._engine.has_unfinished_requests():
            for output in self._engine.step():
                if output.finished:
                    self._results.pop(output.request_id).set_result(output)

    def _fail_calls(self, until: Future[Any]) -> None:
        """The engine has raised an error, so no call that waits for it would ever end."""
        while not until.done():
            while self._results:
                self._results.popitem()[1].set_exception(EngineError("The vLLM engine died."))
            self._orders.get()()

    async def _generate(self, prompt: Any, parameters: Any, name: str) -> AsyncIterator[Any]:
        self._apply_ban(parameters)
        result: Future[Any] = Future()
        result.set_running_or_notify_cancel()  # So that only the engine's thread settles it.

        def add() -> None:
            try:
                self._engine.add_request(name, prompt, parameters)
            except Exception as error:
                result.set_exception(error)
            else:
                self._results[name] = result

        def abort() -> None:
            if self._results.pop(name, None):
                self._engine.abort_request([name])

        self._orders.put(add)
        try:
            output = await asyncio.wrap_future(result)
        except asyncio.CancelledError:
            self._orders.put(abort)
            raise
        yield output

    async def _collective_rpc(self, method: str, args: tuple[Any, ...] = ()) -> Any:
        result: Future[Any] = Future()
        result.set_running_or_notify_cancel()

        def call() -> None:
            try:
                result.set_result(self._engine.collective_rpc(method, args=args))
            except Exception as error:
                result.set_exception(EngineError(f"vLLM's worker failed: {error!r}"))

        self._orders.put(call)
        return await asyncio.wrap_future(result)


class ServerSampler(_VllmSampler):
    """A rollout server, through TRL's client, which only the main process has."""

    def __init__(self, job: RlJob, generation: Any, chat: Chat, context: int) -> None:
        super().__init__(job, generation)
        self._threads = ThreadPoolExecutor(_MOST_REQUESTS, "sotlab-rollouts")
        if server := getattr(generation, "vllm_client", None):
            server.session.get_adapter(server.base_url).init_poolmanager(1, _MOST_REQUESTS)
        # The server is never asked to steer, so its type and width play no part.
        config = SimpleNamespace(
            served_model_name=job.model.name, max_model_len=context, dtype=None, get_hidden_size=int
        )
        llm = SimpleNamespace(
            generate=self._generate,
            errored=False,
            model_config=config,
            get_tokenizer=lambda: chat.tokenizer,
        )
        self._client = VllmClient(llm, chat, [])

    def run(self, work: Coroutine[Any, Any, Result], step: int, is_rollout: bool) -> Result:
        self._take_weights(step)
        self._is_rollout = is_rollout
        return on_lasting_loop(work)

    async def _generate(self, prompt: Any, parameters: Any, _name: str) -> AsyncIterator[Any]:
        self._apply_ban(parameters)
        call = partial(
            self._generation.vllm_client.generate,
            [prompt["prompt_token_ids"]],
            temperature=parameters.temperature,
            top_p=parameters.top_p,
            top_k=parameters.top_k,
            min_p=parameters.min_p,
            repetition_penalty=parameters.repetition_penalty,
            max_tokens=parameters.max_tokens,
            generation_kwargs={name: getattr(parameters, name) for name in _SENT_TO_A_SERVER}
            | {"skip_special_tokens": False},
        )
        try:
            response = await asyncio.get_running_loop().run_in_executor(self._threads, call)
        except Exception as error:  # TRL's client has retried, and raises no class of its own.
            raise EngineError(f"The rollout server failed: {error}") from None
        (ids,), (logprobs,) = response["completion_ids"], response["logprobs"]
        has_stopped = len(ids) < parameters.max_tokens or ids[-1] in parameters.stop_token_ids
        output = SimpleNamespace(
            token_ids=ids,
            logprobs=[
                {token: SimpleNamespace(logprob=torch.nan if top[0] is None else top[0])}
                for token, top in zip(ids, logprobs, strict=True)
            ],
            finish_reason="stop" if has_stopped else "length",
        )
        yield SimpleNamespace(outputs=[output], finished=True)


@contextmanager
def colocating(job: RlJob, encoding: Encoding, layers: Sequence[int]) -> Iterator[None]:
    """Within it, the engine that TRL starts has the lab's settings. TRL cannot pass them on."""
    from trl.generation import vllm_generation

    options: dict[str, Any] = {"enforce_eager": job.hardware.eager, "generation_config": "vllm"}
    if not torch.cuda.is_available():
        options |= {"dtype": "float32", "kv_cache_memory_bytes": 2**30}
    elif in_bfloat16():
        options["dtype"] = "bfloat16"
    if size := job.model.engine.vllm.get("kv_cache_memory_bytes"):
        options["kv_cache_memory_bytes"] = size  # Profiling fails on a GPU that others share.
    if layers:
        options |= hook_arguments(encoding.files, layers)
    with TemporaryDirectory(prefix="sotlab-") as scratch:
        encoding.chat.tokenizer.save_pretrained(scratch)  # vLLM's own loading can go wrong.
        shutil.copy(encoding.files.folder / "config.json", scratch)
        start = timed_start(job.name)(partial(vllm_generation.LLM, **options, tokenizer=scratch))
        with _unpacked_weights(), patch.object(vllm_generation, "LLM", start):
            yield


@contextmanager
def _unpacked_weights() -> Iterator[None]:
    """CPU vLLM would copy each weight that it loads into a packed form, which no update reaches."""
    if torch.cuda.is_available():
        yield
        return
    from vllm.model_executor.layers import utils

    with patch.object(utils, "dispatch_cpu_unquantized_gemm", _leave_unpacked):
        yield


def _leave_unpacked(layer: Any, remove_weight: bool) -> None:
    layer.cpu_linear = torch.nn.functional.linear
