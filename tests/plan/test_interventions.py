"""The one steering config, and what its dose means."""

import json

import numpy as np
import pytest
from support.models import WIDTH

from sotlab import (
    ModelConfig,
    ProbeConfig,
    Reader,
    SteeringConfig,
    UserError,
    Vectors,
    load_vectors,
)
from sotlab.features.doses import Direction
from sotlab.runs.folder import Run
from sotlab.runs.manifest import Manifest
from sotlab.vectors.about import About

VECTOR = np.array([3.0, 4.0])


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Vectors({1: VECTOR}).save("bare.safetensors")
    Vectors({1: VECTOR}, About(residual_norms={1: 20})).save("calibrated.safetensors")


def test_a_dose_that_could_be_in_either_unit_is_refused(files):
    with pytest.raises(UserError, match=r"unit, since calibrated\.safetensors could take either"):
        SteeringConfig(vector="calibrated.safetensors", dose=0.3).resolve()
    with pytest.raises(UserError, match="could take either"):
        load_vectors("calibrated.safetensors").steering(1, 0.3, mode="cap")
    assert SteeringConfig(vector="bare.safetensors", dose=0.3).resolve()[0].scale == 0.3
    assert load_vectors("calibrated.safetensors").steering(1, 0.3, mode="ablate").scale == 0.3


def test_a_stored_config_keeps_its_unit_when_the_file_is_calibrated_later(files):
    stored = SteeringConfig(vector="bare.safetensors", dose=0.3).model_dump()
    [steering] = SteeringConfig(**stored | {"vector": "calibrated.safetensors"}).resolve()
    assert steering.scale == 0.3


@pytest.mark.parametrize(
    ("unit", "mode", "scale"),
    [
        ("raw", "add", 0.5),
        ("residual", "add", 2),
        ("norm", "add", 0.1),
        ("raw", "cap", 0.5),
        ("residual", "clamp", 10),
    ],
)
def test_a_file_a_config_and_a_run_s_row_agree_on_a_dose(files, unit, mode, scale):
    row = {"hook": "blocks.1.hook_resid_post", "vector": VECTOR, "median_norm": 20, "sae": None}
    of_a_run = Direction.of(row | {"max_activation": 0, "calibrated_on": "text"})
    config = SteeringConfig(vector="calibrated.safetensors", dose=0.5, unit=unit, mode=mode)
    [steering] = config.resolve()
    assert (steering.scale, steering.mode) == (scale, mode)
    assert of_a_run.steering(0.5, unit, mode).identity == steering.identity
    assert load_vectors(config.vector).steering(1, 0.5, unit, mode).identity == steering.identity


def test_only_at_takes_words(tiny, tmp_path):
    np.save(file := tmp_path / "v.npy", np.ones(WIDTH))
    encode = Reader(tiny()).chat.tokenizer.encode
    [full_stop] = encode(".", add_special_tokens=False)
    config = SteeringConfig(vector=file, layer=1, dose=1, only_at=[".", 3])
    assert {3, full_stop} <= set(config.resolve(model=ModelConfig(name=tiny()))[0].only_at)
    with pytest.raises(UserError, match="words need the model's tokenizer"):
        config.resolve(model=ModelConfig(name="http://127.0.0.1:1/v1"))
    with pytest.raises(UserError, match="not one token"):
        config.model_copy(update={"only_at": ("zxqzxq",)}).resolve(model=ModelConfig(name=tiny()))


@pytest.mark.parametrize("name", ["probe.safetensors", "probe.gguf"])
def test_a_probe_file_keeps_its_biases(tmp_path, name):
    Vectors({1: VECTOR, 2: -VECTOR}, About(biases={1: -2.5, 2: 7})).save(file := tmp_path / name)
    assert [probe.bias for probe in ProbeConfig(vector=file, layer="all").probes()] == [-2.5, 7]
    assert load_vectors(file, first_layer=-1).probe(1).bias == 7


def test_a_run_s_dose_needs_its_unit_unless_the_run_chose_in_residual(tmp_path):
    row = {"feature": None, "sae": None, "hook": "blocks.1.hook_resid_post", "max_activation": 0}
    row |= {"vector": VECTOR.tolist(), "median_norm": 20.0, "calibrated_on": "text"}
    gate = {"tokens": "all", "only_at": [7], "when": {"chance": 0.5}}
    (tmp_path / "manifest.json").write_text(Manifest().model_dump_json())
    Run(tmp_path).write_table("feature", [row | {"gate": json.dumps(gate)}])

    def resolved(chosen_in, **settings):
        (tmp_path / "config.yaml").write_text(json.dumps({"selection": {"unit": chosen_in}}))
        return SteeringConfig(run=tmp_path, dose=0.5, **settings).resolve()[0]

    steering = resolved("residual")
    assert (steering.scale, steering.only_at, steering.when.rate) == (2, (7,), 0.5)
    assert resolved("raw", unit="raw", when={"chance": 0.1}).when.rate == 0.1
    assert resolved("residual", mode="clamp", tokens="generated").when is None
    with pytest.raises(UserError, match="chose its dose in the unit raw"):
        resolved("raw")
