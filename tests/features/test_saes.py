import json
import shutil

import pytest
import torch
from support.models import WIDTH
from support.saes import RELEASE, SCALE, serve_llama_scope

from sotlab import Model, UserError
from sotlab.engines.transformers_engine.loading import load_model
from sotlab.features.hooks import hook_name, steered_layer
from sotlab.features.loading import neuronpedia_address
from sotlab.features.readers import Bridge, open_reader


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
@pytest.mark.parametrize(
    "hook", ["blocks.1.hook_resid_post", "blocks.3.hook_resid_pre", hook_name(3)]
)
@torch.no_grad()
def test_a_hook_name_is_one_stream_in_the_bridge_and_in_transformers(tiny, architecture, hook):
    files, ids = Model(tiny(architecture)).files, torch.arange(5, 45).view(2, 20)
    model, bridge = load_model(files), Bridge(files, hook)
    expected, stream = model(ids, output_hidden_states=True), bridge.read(ids)
    layer = steered_layer(hook)
    # transformers normalises its last hidden state, which is then no longer the stream.
    compared = model.model.norm(stream) if layer == 3 else stream
    assert torch.allclose(compared, expected.hidden_states[layer + 1], atol=1e-3)
    assert torch.allclose(open_reader(files, hook).read(ids), stream, atol=1e-3)
    assert torch.allclose(bridge.logits(ids, stream), expected.logits, atol=1e-3)


def test_the_paper_s_sae_loads_with_its_scale_and_not_the_model_that_it_names(
    bench, tmp_path, monkeypatch
):
    stored = serve_llama_scope(tmp_path, monkeypatch)
    own, x = bench(**RELEASE), torch.randn(9, WIDTH)
    before = stored["encoder.weight"] @ (SCALE * x.T) + stored["encoder.bias"][:, None]
    features = (before * (before > stored["log_jumprelu_threshold"].exp()[:, None])).T
    decoded = (features @ stored["decoder.weight"].T + stored["decoder.bias"]) / SCALE
    assert own.sae.cfg.metadata.model_name == "meta-llama/Llama-3.1-8B"
    assert torch.allclose(own.sae.encode(x), features, atol=1e-4)
    assert torch.allclose(own.sae(x), decoded, atol=1e-4)
    assert own.hook == hook_name(1)
    assert own.quality.explained_variance > 0.99
    assert own.quality.spliced_loss == pytest.approx(own.quality.loss, abs=0.02)
    assert neuronpedia_address(own.config).endswith("/15-llamascope-slimpj-res-32k")


@pytest.mark.parametrize("kind", ["topk", "batchtopk", "jumprelu"])
def test_each_kind_trains_on_a_stream_and_loads_in_sae_lens(bench, kind):
    settings = {"features": 256, "k": 16, "steps": 300, "batch": 128, "learning_rate": 5e-3}
    own = bench(kind=kind, tokens=8192, buffer=4096, layer=0, **settings)
    assert own.quality.explained_variance > 0.3
    assert own.quality.l0 == pytest.approx(16, rel=0.5)
    assert own.sae.cfg.metadata.hook_name == hook_name(0)


def test_a_wrong_hook_or_scale_stops_the_run(bench, tmp_path):
    trained = bench(layer=1, features=256, k=16, steps=300, batch=128, learning_rate=5e-3).folder
    assert bench(folder=trained).quality.explained_variance > 0.3
    with pytest.raises(UserError, match=r"fits blocks\.1\.hook_resid_post better"):
        _ = bench(folder=trained, hook="blocks.1.hook_resid_pre").quality

    unscaled = shutil.copytree(trained, tmp_path / "unscaled")
    config = json.loads((unscaled / "cfg.json").read_text())
    config["normalize_activations"] = "expected_average_only_in"
    (unscaled / "cfg.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=r"Set sae\.scale"):
        _ = bench(folder=unscaled).quality
    with pytest.raises(UserError, match="of the variance"):
        _ = bench(folder=unscaled, scale=0.05).quality


def test_any_hook_can_be_trained_and_scanned_but_only_the_stream_steered(bench):
    own = bench(hook="blocks.1.attn.hook_z")
    assert own.scan("held_out").density.sum() == pytest.approx(own.quality.l0, rel=0.05)
    with pytest.raises(UserError, match="only the residual stream"):
        steered_layer(own.hook)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"release": "llama_scope_r1_distil", "id": "x"}, "Did you mean 'llama_scope_r1_distill'"),
        (RELEASE | {"id": "l15r_800m_slimpajam"}, "Did you mean 'l15r_800m_slimpajama'"),
        ({"folder": "nowhere"}, "nowhere"),
        ({"layer": 9}, "layers 0 to 3"),
        ({"hook": "blocks.1.hook_resid_pos"}, "Did you mean"),
    ],
)
def test_a_mistake_is_named(bench, settings, message):
    with pytest.raises(UserError, match=message):
        _ = bench(**settings).quality
