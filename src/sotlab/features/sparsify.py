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
from sotlab.features.hooks import hook_name

WEIGHTS = "sae.safetensors"
_UNSUPPORTED = ("transcode", "skip_connection", "signed")


def load_sparsify(folder: Path) -> Any:
    from sae_lens import TopKSAE, TopKSAEConfig

    saved = json.loads((folder / "cfg.json").read_bytes())
    features = [name for name in _UNSUPPORTED if saved.get(name)]
    for feature in {saved.get("activation", "topk"), *features} - {"topk"}:
        raise UserError(f"{folder}: sparsify's `{feature}` is not supported, only plain TopK SAEs.")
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
    # Only the folder's name says where it was trained.
    place = re.fullmatch(r"(?:model\.)?(?:layers|h)\.(\d+)(\.mlp)?", folder.resolve().name)
    if place:
        block = int(place[1])
        sae.cfg.metadata.hook_name = (
            f"blocks.{block}.hook_mlp_out" if place[2] else hook_name(block)
        )
    return sae
