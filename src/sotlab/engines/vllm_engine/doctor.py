"""Steering on real vLLM, held against a transformers hook in the situations that break it."""

import logging
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch

from sotlab.engines.calls import Reply, Request
from sotlab.engines.chat import Chat
from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.files import ModelFiles, locate
from sotlab.engines.reference import reference_logprobs
from sotlab.engines.startup_check import check_steering
from sotlab.engines.steering import Steering
from sotlab.engines.transformers_engine.loading import free_memory, load_model
from sotlab.engines.vllm_engine.arguments import import_vllm
from sotlab.engines.vllm_engine.engine import VllmEngine
from sotlab.errors import EngineError, UserError
from sotlab.runs.concurrency import together

log = logging.getLogger(__name__)

# Small on purpose, so that prompts are chunked, requests preempted and slots reused.
_SLOTS, _CHUNK, _CONTEXT = 8, 96, 512
_CRAMPED = {
    "max_num_seqs": _SLOTS,
    "max_num_batched_tokens": _CHUNK,
    "block_size": 32,
    "num_gpu_blocks_override": 18,
    # Left to itself, vLLM would capture no size at which a step mixes prompts and replies.
    "cudagraph_capture_sizes": [1, 2, 4, 8, 16, 32, 64, _CHUNK],
}
_TEXT = "The cook counted seven pears, then nine plums, and wondered what the two baskets weighed. "
_TOLERANCE = {"float32": 0.005, "half": 0.08}
_QUANTISED = {"quantization", "kv_cache_dtype"}
_UNHOOKED = 8  # Replies that show how far quantisation alone is from the reference.
_MARGIN = 3  # The fault that a check looks for must stand this far above the gap that it sees.


@dataclass(frozen=True)
class Check:
    name: str
    verdict: Literal["passed", "FAILED", "skipped"]
    detail: str


@dataclass(frozen=True)
class Examination:
    setting: str
    checks: list[Check]


@dataclass(frozen=True)
class _Trial:
    request: Request
    reply: Reply
    fault: Steering | None
    """What the reply would follow if the engine had the fault that is being looked for."""


