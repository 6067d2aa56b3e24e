"""Finding a surprise-marker feature: a contrast on the corpus, then a causal screen.

A feature that fires on "Wait" need not produce it, so correlation only draws up the shortlist.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sotlab.errors import UserError
from sotlab.features.config import SearchConfig
from sotlab.features.stream import Activations, LayerReader
from sotlab.runs.progress import track

_CONTEXTS = 4
_CONTEXT_TOKENS = 8
_MIN_MARKERS = 10


@dataclass(frozen=True)
class Candidate:
    feature: int
    contrast: float
    """Mean activation on marker tokens minus that elsewhere, in standard deviations."""
    density: float
    max_activation: float
    marker_probability: float
    """That a sentence of the screening text opens with a marker, under steering."""
    plain_marker_probability: float
    contexts: list[str]
    """Where it fires most, with the token in «marks»."""


@torch.no_grad()
def find_candidates(
    config: SearchConfig, sae: Any, corpus: Activations, screen: Activations, reader: LayerReader
) -> list[Candidate]:
    """The shortlist, with the feature that produces markers most readily first."""
    tokens, is_marker = corpus.stream[corpus.usable], corpus.text.is_marker[corpus.usable]
    if (found := int(is_marker.sum())) < _MIN_MARKERS:
        raise UserError(
            f"The corpus has {found} surprise markers in {len(tokens)} tokens, and {_MIN_MARKERS} "
            "are needed. Give a corpus with more, raise sae.tokens, or change search.markers."
        )
    contrast = marker_contrast(sae, tokens, is_marker)
    shortlist = contrast.topk(min(config.candidates, int((contrast > 0).sum()))).indices.tolist()
    fired = torch.cat([sae.encode(batch)[:, shortlist] for batch in tokens.split(4096)])
    marker_ids = _opening_tokens(reader.tokenizer, config.markers)
    plain = _marker_probability(reader, screen, marker_ids, torch.zeros(tokens.shape[1]))
    length, places = config.screen_dose * corpus.median_norm, corpus.usable.nonzero()
    candidates = []
    for feature, activation in zip(track(shortlist, "screening features"), fired.T, strict=True):
        shift = length * sae.W_dec[feature] / sae.W_dec[feature].norm()
        strongest = places[activation.topk(_CONTEXTS).indices].tolist()
        candidates.append(
            Candidate(
                feature=feature,
                contrast=float(contrast[feature]),
                density=float((activation > 0).float().mean()),
                max_activation=float(activation.max()),
                marker_probability=_marker_probability(reader, screen, marker_ids, shift),
                plain_marker_probability=plain,
                contexts=[_context(reader.tokenizer, corpus.text.ids[r], t) for r, t in strongest],
            )
        )
    return sorted(candidates, key=lambda candidate: -candidate.marker_probability)


def marker_contrast(sae: Any, tokens: Tensor, is_marker: Tensor) -> Tensor:
    """[features], from running sums, so that all activations are never held at once."""
    sums = torch.zeros(3, sae.cfg.d_sae, dtype=torch.float64)
    for batch, marked in zip(tokens.split(4096), is_marker.split(4096), strict=True):
        fired = sae.encode(batch)
        sums += torch.stack([fired[marked].sum(0), fired.sum(0), fired.square().sum(0)])
    on_markers, total, squares = sums
    markers, count = is_marker.sum(), len(tokens)
    spread = (squares / count - (total / count) ** 2).clamp(min=1e-12).sqrt()
    return (on_markers / markers - (total - on_markers) / (count - markers)) / spread


def _opening_tokens(tokenizer: Any, markers: Sequence[str]) -> list[int]:
    """The markers that are single tokens. A longer one's first piece also opens other words."""
    forms = [space + word for m in markers for word in (m, m.capitalize()) for space in ("", " ")]
    encoded = [tokenizer.encode(form, add_special_tokens=False) for form in forms]
    if singles := sorted({ids[0] for ids in encoded if len(ids) == 1}):
        return singles
    raise UserError("None of search.markers is one token for this model. Add one that is.")


def _marker_probability(
    reader: LayerReader, screen: Activations, marker_ids: list[int], shift: Tensor
) -> float:
    chances = []
    for stream, usable, opens in zip(
        screen.stream, screen.usable, screen.text.opens_sentence, strict=True
    ):
        logprobs = reader.next_token_logprobs((stream + usable[:, None] * shift)[None])[0]
        chances.append(logprobs[:-1][opens[1:]][:, marker_ids].exp().sum(1))
    return float(torch.cat(chances).mean())


def _context(tokenizer: Any, ids: Tensor, position: int) -> str:
    before = tokenizer.decode(ids[max(0, position - _CONTEXT_TOKENS) : position])
    after = tokenizer.decode(ids[position + 1 : position + 1 + _CONTEXT_TOKENS // 2])
    return " ".join(f"{before}«{tokenizer.decode(ids[position])}»{after}".split())
