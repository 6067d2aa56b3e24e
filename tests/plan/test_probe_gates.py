"""`when` in a config, in `steer` and in a study, and the gate that opens as often at random."""

import re

import numpy as np
import pytest
from support.models import WIDTH

from sotlab import Probe, SteeringConfig, UserError, Vectors, open_run
from sotlab.engines.steering import Chance
from sotlab.plan.gates import firing_above
from sotlab.vectors.about import About

PUSH, READ = np.random.default_rng(0).normal(size=(2, WIDTH)).astype(np.float32)
BODY = """
steering = SteeringConfig(
    vector="push.npy", layer=2, dose=3, when={"vector": "probe.safetensors", "layer": 1}
)
gated = plan.steered(plain, steering)

async def share(speaker, problem):
    reply = await ask(speaker, problem)
    return {"steered": sum(reply.steered), "rate": getattr(speaker.steering[0].when, "rate", None)}

arms = {"gated": gated, "random": plan.random_gate(gated, share, config.problems)}
traces = plan.generate("traces", share, config.problems, arms)
plan.compare("Gates", traces, ["steered"], "gated", ["random"])
"""


@pytest.fixture
def files(cli):
    np.save("push.npy", PUSH)
    Vectors({1: READ, 3: READ}, About(biases={1: -0.01, 3: 2})).save("probe.safetensors")


def resolved(**when):
    return SteeringConfig(vector="push.npy", layer=2, dose=1, when=when).resolve()[0].when


def test_when_is_a_probe_of_a_file_at_a_level_or_a_chance(files):
    probe = resolved(vector="probe.safetensors", layer=1, above=0.5)
    assert probe.identity == Probe(1, READ, bias=-0.51).identity
    assert resolved(chance=0.25, seed=3) == Chance(0.25, 3)
    with pytest.raises(UserError, match="Give the one that the gate reads"):
        resolved(vector="probe.safetensors")
    with pytest.raises(UserError, match="comes after the steering"):
        resolved(vector="probe.safetensors", layer=3)


def test_a_feature_s_level_raises_its_threshold_and_a_probe_file_keeps_it():
    feature = Probe(1, READ, bias=1, threshold=0.5)
    assert [firing_above(feature, level).threshold for level in (0, 2)] == [0.5, 2]
    assert Vectors.of_gate(firing_above(feature, 2)).probe(1).bias == -1


def test_steer_shows_the_gate_and_its_control(files, cli, tiny):
    ask = [tiny(), "Why?", "sampling.max_tokens=30", "sampling.ignore_eos=true", "--dose=1"]
    ask += ["--vector=push.npy", "--layer=2", "--when=probe.safetensors", "--when-layer=1"]
    counts = {}
    for above in (-1e6, 0, 1e6):
        code, out, err = cli("steer", *ask, f"--above={above}")
        assert code == 0, err
        counts[above] = [int(count) for count in re.findall(r"steered (\d+) of 30", out)]
    assert (counts[-1e6], counts[1e6]) == ([29, 29], [0])
    assert [0 < count < 29 for count in counts[0]] == [True, True]


def test_a_random_gate_opens_at_the_probe_s_rate_over_all_problems(files, study, tiny):
    sampling = {"max_tokens": 21, "ignore_eos": True}
    code, _, err = study(body=BODY, model=tiny(), sampling=sampling)
    assert code == 0, err
    run = open_run("run")
    gated, random = (rows for _, rows in run.table("traces").groupby("arm"))
    rate = gated["steered"].sum() / (12 * 20)
    assert 0.1 < rate < 0.9
    assert random["rate"].tolist() == pytest.approx([rate] * 12)
    assert random["steered"].sum() / (12 * 20) == pytest.approx(rate, abs=0.1)
    # Counting the openings made no call of its own.
    journals = (run.path / "journal").glob("*.jsonl")
    assert sum(path.read_text().count('"steering"') for path in journals) == 24
