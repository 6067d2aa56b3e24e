"""An SAE that EleutherAI's sparsify saved, as one of sae-lens.

sae-lens's own loader for these leaves the decoder's bias in the input, and takes an MLP's SAE for
one of the residual stream.
"""

import json
import re
from pathlib import Path
from typing import Any

from safetensors.torch import load_file

from sotlab.errors import UserError
from sotlab.text.lfs import refuse_lfs_pointer

WEIGHTS = "sae.safetensors"
_PLACE = re.compile(r"(?:\w+\.)*?(?:layers|h|blocks)\.(\d+)(?:\.(.+))?")
_HOOKS = {None: "hook_resid_post", "mlp": "hook_mlp_out"} | dict.fromkeys(
    ("self_attn", "attn", "attention"), "hook_attn_out"
)
_EMBEDDINGS = ("embed_tokens", "embed_in", "wte")
_UNSUPPORTED = ("transcode", "skip_connection", "signed")


def load_sparsify(folder: Path) -> Any:
    """The SAE in a folder of sparsify's, as sae-lens's TopK SAE."""
    from sae_lens import TopKSAE, TopKSAEConfig

    saved = json.loads((folder / "cfg.json").read_bytes())
    unsupported = [name for name in _UNSUPPORTED if saved.get(name)]
    if saved.get("activation", "topk") != "topk":
        unsupported.append(saved["activation"])
    if unsupported:
        raise UserError(
            f"{folder}: sparsify's `{unsupported[0]}` is not supported, only plain TopK SAEs."
        )
    refuse_lfs_pointer(folder / WEIGHTS)
    weights = load_file(folder / WEIGHTS)
    size, width = weights["W_dec"].shape
    sae = TopKSAE(TopKSAEConfig(d_in=width, d_sae=size, k=saved["k"], apply_b_dec_to_input=True))
    sae.load_state_dict(
        {
            "W_enc": weights["encoder.weight"].T,
            "b_enc": weights["encoder.bias"],
            "W_dec": weights["W_dec"],
            "b_dec": weights["b_dec"],
        }
    )
    sae.cfg.metadata.hook_name = _hook_in(folder.resolve().name)
    return sae


def download_sparsify(repository: str, name: str) -> Path | None:
    """The folder of an SAE on the hub. None if it is not in sparsify's format."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        weights = Path(hf_hub_download(repository, f"{name}/{WEIGHTS}"))
    except EntryNotFoundError:
        return None
    hf_hub_download(repository, f"{name}/cfg.json")
    return weights.parent


def _hook_in(name: str) -> str | None:
    """The hook in a folder's name, which alone says where the SAE was trained."""
    if place := _PLACE.fullmatch(name):
        return f"blocks.{place[1]}.{_HOOKS.get(place[2], place[2])}"
    return "hook_embed" if name.rpartition(".")[2] in _EMBEDDINGS else None
