"""Steering on real vLLM, held against a transformers hook in the situations that break it."""

import logging
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from sotlab.engines.chat import Chat
from sotlab.engines.config import ModelConfig
from sotlab.engines.files import ModelFiles, locate
from sotlab.engines.interventions.gates import spans_of
from sotlab.engines.interventions.intervention import Steerings
from sotlab.engines.reader import Reader
from sotlab.engines.reference import CloseCalls, Expected, reference
from sotlab.engines.startup_check import check_steering
from sotlab.engines.steering import Probe, Steering
from sotlab.engines.transformers_engine.loading import load_model
from sotlab.engines.vllm_engine.arguments import import_vllm
from sotlab.engines.vllm_engine.engine import VllmEngine
from sotlab.engines.vllm_engine.scenarios import CHUNK, SLOTS, TEXT, Attempt, Scenarios
from sotlab.errors import EngineError, UserError

log = logging.getLogger(__name__)

# Small on purpose, so that prompts are chunked, requests preempted and slots reused.
_CONTEXT = 512
_CRAMPED = {
    "max_num_seqs": SLOTS,
    "max_num_batched_tokens": CHUNK,
    "block_size": 32,
    "num_gpu_blocks_override": 18,
    # Left to itself, vLLM would capture no size at which a step mixes prompts and replies.
    "cudagraph_capture_sizes": [1, 2, 4, 8, 16, 32, 64, CHUNK],
}
_TOLERANCE = {"float32": 0.005, "half": 0.08}
_QUANTISED = {"quantization", "kv_cache_dtype"}
_UNHOOKED = 8  # Replies that show how far quantisation alone is from the reference.
_MARGIN = 3  # The fault that a check looks for must stand this far above the gap that it sees.
_CLOSE_CALL = 4  # Within so many tolerances of its threshold, a probe may fall either way.


@dataclass(frozen=True)
class Check:
    """One line of the doctor's report."""

    name: str
    verdict: Literal["passed", "FAILED", "skipped"]
    detail: str


@dataclass(frozen=True)
class Examination:
    """The doctor's checks, with a line on how the engine was set up."""

    setting: str
    checks: list[Check]


