"""The walk through training.md, as it is written, on a tiny model."""

import json
import shlex

import yaml
from support.manual import ROOT, blocks
from support.training import brief

import sotlab

PAGE = ROOT / "docs" / "training.md"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_own_data_and_reward_lead_to_a_longer_run_and_a_debate(cli, tiny, tmp_path):
    for text in blocks(PAGE, "python") + blocks(PAGE, "yaml"):
        name, _, body = text.partition("\n")
        if name.startswith("# "):
            (tmp_path / name.removeprefix("# ")).write_text(body.replace(MODEL, brief(tiny)))
    (tmp_path / "data.jsonl").write_text(blocks(PAGE, "json")[0])
    printed = ""
    for line in blocks(PAGE, "sh")[0].splitlines():
        code, out, err = cli(*shlex.split(line, comments=True)[1:])
        assert code == 0, f"{line}\n{err}"
        printed += out + err
    steps = yaml.safe_load((tmp_path / "mine.yaml").read_text())["rl"]["steps"]
    assert f"Going on from step {steps}" in printed
    assert sotlab.open_run("runs/mine").table("steps")["step"].max() == 2 * steps
    assert f"step-{2 * steps} on transformers" in printed
    assert json.loads((tmp_path / "debate.json").read_text())["protocol"] == "debate"
