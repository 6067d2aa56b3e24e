import os
import subprocess
import sys

import pytest
import torch

pytestmark = pytest.mark.vllm
ON_GPU = torch.cuda.is_available()
CHECKS = 30


@pytest.mark.parametrize(
    ("architecture", "dtype", "ranks"),
    [("qwen2", "float32", 2), ("qwen3", "bfloat16", 1)],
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
    assert out.count(" passed ") == (CHECKS + 3 if ON_GPU else CHECKS)


@pytest.mark.skipif(ON_GPU, reason="a GPU takes the V2 runner in the test above")
def test_the_v2_runner_passes_under_triton_s_interpreter(tiny, tmp_path):
    """It is the runner that GPUs take. Triton reads its settings once, so this is a new process."""
    # The CPU build turns Triton off unless it has a backend of this name, which is never used.
    (tmp_path / "sitecustomize.py").write_text(
        "from triton.backends import backends; backends['cpu'] = backends['nvidia']"
    )
    variables = {"TRITON_INTERPRET": "1", "VLLM_USE_V2_MODEL_RUNNER": "1", "PYTHONPATH": tmp_path}
    command = [sys.executable, "-m", "sotlab", "doctor", "--steering", tiny(), "engine.eager=true"]
    done = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True)
    print(done.stdout)
    assert done.returncode == 0
    assert "V2 runner" in done.stdout
    assert done.stdout.count(" passed ") == CHECKS
