"""A sparse training step for sae-lens's TopK and BatchTopK SAEs.

One dense product chooses the features. The decoder and the whole backward pass then touch only
those, with torch's `embedding_bag`. The gradient is that of sae-lens's own dense step.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from sotlab.engines.transformers_engine.packing import why_unpackable

_GROUP = 16


@dataclass(frozen=True)
class Active:
    """The features that were chosen for a batch. Each tensor is [chosen], in token order."""

    tokens: Tensor
    features: Tensor
    activations: Tensor
    """In units of a decoder row of length 1. Zero where a chosen feature does not fire."""


@torch.no_grad()
def set_gradients(sae: Any, inputs: Tensor, dead: Tensor) -> Active:
    """Give each parameter the gradient of the mean squared error on `inputs`, [tokens, width].

    `dead` is a mask of the features that the auxiliary loss should revive.
    """
    centred, norms = inputs - sae.b_dec, sae.W_dec.norm(dim=1)
    active = _choose(sae, _product(centred, sae.W_enc, sae.b_enc).mul_(norms))
    # sae-lens multiplies by the norms and divides by them again, so they only affect the choice.
    weights = (active.activations / norms[active.features]).requires_grad_()
    with torch.enable_grad():
        decoded = _sums(sae.W_dec.detach(), active.features, weights, active.tokens, len(inputs))
    residual = centred - decoded
    output_gradient = residual * (-2 / len(inputs))
    (weight_gradient,) = torch.autograd.grad(decoded, weights, output_gradient)
    weight_gradient *= weights > 0  # The ReLU's gradient.

    # Each parameter's gradient is a sum by feature, so the entries are sorted that way.
    features, order = active.features.sort(stable=True)
    tokens = active.tokens[order]

    def by_feature(rows: Tensor, factors: Tensor) -> Tensor:
        return _sums(rows, tokens, factors[order], features, sae.cfg.d_sae)

    sae.W_dec.grad = by_feature(output_gradient, weights.detach())
    sae.W_enc.grad = by_feature(centred, weight_gradient).T.contiguous()
    # Not `index_add_`, whose order of addition on a GPU differs from run to run.
    sae.b_enc.grad = by_feature(inputs.new_ones(len(inputs), 1), weight_gradient)[:, 0]
    sae.b_dec.grad = output_gradient.sum(0) - sae.W_enc @ sae.b_enc.grad
    if len(dead_features := dead.nonzero()[:, 0]):
        with torch.enable_grad():
            _revival_loss(sae, inputs, residual, norms, dead_features).backward()
    return active


def largest(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The values and columns of `scores.topk(count)`, in no order, found in two smaller searches.

    A row is dealt into groups. Its `count` largest scores lie in the `count` groups with the
    largest maxima, so only those groups are searched.
    """
    rows, columns = scores.shape
    size = math.gcd(columns, _GROUP)
    groups = columns // size
    if groups < 2 * count:
        return scores.topk(count, sorted=False)
    best = scores.view(rows, size, groups).amax(1).topk(count, sorted=False).indices
    members = groups * torch.arange(size, device=scores.device)
    candidates = (best[:, :, None] + members).flatten(1)  # [rows, count * size]
    values, places = scores.gather(1, candidates).topk(count, sorted=False)
    return values, candidates.gather(1, places)


def _choose(sae: Any, scores: Tensor) -> Active:
    """The features that the SAE keeps, from `scores` of [tokens, features]."""
    count, size = scores.shape
    if sae.cfg.architecture() == "topk":
        values, features = largest(scores, sae.cfg.k)
        tokens = torch.arange(count, device=scores.device).repeat_interleave(sae.cfg.k)
        return Active(tokens, features.flatten(), values.flatten().float().relu())
    # BatchTopK keeps the largest scores of the whole batch, however they fall among the tokens.
    values, places = largest(scores.view(1, -1), int(sae.cfg.k * count))
    places, order = places[0].sort()
    return Active(places // size, places % size, values[0, order].float().relu())


def _product(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`inputs @ weight + bias`. On a GPU it is in bfloat16."""
    if inputs.is_cuda:
        return torch.addmm(bias.bfloat16(), inputs.bfloat16(), weight.bfloat16())
    if why_unpackable():
        return torch.addmm(bias, inputs, weight)
    # oneDNN. torch's default, MKL, runs at half the speed on AMD's processors.
    return torch.ops.mkldnn._linear_pointwise(inputs, weight.T, bias, "none", [], "")


def _sums(table: Tensor, rows: Tensor, factors: Tensor, bags: Tensor, count: int) -> Tensor:
    """[count, width]: in each bag, the sum of its rows of `table` times their factors.

    `bags` names the bag of each entry, and is sorted.
    """
    starts = torch.searchsorted(bags, torch.arange(count, device=bags.device))
    return embedding_bag(rows, table, starts, mode="sum", per_sample_weights=factors)


def _revival_loss(
    sae: Any, inputs: Tensor, residual: Tensor, norms: Tensor, dead: Tensor
) -> Tensor:
    """AuxK (Gao et al., arXiv 2406.04093): dead features try to explain what the rest missed."""
    most = inputs.shape[1] // 2
    with torch.autocast("cuda", torch.bfloat16, enabled=inputs.is_cuda):
        weights = (inputs - sae.b_dec) @ sae.W_enc[:, dead] + sae.b_enc[dead]  # [tokens, dead]
        if len(dead) > most:
            chosen = (weights.detach() * norms[dead]).topk(most, sorted=False).indices
            weights = torch.zeros_like(weights).scatter(1, chosen, weights.gather(1, chosen))
        decoded = weights @ sae.W_dec[dead]
    share = min(len(dead) / most, 1.0)
    return sae.cfg.aux_loss_coefficient * share * (decoded - residual).square().sum(1).mean()
