"""Gathers waiting requests into batches of similar length, and decodes them on one thread."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from sotlab.engines.calls import Reply, Request
from sotlab.engines.chat import Chat, Rendered
from sotlab.engines.files import ModelFiles
from sotlab.engines.interventions.gates import Gatekeeper
from sotlab.engines.interventions.intervention import as_readings
from sotlab.engines.layers import decoder_layers
from sotlab.engines.thinking import binding_budget
from sotlab.engines.transformers_engine.attention import use_grouped_decoding
from sotlab.engines.transformers_engine.decoding import BatchRow, decode
from sotlab.engines.transformers_engine.loading import (
    free_memory,
    load_for_inference,
    release_helper_threads,
    trim_heap,
)
from sotlab.engines.transformers_engine.prefixes import Prefixes
from sotlab.engines.transformers_engine.sampler import Sampler
from sotlab.errors import CallFailed, EngineError, UserError, is_out_of_memory

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.01
_BATCH_TOKENS = 32_768  # Prompt and reply tokens in one batch.
_CPU_CACHE_BYTES = 3 * 2**30
_PADDING_SHARE, _PADDING_TOKENS = 0.5, 64  # Past both, padding costs more than another batch.
_STEP_TOKENS = 16  # Reading so many tokens of prompts takes less time than one decoding step.
_USUAL_STEPS = 128  # A reply may end long before its max_tokens.


@dataclass(frozen=True, eq=False)
class _Job:
    """One request, from when it waits until its reply is handed over."""

    request: Request
    rendered: Rendered
    sampler: Sampler
    result: asyncio.Future[Reply]
    readings: list[list[float]] = field(default_factory=list, init=False)
    steered: list[bool] = field(default_factory=list, init=False)
    finished: list[Reply] = field(default_factory=list, init=False)
    """The reply, while it waits for the readings at its last token."""


class TransformersEngine:
    """Generates with transformers, in this process."""

    def __init__(self, files: ModelFiles, model: Any = None) -> None:
        """`model` is one that is loaded already, in place of the weights in `files`."""
        self._chat = Chat(files)
        self.use(load_for_inference(files) if model is None else model)
        self._batch_size = files.config.engine.batch_size
        self._context = files.config.engine.max_context or files.shape("max_position_embeddings")
        self.width: int | None = self._model.config.get_text_config().hidden_size
        self.is_float16: bool = self._model.dtype == torch.float16
        self._batch_tokens = _batch_tokens(self._model)
        self._waiting: list[_Job] = []
        self._running: list[_Job] = []
        self._thread = ThreadPoolExecutor(1, "sotlab-transformers")
        self._pump: asyncio.Task[None] | None = None  # It runs batches while any request waits.

    def use(self, model: Any) -> None:
        """Go on with other weights of the same shape, or free them. No call may be running."""
        self._model, self._prefixes = model, Prefixes()  # What other weights read is stale.
        if model is not None:
            use_grouped_decoding(model)

    async def generate(self, request: Request) -> Reply:
        if request.intervention:
            shape = len(decoder_layers(self._model)), self.width or 0, self._chat.vocab_size
            request.intervention.check_fits(*shape, float16=self.is_float16)
        rendered = self._chat.render(request, self._context)
        sampler = self._sampler(request, rendered)
        job = _Job(request, rendered, sampler, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._run_batches())
        return await job.result

    async def close(self) -> None:
        for job in self._waiting + self._running:
            job.result.cancel()
        if self._pump:
            await asyncio.wait([self._pump])
        self._thread.shutdown()
        self.use(None)
        free_memory()

    @cached_property
    def _grammar_tokenizer(self) -> Any:
        from llguidance.hf import from_tokenizer

        size = max(self._model.config.get_text_config().vocab_size, len(self._chat.tokenizer))
        return from_tokenizer(self._chat.tokenizer, size, self._chat.eos_ids)

    async def _run_batches(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await asyncio.sleep(_GATHER_SECONDS)  # Calls that were begun together arrive meanwhile.
            self._running = self._take_batch()
            if not self._running:
                return
            rows = [self._row(loop, job) for job in self._running]
            release_helper_threads()
            try:
                await loop.run_in_executor(self._thread, self._decode, rows)
            except Exception as cause:
                self._recover(cause)
            else:
                continue
            free_memory()  # Only now has the traceback let go of the batch.

    def _row(self, loop: asyncio.AbstractEventLoop, job: _Job) -> BatchRow:
        request, advance = job.request, partial(self._advance, loop, job)
        gates = request.intervention.gates if request.intervention else []
        keeper = Gatekeeper(gates, self._chat.marks, job.rendered.ids, job.rendered.in_reasoning)
        return BatchRow(
            prompt_ids=job.rendered.ids,
            intervention=request.intervention,
            gatekeeper=keeper,
            readings=job.readings,
            steered=job.steered,
            advance=advance,
            max_tokens=request.sampling.max_tokens,
            is_abandoned=job.result.done,
        )

    def _decode(self, rows: list[BatchRow]) -> None:
        decode(self._model, rows, self._prefixes)
        release_helper_threads()
        trim_heap()

    def _recover(self, cause: Exception) -> None:
        """Fail a batch, or, out of memory, start it again in halves.

        Its seeds give the same replies.
        """
        size = len(self._running)
        if is_out_of_memory(cause) and (size > 1 or self._prefixes.is_keeping):
            self._batch_size = max(1, size // 2)
            self._prefixes.give_up()
            log.warning("Out of memory on a batch of %d. Going on with %d.", size, self._batch_size)
            again = (
                replace(job, sampler=self._sampler(job.request, job.rendered))
                for job in self._running
            )
            self._waiting[:0] = again
            return
        error = EngineError(
            "Out of memory on a single prompt, so no engine.batch_size can help. Lower max_tokens, "
            "set dtype to int8 on a CPU or bfloat16 on a GPU, or ask for more memory."
            if is_out_of_memory(cause)
            else f"transformers failed on a batch of {size}: {cause}."
        )
        error.__cause__ = cause
        for job in self._running:
            _settle(job, error)

    def _sampler(self, request: Request, rendered: Rendered) -> Sampler:
        grammar_tokenizer = None if request.schema is None else self._grammar_tokenizer
        return Sampler(request, rendered.ids, grammar_tokenizer)

    def _take_batch(self) -> list[_Job]:
        """Take the oldest request, so that none starves, and those nearest to it in length."""
        unfinished = [job for job in self._waiting if not job.result.done()]
        waiting = [job for job in unfinished if job.request.goes_first] or unfinished
        batch: list[_Job] = []
        prompt = reply = 0  # The longest of each, to which the whole batch is padded.
        real = 0  # The prompts' tokens, without padding.
        shortest = len(waiting[0].rendered.ids) if waiting else 0
        for job in sorted(
            waiting, key=lambda job: abs(len(job.rendered.ids) - len(waiting[0].rendered.ids))
        ):
            prompt = max(prompt, len(job.rendered.ids))
            reply = max(reply, job.request.sampling.max_tokens)
            shortest = min(shortest, len(job.rendered.ids))
            too_large = (prompt + reply) * (len(batch) + 1) > self._batch_tokens
            real += len(job.rendered.ids)
            # A row that is left out pays for decoding steps of its own, which padding may beat.
            is_cheap = prompt * (len(batch) + 1) - real <= _STEP_TOKENS * min(reply, _USUAL_STEPS)
            is_far = prompt - shortest > max(_PADDING_SHARE * shortest, _PADDING_TOKENS)
            uneven = is_far and not is_cheap
            if batch and (too_large or uneven or len(batch) == self._batch_size):
                break
            batch.append(job)
        taken = set(batch)
        self._waiting = [job for job in unfinished if job not in taken]
        return batch

    def _advance(self, loop: asyncio.AbstractEventLoop, job: _Job, logits: Tensor) -> int | None:
        """Sample a job's next token, or return None if it needs no further step.

        It runs on the decoding thread. A reply is handed over at once, not when its batch ends.
        """
        request, sampler, ids = job.request, job.sampler, job.sampler.ids
        if job.result.done():  # Its caller has given up.
            return None
        try:
            if job.finished:  # Its last token has now been fed back and read.
                reply = replace(job.finished[0], readings=as_readings(job.readings))
                loop.call_soon_threadsafe(_settle, job, reply)
                return None
            if request.on_reading and job.readings:
                loop.call_soon_threadsafe(request.on_reading, job.readings[-1])
            if len(ids) == binding_budget(request):
                sampler.force(self._chat.closing_ids(request, job.rendered, ids))
            sampler.step(logits)
        except (CallFailed, UserError) as error:
            loop.call_soon_threadsafe(_settle, job, error)
            return None
        done = self._chat.ended(request, ids) or len(ids) == request.sampling.max_tokens
        if not done and (request.stop or request.on_progress):
            text = self._chat.decode(job.rendered, ids)
            done = any(stop in text for stop in request.stop)
            if request.on_progress and not done:
                loop.call_soon_threadsafe(request.on_progress, text)
            if request.on_tokens and not done:
                in_reply = job.steered[len(job.rendered.ids) :]
                loop.call_soon_threadsafe(request.on_tokens, list(ids), in_reply)
        if not done:
            return ids[-1]
        reply = self._chat.reply(
            request,
            job.rendered,
            ids,
            sampler.logprobs,
            "transformers",
            sampler.is_forced,
            job.steered,
        )
        if request.probes:
            job.finished.append(reply)
            return ids[-1]
        loop.call_soon_threadsafe(_settle, job, reply)
        return None


def _batch_tokens(model: Any) -> int:
    """The most tokens in a batch. On a CPU, that is fewer for a model whose cache is large."""
    shape = model.config.get_text_config()
    heads = shape.num_attention_heads
    size = getattr(shape, "head_dim", None) or shape.hidden_size / heads
    width = size * (getattr(shape, "num_key_value_heads", None) or heads)
    # A key and a value at each layer.
    per_token = 2 * shape.num_hidden_layers * width * model.dtype.itemsize
    fitting = int(_CPU_CACHE_BYTES / per_token) if model.device.type == "cpu" else _BATCH_TOKENS
    return min(_BATCH_TOKENS, fitting)


def _settle(job: _Job, outcome: Reply | Exception) -> None:
    """Hand a reply or an error to the job's caller, unless it has given up."""
    if job.result.done():
        return
    if isinstance(outcome, Reply):
        job.result.set_result(outcome)
    else:
        job.result.set_exception(outcome)
