"""Steering done the plain way, in one transformers forward pass: the standard for every engine.

It shares no arithmetic with the engines' hook, and finds its tokens in the decoded text, so that
one fault cannot hide in both.
"""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sotlab.engines.interventions.intervention import Steerings, listed
from sotlab.engines.layers import decoder_layers, hidden_of
from sotlab.engines.steering import Chance, Probe, Steering
from sotlab.runs.hashing import derive_seed
from sotlab.text.reasoning import split_reasoning

_CLOSERS = "\"'”’)]*」 \t\r\n"


@dataclass(frozen=True)
class Expected:
    """What a reply should report. Each list has one value for each of its tokens."""

    logprobs: list[float]
    readings: list[list[float]]
    steered: list[bool]
    steered_in_prompt: list[bool]
    """The same as `steered`, for the prompt's tokens."""


@dataclass(frozen=True)
class CloseCalls:
    """An engine's word on the tokens at which rounding decides whether a probe fires."""

    spans: Sequence[Sequence[int]]
    """The reply's `steered_spans`. All of its steerings must share one gate."""
    margin: float
    """How near to firing, or to not firing, a reading must be for the spans to decide."""


@torch.no_grad()
def reference(
    model: Any,
    prompt_ids: list[int],
    reply_ids: list[int],
    steering: Steerings,
    probes: Sequence[Probe] = (),
    tokenizer: Any = None,
    in_reasoning: bool = False,
    close_calls: CloseCalls | None = None,
) -> Expected:
    """What an engine should report of this reply, under that steering and those probes.

    Named gates need the `tokenizer`, and whether the reply starts `in_reasoning`.
    """
    ids, start, streams = prompt_ids + reply_ids, len(prompt_ids), {}
    pieces = [tokenizer.decode([token]) for token in ids] if tokenizer else []
    steerings, positions = listed(steering, Steering), range(len(ids))
    chosen = {
        push: [_selects(push, at, ids, start, pieces, in_reasoning) for at in positions]
        for push in steerings
    }

    def hook(layer: int, _module: Any, _inputs: Any, output: Any) -> None:
        stream = hidden_of(output)[0]
        exact = stream.double().cpu()
        # Gates are settled first, on the stream that no steering at this layer has touched.
        for push in steerings:
            if isinstance(push.when, Probe) and push.when.layer == layer:
                for at in positions:
                    chosen[push][at] &= _fires(push.when, exact[at], at, close_calls)
        here = [push for push in steerings if push.layer == layer]
        for at in positions:
            exact[at] = _steered(exact[at], here, [push for push in here if chosen[push][at]])
        stream[:], streams[layer] = exact, exact[start:]

    gating = [push.when for push in steerings if isinstance(push.when, Probe)]
    with ExitStack() as hooks:
        for layer in {part.layer for part in (*steerings, *probes, *gating)}:
            module = decoder_layers(model)[layer]
            hooks.enter_context(module.register_forward_hook(partial(hook, layer)))
        tokens = torch.tensor([ids], device=model.device)
        logits = model(tokens, logits_to_keep=len(reply_ids) + 1).logits[0, :-1].float()
    steered = [any(chosen[push][at] for push in steerings) for at in positions]
    return Expected(
        logits.log_softmax(-1).gather(1, tokens[0, start:, None])[:, 0].tolist(),
        [[_read(probe, at_token) for at_token in streams[probe.layer]] for probe in probes],
        [*steered[start:-1], False],  # Nothing follows from the last token.
        steered[:start],
    )


def reference_logprobs(
    model: Any, prompt_ids: list[int], reply_ids: list[int], steering: Steerings
) -> list[float]:
    return reference(model, prompt_ids, reply_ids, steering).logprobs


def _read(probe: Probe, stream: Tensor) -> float:
    value = float(stream @ torch.tensor(probe.vector).double()) + probe.bias
    return value if probe.threshold is None or value > probe.threshold else 0.0


