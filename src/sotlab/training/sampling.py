"""The engine behind the policy's speaker, which follows the weights from step to step."""

import copy
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import torch
from torch.nn import Parameter
from trl.generation.vllm_generation import VLLMGeneration

from sotlab.engines.calls import Reply, Request
from sotlab.engines.files import ModelFiles
from sotlab.engines.transformers_engine.engine import TransformersEngine
from sotlab.engines.transformers_engine.packing import pack_float32, why_unpackable
from sotlab.runs.concurrency import on_lasting_loop
from sotlab.training.jobs import RlJob
from sotlab.training.trainers import in_bfloat16

Result = TypeVar("Result")


class Sampler(Protocol):
    """In a rollout the job's ban holds, and log-probabilities are those of the draw itself."""

    def run(self, work: Coroutine[Any, Any, Result], step: int, is_rollout: bool) -> Result:
        """Take up the weights of that step, and serve the calls of `work` until it is done.

        Every process must call it together, since sharded weights are gathered.
        """

    async def generate(self, request: Request) -> Reply: ...

    async def close(self) -> None: ...


def skeleton_of(model: Any) -> Any:
    """A copy of the model with no memory behind its weights."""
    hollow = {id(weight): Parameter(weight.to("meta"), False) for weight in model.parameters()}
    return copy.deepcopy(model, hollow)


class TransformersSampler:
    """The transformers engine, on a copy of the weights that lasts while it samples.

    The copy is whole, so processes need not decode in step under FSDP. It has any adapter merged
    in, is in the form that decodes fastest, and takes the memory that gradients take later.
    """

    def __init__(self, job: RlJob, files: ModelFiles, skeleton: Any, trainer: Any) -> None:
        self._job, self._skeleton, self._device = job, skeleton, trainer.accelerator.device
        self._weights = _Weights(trainer.model, trainer.accelerator, trainer.processing_class)
        engine = files.config.engine.model_copy(update={"batch_size": job.hardware.sampling_batch})
        self._files = replace(files, config=files.config.model_copy(update={"engine": engine}))
        self._engine: TransformersEngine | None = None
        self._is_rollout = False

    def run(self, work: Coroutine[Any, Any, Result], step: int, is_rollout: bool) -> Result:
        model, self._is_rollout = self._copy(), is_rollout
        if is_rollout:
            model.register_forward_hook(self._as_drawn)
        self._engine = self._engine or TransformersEngine(self._files, model)
        self._engine.use(model)
        try:
            return on_lasting_loop(work)
        finally:
            self._engine.use(None)
            # Packed layers refer to themselves, so their memory would wait for the collector.
            for module in model.modules():
                vars(module).pop("forward", None)

    async def generate(self, request: Request) -> Reply:
        assert self._engine
        if self._is_rollout:  # The logits come with the temperature in them.
            request = replace(
                request, sampling=request.sampling.model_copy(update={"temperature": 1.0})
            )
        return await self._engine.generate(request)

    async def close(self) -> None:
        if self._engine:
            await self._engine.close()

    @torch.no_grad()
    def _copy(self) -> Any:
        dtype = torch.bfloat16 if in_bfloat16() else torch.float32
        weights = dict(self._weights.converted(dtype))
        # A tied weight is one object under two names, and stays so.
        filled = {
            id(hollow): Parameter(weights[name], False)
            for name, hollow in self._skeleton.named_parameters()
        }
        model = copy.deepcopy(self._skeleton, filled).to(self._device).eval()
        if self._device.type == "cpu" and not why_unpackable():
            pack_float32(model)
        return model

    def _as_drawn(self, _model: Any, _inputs: Any, output: Any) -> None:
        """Make the logits those of the draw, so that replies' log-probabilities are as well."""
        logits = output.logits.float() / self._job.rl.temperature
        logits[..., list(self._job.banned)] = -torch.inf
        output.logits = logits


class _Weights(VLLMGeneration):
    """TRL's walk over the weights, which gathers shards and merges adapters, without vLLM."""

    def _init_vllm(self) -> None:
        pass

    def converted(self, dtype: torch.dtype) -> Any:
        for name, weight in self._iter_model_params():
            yield name, weight.to(dtype) if weight.is_floating_point() else weight
