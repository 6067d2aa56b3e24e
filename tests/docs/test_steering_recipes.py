"""The steering manual's how-to and recipes, as they are written, on random models."""

import ast
import inspect
import json
import shlex

import pytest
import torch
import yaml
from support.contract import vector
from support.manual import ROOT, blocks
from support.models import WIDTH

import sotlab
from sotlab import Reader, Vectors
from sotlab.cli.models import speaker_config

STEERING, VECTORS = ROOT / "docs" / "steering.md", ROOT / "docs" / "vectors.md"
SHORT = "sampling.max_tokens=12"


@pytest.fixture
def deep(tiny):
    return tiny("qwen3", layers=48, template="think", extra_eos=())


async def run_cell(text):
    names, code = {}, compile(text, "cell", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if inspect.isawaitable(started := eval(code, names)):
        await started
    return names


def test_the_how_to_goes_from_pairs_to_a_steered_reply(cli, tiny, tmp_path, runner):
    (tmp_path / "experiments").symlink_to(ROOT / "experiments")
    model = tiny(layers=17, extra_eos=())
    setting, *lines = blocks(STEERING, "sh")[0].replace("$MODEL", model).splitlines()
    make, steer = (shlex.split(line)[1:] for line in lines)
    code, out, err = cli(*make)
    assert (code, "try layers" in out) == (0, True), err
    code, out, err = cli(*steer, SHORT)
    assert (code, out.count("steered 11 of 12"), out.count("probe 0")) == (0, 2, 3), err
    cell = blocks(STEERING, "python")[0].replace(setting.removeprefix("MODEL="), model)
    reply = runner.run(run_cell(cell))["reply"]
    assert len(reply.readings[0]) == len(reply.steered) == reply.completion_tokens


async def test_the_reader_s_example_runs(tiny):
    cell = blocks(VECTORS, "python")[0]
    names = await run_cell(
        cell.replace("HuggingFaceTB/SmolLM2-135M-Instruct", tiny(layers=17, extra_eos=()))
    )
    assert (names["stream"].shape[1], len(names["likeliest"])) == (WIDTH, 5)


@pytest.fixture
def recipes(cli, deep, tmp_path):
    """Writes each under the name in its first line, with vectors in the forms of its source."""
    for text in blocks(STEERING, "yaml"):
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
    steer, ask = (shlex.split(line)[1:] for line in blocks(STEERING, "sh")[1].splitlines())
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
    study["pairs"] = {"both": {"reasoning": "seal", "instruct": "capping"}}
    (tmp_path / "e.yaml").write_text(json.dumps(study))
    for _ in range(2):
        code, _, err = cli("run", "e.yaml", "--out", "run")
        assert code == 0, err
    traces = sotlab.open_run("run").table("traces").set_index("model")
    assert [own[0].shape for own in traces.loc["seal", "readings"]] == [(6,)] * 2
