import pytest
import torch

pytestmark = pytest.mark.vllm
ON_GPU = torch.cuda.is_available()


@pytest.mark.parametrize(
    ("architecture", "dtype", "ranks"),
    [("llama", "float32", 1), ("qwen2", "float32", 2), ("qwen3", "bfloat16", 1)],
)
def test_steering_matches_the_transformers_hook_everywhere(
    cli, tiny, monkeypatch, architecture, dtype, ranks
):
    if ON_GPU and torch.cuda.device_count() < ranks:
        pytest.skip(f"needs {ranks} GPUs")
    if not ON_GPU:
        # The CPU build otherwise wants a memory node for each rank.
        monkeypatch.setenv("VLLM_CPU_OMP_THREADS_BIND", "nobind")
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
    settings = [f"dtype={dtype}", f"engine.eager={not ON_GPU}", f"engine.tensor_parallel={ranks}"]
    code, out, _ = cli("doctor", "--steering", tiny(architecture, dtype=dtype), *settings)
    print(out)
    assert code == 0
    assert out.count(" passed ") == (15 if ON_GPU else 12)
