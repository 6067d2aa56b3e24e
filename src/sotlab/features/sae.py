"""An SAE in a user's hands: its features at each token, as probes, and as things to clamp."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sotlab.engines.steering import Probe, Steering
from sotlab.errors import UserError
from sotlab.features import centring, loading
from sotlab.features.config import SaeConfig
from sotlab.features.hooks import hook_name, steered_layer
from sotlab.runs.config import validate

_CHUNK = 1024


@dataclass(frozen=True)
class Sae:
    """A sparse autoencoder of the residual stream."""

    module: Any
    """The SAE as sae-lens's module."""
    layer: int
    """The SAE reads the stream that leaves this layer."""

    @torch.no_grad()
    def encode(self, stream: NDArray[np.float32]) -> NDArray[np.float32]:
        """[tokens, features]: every feature's activation on a stream of [tokens, width]."""
        if stream.shape[-1] != (width := self.module.cfg.d_in):
            raise UserError(
                f"The SAE takes {width} numbers, and the model's stream has {stream.shape[-1]}. "
                "Was it made for another model?"
            )
        parts = torch.tensor(stream).to(self.module.W_dec).split(_CHUNK)
        return torch.cat([self.module.encode(part).cpu() for part in parts]).numpy()

    def vector(self, feature: int) -> NDArray[np.float32]:
        """What one unit of the feature adds to the stream: its decoder row."""
        if not 0 <= feature < (count := self.module.cfg.d_sae):
            raise UserError(f"There is no feature {feature}: the SAE has {count}.")
        return self.module.W_dec[feature].cpu().numpy()

    def probe(self, feature: int, *, alone: bool = False) -> Probe:
        """A probe that reads the feature's activation.

        In a TopK SAE that depends on all the other features. `alone` reads what it would be if
        none of them crowded it out, which is never less.
        """
        module, config = self.module, self.module.cfg
        self.vector(feature)  # It refuses a feature that is not there.
        if config.normalize_activations != "none":
            raise UserError("This SAE rescales each token, so only `Reader.features` can read it.")
        kind = config.architecture()
        if kind not in ("standard", "jumprelu") and not (alone and kind == "topk"):
            fix = " Set `alone` to leave the others out, or use" if kind == "topk" else " Use"
            raise UserError(
                f"A feature of a {kind} SAE cannot be read by itself while generating.{fix} "
                "`Reader.features` afterwards. ReLU, JumpReLU and BatchTopK SAEs can be."
            )
        column = module.W_enc[:, feature].double()
        threshold = max(0.0, float(module.threshold[feature])) if kind == "jumprelu" else 0.0
        # Such an SAE subtracts the decoder's bias from its input, which a probe does in its bias.
        shift = module.b_dec.double() @ column if config.apply_b_dec_to_input else 0.0
        bias = float(module.b_enc[feature].double() - shift)
        # To centre the column is to centre the stream that it reads.
        return Probe(self.layer, centring.as_read(module, column).cpu().numpy(), bias, threshold)

    def clamp(self, feature: int, value: float, *, alone: bool = False, **gate: Any) -> Steering:
        """Sets the feature's activation to `value`. `gate` is `tokens`, `only_at` or `window`."""
        encoder = self.probe(feature, alone=alone)
        return Steering(self.layer, self.vector(feature), value, "clamp", encoder=encoder, **gate)


def load_sae(
    source: str | os.PathLike[str],
    id: str | None = None,
    *,
    layer: int | None = None,
    scale: float | None = None,
) -> Sae:
    """Load an SAE from a folder of sae-lens or sparsify, or from a sae-lens release by its `id`.

    `layer` is for one that does not say what it reads. `scale` is as `sae.scale`.
    """
    where = {"release": os.fspath(source), "id": id} if id else {"folder": Path(source)}
    hook = None if layer is None else hook_name(layer)
    config = validate(SaeConfig, where | {"hook": hook, "scale": scale}, os.fspath(source))
    return open_sae(config, config.folder)


def open_sae(config: SaeConfig, folder: Path | None) -> Sae:
    """The SAE that an experiment's `sae` section names, or the one trained into `folder`."""
    module = loading.load_sae(config, folder)
    if not (hook := config.hook or module.cfg.metadata.hook_name):
        raise UserError("The SAE does not say what it reads. Give its layer, or set sae.hook.")
    return Sae(module, steered_layer(hook))