async def examine(config: ModelConfig) -> Examination:
    """Run every check on this model and layout. It starts vLLM up to three times."""
    if unmatched := sorted(config.variant.keys() - _QUANTISED):
        raise UserError(
            f"With variant.{unmatched[0]}, transformers cannot run the same model as vLLM, so "
            "there is nothing to compare with. Leave it out for the doctor."
        )
    import_vllm()
    settings = {"max_context": _CONTEXT, "vllm": config.engine.vllm | _CRAMPED}
    files = locate(config.model_copy(update={"engine": config.engine.model_copy(update=settings)}))
    chat, depth = Chat(files), files.depth
    layers = sorted({depth // 4, depth // 2})
    streams = _streams(files, layers)
    unhooked = []
    if config.variant or not config.engine.eager:
        log.info("Starting vLLM without steering, which warms the compile cache")
        engine = VllmEngine(files, [])
        try:
            if config.variant:
                unhooked = await Scenarios(engine, chat, streams).plain(_UNHOOKED)
        finally:
            await engine.close()
    log.info("Starting vLLM with steering")
    engine = VllmEngine(files, layers)
    try:
        attempts = await Scenarios(engine, chat, streams).run()
        report = (await engine.llm.collective_rpc("steering_report"))[0]
        dtype = str(engine.llm.model_config.dtype).removeprefix("torch.")
    finally:
        await engine.close()
    reloaded = [await _check_reloaded(files, layers)] if report["compiled"] else []
    log.info("Comparing with transformers")
    tolerance = _TOLERANCE.get(dtype, _TOLERANCE["half"])
    comparison = _Comparison(load_model(files, dtype), chat, streams, tolerance)
    # The reference is not quantised. What that costs is measured on an engine with no hook.
    comparison.tolerance += 2 * max((comparison.gap(plain, None) for plain in unhooked), default=0)
    checks = {name: comparison.judge(name, attempts[name]) for name in attempts}
    checks |= {check.name: check for check in comparison.of_all_judged()}
    if not report["preemptions"]:
        for name in ("preemption", "a probe's gate under preemption"):
            checks[name] = Check(name, "FAILED", "no request was preempted")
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
        f"{report['preemptions']} preemptions, tolerance {comparison.tolerance:.3g}"
    )
    return Examination(setting, [*checks.values(), *reloaded, _check_graphs(report)])


def _check_graphs(report: dict[str, Any]) -> Check:
    """Check that steered steps replayed both kinds of graph, which the setting does not show."""
    name, steps = "full and piecewise CUDA graphs", report["steered_steps"]
    if not report["cuda_graphs"]:
        return Check(name, "skipped", "CUDA graphs are off")
    if steps is None:
        return Check(name, "skipped", "only the V2 runner's steps are counted")
    full, piecewise = steps.get("FULL", 0), steps.get("PIECEWISE", 0)
    detail = f"{full} and {piecewise} steered steps replayed them"
    return Check(name, "passed" if full and piecewise else "FAILED", detail)


async def _check_reloaded(files: ModelFiles, layers: list[int]) -> Check:
    """Check the steered graph as it comes from the compile cache, as at every later start."""
    log.info("Starting vLLM again, from the compile cache")
    name, engine = "steered graph from the compile cache", VllmEngine(files, layers)
    try:
        for layer in layers:
            await check_steering(engine.generate, layer, engine.client.width, engine.is_float16)
    except EngineError as error:
        return Check(name, "FAILED", str(error))
    finally:
        await engine.close()
    return Check(name, "passed", "by the start-up check")


def _streams(files: ModelFiles, layers: list[int]) -> dict[int, Any]:
    """The stream of a sample text at each layer, less the first token, whose norm is outsized."""
    with Reader(files.config.model_copy(update={"variant": {}})) as reader:
        return {layer: stream[1:] for layer, stream in reader.stream(TEXT, layers=layers).items()}


class _Comparison:
    """Holds replies against the reference, and keeps count of their readings and reports."""

    def __init__(self, model: Any, chat: Chat, streams: dict[int, Any], tolerance: float) -> None:
        self._model, self._chat, self.tolerance = model, chat, tolerance
        self._spreads = {layer: float(stream.std()) for layer, stream in streams.items()}
        self._reading_gaps: list[float] = []
        self._misreported = 0

    def gap(self, attempt: Attempt, steering: Steerings) -> float:
        """How far the reply's log-probabilities are from what that steering would give."""
        return _mean_gap(attempt.reply.logprobs, self._expected(attempt, steering).logprobs)

    def judge(self, name: str, attempts: list[Attempt]) -> Check:
        """One check: each reply must be near its steering, and well away from its fault."""
        seen = max(map(self._gap_as_asked, attempts))
        faulty = min(self.gap(attempt, attempt.fault) for attempt in attempts)
        for attempt in attempts:
            if _gating_probe(attempt):  # A probe that never fired would prove nothing.
                faulty = min(faulty, self.gap(attempt, None))
        passed = seen <= self.tolerance and faulty > _MARGIN * seen
        detail = f"{seen:.5f} from the transformers hook; {faulty:.3f} from the fault"
        return Check(name, "passed" if passed else "FAILED", detail)

    def of_all_judged(self) -> list[Check]:
        """The checks of what every reply judged so far has reported."""
        gap, wrong = max(self._reading_gaps), self._misreported
        detail = f"{gap:.5f} of an element's spread from the transformers hook"
        return [
            Check(
                "probes in all of these", "passed" if gap <= self.tolerance else "FAILED", detail
            ),
            Check(
                "the tokens reported as steered", "FAILED" if wrong else "passed", f"{wrong} wrong"
            ),
        ]

    def _gap_as_asked(self, attempt: Attempt) -> float:
        """The gap from the steering that was asked for. It also notes what the reply reports."""
        request, reply, close_calls = attempt.request, attempt.reply, None
        if probe := _gating_probe(attempt):
            margin = _CLOSE_CALL * self.tolerance * self._spreads[probe.layer]
            close_calls = CloseCalls(reply.steered_spans or [], margin)
        expected = self._expected(attempt, request.steering, close_calls)
        # No span covers the last token, so nothing settles a close call there.
        settled = slice(-1 if close_calls else None)
        for probe, seen, wanted in zip(
            request.probes, reply.readings or [], expected.readings, strict=True
        ):
            gap = _mean_gap(seen[settled], wanted[settled])
            self._reading_gaps.append(gap / self._spreads[probe.layer])
        wanted_spans = spans_of(np.array(expected.steered_in_prompt + expected.steered))
        if reply.steered_spans is not None and reply.steered_spans != wanted_spans:
            self._misreported += 1
        return _mean_gap(reply.logprobs, expected.logprobs)

    def _expected(
        self, attempt: Attempt, steering: Steerings, close_calls: CloseCalls | None = None
    ) -> Expected:
        prompt, ids = self._chat.render(attempt.request, None), attempt.reply.token_ids or []
        context = attempt.request.probes, self._chat.tokenizer, prompt.in_reasoning, close_calls
        return reference(self._model, prompt.ids, ids, steering, *context)


def _gating_probe(attempt: Attempt) -> Probe | None:
    """The probe that opens the gate of the attempt's one steering, if it has such a gate."""
    steering = attempt.request.steering
    if isinstance(steering, Steering) and isinstance(steering.when, Probe):
        return steering.when
    return None


def _mean_gap(seen: list[float] | None, expected: list[float]) -> float:
    return float(np.abs(np.subtract(seen or [], expected)).mean())
