"""How active one feature is while a model reads its own replies."""

from collections.abc import Sequence
from typing import Any

import torch

from sotlab.engines.files import ModelFiles
from sotlab.engines.forward import read_streams
from sotlab.errors import UserError
from sotlab.features.hooks import sink_norm, stream_layer


def layer_read(sae: Any, hook: str | None, feature: int, files: ModelFiles) -> int:
    """The layer whose output the SAE reads, once it is known to fit the model."""
    hook = hook or sae.cfg.metadata.hook_name or "no hook"
    layer, layers, width = stream_layer(hook), files.depth, files.width
    if layer is None or layer >= layers or sae.cfg.d_in != width:
        raise UserError(
            f"The SAE reads {sae.cfg.d_in} dimensions at {hook}, which is not the residual stream "
            f"of {files.config.name} ({width} wide, {layers} layers)."
        )
    if feature >= sae.cfg.d_sae:
        raise UserError(f"There is no feature {feature}: the SAE has {sae.cfg.d_sae}.")
    return layer


@torch.no_grad()
def activity(
    model: Any, sae: Any, layer: int, feature: int, traces: Sequence[tuple[list[int], list[int]]]
) -> dict[str, float]:
    """The feature's mean activation and firing rate, over the replies of (prompt, reply) pairs.

    The SAE was fitted to another checkpoint, so `explained` says how far to trust it on this one.
    """
    values, error, spread = [], 0.0, 0.0
    for prompt, reply in traces:
        streams = read_streams(model, torch.tensor([prompt + reply]), [layer])
        whole = streams[layer][0].float().to(sae.W_dec.device)  # [tokens, width]
        stream = whole[len(prompt) :]
        # An attention sink's huge norm would outweigh all other tokens.
        stream = stream[stream.norm(dim=1) < sink_norm(whole.norm(dim=1).median().item())]
        features = sae.encode(stream)
        values.append(features[:, feature])
        error += (sae.decode(features) - stream).square().sum().item()
        spread += (stream - stream.mean(0)).square().sum().item()
    activations = torch.cat(values)
    return {
        "activation": activations.mean().item(),
        "firing": 1000 * (activations > 0).float().mean().item(),
        "explained": 1 - error / spread if spread else float("nan"),
    }
