import asyncio

import pytest
from support.contract import (
    EVEN,
    FIXED_LENGTH,
    PROBES,
    QUESTION,
    assert_follows_the_reference,
    vector,
)
from support.models import ARCHITECTURES, EAGER

from sotlab import Model, ModelConfig, Speaker, Steering

STEERING = [
    Steering(1, vector(1), 2, only_at=EVEN),
    Steering(2, vector(2), -9, "cap", "all"),
    Steering(3, vector(3), mode="ablate"),
]
# The doctor's tests hold the first three to the same reference on vLLM.
ON_VLLM = [pytest.param(own, "vllm", marks=pytest.mark.vllm) for own in ARCHITECTURES[3:]]


@pytest.mark.usefixtures("worker_in_the_engine")
@pytest.mark.parametrize(
    ("architecture", "kind"), [(own, "transformers") for own in ARCHITECTURES] + ON_VLLM
)
async def test_it_is_steered_and_probed_as_the_reference_is(tiny, journal, architecture, kind):
    engine = {"kind": kind, "eager": EAGER, "gpu_memory": 0.3, "vllm": {"max_num_seqs": 16}}
    async with Model(ModelConfig(name=tiny(architecture), dtype="float32", engine=engine)) as model:
        speakers = [Speaker(model, journal, FIXED_LENGTH, own) for own in (STEERING, None)]
        asked = (own.reply(QUESTION, draw=0, logprobs=True, probes=PROBES) for own in speakers)
        steered, plain = await asyncio.gather(*asked)
    assert_follows_the_reference(model, steered, STEERING, PROBES)
    assert_follows_the_reference(model, plain, None, PROBES)
    assert steered.token_ids != plain.token_ids
