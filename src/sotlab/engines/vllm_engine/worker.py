"""vLLM's own worker, with steering hooks put in before anything is compiled."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from vllm.config import set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.platforms import current_platform
from vllm.tokenizers import cached_tokenizer_from_config

from sotlab.engines.interventions.marks import TokenMarks
from sotlab.engines.layers import find_layers
from sotlab.engines.vllm_engine.owner import end_with_owner
from sotlab.engines.vllm_engine.runners import follow_v1, follow_v2, mend_v1_cpu_seeds
from sotlab.engines.vllm_engine.survey import Survey
from sotlab.engines.vllm_engine.table import SteeringTable
from sotlab.errors import UserError

if current_platform.is_cpu():
    from vllm.v1.worker.cpu_worker import CPUWorker as Worker
else:
    from vllm.v1.worker.gpu_worker import Worker

log = logging.getLogger(__name__)


class SteeringWorker(Worker):
    """The worker that vLLM runs on each rank, with the steering table beside its model."""

    _table: SteeringTable | None = None
    _preemptions = 0
    _steered_steps: Counter[str] | None = None
    _obstacle: str | None = None
    _fingerprints: Sequence[float] = ()
    _doses: Sequence[float] = ()

    @property
    def _is_v2(self) -> bool:
        return getattr(self, "use_v2_model_runner", True)  # From 0.34 there is no other.

    def init_device(self) -> None:
        end_with_owner()  # Before it holds any of the GPU.
        super().init_device()

    def load_model(self, **kwargs: Any) -> None:
        super().load_model(**kwargs)
        if current_platform.is_cpu() and not self._is_v2:
            mend_v1_cpu_seeds(self.model_runner)
        if hooked := self.vllm_config.additional_config.get("sotlab"):
            self._hook(hooked["layers"])

    def _hook(self, hooked: list[int]) -> None:
        """Survey these layers and hook them, or note why they cannot be steered."""
        config, scheduler = self.vllm_config.model_config, self.vllm_config.scheduler_config
        model, width = self.model_runner.get_model(), config.get_hidden_size()
        try:
            layers = find_layers(model, config.hf_text_config.num_hidden_layers, _holds_attention)
            survey = Survey(layers, width, self.device, self._run_eagerly)
            self._fingerprints = survey.fingerprints(hooked)
        except Exception as error:  # The engine still serves plain requests.
            self._obstacle = str(error)
            if not isinstance(error, UserError):
                log.exception("The layers could not be surveyed")
                self._obstacle = f"Its layers could not be run alone ({error!r:.200})."
            return
        before = self._allocated()
        self._table = table = SteeringTable(
            {layer: layers[layer] for layer in hooked},
            width,
            max_requests=scheduler.max_num_seqs,
            max_tokens=scheduler.max_num_batched_tokens,
            device=self.device,
            marks=TokenMarks(cached_tokenizer_from_config(config), config.get_vocab_size()),
            is_eager=config.enforce_eager,
        )
        if grown := self._allocated() - before:
            self.model_runner.model_memory_usage += grown  # Or the KV cache would count on it.
        self._doses = [survey.dose(table, layer) for layer in hooked]
        if self._is_v2:
            self._steered_steps = follow_v2(self.model_runner, table)
        else:
            follow_v1(self.model_runner, table)

    def _allocated(self) -> int:
        return torch.cuda.memory_allocated(self.device) if self.device.type == "cuda" else 0

    def _run_eagerly(self, ids: Tensor) -> None:
        """Run the whole model on `ids`, uncompiled and with no KV cache, for the survey."""
        config, model = self.vllm_config, self.model_runner.get_model()
        positions = torch.arange(len(ids), device=ids.device)
        with ExitStack() as stack:
            stack.enter_context(set_current_vllm_config(config))
            stack.enter_context(set_forward_context(None, config, len(ids), skip_compiled=True))
            for module in model.modules():
                if isinstance(module, AttentionLayerBase):
                    zeroed = partial(_zeroed, module.forward)
                    stack.enter_context(patch.object(module, "forward", zeroed))
            uses_mrope = config.model_config.uses_mrope  # It has three positions for a token.
            model(input_ids=ids, positions=positions.repeat(3, 1) if uses_mrope else positions)

    def execute_model(self, scheduler_output: Any) -> Any:
        preempted = scheduler_output.preempted_req_ids or ()
        self._preemptions += len(preempted)
        if self._table:
            self._table.forget(scheduler_output.finished_req_ids)
            self._table.pause(preempted)
        output = super().execute_model(scheduler_output)
        if self._table and self.is_driver_worker:  # Every rank reads the same, so one reports.
            self._table.readings.collect()
        return output

    def sample_tokens(self, grammar_output: Any) -> Any:
        if grammar_output is not None:
            # The mask covers the tokenizer, and V2's buffer only the model's own vocabulary.
            words = math.ceil(self.vllm_config.model_config.get_vocab_size() / 32)
            mask = np.ascontiguousarray(grammar_output.grammar_bitmask[:, :words])
            grammar_output = replace(grammar_output, grammar_bitmask=mask)
        return super().sample_tokens(grammar_output)

    def take_readings(self, keys: list[str]) -> list[list[Any]]:
        """Hand the client the records of these requests."""
        assert self._table
        return self._table.readings.take(keys)

    def steering_report(self) -> dict[str, Any]:
        """What has really run, for the start-up check and `sotlab doctor`."""
        compilation = self.vllm_config.compilation_config
        return {
            "runner": "V2" if self._is_v2 else "V1",
            "compiled": bool(compilation.mode),
            "cuda_graphs": self.device.type == "cuda" and bool(compilation.cudagraph_mode),
            "preemptions": self._preemptions,
            "steered_steps": None if self._steered_steps is None else dict(self._steered_steps),
            "obstacle": self._obstacle,
            "fingerprints": list(self._fingerprints),
            "doses": list(self._doses),
        }


def _holds_attention(layer: torch.nn.Module) -> bool:
    return any(isinstance(module, AttentionLayerBase) for module in layer.modules())


def _zeroed(attention: Any, *args: Any, **kwargs: Any) -> Any:
    """Zeros in place of attention, which with no KV cache returns whatever was in memory."""
    output = attention(*args, **kwargs)
    return torch.zeros_like(output) if isinstance(output, Tensor) else output
