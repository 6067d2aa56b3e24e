"""`sotlab vector`, and `sotlab steer` on a user's own vector."""

import json

import numpy as np
import pytest
from support.models import LAYERS, WIDTH

from sotlab import SteeringConfig, Vectors, load_vectors
from sotlab.engines.config import ModelConfig
from sotlab.vectors.about import About

ASK = ("Why?", "sampling.max_tokens=9", "sampling.ignore_eos=true")


@pytest.fixture
def files(cli, tmp_path):
    np.save("one.npy", np.ones(WIDTH))
    np.save("all.npy", np.random.default_rng(0).normal(size=(5, WIDTH)))
    np.save("narrow.npy", np.ones(7))


def test_a_foreign_matrix_is_calibrated_and_then_dosed_by_the_residual_norm(files, cli, tiny):
    code, _, err = cli("vector", tiny(), "--calibrate=all.npy", "--first-layer=-1", "--out=v.gguf")
    assert (code, list(load_vectors("v.gguf").about.residual_norms)) == (0, [0, 1, 2, 3]), err
    options = ["--vector=v.gguf", "--layer=all", "--unit=residual", "--dose=1", "--window=2:5"]
    code, out, err = cli("steer", tiny(), *ASK, *options)
    assert (code, "steered 3 of 9 tokens" in out) == (0, True), err


def test_a_clamp_shows_in_its_probe(files, cli, tiny):
    options = ["--vector=one.npy", "--layer=1", "--probe=1", "--mode=clamp", "--dose=0"]
    code, out, _ = cli("steer", tiny(), *ASK, *options, f"--dose={2 / WIDTH**0.5}")
    assert (code, "mean 2, 2 to 2" in out) == (0, True)


def test_one_vector_is_ablated_at_every_layer_that_is_named(files, cli, tiny):
    options = ["--vector=one.npy", "--mode=ablate", "--dose=1", "--probe=2"]
    for layers in (["--layer=all"], ["--layer=1", "--layer=2"]):
        code, out, err = cli("steer", tiny(), *ASK, *options, *layers)
        assert code == 0, err
        assert abs(float(out.split("mean ")[1].split(",")[0])) < 1e-3
    everywhere = SteeringConfig(vector="one.npy", layer="all", dose=1)
    found = everywhere.resolve(model=ModelConfig(name=tiny()))
    assert [steering.layer for steering in found] == list(range(LAYERS))


def test_a_file_of_directions_to_remove_is_ablated(cli, tiny):
    Vectors({1: np.ones(WIDTH)}, About(mode="ablate")).save("v.gguf")
    code, out, err = cli("steer", tiny(), *ASK, "--vector=v.gguf", "--dose=1", "--probe=1")
    assert code == 0, err
    assert abs(float(out.split("mean ")[1].split(",")[0])) < 1e-3


def test_spans_come_from_a_run_s_judge(cli, tiny, tmp_path):
    text = "We add {0} and two. Wait, that is wrong. It is {0} and three."
    rows = [{"question": f"Sum {n}?", "text": text.format(n)} for n in range(6)]
    study = {"study": "traces", "pairs": {"both": {"arm": "a", "control": "b"}}}
    for name in "ab":
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    study["imported"] = {name: {"path": f"{name}.jsonl"} for name in "ab"}
    (tmp_path / "e.yaml").write_text(json.dumps(study))
    code, _, err = cli("run", "e.yaml", "--out=run")
    assert code == 0, err
    code, out, err = cli("vector", tiny(), "--spans=run", "--label=conflict", "--out=v.safetensors")
    assert (code, "12 positive and 24 negative" in out) == (0, True), err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["vector", "--out=v.gguf"], "Give one of"),
        (["vector", "--toward=Wait", "--out=v.npy"], "ends in .safetensors or .gguf"),
        (["vector", "--calibrate=one.npy", "--layer=0", "--out=v.gguf"], "starts at layer 1"),
        (["vector", "--toward=Wait", "--method=pca", "--out=v.gguf"], "no use for --method"),
        (["vector", "--calibrate=narrow.npy", "--layer=1", "--out=v.gguf"], "narrow.npy has 7"),
        (["steer", *ASK, "--vector=one.npy"], "does not say for which layer"),
        (["steer", *ASK, "--vector=all.npy", "--layer=1"], "first_layer"),
        (["steer", *ASK, "--vector=all.npy", "--first-layer=-1"], "has 4 layers"),
        (["steer", *ASK, "--vector=one.npy", "--layer=1", "--unit=residual"], "--calibrate"),
        (["steer", *ASK, "--vector=one.npy", "--layer=1", "--mode=cap"], "needs --dose"),
        (["steer", *ASK, "--vector=one.npy", "--layer=1", "--window=3"], "a window as 0:50"),
        (["steer", *ASK, "--vector=narrow.npy", "--layer=1"], "narrow.npy has 7 numbers, and the"),
    ],
)
def test_a_mistake_is_named(files, cli, tiny, arguments, message):
    code, _, err = cli(arguments[0], tiny(), *arguments[1:])
    assert (code, message in err) == (2, True), err
