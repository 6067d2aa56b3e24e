"""The steering table under the scheduler that GPUs use, which plans a step before the last ends.

vLLM's CPU build never picks it. The model is a stand-in that caches what steering added.
"""

from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.stand_ins import Layer, marks

from sotlab import ModelConfig, Steering
from sotlab.engines.chat import Chat
from sotlab.engines.files import locate
from sotlab.engines.interventions.intervention import Intervention
from sotlab.engines.interventions.wire import Carried
from sotlab.engines.vllm_engine.arguments import engine_arguments, import_vllm
from sotlab.engines.vllm_engine.runners import follow_v2
from sotlab.engines.vllm_engine.table import SteeringTable

pytestmark = pytest.mark.vllm

BLOCK, BLOCKS, SLOTS, CHUNK, STOP = 4, 22, 4, 16, 2


class Runner:
    """Keeps requests as the V2 runner does, and checks each one's whole cache at each step."""

    def __init__(self, wanted, random):
        self.wanted, self.random, self.layer = wanted, random, Layer()
        self.cache = np.full((BLOCKS, BLOCK), np.nan)
        self.blocks, self.computed, self.lengths, self.tokens = {}, {}, {}, {}
        self.preemptions = self.cache_hits = 0
        self.table = SteeringTable({0: self.layer}, 1, SLOTS, CHUNK, torch.device("cpu"), marks())
        follow_v2(self, self.table)

    def prepare_inputs(self, step, *_):
        names = sorted(step.num_scheduled_tokens, key=step.num_scheduled_tokens.get)
        ahead = {name: self.tokens[name][self.computed[name] :] for name in names}
        ids = [token for name in names for token in ahead[name][: step.num_scheduled_tokens[name]]]
        return SimpleNamespace(
            req_ids=names,
            input_ids=torch.tensor(ids, dtype=torch.int32),
            num_computed_tokens_np=np.array([self.computed[name] for name in names]),
            num_scheduled_tokens=np.array([step.num_scheduled_tokens[name] for name in names]),
        )

    def update(self, step):
        self.table.forget(step.finished_req_ids)
        self.table.pause(step.preempted_req_ids or ())
        self.preemptions += len(step.preempted_req_ids or ())
        for new in step.scheduled_new_reqs:
            self.blocks[new.req_id] = list(new.block_ids[0])
            self.computed[new.req_id] = new.num_computed_tokens
            self.lengths[new.req_id] = len(new.prefill_token_ids)
            self.tokens[new.req_id] = list(new.prefill_token_ids)
            self.cache_hits += bool(new.num_computed_tokens)
        old = step.scheduled_cached_reqs
        for row, name in enumerate(old.req_ids):
            self.computed[name] = old.num_computed_tokens[row]
            self.blocks[name] += old.new_block_ids[row][0] if old.new_block_ids[row] else []

    def execute(self, step):
        """Each request in the step, with its new tokens."""
        self.update(step)
        if not step.num_scheduled_tokens:
            return {}
        graph = SimpleNamespace(cg_mode=SimpleNamespace(name="NONE"))
        batch = self.prepare_inputs(step, None, graph, 0)
        stream, sampled = torch.zeros(CHUNK, 1), {}
        added = deque(self.layer(stream, stream)[0][:, 0].tolist())
        ends = {name: self.computed[name] + n for name, n in step.num_scheduled_tokens.items()}
        for name in batch.req_ids:
            for at in range(self.computed[name], ends[name]):
                self.cache[self.blocks[name][at // BLOCK], at % BLOCK] = added.popleft()
        assert not any(added)
        for name, end in ends.items():
            amount, first, only_at = self.wanted[name]
            chosen = [not only_at or token in only_at for token in self.tokens[name]]
            cached = self.cache[self.blocks[name]].ravel()[:end]
            assert cached.tolist() == [amount * (at >= first and chosen[at]) for at in range(end)]
            sampled[name] = [int(self.random.integers(STOP, 30))] * (end >= self.lengths[name])
            self.tokens[name] += sampled[name]
        return sampled


@pytest.fixture
def scheduler(tiny, tmp_path):
    vllm = import_vllm()
    from vllm.v1 import kv_cache_interface as kv
    from vllm.v1.core.sched.async_scheduler import AsyncScheduler
    from vllm.v1.structured_output import StructuredOutputManager

    sizes = {"max_num_seqs": SLOTS, "max_num_batched_tokens": CHUNK}
    files = locate(ModelConfig(name=tiny(), engine={"max_context": 64, "vllm": sizes}))
    arguments = engine_arguments(files, Chat(files), [0], tmp_path)
    config = vllm.AsyncEngineArgs(**arguments).create_engine_config()
    config.scheduler_config.async_scheduling = True
    config.cache_config.block_size, config.cache_config.num_gpu_blocks = BLOCK, BLOCKS
    layer = kv.FullAttentionSpec(block_size=BLOCK, num_kv_heads=1, head_size=1, dtype=torch.float32)
    cache = kv.KVCacheConfig(BLOCKS, [], [kv.KVCacheGroupSpec(["layer"], layer)])
    made = AsyncScheduler(config, cache, StructuredOutputManager(config), BLOCK)
    made.use_v2_model_runner = True
    return made


def requests(random):
    """Sixty that share three prompts, each with what it adds, from where, and at which ids."""
    from vllm import SamplingParams
    from vllm.utils.hashing import sha256
    from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
    from vllm.v1.request import Request

    init_none_hash(sha256)
    for number in range(60):
        prompt, amount = [7] * int(random.choice([5, 12, 23])), int(random.integers(4))
        tokens = str(random.choice(["all", "generated"]))
        only_at = range(1, 30, 2) if number % 2 else None
        steering = Steering(0, [1], amount, tokens=tokens, only_at=only_at) if amount else None
        sampling = SamplingParams(
            max_tokens=24,
            stop_token_ids=[STOP],
            extra_args=steering and Carried(Intervention([steering])).to_wire(),
        )
        request = Request(
            str(number),
            prompt,
            sampling,
            pooling_params=None,
            cache_salt=steering and steering.cache_salt(prompt),
            block_hasher=get_request_block_hasher(BLOCK, sha256),
        )
        yield request, (amount, 0 if tokens == "all" else len(prompt), only_at)


@pytest.mark.parametrize("seed", range(3))
def test_every_cached_token_has_its_own_steering_with_two_steps_in_flight(scheduler, seed):
    from vllm.v1.outputs import ModelRunnerOutput
    from vllm.v1.request import RequestStatus

    random, in_flight = np.random.default_rng(seed), deque()
    waiting = list(requests(random))
    runner = Runner({request.request_id: wanted for request, wanted in waiting}, random)
    for request, _ in waiting:
        scheduler.add_request(request)
    while scheduler.has_requests():
        step = scheduler.schedule()
        in_flight.append((step, runner.execute(step)))
        if random.random() < 0.02 and scheduler.running:
            scheduler.finish_requests(
                scheduler.running[0].request_id, RequestStatus.FINISHED_ABORTED
            )
        if len(in_flight) == 2:
            step, sampled = in_flight.popleft()
            rows = {name: row for row, name in enumerate(sampled)}
            output = ModelRunnerOutput(list(sampled), rows, list(sampled.values()))
            scheduler.update_from_output(step, output)
    assert runner.preemptions and runner.cache_hits
    assert all(request.is_finished() for request, _ in waiting)
