"""Does an SAE fit this model, at this hook and scale, on this text?"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from sotlab.errors import UserError
from sotlab.features.batches import Batch
from sotlab.features.centring import as_read
from sotlab.features.hooks import hook_name, sink_norm, stream_layer
from sotlab.features.readers import Bridge

_SPLICED_TOKENS = 1024
_NEIGHBOUR_MARGIN = 0.05
_MOST_LOSS_ADDED = 3.0


@dataclass(frozen=True)
class Quality:
    """An SAE's figures on held-out text."""

    l0: float
    """The mean number of features that fire on a token."""
    explained_variance: float
    loss: float
    spliced_loss: float
    """The model's loss with the SAE's reconstruction in place of the activations."""
    neighbours: dict[str, float]
    """Explained variance on the stream a layer earlier and later."""
    median_norm: float
    tokens: int

    def __str__(self) -> str:
        return (
            f"L0 {self.l0:.1f}, explained variance {self.explained_variance:.2f}, "
            f"loss {self.loss:.2f} and spliced {self.spliced_loss:.2f}"
        )

    def faults(self, width: int, least_explained: float) -> list[str]:
        """The signs of a wrong hook, scale or model that the figures show, in words.

        They are too little explained variance, a neighbouring layer that fits better by 0.05, an L0
        under 0.5 or over the input's width, and over 3 nats of loss from splicing the SAE in.
        """
        better = max(self.neighbours, key=self.neighbours.__getitem__, default="")
        margin = self.neighbours.get(better, -torch.inf) - self.explained_variance
        signs = {
            f"it explains under {least_explained:.0%} of the variance": (
                not self.explained_variance >= least_explained
            ),
            f"it fits {better} better, with {self.neighbours.get(better, 0):.2f}": (
                margin > _NEIGHBOUR_MARGIN and self.neighbours[better] > 0
            ),
            "hardly a feature fires": self.l0 < 0.5,
            "more features fire than the input has dimensions": self.l0 > width,
            "the model breaks with it spliced in": self.spliced_loss - self.loss > _MOST_LOSS_ADDED,
        }
        return [sign for sign, shown in signs.items() if shown]


@torch.no_grad()
def measure(sae: Any, bridge: Bridge, hook: str, layers: int, batches: Sequence[Batch]) -> Quality:
    """How well the SAE reconstructs the activations, and what that costs the model."""
    # An SAE that fits a neighbouring layer better was probably made for that one.
    layer = stream_layer(hook)
    near = (
        [] if layer is None else [hook_name(n) for n in (layer - 1, layer + 1) if 0 <= n < layers]
    )
    batches = [batch.to(bridge.device) for batch in batches]
    by_batch = [bridge.read_all(batch.ids, [hook, *near]) for batch in batches]
    if (width := by_batch[0][0].shape[-1]) != sae.cfg.d_in:
        raise UserError(
            f"The SAE takes {sae.cfg.d_in} numbers, and {hook} has {width}. "
            "Was it made for another model?"
        )

    def tokens_at(index: int) -> tuple[Tensor, float]:
        """[tokens, width] at one of the hooks, without sinks, and the median norm there."""
        pairs = zip(by_batch, batches, strict=True)
        rows = torch.cat([by_hook[index][batch.real] for by_hook, batch in pairs]).float()
        median = float(rows.norm(dim=1).median())
        return rows[rows.norm(dim=1) < sink_norm(median)], median

    tokens, median_norm = tokens_at(0)
    l0, explained = _fit(sae, tokens)
    losses: Counter[str] = Counter()
    for batch, (activation, *_) in zip(batches, by_batch, strict=True):
        usable = batch.real & (activation.float().norm(dim=-1) < sink_norm(median_norm))
        spliced = activation.clone()
        stream = activation[usable].float()
        unseen = stream - as_read(sae, stream)  # A centred SAE does not reconstruct the mean.
        spliced[usable] = (sae(stream) + unseen).to(activation.dtype)
        scored = batch.real[:, 1:]
        for name, stream in (("plain", activation), ("spliced", spliced)):
            # A row at a time, since a batch's logits outweigh a small model.
            for ids, row, is_scored in zip(batch.ids, stream, scored, strict=True):
                logits = bridge.logits(ids[None], row[None])[0, :-1]
                logits = logits[is_scored.to(logits.device)].float()
                wanted = ids[1:][is_scored].to(logits.device)
                losses.update({name: float(cross_entropy(logits, wanted, reduction="sum"))})
        losses["tokens"] += int(scored.sum())
        if losses["tokens"] >= _SPLICED_TOKENS:
            break
    return Quality(
        l0=l0,
        explained_variance=explained,
        loss=losses["plain"] / losses["tokens"],
        spliced_loss=losses["spliced"] / losses["tokens"],
        neighbours={name: _fit(sae, tokens_at(i)[0])[1] for i, name in enumerate(near, 1)},
        median_norm=median_norm,
        tokens=len(tokens),
    )


def _fit(sae: Any, tokens: Tensor) -> tuple[float, float]:
    """L0, and the share of variance explained."""
    tokens = as_read(sae, tokens)
    active = error = 0.0
    for batch in tokens.split(4096):
        features = sae.encode(batch)
        active += float(features.count_nonzero())
        error += float((sae.decode(features) - batch).square().sum())
    return active / len(tokens), 1 - error / float((tokens - tokens.mean(0)).square().sum())
