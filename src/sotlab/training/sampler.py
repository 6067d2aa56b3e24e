"""How TRL's trainers generate here: from the lab's tokens, seeded by step, and cross-checked."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch

from sotlab.engines.vllm_engine.arguments import timed_start
from sotlab.errors import UserError
from sotlab.runs.hashing import derive_seed
from sotlab.training import bans
from sotlab.training.health import GAP
from sotlab.training.jobs import RlJob
from sotlab.training.trainers import in_bfloat16

Tokens = list[int]
_CHECKED_ROLLOUTS = 2
_OVERRIDDEN = ("_tokenize_prompts", "_generate_single_turn", "_get_per_token_logps_and_entropies")


class Sampler:
    """Mixed into GRPOTrainer or RLOOTrainer. A dataset's prompt is an index into `prompts`."""

    def __init__(self: Any, job: RlJob, prompts: Sequence[Tokens], **arguments: Any) -> None:
        # Or the model would be trained on an index as its prompt, with no error.
        for name in _OVERRIDDEN:
            if not hasattr(super(), name):
                raise UserError(f'This TRL has no {name}. Run: pip install "trl==1.21.*"')
        self._job, self._prompts = job, prompts
        with _engine_arguments(job):
            super().__init__(**arguments)
        if self.use_vllm:
            self._watch_vllm(self.vllm_generation)

    def sample_held_out(
        self: Any, prompts: list[Tokens], max_tokens: int, purpose: str = "held out"
    ) -> list[Tokens]:
        """One reply to each, at the test's temperature. Every process must call it together."""
        temperature = self._job.evaluation.temperature
        if self.use_vllm:
            owner = self.vllm_generation
            settings = {"temperature": temperature, "max_completion_length": max_tokens}
        else:
            test = copy.deepcopy(self.generation_config)
            test.do_sample, test.temperature = temperature > 0, temperature or 1.0
            test.top_k, test.max_new_tokens = test.top_k if temperature else None, max_tokens
            owner, settings = self, {"generation_config": test}
        with ExitStack() as changes:
            for key, value in settings.items():
                changes.enter_context(_replaced(owner, key, value))
            made = self._seeded_turn(purpose, prompts, 1)
        return made[0] if isinstance(made, tuple) else made

    def _tokenize_prompts(self, prompts: list[str]) -> Any:
        return [self._prompts[int(index)] for index in prompts], None

    def _generate_single_turn(self: Any, prompts: list[Tokens], _images: Any, copies: int) -> Any:
        with self._ban():
            made = self._seeded_turn("rollouts", prompts, copies)
        if self.use_vllm:
            self._metrics["train"][GAP].append(self._logprob_gap())
        return made

    def _get_per_token_logps_and_entropies(self, model: Any, *args: Any, **options: Any) -> Any:
        scored = bans.renormalised(model, self._job.banned) if self._job.banned else model
        return super()._get_per_token_logps_and_entropies(scored, *args, **options)  # type: ignore[misc]

    def _ban(self: Any) -> AbstractContextManager[None]:
        if not self._job.banned:
            return nullcontext()
        setting = bans.generation_setting(self._job.banned, self.use_vllm)
        if self.use_vllm:
            owner = self.vllm_generation
            return _replaced(owner, "generation_kwargs", owner.generation_kwargs | setting)
        banning = copy.deepcopy(self.generation_config)
        banning.update(**setting)
        return _replaced(self, "generation_config", banning)

    def _seeded_turn(self: Any, purpose: str, prompts: list[Tokens], copies: int) -> Any:
        """A step's samples follow from the seed alone, so a resumed run draws the same ones."""
        place = (self.state.global_step, self.accelerator.process_index)
        seed, hardware = derive_seed(purpose, self._job.seed, *place), self._job.hardware
        turn = super()._generate_single_turn  # type: ignore[misc]
        torch.manual_seed(seed)
        if (
            hardware.rollouts == "vllm"
        ):  # A server would give one seed to every prompt, so gets none.
            self.vllm_generation.generation_kwargs["seed"] = seed
        if self.use_vllm:
            return turn(prompts, None, copies)
        size = hardware.sampling_batch
        parts = [turn(prompts[n : n + size], None, copies) for n in range(0, len(prompts), size)]
        if isinstance(parts[0], tuple):  # GRPO's, with no log-probabilities after the tokens.
            return [ids for part in parts for ids in part[0]], *parts[0][1:]
        return [ids for part in parts for ids in part]

    def _watch_vllm(self: Any, generation: Any) -> None:
        generation.logprobs = 0  # RLOO would not ask for them.
        generate = generation.generate

        def recording(*arguments: Any, **options: Any) -> Any:
            self._sampled = generate(*arguments, **options)
            return self._sampled

        generation.generate = recording
        if generation.mode == "colocate":
            generation.llm.generate = partial(_each_with_own_seed, generation.llm.generate)
            generation.sync_weights = _unpacked_weights()(generation.sync_weights)

    @torch.no_grad()
    def _logprob_gap(self: Any) -> float:
        """The mean distance per token. Stale weights in the sampler show here at once."""
        gaps = []
        checked = (column[:_CHECKED_ROLLOUTS] for column in self._sampled[:3])
        for prompt, reply, logprobs in zip(*checked, strict=True):
            ids = torch.tensor([[*prompt, *reply]], device=self.accelerator.device)
            ours = self._get_per_token_logps_and_entropies(
                self.model, ids, torch.ones_like(ids), len(reply)
            )[0][0]
            theirs = [-1e4 if top[0] is None else top[0] for top in logprobs]  # None was NaN.
            gaps.append((ours.float() - torch.tensor(theirs, device=ours.device)).abs())
        return self.accelerator.gather(torch.cat(gaps).mean()).mean().item()


def _each_with_own_seed(
    generate: Any, prompts: list[Any], sampling_params: Any, **rest: Any
) -> Any:
    """TRL seeds the engine by rank, the same in every run. And one seed for a whole batch would
    make a group's rollouts equal."""
    each = [sampling_params.clone() for _ in prompts]
    for index, params in enumerate(each):
        params.seed = derive_seed(sampling_params.seed, index)
    return generate(prompts, sampling_params=each, **rest)


@contextmanager
def _engine_arguments(job: RlJob) -> Iterator[None]:
    """TRL has no way to pass these to the engine that it starts."""
    if job.hardware.rollouts != "vllm":
        yield
        return
    from trl.generation import vllm_generation

    options: dict[str, Any] = {"enforce_eager": job.hardware.eager, "generation_config": "vllm"}
    if not torch.cuda.is_available():
        options |= {"dtype": "float32", "kv_cache_memory_bytes": 2**30}
    elif in_bfloat16():
        options["dtype"] = "bfloat16"
    if size := job.model.engine.vllm.get("kv_cache_memory_bytes"):
        options["kv_cache_memory_bytes"] = size  # Profiling fails on a GPU that others share.
    engine = timed_start(job.name)(partial(vllm_generation.LLM, **options))
    with _unpacked_weights(), _replaced(vllm_generation, "LLM", engine):
        yield


@contextmanager
def _unpacked_weights() -> Iterator[None]:
    """CPU vLLM would copy each weight that it loads into a packed form, which no update reaches."""
    if torch.cuda.is_available():
        yield
        return
    from vllm.model_executor.layers import utils

    with _replaced(utils, "dispatch_cpu_unquantized_gemm", _leave_unpacked):
        yield


def _leave_unpacked(layer: Any, remove_weight: bool) -> None:
    layer.cpu_linear = torch.nn.functional.linear


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
