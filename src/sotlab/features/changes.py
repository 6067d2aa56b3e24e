"""How an SAE's features differ between two models' streams on the same texts."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from sotlab.features.centring import as_read
from sotlab.features.hooks import sink_norm
from sotlab.features.sae import Sae

CONTEXTS = 3
"""The texts that are kept for each feature's largest rises, and as many for its falls."""
_CHUNK = 1024  # Tokens that are encoded at a time.


class FeatureChanges:
    """Running totals, whose size does not depend on the number of texts.

    An axis of length 2 is the base model and then the trained one, or rises and then falls.
    """

    def __init__(self, sae: Sae) -> None:
        self.layer, self._sae = sae.layer, sae.module
        features, width = sae.module.cfg.d_sae, sae.module.cfg.d_in
        shapes = {
            "tokens": (1,),
            "activations": (2, features),
            "active": (2,),
            "error": (2,),
            "squares": (2,),
            "stream": (2, width),
            "texts_changed": (2, features),
        }
        device = sae.module.W_dec.device
        self._sums = {
            name: torch.zeros(shape, dtype=torch.float64, device=device)
            for name, shape in shapes.items()
        }
        self._peaks = torch.zeros(2, CONTEXTS, features, device=device)
        self._peak_texts = torch.zeros_like(self._peaks, dtype=torch.long)
        self._peak_tokens = torch.zeros_like(self._peak_texts)

    @torch.no_grad()
    def add(self, text: int, base: Tensor, trained: Tensor) -> None:
        """Count one reply, from each model's stream at its tokens: [tokens, width]."""
        streams = torch.stack([stream.to(self._sae.W_dec) for stream in (base, trained)])
        # An SAE is not trained on attention sinks, and their errors would outweigh all others.
        norms = streams.norm(dim=-1).amax(0)
        usable = (norms <= sink_norm(float(norms.median()))).nonzero()[:, 0]
        total = torch.zeros_like(self._peaks[0, 0])
        peaks, peak_tokens = torch.zeros_like(self._peaks[:, 0]), self._peak_tokens[:, 0].clone()
        for tokens in usable.split(_CHUNK):
            before, after = (self._encoded(side, streams[side, tokens]) for side in (0, 1))
            change = after - before
            total += change.sum(0)
            for side, signed in enumerate((change, -change)):
                largest, place = signed.max(0)
                peak_tokens[side] = tokens[place].where(largest > peaks[side], peak_tokens[side])
                peaks[side] = peaks[side].maximum(largest)
        self._sums["tokens"] += len(usable)
        self._sums["texts_changed"] += torch.stack([total > 0, total < 0])
        self._keep_peaks(text, peaks[:, None], peak_tokens[:, None])

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The totals, and as `peak…` where each feature changed most: [2, CONTEXTS, features]."""
        peaks = {
            "peaks": self._peaks,
            "peak_texts": self._peak_texts,
            "peak_tokens": self._peak_tokens,
        }
        return {name: tensor.cpu().numpy() for name, tensor in (self._sums | peaks).items()}

    def _encoded(self, side: int, stream: Tensor) -> Tensor:
        """[tokens, features]. On the way, the SAE's fit to that model is counted."""
        features, seen = self._sae.encode(stream), as_read(self._sae, stream).double()
        self._sums["activations"][side] += features.sum(0)
        self._sums["active"][side] += features.count_nonzero()
        self._sums["error"][side] += (self._sae.decode(features) - seen).square().sum()
        self._sums["squares"][side] += seen.square().sum()
        self._sums["stream"][side] += seen.sum(0)
        return features

    def _keep_peaks(self, text: int, peaks: Tensor, tokens: Tensor) -> None:
        """Let this text take the place of each feature's weakest context, where it is stronger."""
        weakest, slot = self._peaks.min(1, keepdim=True)
        slots = torch.arange(CONTEXTS, device=slot.device)[:, None]
        is_replaced = (slots == slot) & (peaks > weakest)
        self._peaks = peaks.where(is_replaced, self._peaks)
        self._peak_tokens = tokens.where(is_replaced, self._peak_tokens)
        self._peak_texts.masked_fill_(is_replaced, text)
