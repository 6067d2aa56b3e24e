import socket

import numpy as np
import pytest
from support.models import EAGER, WIDTH
from support.training import brief, job, said, weights

from sotlab import Probe, Steering
from sotlab.training.health import GAP, STEERED
from sotlab.training.launch import run_job
from sotlab.training.policy import Policy

pytestmark = pytest.mark.vllm

ON_VLLM = {"rollouts": "vllm", "eager": EAGER}
A, B = np.random.default_rng(0).normal(size=(2, WIDTH))
TWO_TURNS = """
from sotlab import Model, ModelConfig, Speaker, assistant, user

def seat(journal, sampling, model):
    return Speaker(Model(ModelConfig(**model)), journal, sampling)

async def two_turns(speaker, problem, friend=None):
    chat = [user(problem.question)]
    first = await speaker.reply(chat, draw=0)
    if friend:
        await friend.reply(chat, draw=0)
    second = await speaker.reply([*chat, assistant(first.text), user("Again.")], draw=1)
    return {"reward": second.token_ids[0] % 2, "lowest": min(first.token_ids + second.token_ids)}
"""


@pytest.fixture
def two_turns(tmp_path):
    (tmp_path / "talk.py").write_text(TWO_TURNS)
    return f"{tmp_path}/talk.py:two_turns"


@pytest.fixture
def another_job_on_the_machine(monkeypatch):
    """It holds the port where torch's processes would meet."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setenv("MASTER_PORT", str(taken.getsockname()[1]))
        yield


@pytest.mark.usefixtures("another_job_on_the_machine")
def test_colocated_rollouts_come_from_the_weights_in_training(tiny, tmp_path):
    """At this step size, a sampler that kept the first weights would be a nat or more away."""
    rl = {"steps": 6, "rollouts": 8, "learning_rate": 3e-3, "algorithm": "rloo"}
    run_job(job(brief(tiny), tmp_path, rl=rl, hardware=ON_VLLM))
    policy = Policy(tmp_path)
    assert max(step[GAP] for step in policy.metrics()) < 0.1
    assert policy.metrics()[0]["frac_reward_zero_std"] < 1
    assert len(set(said(policy, 0))) > 2
    before, after = weights(brief(tiny)), weights(policy.checkpoint(6))
    assert max((after[name] - before[name]).abs().max() for name in before) > 1e-3


def test_sampler_and_trainer_agree_on_two_steered_turns_with_an_adapter_and_a_ban(
    tiny, tmp_path, two_turns
):
    """Passes are so small that every layer is recomputed."""
    rl = {"protocol": two_turns, "lora": {}, "temperature": 0.8}
    steerings = [Steering(1, A, when=Probe(0, B)), Steering(0, B, mode="ablate", tokens="all")]
    settings = {
        "steering": [steering.to_fields() for steering in steerings],
        "probes": {"p": {"probe": Probe(1, B).to_fields()}},
        "banned": list(range(200)),
    }
    hardware = ON_VLLM | {"micro_batch_tokens": 4}
    run_job(job(brief(tiny), tmp_path, rl | {"learning_rate": 3e-3}, hardware, **settings))
    policy = Policy(tmp_path)
    metrics = policy.metrics()
    assert max(step[GAP] for step in metrics) < 0.02 < metrics[-1]["kl"]
    assert all(
        step["calls"] == 2 and step[STEERED] and "probes/p/policy" in step for step in metrics
    )
    assert min(episode["row"]["lowest"] for episode in policy.rollouts(4)) >= 200
    assert min(trace["row"]["lowest"] for trace in policy.traces(4)) < 200


def test_learned_vectors_reach_the_sampler_beside_a_partner_on_vllm(tiny, tmp_path, two_turns):
    rl = {"protocol": two_turns, "vectors": {}, "learning_rate": 0.1}
    engine = {"kind": "vllm", "eager": EAGER, "gpu_memory": 0.1}
    seater = two_turns.replace(":two_turns", ":seat")
    friend = {"seater": seater, "settings": {"model": {"name": tiny(), "engine": engine}}}
    rl["partners"] = {"friend": {}}
    run_job(job(brief(tiny), tmp_path, rl, ON_VLLM, partners={"friend": friend}))
    assert {len(episode["calls"]) for episode in Policy(tmp_path).rollouts(4)} == {3}
    metrics = Policy(tmp_path).metrics()
    assert max(step[GAP] for step in metrics) < 0.02 < metrics[-1]["kl"]
