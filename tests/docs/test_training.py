"""The walk through training.md, as it is written, on a tiny model and on SmolLM2."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from support.manual import DOCS, MODEL, blocks, commands, follow, save_files, section, succeed
from support.models import WIDTH
from support.training import brief

import sotlab

PAGE = DOCS / "training.md"


def test_own_data_and_reward_lead_to_a_longer_run_and_a_debate(cli, tiny, tmp_path):
    example = section(PAGE) + section(PAGE, "Using the trained model")
    printed = "".join(follow(example, cli, brief(tiny)))
    steps = yaml.safe_load((tmp_path / "mine.yaml").read_text())["rl"]["steps"]
    assert f"Going on from step {steps}" in printed
    assert "What does training with this reward change?" in printed
    assert "Kim et al." not in printed + (tmp_path / "runs/mine/views.json").read_text()
    assert sotlab.open_run("runs/mine").table("steps")["step"].max() == 2 * steps
    assert f"step-{2 * steps} on transformers" in printed
    assert json.loads((tmp_path / "debate.json").read_text())["protocol"] == "exchange"


@pytest.mark.parametrize("is_real", [False, pytest.param(True, marks=pytest.mark.system)])
def test_a_two_turn_protocol_leads_to_a_trained_policy(cli, tiny, is_real):
    model = MODEL if is_real else brief(tiny)
    save_files(section(PAGE), Path(), model)
    follow(section(PAGE, "Several turns and partners"), cli, model)
    run = sotlab.open_run("runs/critic")
    assert run.table("steps")[["calls", "failed"]].to_numpy().tolist() == [[2, 0]] * 2
    for calls in map(json.loads, run.table("traces")["calls"]):
        assert [call["speaker"] for call in calls] == ["policy", "critic", "policy"]
        assert calls[1]["prompt"][0]["content"] == "You check facts."
    trained = Path(run.table("policies")["folder"][0], "step-2")
    with sotlab.Reader(model) as before, sotlab.Reader(str(trained)) as after:
        streams = [reader.stream("Lima", "Peru", layers=[1])[1] for reader in (before, after)]
    assert not np.array_equal(*streams)
    assert "Call 2: critic" in Path("runs/critic/views.json").read_text()


@pytest.mark.learning
def test_the_examples_of_interventions_and_vectors_run(cli, tiny):
    model = tiny(layers=17, extra_eos=tuple(range(560, 700)))
    save_files(section(PAGE), Path(), model)
    pairs = DOCS.parent / "experiments" / "steering" / "doubt-pairs.jsonl"
    succeed(cli, "vector", model, "--pairs", pairs, "--out", "doubt.safetensors")
    interventions = section(PAGE, "Interventions")
    save_files(interventions.replace("[wait]", "[7]"), Path(), model)  # Its tokens are letters.
    succeed(cli, *commands(*blocks(interventions, "sh"))[0])
    names = set(sotlab.open_run("runs/arms").findings.index)
    assert "smol.step_2: pushed steered - pushed-random steered" in names
    assert "smol.probe_doubting_gap: quiet - none" in names

    follow(section(PAGE, "Learning vectors and no weights"), cli, model)
    folder = sotlab.open_run("runs/vectors").table("policies")["folder"][0]
    vectors = sotlab.load_vectors(f"{folder}/step-2/vectors.safetensors")
    assert {layer: len(vectors[layer]) for layer in vectors} == {11: WIDTH, 15: WIDTH}


@pytest.mark.learning
def test_the_example_of_a_study_with_a_primed_arm_runs(cli, tiny):
    follow(section(PAGE, "In your own study"), cli, brief(tiny))
    assert sotlab.open_run("runs/primed").findings.loc["tokens: primed - plain", "n"] == 4
