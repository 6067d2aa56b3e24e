"""The direction in which the stream makes chosen words likelier."""

from collections.abc import Sequence
from itertools import dropwhile
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sotlab.engines.forward import keeping_streams
from sotlab.engines.reader import Reader
from sotlab.errors import UserError
from sotlab.vectors.activations import Norms, Tokens, stacked_streams

_MOST_PLACES = 256  # Scored in one text, since each takes a row of logits.
_MOST_CONTINUED = 4  # Scored in one text for words of several tokens, since each takes a pass.


def word_forms(reader: Reader, words: Sequence[str]) -> list[tuple[int, ...]]:
    """The tokens of each word, at the start of a line and after a space."""
    if not words or not all(word.strip() for word in words):
        raise UserError("Give one or more words, and no blank one.")
    tokenizer, forms = reader.chat.tokenizer, set()
    for word in map(str.strip, words):
        for text in (word, f" {word}"):
            ids = tokenizer.encode(text, add_special_tokens=False)
            forms.add(tuple(dropwhile(lambda token: not tokenizer.decode([token]).strip(), ids)))
    # The probability of a form holds that of any longer one which begins with it.
    return sorted(
        form for form in forms if not any(form[:size] in forms for size in range(1, len(form)))
    )


def places_to_score(reader: Reader, tokens: Tokens, only_at: str | None) -> Tensor:
    """The positions after which a word is scored, thinned evenly if there are many."""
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
    """[layers, width]: the gradient, at `places`, of the mean log-probability of a target next."""
    model = reader.model(for_gradients=True)
    with torch.enable_grad(), keeping_streams(model, layers) as streams:
        embedded = model.get_input_embeddings()(tokens.ids.to(model.device)).requires_grad_()
        kept = places.to(model.device)
        logits = model(inputs_embeds=embedded, use_cache=False, logits_to_keep=kept).logits[0]
        score = logits.float().log_softmax(-1)[:, targets].logsumexp(-1).mean()
        by_layer = torch.autograd.grad(score, [streams[layer] for layer in layers])
    usable = norms.usable(_stacked([streams[layer] for layer in layers]))
    return (_stacked(by_layer) * usable[..., None])[:, places].sum(1).numpy()


def toward_forms(
    reader: Reader,
    tokens: Tokens,
    places: Tensor,
    forms: list[tuple[int, ...]],
    layers: Sequence[int],
    norms: Norms,
) -> NDArray[np.float32]:
    """As `gradients`, for the probability that one of the forms comes next as a whole."""
    if all(len(form) == 1 for form in forms):
        return gradients(reader, tokens, places, [form[0] for form in forms], layers, norms)
    reader.model(for_gradients=True)
    usable = norms.usable(stacked_streams(reader, tokens, layers))
    count, by_place = min(len(places), _MOST_CONTINUED), []
    for number in range(count):
        # The middle of each of `count` equal stretches.
        place = int(places[(2 * number + 1) * len(places) // (2 * count)])
        gradient = _gradient_of_forms(reader, tokens.ids[0, : place + 1].tolist(), forms, layers)
        by_place.append(
            (gradient * usable[:, : place + 1, None])[:, places[places <= place]].sum(1)
        )
    return torch.stack(by_place).mean(0).numpy()


def _gradient_of_forms(
    reader: Reader, text: list[int], forms: list[tuple[int, ...]], layers: Sequence[int]
) -> Tensor:
    """[layers, tokens, width]: the gradient of the log-probability of any form next."""
    model, longest = reader.model(for_gradients=True), max(map(len, forms))
    # A row for each beginning of a form. No token looks ahead, so the padding changes nothing.
    padded = [(*form[:-1], *[0] * (longest - len(form))) for form in forms]
    rows = sorted(set(padded))
    ids = torch.tensor([[*text, *row] for row in rows], device=model.device)
    with torch.enable_grad(), keeping_streams(model, layers) as streams:
        embedded = model.get_input_embeddings()(ids).requires_grad_()
        logits = model(inputs_embeds=embedded, use_cache=False, logits_to_keep=longest).logits
        logprobs = logits.float().log_softmax(-1)  # [rows, longest, vocabulary]
        scores = [
            logprobs[rows.index(row), list(range(len(form))), list(form)].sum()
            for row, form in zip(padded, forms, strict=True)
        ]
        score = torch.stack(scores).logsumexp(0)
        by_layer = torch.autograd.grad(score, [streams[layer] for layer in layers])
    return torch.stack([gradient.float().sum(0)[: len(text)].cpu() for gradient in by_layer])


def held_out_agreement(by_text: NDArray[Any], residual_norm: float) -> dict[str, float]:
    """How well each text's gradient, [texts, width], agrees with the mean of the others'.

    `slope` is the gain in log-probability for a dose of 0.1 of the residual norm, to first order.
    """
    if len(by_text) < 2:
        return {}
    others = by_text.sum(0, np.float64) - by_text
    along = (by_text * others).sum(1) / np.linalg.norm(others, axis=1)
    cosine = along / np.linalg.norm(by_text, axis=1)
    return {"cosine": float(np.nanmean(cosine)), "slope": float(along.mean() * 0.1 * residual_norm)}


def _stacked(tensors: Sequence[Tensor]) -> Tensor:
    return torch.stack([tensor[0].detach().float().cpu() for tensor in tensors])
