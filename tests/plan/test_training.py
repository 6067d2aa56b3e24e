"""`Plan.train` in a user's study."""

from pathlib import Path

import numpy as np
import pytest
from support.training import brief

import sotlab
from sotlab.plan.training_report import _episode

SPLIT = "test, train = plan.problems(config.problems).split(2)\n"
LENGTH = (
    "def f(completion_ids, **_):\n    return [len(ids) + ids[0] / 100 for ids in completion_ids]"
)
RL = {"reward": "r.py:f", "kl": 0, "steps": 1, "problems_per_step": 2, "max_tokens": 4}


def test_plain_rl_as_an_arm_is_the_stored_policy_and_other_arms_and_seeds_are_not(study, tiny):
    Path("r.py").write_text(LENGTH)
    body = """
plain = plan.train("rl", config.model, train, test, config.rl)
arms = {"a": TrainingArm(), "b": TrainingArm(shuffled=True), "c": TrainingArm(ban=[7])}
arms["d"] = TrainingArm(examples=[("Hi", "Hello")])
policies = plan.train("train", config.model, train, test, config.rl, arms=arms, seeds=2)
names = [policies.model(arm, seed).name for seed in (0, 1) for arm in arms]
assert (names[0], len(set(names))) == (plain.name, 8)
"""
    code, out, err = study("--dry-run", body=SPLIT + body, model=tiny(), rl=RL)
    assert (code, "8 runs of 1 steps" in out, "2 runs of SFT" in out) == (0, True, True), err


def test_learnt_vectors_steer_a_later_stage(study, tiny):
    Path("r.py").write_text(LENGTH)
    body = """
learned = plan.train("rl", config.model, train, test, config.rl)

async def push(speaker, problem):
    [steering] = speaker.steering
    return {"layer": steering.layer, "push": steering.scale * steering.vector}

plan.generate("pushes", push, test, {"learned": plan.steered(plain, learned)})
"""
    rl = RL | {"vectors": {"layers": [1]}}
    code, _, err = study(body=SPLIT + body, model=brief(tiny), rl=rl)
    assert code == 0, err
    row = sotlab.open_run("run").table("pushes").iloc[0]
    stored = sotlab.load_vectors(next(Path("checkpoints").glob("rl-*/step-1/*.safetensors")))
    np.testing.assert_allclose(row["push"], stored[1])
    # Adam's first step moves each number by the learning rate.
    assert (row["layer"], np.abs(row["push"]).max()) == (1, pytest.approx(1e-3, rel=0.01))


def test_an_episode_shows_every_call_and_no_chat_twice():
    def call(speaker, prompt, text):
        return {"speaker": speaker, "prompt": prompt, "text": text, "finish_reason": "stop"}

    chat = [sotlab.user("Q")]
    calls = [
        call("policy", chat, "A"),
        call("critic", "Judge A:", " bad"),
        call("policy", [*chat, sotlab.assistant("A"), sotlab.user("bad")], "B"),
        call("critic", "Judge A: bad Judge B:", " good"),
    ]
    messages = list(_episode(calls))
    assert [m.text for m in messages] == [
        "Q",
        "A",
        "Judge A:",
        " bad",
        "bad",
        "B",
        " Judge B:",
        " good",
    ]
    assert [(m.heading, m.note) for m in messages[5::2]] == [
        ("Call 3: policy", "goes on from call 1"),
        ("Call 4: critic", "goes on from call 2"),
    ]
