"""The walk through training.md, as it is written, on a tiny model."""

import json

import yaml
from support.manual import DOCS, follow, section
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
    assert json.loads((tmp_path / "debate.json").read_text())["protocol"] == "debate"
