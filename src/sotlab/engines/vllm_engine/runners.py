"""Where each of vLLM's two model runners says which tokens the next step holds."""

from typing import Any

from sotlab.engines.steering import Steering
from sotlab.engines.vllm_engine.table import SteeringTable


def follow_v2(runner: Any, table: SteeringTable) -> None:
    prepare = runner.prepare_inputs

    def prepare_inputs(step: Any, *args: Any, **kwargs: Any) -> Any:
        batch = prepare(step, *args, **kwargs)
        _admit(table, step)
        table.fill(batch.req_ids, batch.num_computed_tokens_np, batch.num_scheduled_tokens)
        return batch

    runner.prepare_inputs = prepare_inputs


def follow_v1(runner: Any, table: SteeringTable) -> None:
    prepare = runner._prepare_inputs

    def prepare_inputs(step: Any, counts: Any) -> Any:
        prepared, batch = prepare(step, counts), runner.input_batch
        _admit(table, step)
        table.fill(batch.req_ids, batch.num_computed_tokens_cpu[: len(counts)], counts)
        return prepared

    runner._prepare_inputs = prepare_inputs


def _admit(table: SteeringTable, step: Any) -> None:
    for request in step.scheduled_new_reqs:
        steering = Steering.from_wire(request.sampling_params and request.sampling_params.extra_args)
        table.admit(request.req_id, steering, request.prompt_len)
