import socket

import pytest
from support.models import EAGER
from support.training import brief, job, said, weights

from sotlab.training.health import GAP
from sotlab.training.launch import run_job
from sotlab.training.policy import Policy

pytestmark = pytest.mark.vllm


@pytest.fixture
def another_job_on_the_machine(monkeypatch):
    """It holds the port where torch's processes would meet."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setenv("MASTER_PORT", str(taken.getsockname()[1]))
        yield


@pytest.mark.usefixtures("another_job_on_the_machine")
@pytest.mark.parametrize("settings", [{"lora": {}}, {"algorithm": "rloo"}], ids=str)
def test_colocated_rollouts_come_from_the_weights_in_training(tiny, tmp_path, settings):
    """At this step size, a sampler that kept the first weights would be a nat or more away."""
    rl = {"steps": 6, "rollouts": 8, "learning_rate": 3e-3} | settings
    run_job(job(brief(tiny), tmp_path, rl=rl, hardware={"rollouts": "vllm", "eager": EAGER}))
    policy = Policy(tmp_path)
    assert max(own[GAP] for own in policy.metrics()) < 0.1
    assert policy.metrics()[0]["frac_reward_zero_std"] < 1
    assert len(set(said(policy, 0))) > 2
    before, after = weights(brief(tiny)), weights(policy.checkpoint(6))
    assert max((after[name] - before[name]).abs().max() for name in before) > 1e-3
