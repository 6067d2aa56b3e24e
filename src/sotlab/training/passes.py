"""Running a pass: the log-probabilities of the policy's tokens, steered as they were drawn."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.modeling_layers import GradientCheckpointingLayer

from sotlab.engines.transformers_engine.hooks import BatchHooks
from sotlab.training import bans
from sotlab.training.batching import Pass


class Scores(NamedTuple):
    """What TRL's loss wants of a model."""

    logprobs: Tensor
    entropies: Tensor | None
    router_loss: Tensor | None


def language_model(model: Any) -> Any:
    """The transformers model inside DDP's and an adapter's wrappers."""
    if isinstance(model, torch.nn.parallel.DistributedDataParallel):
        model = model.module
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def score(model: Any, batch: Pass, banned: Sequence[int], with_router_loss: bool = False) -> Scores:
    """One number for each of the pass's labels, from the head that TRL has given the model."""

    def keep_scored(_backbone: Any, _inputs: Any, output: Any) -> None:
        # The head then makes no logits at a prompt, and can score a shared token many times.
        stream = output.last_hidden_state.flatten(0, 1)
        output.last_hidden_state = stream.index_select(0, batch.scored)[None]

    options: dict[str, Any] = {"output_router_logits": True} if with_router_loss else {}
    if banned:
        options["score_ids"] = batch.labels.new_tensor(banned).expand(1, len(batch.labels), -1)
    with language_model(model).base_model.register_forward_hook(keep_scored):
        output = model(
            **batch.inputs, **options, shift_labels=batch.labels[None], fused_lm_head=True
        )
    logprobs = output.log_probs[0]
    if banned:
        logprobs = bans.renormalised(logprobs, output.score_log_probs[0])
    return Scores(logprobs, None if output.entropy is None else output.entropy[0], output.aux_loss)


@contextmanager
def steered(model: Any, batch: Pass) -> Iterator[None]:
    """The backward pass belongs inside too, since it may run layers again."""
    with ExitStack() as hooks:
        if batch.intervention:
            steering = BatchHooks(language_model(model), [batch.intervention])
            hooks.enter_context(steering.applied([0] * len(batch.opened), batch.opened))
        yield


def keep_what_fits(model: Any, batch: Pass, fitting_tokens: float) -> None:
    """Recompute in the backward pass just enough layers for the others' activations to fit."""
    layers = [part for part in model.modules() if isinstance(part, GradientCheckpointingLayer)]
    recomputed = math.ceil(len(layers) * (1 - fitting_tokens / batch.size))
    for number, layer in enumerate(layers):
        can_recompute = hasattr(layer, "_gradient_checkpointing_func")
        layer.gradient_checkpointing = can_recompute and number < recomputed
