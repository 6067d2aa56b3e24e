"""An SAE from another tool reads only what it was trained on."""

import json

import numpy as np
import pytest
import torch
from huggingface_hub.errors import EntryNotFoundError
from sae_lens import StandardSAE, StandardSAEConfig
from safetensors.torch import save_file
from support.models import WIDTH

from sotlab import Reader, UserError, load_sae
from sotlab.features.hooks import hook_name

TEXT = "The cook counted seven pears"
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def save_centred(folder):
    """It is exact on a centred stream: each feature is one side of an axis."""
    torch.manual_seed(0)
    sae = StandardSAE(StandardSAEConfig(d_in=WIDTH, d_sae=2 * WIDTH, apply_b_dec_to_input=True))
    axes = torch.cat([torch.eye(WIDTH), -torch.eye(WIDTH)])
    weights = {"W_enc": axes.T, "W_dec": axes, "b_dec": torch.randn(WIDTH) / 100}
    sae.load_state_dict(weights | {"b_enc": torch.zeros(2 * WIDTH)})
    sae.cfg.metadata.hook_name = hook_name(1)
    sae.cfg.metadata.model_from_pretrained_kwargs = {"center_writing_weights": True}
    sae.save_model(folder)
    return sae


def save_sparsify(folder):
    folder.mkdir(parents=True)
    torch.manual_seed(0)
    weights = {"encoder.weight": torch.randn(8, WIDTH), "encoder.bias": torch.randn(8)}
    weights |= {"W_dec": torch.randn(8, WIDTH), "b_dec": torch.randn(WIDTH)}
    save_file(weights, folder / "sae.safetensors")
    (folder / "cfg.json").write_text(json.dumps({"d_in": WIDTH, "num_latents": 8, "k": 2}))
    return folder


def test_features_probes_and_clamps_centre_the_stream(tiny, tmp_path):
    stored, sae = save_centred(tmp_path), load_sae(tmp_path)
    with Reader(tiny()) as reader:
        stream = torch.tensor(reader.stream(TEXT, layers=[1])[1])
        expected = stored.encode(stream - stream.mean(1, keepdim=True)).detach().numpy()
        assert reader.features(sae, TEXT) == pytest.approx(expected, abs=1e-5)
        assert np.abs(stored.encode(stream).detach().numpy() - expected).max() > 1e-3
        probe = sae.probe(3)
        read = np.maximum(stream.numpy() @ probe.vector + probe.bias, 0)
        assert read == pytest.approx(expected[:, 3], abs=1e-5)
        clamped = reader.stream(TEXT, layers=[1], steering=sae.clamp(3, 5, tokens="all"))[1]
        assert (clamped - stream.numpy())[:, 3] == pytest.approx(5 - expected[:, 3], abs=1e-4)


def test_its_quality_is_measured_on_the_centred_stream(bench, tmp_path):
    save_centred(folder := tmp_path / "centred")
    quality = bench(folder=folder, least_explained_variance=None).quality
    assert quality.explained_variance == pytest.approx(1, abs=1e-5)
    assert quality.spliced_loss == pytest.approx(quality.loss, abs=1e-4)


@pytest.mark.parametrize("layer", [None, 2])
@pytest.mark.parametrize(
    "name", ["layers.2.self_attn", "layers.2.mlp", "h.2.attn", "model.layers.2.mlp.down_proj"]
)
def test_an_sae_of_a_part_of_a_block_never_reads_the_stream(tmp_path, name, layer):
    with pytest.raises(UserError, match="only the residual stream"):
        load_sae(save_sparsify(tmp_path / name), layer=layer)


def test_a_sparsify_sae_on_the_hub_is_the_one_in_its_folder(tmp_path, monkeypatch):
    def download(_repository, name):
        if not (tmp_path / name).exists():
            raise EntryNotFoundError(name)
        return str(tmp_path / name)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    local, fetched = load_sae(save_sparsify(tmp_path / "layers.2")), load_sae("a/b", "layers.2")
    stream = np.random.default_rng(0).normal(size=(5, WIDTH)).astype(np.float32)
    assert (fetched.layer, fetched.encode(stream).tolist()) == (2, local.encode(stream).tolist())


def test_a_git_lfs_pointer_in_place_of_the_weights_is_called_so(tmp_path):
    save_centred(tmp_path / "lens")
    save_sparsify(tmp_path / "layers.2")
    for weights in tmp_path.glob("*/*.safetensors"):
        weights.write_text(POINTER)
        with pytest.raises(UserError, match="git lfs pull"):
            load_sae(weights.parent)
