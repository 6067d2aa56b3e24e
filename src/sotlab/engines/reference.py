"""Steering done the plain way, in one transformers forward pass: the standard for every engine.

It shares no arithmetic with the engines' hook, and finds its tokens in the decoded text, so that
one fault cannot hide in both.
"""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sotlab.engines.interventions.intervention import Steerings, listed
from sotlab.engines.layers import decoder_layers, hidden_of
from sotlab.engines.steering import Probe, Steering
from sotlab.text.reasoning import split_reasoning

_CLOSERS = "\"'”’)]*」 \t\r\n"


@dataclass(frozen=True)
class Expected:
    logprobs: list[float]
    readings: list[list[float]]
    steered: list[bool]
    """Each has one value for each token of the reply."""


@torch.no_grad()
def reference(
    model: Any,
    prompt_ids: list[int],
    reply_ids: list[int],
    steering: Steerings,
    probes: Sequence[Probe] = (),
    tokenizer: Any = None,
    in_reasoning: bool = False,
) -> Expected:
    """Named gates need the `tokenizer`, and whether the reply starts `in_reasoning`."""
    ids, start, streams = prompt_ids + reply_ids, len(prompt_ids), {}
    pieces = [tokenizer.decode([token]) for token in ids] if tokenizer else []
    steerings = listed(steering, Steering)
    chosen = {
        own: [_selects(own, at, ids, start, pieces, in_reasoning) for at in range(len(ids))]
        for own in steerings
    }

    def hook(layer: int, _module: Any, _inputs: Any, output: Any) -> None:
        stream, here = hidden_of(output)[0], [own for own in steerings if own.layer == layer]
        exact = stream.double().cpu()
        for at in range(len(ids)):
            exact[at] = _steered(exact[at], here, [own for own in here if chosen[own][at]])
        stream[:], streams[layer] = exact, exact[start:]

    with ExitStack() as hooks:
        for n in {own.layer for own in (*steerings, *probes)}:
            hooks.enter_context(decoder_layers(model)[n].register_forward_hook(partial(hook, n)))
        tokens = torch.tensor([ids], device=model.device)
        logits = model(tokens, logits_to_keep=len(reply_ids) + 1).logits[0, :-1].float()
    return Expected(
        logits.log_softmax(-1).gather(1, tokens[0, start:, None])[:, 0].tolist(),
        [[_read(probe, own) for own in streams[probe.layer]] for probe in probes],
        [any(chosen[own][at] for own in steerings) for at in range(start, len(ids) - 1)] + [False],
    )


def reference_logprobs(
    model: Any, prompt_ids: list[int], reply_ids: list[int], steering: Steerings
) -> list[float]:
    return reference(model, prompt_ids, reply_ids, steering).logprobs


def _read(probe: Probe, stream: Tensor) -> float:
    value = float(stream @ torch.tensor(probe.vector).double()) + probe.bias
    return value if probe.threshold is None or value > probe.threshold else 0.0


def _steered(stream: Tensor, at_layer: list[Steering], acting: list[Steering]) -> Tensor:
    first_ablation = next((own for own in at_layer if own.mode == "ablate"), None)
    for own in at_layer:
        vector = torch.tensor(own.vector).double()
        unit = vector / vector.norm()
        if own is first_ablation and (ablations := [a for a in acting if a.mode == "ablate"]):
            units = torch.stack([torch.tensor(a.vector).double() for a in ablations])
            units /= units.norm(dim=1, keepdim=True)
            removed = stream.new_tensor([a.scale for a in ablations]) * (units @ stream)
            stream = stream - torch.linalg.pinv(units, rtol=1e-5) @ removed
        elif own not in acting:
            continue
        elif own.mode == "add":
            stream = stream + own.scale * vector
        elif own.mode == "cap":
            stream = stream - max(float(stream @ unit) - own.scale, 0) * unit
        elif own.mode == "clamp" and own.encoder:
            stream = stream + (own.scale - _read(own.encoder, stream)) * vector
        elif own.mode == "clamp":
            stream = stream + (own.scale - stream @ unit) * unit
    return stream


def _selects(
    own: Steering, at: int, ids: list[int], start: int, pieces: list[str], in_reasoning: bool
) -> bool:
    if own.tokens != "all" and (at < start) != (own.tokens == "prompt"):
        return False
    if own.tokens in ("reasoning", "answer"):
        so_far = split_reasoning("".join(pieces[start : at + 1]), opened=in_reasoning)
        if so_far.unclosed != (own.tokens == "reasoning"):
            return False
    if own.window:
        first, last = (start + edge if edge and edge < 0 else edge for edge in own.window)
        counted = at if own.tokens in ("prompt", "all") else at - start
        if counted < (first or 0) or (last is not None and counted >= last):
            return False
    if not isinstance(own.only_at, str):
        return own.only_at is None or ids[at] in own.only_at
    before, piece = "".join(pieces[:at]), pieces[at]
    if own.only_at == "paragraph_ends":
        return "\n\n" in before[-1:] + piece
    if _stops(before, piece):
        return True
    return "\n" in piece and bool(piece.strip(_CLOSERS) or not _has_ended(before))


def _stops(before: str, piece: str) -> bool:
    is_decimal = re.search(r"\d\.\Z", before + piece)
    return piece.rstrip(_CLOSERS).endswith(tuple(".!?…。！？")) and not is_decimal


def _has_ended(text: str) -> bool:
    words = text.rstrip(_CLOSERS)
    return "\n" in text[len(words) :] or _stops("", words)
