"""The published recipes of steering.md, as they are written, on random models."""

import json

import pytest
import torch
import yaml
from support.contract import vector
from support.manual import DOCS, blocks, commands, section

import sotlab
from sotlab import Reader, Vectors
from sotlab.cli.models import speaker_config

RECIPES = section(DOCS / "steering.md", "In a speaker's file")
SHORT = "sampling.max_tokens=12"


@pytest.fixture
def deep(tiny):
    return tiny("qwen3", layers=48, template="think", extra_eos=())


@pytest.fixture
def recipes(cli, deep, tmp_path):
    """Writes each under the name in its first line, with vectors in the forms of its source."""
    for text in blocks(RECIPES, "yaml"):
        own = text.replace(yaml.safe_load(text)["model"], deep)
        (tmp_path / text.splitlines()[0].removeprefix("# ")).write_text(own)
    Vectors({n: vector(n) for n in range(28)}).save(tmp_path / "seal.gguf")
    caps = {f"layer_{n}/axis": {"layer": n, "vector": torch.tensor(vector(n))} for n in range(48)}
    torch.save({"vectors": caps, "experiments": []}, tmp_path / "capping_config.pt")


def streams(name, model, text, layer):
    steering = [own for part in listed(speaker_config(name, []).steering) for own in part.resolve()]
    question = [{"role": "user", "content": "Why?\n\nSay."}]
    with Reader(model) as reader:
        both = [reader.stream(question, text, layers=[layer], steering=s) for s in (None, steering)]
        return reader.tokens(question, text), both[0][layer], both[1][layer]


def listed(steering):
    return steering if isinstance(steering, tuple) else [steering]


def test_seal_steers_only_the_paragraph_ends_of_the_reasoning(recipes, deep):
    tokens, plain, steered = streams("seal.yaml", deep, "One.\n\nTwo.\n</think>Yes.\n\nSo.", 20)
    [place] = (steered != plain).any(axis=1).nonzero()[0]
    assert "".join(tokens[: place + 1]).endswith("One.\n\n")
    assert steered[place] - plain[place] == pytest.approx(vector(20) / 2, abs=1e-4)


def test_capping_holds_each_layer_below_its_level(recipes, deep):
    for layer, level in ((46, -10), (47, -12)):
        _, plain, capped = streams("capping.yaml", deep, "One and two.", layer)
        unit = vector(layer) / (vector(layer) ** 2).sum() ** 0.5
        assert (plain @ unit).max() > level + 1
        assert (capped @ unit).max() == pytest.approx(level, abs=1e-3)


def test_the_recipes_run_in_steer_ask_and_a_study(recipes, cli, tmp_path):
    steer, ask = commands(*blocks(RECIPES, "sh"))
    code, out, err = cli(*steer, SHORT)
    assert (code, "steered 0 of 12" in out, "steered no token" in err) == (0, True, True), err
    code, out, err = cli(*ask, "--max-tokens=20", "--thinking-budget=4")
    assert (code, "capping.yaml: steered 19 of 20 tokens" in out) == (0, True), err
    said = json.loads((tmp_path / "answers.json").read_text())["steering"][0]
    assert (said["speaker"], len(said["readings"][0])) == ("seal.yaml", 20)

    study = {
        "study": "traces",
        "sampling": {"max_tokens": 6},
        "problems": {"countdown": {"count": 2}},
    }
    study["speakers"] = {name: {"from": f"{name}.yaml"} for name in ("seal", "capping")}
    study["pairs"] = {"both": {"arm": "seal", "control": "capping"}}
    (tmp_path / "e.yaml").write_text(json.dumps(study))
    for _ in range(2):
        code, _, err = cli("run", "e.yaml", "--out", "run")
        assert code == 0, err
    traces = sotlab.open_run("run").table("traces").set_index("arm")
    assert [own[0].shape for own in traces.loc["seal", "readings"]] == [(6,)] * 2