def _fires(probe: Probe, stream: Tensor, at: int, close_calls: CloseCalls | None = None) -> bool:
    """Whether a probe opens its gate at position `at`, where the stream is `stream`."""
    if close_calls:
        unclipped = _read(replace(probe, threshold=None), stream)
        if abs(unclipped - max(probe.threshold or 0, 0)) < close_calls.margin:
            return any(first <= at < last for first, last in close_calls.spans)
    return _read(probe, stream) > 0


def _steered(stream: Tensor, at_layer: list[Steering], acting: list[Steering]) -> Tensor:
    """One token's stream after those of a layer's steerings that are `acting` at it."""
    first_ablation = next((push for push in at_layer if push.mode == "ablate"), None)
    ablations = [push for push in acting if push.mode == "ablate"]
    for push in at_layer:
        vector = torch.tensor(push.vector).double()
        unit = vector / vector.norm()
        if push is first_ablation and ablations:
            # The least change that takes its share from the component along each vector.
            units = torch.stack([torch.tensor(ablation.vector).double() for ablation in ablations])
            units /= units.norm(dim=1, keepdim=True)
            shares = stream.new_tensor([ablation.scale for ablation in ablations])
            stream = stream - torch.linalg.pinv(units, rtol=1e-5) @ (shares * (units @ stream))
        elif push not in acting:
            continue
        elif push.mode == "add":
            stream = stream + push.scale * vector
        elif push.mode == "cap":
            stream = stream - max(float(stream @ unit) - push.scale, 0) * unit
        elif push.mode == "clamp" and push.encoder:
            stream = stream + (push.scale - _read(push.encoder, stream)) * vector
        elif push.mode == "clamp":
            stream = stream + (push.scale - stream @ unit) * unit
    return stream


def _selects(
    push: Steering, at: int, ids: list[int], start: int, pieces: list[str], in_reasoning: bool
) -> bool:
    """Whether all of a steering's gates but a probe are open at `at`. The reply is from `start`."""
    if push.tokens != "all" and (at < start) != (push.tokens == "prompt"):
        return False
    if isinstance(push.when, Chance) and _draw(push.when, ids[:start], at) >= push.when.rate:
        return False
    if push.tokens in ("reasoning", "answer"):
        so_far = split_reasoning("".join(pieces[start : at + 1]), opened=in_reasoning)
        if so_far.unclosed != (push.tokens == "reasoning"):
            return False
    if push.window:
        first, last = (start + edge if edge and edge < 0 else edge for edge in push.window)
        counted = at if push.tokens in ("prompt", "all") else at - start
        if counted < (first or 0) or (last is not None and counted >= last):
            return False
    if not isinstance(push.only_at, str):
        return push.only_at is None or ids[at] in push.only_at
    before, piece = "".join(pieces[:at]), pieces[at]
    if push.only_at == "paragraph_ends":
        return "\n\n" in before[-1:] + piece
    if _stops(before, piece):
        return True
    # A line break ends a sentence too, unless it only draws out the end before it.
    return "\n" in piece and bool(piece.strip(_CLOSERS) or not _has_ended(before))


def _draw(chance: Chance, prompt_ids: list[int], at: int) -> float:
    """Output number `at` of SplitMix64, as a number from 0 to below 1."""
    state = (derive_seed("chance", chance.seed, prompt_ids) + (at + 1) * 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state = (state ^ state >> shift) * factor % 2**64
    return (state >> 11) / 2**53


def _stops(before: str, piece: str) -> bool:
    """Whether the token `piece` ends in a mark that ends a sentence."""
    is_decimal = re.search(r"\d\.\Z", before + piece)
    return piece.rstrip(_CLOSERS).endswith(tuple(".!?…。！？")) and not is_decimal


def _has_ended(text: str) -> bool:
    """Whether the text's last sentence or line is complete."""
    words = text.rstrip(_CLOSERS)
    return "\n" in text[len(words) :] or _stops("", words)
