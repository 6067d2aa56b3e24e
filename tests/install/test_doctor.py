import json
import re

import pytest
import torch
from huggingface_hub import constants
from support.hub import hub, point_at

from sotlab.api import doctor

HUB = {
    "lab/open": {"config.json": b"{}", "model.safetensors": b""},
    "lab/pickled": {"config.json": b"{}"},
    "lab/gated": 403,
}


@pytest.fixture
def examine(cli, monkeypatch, tmp_path):
    """The exit code and each check's row, with a hub on loopback, no GPU and no Slurm."""
    monkeypatch.setattr(doctor, "slurm_checks", lambda: [("Slurm commands", False, "not found")])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    machine = {"cpu": "a CPU", "cores": 2, "gpus": []}
    monkeypatch.setattr("sotlab.runs.manifest.hardware", lambda: machine)

    def run(*arguments, gpus=()):
        machine["gpus"] = list(gpus)
        code, out, err = cli("doctor", *arguments)
        assert "The automatic engine is" in out, err
        rows = (re.split(r"\s{2,}", line, maxsplit=1) for line in out.splitlines()[5:])
        return code, {name: " ".join(rest.split()) for name, rest in rows}

    with hub(HUB) as address:
        point_at(monkeypatch, address, tmp_path / "cache")
        yield run


def test_a_laptop_without_a_gpu_slurm_or_the_demo_s_model_passes(examine):
    code, rows = examine()
    assert code == 0
    assert rows["packages"].startswith("ok")
    for name in ("GPU", "Slurm commands", "HuggingFaceTB/SmolLM2-135M-Instruct"):
        assert rows[name].startswith("note")


def test_an_untested_vllm_and_an_old_package_fail_with_the_fix(examine, monkeypatch):
    real, versions = doctor._version, {"vllm": "0.37.1", "trl": "0.9.0"}
    monkeypatch.setattr(doctor, "_version", lambda *names: versions.get(names[0]) or real(*names))
    code, rows = examine()
    assert code == 1
    assert re.match(r"FAILED 0.37.1 is untested.*pip install 'vllm>=0.32,<0.33", rows["vLLM"])
    assert re.match(r'FAILED trl 0.9.0. Run: pip install "trl', rows["packages"])
    versions["vllm"] = "0.34.1"
    assert examine()[1]["vLLM"].startswith("note 0.34.1 is accepted, and has never been run")


def test_a_gpu_that_torch_cannot_use_fails(examine, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    code, rows = examine(gpus=["H100"])
    assert (code, rows["GPU"].startswith("FAILED torch cannot use the H100")) == (1, True)
    assert "CPU build" in rows["GPU"]


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("lab/open", 0, "the hub will supply it"),
        ("lab/gated", 1, "hf auth login"),
        ("lab/pickled", 1, "no .safetensors"),
        ("lab/misspelt", 1, "Check the name"),
        ("./no/such/folder", 1, "neither a folder nor a hub id"),
    ],
)
def test_access_to_a_named_model(examine, name, status, words):
    code, rows = examine("--model", name)
    assert (code, words in rows[name]) == (status, True)


def test_offline_a_model_counts_only_once_every_shard_is_downloaded(examine, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    cached = tmp_path / "cache" / "models--lab--open"
    index = json.dumps({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})
    files = dict.fromkeys(("config.json", "tokenizer.json", "1.safetensors"), "{}")
    for folder in ("refs", "snapshots/abc"):
        (cached / folder).mkdir(parents=True)
    (cached / "refs" / "main").write_text("abc")
    for name, text in (files | {"model.safetensors.index.json": index}).items():
        (cached / "snapshots" / "abc" / name).write_text(text)
    assert re.match("FAILED .* is not downloaded", examine("--model", "lab/open")[1]["lab/open"])
    (cached / "snapshots" / "abc" / "2.safetensors").write_text("")
    assert examine("--model", "lab/open")[1]["lab/open"].startswith("ok downloaded")


def test_every_model_of_an_experiment_is_checked(examine, server, tmp_path):
    (tmp_path / "empty").mkdir()
    served = {"name": "served", "engine": {"url": server.url}}
    config = {
        "study": "traces",
        "speakers": {"a": {"model": "lab/open"}, "b": {"model": "lab/open"}},
        "problems": {"countdown": {"count": 1}},
        "pairs": {"p": {"arm": "a", "control": "b"}},
        "judges": {"j": {"model": served, "embedder": "lab/gated"}},
    }
    (tmp_path / "e.yaml").write_text(json.dumps(config))
    code, rows = examine("--experiment", "e.yaml", "speakers.b.model=empty")
    verdicts = [rows[name].split()[0] for name in ("lab/open", "served", "empty", "lab/gated")]
    assert (code, verdicts) == (1, ["ok", "ok", "FAILED", "FAILED"])
    assert (server.requests, (tmp_path / "runs").exists()) == ([], False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["a/b"], "sotlab doctor --steering a/b"), (["--model=a", "--steering=b"], "only one of")],
)
def test_a_mistake_is_named(cli, arguments, message):
    code, _, err = cli("doctor", *arguments)
    assert (code, message in err) == (2, True)
