from pathlib import Path

import pytest
import torch
from huggingface_hub import constants, snapshot_download
from huggingface_hub.errors import RevisionNotFoundError
from support.hub import COMMIT, hub, point_at
from support.saes import RELEASE, serve_llama_scope

from sotlab import Model, ModelConfig, UserError
from sotlab.api.model_access import check_model
from sotlab.engines.embedder import Embedder
from sotlab.engines.files import locate
from sotlab.features.config import SaeConfig
from sotlab.features.loading import load_sae

NAMED = ModelConfig(name="lab/model")


@pytest.fixture
def repositories(tiny):
    return {NAMED.name: {own.name: own.read_bytes() for own in Path(tiny()).iterdir()}}


@pytest.fixture
def mirror(repositories, monkeypatch, tmp_path):
    with hub(repositories) as address:
        point_at(monkeypatch, address, tmp_path / "cache")
        yield repositories


def test_a_mirror_whose_record_is_stale_supplies_what_the_doctor_says_it_will(mirror, monkeypatch):
    with pytest.raises(RevisionNotFoundError):
        snapshot_download(NAMED.name)
    assert check_model(NAMED).detail == "the hub will supply it"
    files = locate(NAMED)
    assert files.fingerprint == COMMIT
    assert not list(files.folder.glob("*.safetensors"))
    assert Embedder(Model(NAMED))(["Some text."]).shape == (1, 128)
    assert check_model(NAMED).detail.startswith("downloaded")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert locate(NAMED).with_weights() == locate(NAMED, COMMIT).with_weights() == files.folder


def test_the_same_mirror_supplies_an_sae(mirror, tmp_path):
    with pytest.MonkeyPatch.context() as undone:
        weights = serve_llama_scope(tmp_path, undone)
    mirror["fnlp/Llama-Scope-R1-Distill"] = {
        f"800M-Slimpajama-0-OpenR1-Math-220k/L15R/{name}": (tmp_path / name).read_bytes()
        for name in ("config.json", "sae_weights.safetensors")
    }
    sae = load_sae(SaeConfig(**RELEASE), None)
    assert torch.cosine_similarity(sae.W_dec, weights["decoder.weight"].T).min() > 0.999


def test_the_doctor_and_a_run_give_one_reason_for_a_mirror_that_lists_no_files(
    repositories, monkeypatch, tmp_path
):
    with hub(repositories, lists_files=False) as address:
        point_at(monkeypatch, address, tmp_path / "cache")
        with pytest.raises(UserError, match=r"the hub has no /api/models/lab/model/tree") as raised:
            locate(NAMED)
        assert check_model(NAMED).detail == str(raised.value)


@pytest.mark.parametrize(
    ("config", "message"),
    [({"name": "lab/other"}, "Check the name"), ({"revision": "v2"}, "no revision 'v2'")],
)
def test_what_the_hub_lacks_is_named(mirror, config, message):
    with pytest.raises(UserError, match=message):
        locate(NAMED.model_copy(update=config))
