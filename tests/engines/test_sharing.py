import pytest

from sotlab import Model, ModelConfig, Speaker, UserError
from sotlab.engines import sharing


def on_vllm(folder, **engine):
    return Model(ModelConfig(name=folder, engine={"kind": "vllm", **engine}))


def test_a_plan_must_fit_each_share_and_the_whole(tiny):
    size = Model(tiny()).weight_bytes()
    halves = [on_vllm(tiny(seed=seed), gpu_memory=0.45) for seed in (0, 1)]
    sharing.check_fit(halves, 4 * size, gpus=1)
    with pytest.raises(UserError, match="gives it"):  # vLLM would halve its float32 weights.
        sharing.check_fit(halves, size, gpus=1)
    with pytest.raises(UserError, match="asks for 2 GPUs, of 1"):
        sharing.check_fit([on_vllm(tiny(), tensor_parallel=2)], 9 * size, gpus=1)
    with pytest.raises(UserError, match="behind servers"):
        sharing.check_fit([*halves, Model(tiny(seed=2))], 4 * size, gpus=1)


async def test_models_that_cannot_fit_together_are_refused_before_any_loads(
    tiny, journal, monkeypatch
):
    monkeypatch.setattr(sharing, "_memory", lambda: (2 * Model(tiny()).weight_bytes(), 0))
    monkeypatch.delattr("sotlab.engines.transformers_engine.engine.TransformersEngine")
    shared = sharing.SharedModels()
    first, _ = (shared.model(ModelConfig(name=tiny(seed=seed))) for seed in (0, 1))
    with pytest.raises(UserError, match="need at least"):
        await Speaker(first, journal).reply("Hi", draw=0)


def test_one_request_s_cache_must_fit_beside_the_weights(tiny):
    size = Model(tiny()).weight_bytes()
    sharing.check_fit([on_vllm(tiny())], 2 * size, gpus=1)
    with pytest.raises(UserError, match=r"with 10\.2 for one request's KV cache"):
        sharing.check_fit([on_vllm(tiny(), max_context=10**7)], 2 * size, gpus=1)


@pytest.mark.parametrize("kind", ["pipeline_parallel_size", "data_parallel_size"])
def test_every_kind_of_parallelism_takes_gpus(tiny, kind):
    model = on_vllm(tiny(), tensor_parallel=2, vllm={kind: 2})
    sharing.check_fit([model], 10**9, gpus=4)
    with pytest.raises(UserError, match="asks for 4 GPUs, of 2"):
        sharing.check_fit([model], 10**9, gpus=2)