async def examine(config: ModelConfig) -> Examination:
    if unmatched := sorted(config.variant.keys() - _QUANTISED):
        raise UserError(
            f"With variant.{unmatched[0]}, transformers cannot run the same model as vLLM, so "
            "there is nothing to compare with. Leave it out for the doctor."
        )
    import_vllm()
    settings = {"max_context": _CONTEXT, "vllm": config.engine.vllm | _CRAMPED}
    files = locate(config.model_copy(update={"engine": config.engine.model_copy(update=settings)}))
    chat, depth = Chat(files), files.shape("num_hidden_layers")
    layers = sorted({depth // 4, depth // 2})
    streams = _streams(files, chat, layers)
    free_memory()
    unhooked = []
    if config.variant or not config.engine.eager:
        log.info("Starting vLLM without steering, which warms the compile cache")
        engine = VllmEngine(files, [])
        try:
            unhooked = await _Scenarios(engine, chat, streams).plain() if config.variant else []
        finally:
            await engine.close()
    log.info("Starting vLLM with steering")
    engine = VllmEngine(files, layers)
    try:
        trials = await _Scenarios(engine, chat, streams).run()
        report = (await engine.llm.collective_rpc("steering_report"))[0]
        dtype = str(engine.llm.model_config.dtype).removeprefix("torch.")
    finally:
        await engine.close()
    reloaded = [await _check_reloaded(files, layers)] if report["compiled"] else []
    log.info("Comparing with transformers")
    model, tolerance = load_model(files, dtype), _TOLERANCE.get(dtype, _TOLERANCE["half"])
    # The reference is not quantised. What that costs is measured on an engine with no hook.
    tolerance += 2 * max((_gap(trial, None, model, chat) for trial in unhooked), default=0)
    checks = {name: _judge(name, found, model, chat, tolerance) for name, found in trials.items()}
    if not report["preemptions"]:
        checks["preemption"] = Check("preemption", "FAILED", "no request was preempted")
    warmed = "compile cache warmed without steering"
    if report["compiled"]:
        checks[warmed] = replace(checks["add, generated tokens"], name=warmed)
    else:
        checks[warmed] = Check(warmed, "skipped", "nothing is compiled in eager mode")
    setting = (
        f"{config.name}: {dtype}, layers {layers}, {report['runner']} runner, "
        f"tensor parallel {config.engine.tensor_parallel}, "
        f"torch.compile {'on' if report['compiled'] else 'off'}, "
        f"CUDA graphs {'on' if report['cuda_graphs'] else 'off'}, "
        f"{report['preemptions']} preemptions, tolerance {tolerance:.3g}"
    )
    return Examination(setting, [*checks.values(), *reloaded, _check_graphs(report)])


def _check_graphs(report: dict[str, Any]) -> Check:
    """That graphs are on does not show that a steered step ever replayed one."""
    name, steps = "full and piecewise CUDA graphs", report["steered_steps"]
    if not report["cuda_graphs"]:
        return Check(name, "skipped", "CUDA graphs are off")
    if steps is None:
        return Check(name, "skipped", "only the V2 runner's steps are counted")
    full, piecewise = steps.get("FULL", 0), steps.get("PIECEWISE", 0)
    detail = f"{full} and {piecewise} steered steps replayed them"
    return Check(name, "passed" if full and piecewise else "FAILED", detail)


async def _check_reloaded(files: ModelFiles, layers: list[int]) -> Check:
    """Every later start takes the steered graph from the compile cache."""
    log.info("Starting vLLM again, from the compile cache")
    name, engine = "steered graph from the compile cache", VllmEngine(files, layers)
    try:
        for layer in layers:
            await check_steering(engine.generate, layer, engine.client.width)
    except EngineError as error:
        return Check(name, "FAILED", str(error))
    finally:
        await engine.close()
    return Check(name, "passed", "by the start-up check")


@torch.no_grad()
def _streams(files: ModelFiles, chat: Chat, layers: list[int]) -> dict[int, Any]:
    """[tokens, width] at each layer, from which vectors of a telling size are made."""
    model = load_model(files)
    ids = torch.tensor([chat.tokenizer.encode(_TEXT)], device=model.device)
    states = model(ids, output_hidden_states=True).hidden_states
    return {layer: states[layer + 1][0, 1:].float().cpu().numpy() for layer in layers}


def _gap(trial: _Trial, steering: Steering | None, model: Any, chat: Chat) -> float:
    prompt_ids = chat.render(trial.request, None).ids
    expected = reference_logprobs(model, prompt_ids, trial.reply.token_ids or [], steering)
    return float(np.abs(np.subtract(trial.reply.logprobs or [], expected)).mean())


def _judge(name: str, trials: list[_Trial], model: Any, chat: Chat, tolerance: float) -> Check:
    seen = max(_gap(trial, trial.request.steering, model, chat) for trial in trials)
    faulty = min(_gap(trial, trial.fault, model, chat) for trial in trials)
    passed = seen <= tolerance and faulty > _MARGIN * seen
    detail = f"{seen:.5f} from the transformers hook; {faulty:.3f} from the fault"
    return Check(name, "passed" if passed else "FAILED", detail)


class _Scenarios:
    def __init__(self, engine: VllmEngine, chat: Chat, streams: dict[int, Any]) -> None:
        self._engine, self._chat, self._streams = engine, chat, streams
        self._random = np.random.default_rng(0)
        self._layer = max(streams)

    async def run(self) -> dict[str, list[_Trial]]:
        push, short, long = self._push, self._text(20), self._text(3 * _CHUNK)
        ablation = Steering(self._layer, self._streams[self._layer].mean(0), mode="ablate")
        mixed = {
            "add, generated tokens": (push(), None),
            "add, all tokens": (push(tokens="all"), None),
            "add, another layer": (push(layer=min(self._streams)), None),
            "ablate, generated tokens": (ablation, None),
            "ablate, all tokens": (replace(ablation, tokens="all"), None),
            "dose 0 equals plain": (replace(push(), scale=0), push()),
            "unsteered batch-mate": (None, push()),
        }
        batch = await together(self._try(short, *pair) for pair in mixed.values())
        trials = {name: [trial] for name, trial in zip(mixed, batch, strict=True)}

        everywhere, late = push(tokens="all"), push()
        # One at a time, so that each finds the blocks of the one before in the prefix cache.
        trials["chunked prefill, all tokens"] = [await self._try(long, everywhere, None)]
        trials["plain after steered (prefix cache)"] = [await self._try(long, None, everywhere)]
        trials["chunked prefill, generated tokens"] = [
            await self._try(long, late, replace(late, tokens="all"))
        ]
        # Recomputation must not take the reply so far for prompt, and leave it unsteered.
        trials["preemption"] = await together(
            self._try(short, push(), None, length=100) for _ in range(_SLOTS)
        )
        trials["more vectors than slots"] = await together(
            self._try(short, push(), push()) for _ in range(3 * _SLOTS)
        )
        return trials

    async def plain(self) -> list[_Trial]:
        return await together(self._try(self._text(20), None, None) for _ in range(_UNHOOKED))

    def _push(self, **options: Any) -> Steering:
        layer = options.pop("layer", self._layer)
        stream = self._streams[layer]
        vector = self._random.normal(size=stream.shape[1])
        length = np.median(np.linalg.norm(stream, axis=1))
        return Steering(layer, vector * length / np.linalg.norm(vector), 0.7, **options)

    def _text(self, tokens: int) -> str:
        tokenizer = self._chat.tokenizer
        return tokenizer.decode(tokenizer.encode(_TEXT * 40, add_special_tokens=False)[:tokens])

    async def _try(
        self, prompt: str, steering: Steering | None, fault: Steering | None, length: int = 24
    ) -> _Trial:
        sampling = Sampling(temperature=1, max_tokens=length, ignore_eos=True)
        seed = int(self._random.integers(2**31))
        request = Request(prompt, sampling, seed, steering, logprobs=True)
        return _Trial(request, await self._engine.generate(request), fault)
