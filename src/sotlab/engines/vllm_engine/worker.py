"""vLLM's own worker, with steering hooks put in before anything is compiled."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from vllm.platforms import current_platform

from sotlab.engines.vllm_engine.dose import arrived_dose
from sotlab.engines.vllm_engine.owner import end_with_owner
from sotlab.engines.vllm_engine.runners import follow_v1, follow_v2, mend_v1_cpu_seeds
from sotlab.engines.vllm_engine.table import SteeringTable

if current_platform.is_cpu():
    from vllm.v1.worker.cpu_worker import CPUWorker as Worker
else:
    from vllm.v1.worker.gpu_worker import Worker


class SteeringWorker(Worker):
    _table: SteeringTable | None = None
    _preemptions = 0
    _steered_steps: Counter[str] | None = None
    _doses: tuple[float, ...] = ()

    def init_device(self) -> None:
        end_with_owner()  # Before it holds any of the GPU.
        super().init_device()

    def load_model(self, **kwargs: Any) -> None:
        super().load_model(**kwargs)
        config, runner = self.vllm_config, self.model_runner
        if current_platform.is_cpu() and not self.use_v2_model_runner:
            mend_v1_cpu_seeds(runner)
        if hooked := config.additional_config.get("sotlab"):
            self._hook({n: runner.get_model().model.layers[n] for n in hooked["layers"]})

    def _hook(self, layers: dict[int, Any]) -> None:
        model, scheduler = self.vllm_config.model_config, self.vllm_config.scheduler_config
        width = model.get_hidden_size()
        self._table = table = SteeringTable(
            layers,
            width,
            max_requests=scheduler.max_num_seqs,
            max_tokens=scheduler.max_num_batched_tokens,
            device=self.device,
        )
        self._doses = tuple(
            arrived_dose(table, index, layer, width, model.dtype) for index, layer in layers.items()
        )
        if self.use_v2_model_runner:
            self._steered_steps = follow_v2(self.model_runner, table)
        else:
            follow_v1(self.model_runner, table)

    def execute_model(self, scheduler_output: Any) -> Any:
        if self._table:
            self._table.forget(scheduler_output.finished_req_ids)
        self._preemptions += len(scheduler_output.preempted_req_ids or ())
        return super().execute_model(scheduler_output)

    def sample_tokens(self, grammar_output: Any) -> Any:
        if grammar_output is not None:
            # The mask covers the tokenizer, and V2's buffer only the model's own vocabulary.
            words = math.ceil(self.vllm_config.model_config.get_vocab_size() / 32)
            mask = np.ascontiguousarray(grammar_output.grammar_bitmask[:, :words])
            grammar_output = replace(grammar_output, grammar_bitmask=mask)
        return super().sample_tokens(grammar_output)

    def steering_report(self) -> dict[str, Any]:
        """What has really run, for the start-up check and `sotlab doctor`."""
        compilation = self.vllm_config.compilation_config
        return {
            "runner": "V2" if self.use_v2_model_runner else "V1",
            "compiled": bool(compilation.mode),
            "cuda_graphs": self.device.type == "cuda" and bool(compilation.cudagraph_mode),
            "preemptions": self._preemptions,
            "steered_steps": None if self._steered_steps is None else dict(self._steered_steps),
            "doses": list(self._doses),
        }
