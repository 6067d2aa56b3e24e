"""A model, an SAE or a dataset brings no code that runs unasked. Each plants a file if it does."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from sotlab import Model, ModelConfig, Sampling, UserError
from sotlab.engines.calls import Request
from sotlab.engines.embedder import Embedder
from sotlab.features.config import SaeConfig
from sotlab.features.loading import load_sae
from sotlab.features.readers import Bridge, open_reader
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.text.hub import load_dataset
from sotlab.training.config import RlConfig, SftConfig
from sotlab.training.jobs import RlJob, SftJob
from sotlab.training.launch import run_job

HOOK = "blocks.1.hook_resid_post"
CODE = """from pathlib import Path
from transformers import LlamaConfig, LlamaForCausalLM, LlamaModel
Path({planted!r}).touch()
class Config(LlamaConfig):
    model_type = "own"
class Body(LlamaModel):
    config_class = Config
class Whole(LlamaForCausalLM):
    config_class = Config
"""


class Planter:
    def __init__(self, path):
        self._path = path

    def __reduce__(self):
        return Path.touch, (self._path,)


@pytest.fixture
def planted(tmp_path, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda *_: "y")  # Were transformers to ask.
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    monkeypatch.syspath_prepend(tmp_path / "m")
    return tmp_path / "planted"


@pytest.fixture
def pickled(tiny, tmp_path, planted):
    folder = shutil.copytree(tiny(), tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    torch.save(weights | {"extra": Planter(planted)}, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    return ModelConfig(name=str(folder))


@pytest.fixture
def with_code(tiny, tmp_path, planted):
    folder = shutil.copytree(tiny(), tmp_path / "model")
    (folder / "own.py").write_text(CODE.format(planted=str(planted)))
    classes = {"AutoConfig": "Config", "AutoModel": "Body", "AutoModelForCausalLM": "Whole"}
    own = {"model_type": "own", "auto_map": {auto: f"own.{c}" for auto, c in classes.items()}}
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | own))
    return ModelConfig(name=str(folder))


def generate(config, runner, _):
    async def call():
        async with Model(config) as model:
            return await model.generate(Request("Oh", Sampling(max_tokens=1)))

    return runner.run(call())


def prime(config, _, folder):
    run_job(SftJob(name="a", model=config, folder=folder, sft=SftConfig(), train=[("a", "b")]))


def reinforce(config, _, folder):
    hardware = {"rollouts": "transformers"}
    problems = [Problem(str(n), "b", "s", "Oh", "exact", '{"answer": "a"}') for n in range(2)]
    rl = RlConfig(max_tokens=4)
    settings = {"rl": rl, "train": problems, "test": problems, "hardware": hardware}
    run_job(RlJob(name="a", model=config, folder=folder, **settings))


LOADERS = {
    "engine": generate,
    "embedder": lambda config, *_: Embedder(Model(config))(["Oh"]),
    "activations": lambda config, *_: open_reader(Model(config).files, HOOK),
    "bridge": lambda config, *_: Bridge(Model(config).files, HOOK),
    "priming": prime,
    "rl": reinforce,
}


@pytest.mark.parametrize("loader", LOADERS)
def test_pickled_weights_are_refused_unopened(pickled, planted, runner, tmp_path, loader):
    with pytest.raises(UserError, match=r"no \.safetensors weights"):
        LOADERS[loader](pickled, runner, tmp_path)
    assert not planted.exists()


@pytest.mark.parametrize("loader", LOADERS)
def test_a_model_s_own_code_is_refused(with_code, planted, runner, tmp_path, loader):
    with pytest.raises(UserError, match="trust_remote_code"):
        LOADERS[loader](with_code, runner, tmp_path)
    assert not planted.exists()


def test_it_runs_when_asked_for(with_code, planted, runner):
    reply = generate(with_code.model_copy(update={"trust_remote_code": True}), runner, None)
    assert (reply.completion_tokens, planted.exists()) == (1, True)


def test_an_sae_folder_is_read_from_safetensors_only(tmp_path, planted):
    (tmp_path / "cfg.json").write_text(json.dumps({"d_in": 2, "d_sae": 2}))
    torch.save(Planter(planted), tmp_path / "sae_weights.safetensors")
    with pytest.raises(UserError, match="does not load"):
        load_sae(SaeConfig(folder=tmp_path), tmp_path)
    assert not planted.exists()


def test_a_release_that_is_a_pickle_may_hold_only_tensors(tmp_path, planted, monkeypatch):
    from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

    torch.save(Planter(planted), tmp_path / "sae.pt")
    loaders = "sae_lens.loading.pretrained_sae_loaders"
    monkeypatch.setattr(f"{loaders}.hf_hub_download", lambda *_, **__: str(tmp_path / "sae.pt"))
    releases = get_pretrained_saes_directory().values()
    release = next(own for own in releases if own.conversion_func == "deepseek_r1")
    with pytest.raises(UserError, match="Weights only load failed"):
        load_sae(SaeConfig(release=release.release, id=next(iter(release.saes_map))), None)
    assert not planted.exists()


def test_a_dataset_s_script_is_not_run(tmp_path, planted):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/own.py").write_text(f"open({str(planted)!r}, 'w')")
    with pytest.raises(UserError, match="scripts are no longer supported"):
        load_dataset("own", str(tmp_path / "own"))
    assert not planted.exists()
