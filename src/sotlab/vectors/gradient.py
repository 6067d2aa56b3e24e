"""The direction in which the stream makes chosen words likelier."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sotlab.engines.reader import Reader, keeping_streams
from sotlab.errors import UserError
from sotlab.vectors.activations import Norms, Tokens

log = logging.getLogger(__name__)

_MOST_PLACES = 256  # Scored in one text, since each takes a row of logits.


def first_tokens(reader: Reader, words: Sequence[str]) -> list[int]:
    """With which each word begins, at the start of a line and after a space."""
    if not words or not all(word.strip() for word in words):
        raise UserError("Give one or more words, and no blank one.")
    tokenizer, found = reader.chat.tokenizer, set()
    for word in (own.strip() for own in words):
        for form in (word, f" {word}"):
            ids = tokenizer.encode(form, add_special_tokens=False)
            found.add(first := next(own for own in ids if tokenizer.decode([own]).strip()))
            if (piece := tokenizer.decode([first])).strip() != word:
                log.warning("%r is several tokens, so only its first counts: %r.", form, piece)
    return sorted(found)


def places_to_score(reader: Reader, tokens: Tokens, only_at: str | None) -> Tensor:
    ids = tokens.ids[0].tolist()
    places = np.arange(1, len(ids))
    if only_at:
        marks = reader.chat.marks()
        places = places[marks.states_of[only_at][marks.walk(0, ids)][1:]]
    return torch.from_numpy(places[:: max(1, -(-len(places) // _MOST_PLACES))].copy())


def gradients(
    reader: Reader,
    tokens: Tokens,
    places: Tensor,
    targets: list[int],
    layers: Sequence[int],
    norms: Norms,
) -> NDArray[np.float32]:
    """[layers, width]: of the mean log-probability of a target next, by a push at `places`."""
    model = reader.model(for_gradients=True)
    with torch.enable_grad(), keeping_streams(model, layers) as streams:
        embedded = model.get_input_embeddings()(tokens.ids.to(model.device)).requires_grad_()
        kept = places.to(model.device)
        logits = model(inputs_embeds=embedded, use_cache=False, logits_to_keep=kept).logits[0]
        score = logits.float().log_softmax(-1)[:, targets].logsumexp(-1).mean()
        found = torch.autograd.grad(score, [streams[layer] for layer in layers])
    usable = norms.usable(_stacked([streams[layer] for layer in layers]))
    return (_stacked(found) * usable[..., None])[:, places].sum(1).numpy()


def held_out_agreement(each: NDArray[Any], residual_norm: float) -> dict[str, float]:
    """Of each text's gradient, [texts, width], with the mean of the others'.

    `slope` is the gain in log-probability for a dose of 0.1 of the residual norm, to first order.
    """
    if len(each) < 2:
        return {}
    others = each.sum(0, np.float64) - each
    along = (each * others).sum(1) / np.linalg.norm(others, axis=1)
    cosine = along / np.linalg.norm(each, axis=1)
    return {"cosine": float(np.nanmean(cosine)), "slope": float(along.mean() * 0.1 * residual_norm)}


def _stacked(tensors: Sequence[Tensor]) -> Tensor:
    return torch.stack([own[0].detach().float().cpu() for own in tensors])
