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


def mend_v1_cpu_seeds(runner: Any) -> None:
    """After a partial prefill, V1 rewinds the request's generator, which stops a CPU engine.

    Its token is thrown away, so the generator is hidden for that step and needs no rewinding.
    """
    sample = runner.sample_tokens

    def sample_tokens(*args: Any, **kwargs: Any) -> Any:
        generators, discarded = runner.input_batch.generators, runner.discard_request_mask.np
        hidden = {row: generators.pop(row) for row in list(generators) if discarded[row]}
        try:
            return sample(*args, **kwargs)
        finally:
            generators.update(hidden)

    runner.sample_tokens = sample_tokens


def _admit(table: SteeringTable, step: Any) -> None:
    for request in step.scheduled_new_reqs:
        steering = Steering.from_wire(
            request.sampling_params and request.sampling_params.extra_args
        )
        table.admit(request.req_id, steering, request.prompt_len)
