"""A small SAE as the paper's release stores it, served in place of the hub's."""

import json

import torch
from safetensors.torch import save_file

from support.models import WIDTH

RELEASE = {"release": "llama_scope_r1_distill", "id": "l15r_800m_slimpajama"}
SCALE = 5.529329506982431


def serve_llama_scope(folder, monkeypatch, layer=1):
    """It is exact: each feature is one side of an axis, in the space of the scaled input."""
    torch.manual_seed(0)
    axes = torch.linalg.qr(torch.randn(WIDTH, WIDTH))[0]
    encoder, shift = torch.cat([axes, -axes]), torch.randn(WIDTH)
    weights = {
        "encoder.weight": encoder,
        "encoder.bias": -encoder @ shift,
        "decoder.weight": encoder.T,
        "decoder.bias": shift,
        "log_jumprelu_threshold": torch.full((2 * WIDTH,), 1.0),
    }
    save_file({k: v.contiguous() for k, v in weights.items()}, folder / "sae_weights.safetensors")
    hook = f"blocks.{layer}.hook_resid_post"
    config = {"d_model": WIDTH, "expansion_factor": 2, "hook_point_in": hook}
    (folder / "config.json").write_text(json.dumps(config))

    def download(repo_id, filename, subfolder="", **_):
        assert repo_id == "fnlp/Llama-Scope-R1-Distill"
        assert "800M-Slimpajama-0-OpenR1-Math-220k/L15R" in f"{subfolder}/{filename}"
        return str(folder / filename.rpartition("/")[2])

    monkeypatch.setattr("sae_lens.loading.pretrained_sae_loaders.hf_hub_download", download)
    return weights
