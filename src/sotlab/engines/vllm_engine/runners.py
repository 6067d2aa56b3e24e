"""Where each of vLLM's two model runners says which tokens the next step holds."""

from collections import Counter
from typing import Any

from sotlab.engines.interventions.wire import Carried, is_carried
from sotlab.engines.vllm_engine.table import SteeringTable


def follow_v2(runner: Any, table: SteeringTable) -> Counter[str]:
    """Fill the table before each step of the V2 runner.

    Returns a running count of the steered steps, by their CUDA graph mode.
    """
    prepare = runner.prepare_inputs
    steered_steps: Counter[str] = Counter()

    def prepare_inputs(step: Any, requests: Any, execution: Any, *args: Any, **kwargs: Any) -> Any:
        batch = prepare(step, requests, execution, *args, **kwargs)
        _admit(table, step)
        for request in step.scheduled_new_reqs:  # A preempted one returns as new.
            table.resume(request.req_id, request.prefill_token_ids)
        computed, counts = batch.num_computed_tokens_np, batch.num_scheduled_tokens
        if table.fill(batch.req_ids, computed, counts, batch.input_ids):
            steered_steps[execution.cg_mode.name] += 1
        return batch

    runner.prepare_inputs = prepare_inputs
    return steered_steps


def follow_v1(runner: Any, table: SteeringTable) -> None:
    """Fill the table before each step of the V1 runner."""
    prepare = runner._prepare_inputs

    def prepare_inputs(step: Any, counts: Any) -> Any:
        prepared, batch = prepare(step, counts), runner.input_batch
        _admit(table, step)
        for request_id in step.scheduled_cached_reqs.resumed_req_ids:
            table.resume(request_id, step.scheduled_cached_reqs.all_token_ids[request_id])
        computed = batch.num_computed_tokens_cpu[: len(counts)]
        table.fill(batch.req_ids, computed, counts, runner.input_ids.gpu)
        return prepared

    runner._prepare_inputs = prepare_inputs


def mend_v1_cpu_seeds(runner: Any) -> None:
    """Keep a CPU engine alive when a seeded request's prefill is split into chunks.

    After a chunk, V1 rewinds the request's generator, which fails on a CPU. The chunk's token is
    thrown away, so the generator is hidden for that step and needs no rewinding.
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
    """Tell the table of the step's new requests."""
    for request in step.scheduled_new_reqs:
        # A request for embeddings has no sampling parameters.
        wire = request.sampling_params.extra_args if request.sampling_params else None
        carried = Carried.from_wire(wire) if is_carried(wire) else None
        table.admit(request.req_id, carried, request.prompt_token_ids or ())
