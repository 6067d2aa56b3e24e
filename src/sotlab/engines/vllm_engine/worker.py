"""vLLM's own worker, with steering hooks put in before anything is compiled."""

from typing import Any

from vllm.platforms import current_platform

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

    def init_device(self) -> None:
        end_with_owner()  # Before it holds any of the GPU.
        super().init_device()

    def load_model(self, **kwargs: Any) -> None:
        super().load_model(**kwargs)
        config, runner = self.vllm_config, self.model_runner
        if current_platform.is_cpu() and not self.use_v2_model_runner:
            mend_v1_cpu_seeds(runner)
        if hooked := config.additional_config.get("sotlab"):
            self._table = SteeringTable(
                {index: runner.get_model().model.layers[index] for index in hooked["layers"]},
                width=config.model_config.get_hidden_size(),
                max_requests=config.scheduler_config.max_num_seqs,
                max_tokens=config.scheduler_config.max_num_batched_tokens,
                device=self.device,
            )
            (follow_v2 if self.use_v2_model_runner else follow_v1)(runner, self._table)

    def execute_model(self, scheduler_output: Any) -> Any:
        if self._table:
            self._table.forget(scheduler_output.finished_req_ids)
        self._preemptions += len(scheduler_output.preempted_req_ids or ())
        return super().execute_model(scheduler_output)

    def steering_report(self) -> dict[str, Any]:
        """For `sotlab doctor`, which must know what it has really exercised."""
        compilation = self.vllm_config.compilation_config
        return {
            "runner": "V2" if self.use_v2_model_runner else "V1",
            "compiled": bool(compilation.mode),
            "cuda_graphs": self.device.type == "cuda" and bool(compilation.cudagraph_mode),
            "preemptions": self._preemptions,
        }
