"""One pass over a corpus for every feature at once. Its memory does not depend on the corpus.

It gives each feature's density, maximum, histogram, top contexts and onset share, which is the
share of its firing in the first four tokens of a sentence. Padding, attention sinks (over five
times the median norm) and each sequence's first token are left out.
"""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from sotlab.features.batches import ONSET_TOKENS, Batch

BEFORE, AFTER = 16, 7
"""The tokens of a context on each side of its peak."""
BINS_PER_OCTAVE, LOWEST_OCTAVE, BINS = 4, -12, 112
_ROW_BITS = 32


@dataclass
class Scan:
    """Sums and best-of lists, so that scans of parts merge to the scan of the whole."""

    tokens: Tensor
    """[2]: other tokens, and target tokens."""
    streams: Tensor
    """[2, width]: the sum of the activations over each."""
    sums: Tensor
    """[2, features]: the sum of each feature over each."""
    squares: Tensor
    """[features]: the sum of each feature's squares, over all tokens."""
    onsets: Tensor
    """[features]: how often it fired early in a sentence."""
    histogram: Tensor
    """[features, BINS], of its positive activations, on a log scale."""
    keys: Tensor
    """[contexts, features]: a peak's float bits, then its row's number, which settles ties."""
    context_ids: Tensor
    context_values: Tensor
    """[contexts, features, window]. An id is -1 past the end of a row."""
    lead_tokens: Tensor
    """[1]: the tokens just before a target, or before a sentence that opens with one."""
    lead_sums: Tensor
    """[features]: the sum of each feature over those."""

    @classmethod
    def empty(cls, features: int, width: int, contexts: int, device: Any) -> Self:
        def zeros(*shape: int, dtype: torch.dtype) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=device)

        window = (contexts, features, BEFORE + 1 + AFTER)
        return cls(
            tokens=zeros(2, dtype=torch.int64),
            streams=zeros(2, width, dtype=torch.float64),
            sums=zeros(2, features, dtype=torch.float64),
            squares=zeros(features, dtype=torch.float64),
            onsets=zeros(features, dtype=torch.int64),
            histogram=zeros(features, BINS, dtype=torch.int64),
            keys=zeros(contexts, features, dtype=torch.int64),
            context_ids=zeros(*window, dtype=torch.int32) - 1,
            context_values=zeros(*window, dtype=torch.bfloat16),
            lead_tokens=zeros(1, dtype=torch.int64),
            lead_sums=zeros(features, dtype=torch.float64),
        )

    @torch.no_grad()
    def add(self, sae: Any, batch: Batch, stream: Tensor, sink_norm: float, first_row: int) -> None:
        """Count one batch in. `first_row` numbers its first row in the whole corpus."""
        usable = batch.real & (stream.norm(dim=-1, dtype=torch.float32) < sink_norm)
        fired = sae.encode(stream).masked_fill_(~usable[..., None], 0)  # [rows, tokens, features]
        sides = torch.stack([usable & ~batch.is_target, usable & batch.is_target]).flatten(1)
        self.tokens += sides.sum(1)
        self.streams += sides.float() @ stream.flatten(0, 1).float().nan_to_num()
        # Few features fire, so the sums are taken over those alone.
        token, feature = (fired.flatten(0, 1) > 0).nonzero(as_tuple=True)
        values = fired.flatten(0, 1)[token, feature].double()
        side = batch.is_target.flatten()[token].long()
        self.sums.view(-1).index_add_(0, side * fired.shape[-1] + feature, values)
        self.squares.index_add_(0, feature, values**2)
        leads = (usable & batch.leads_to_target()).flatten()
        self.lead_tokens += leads.sum()
        self.lead_sums.index_add_(0, feature, values * leads[token])
        self.onsets.index_add_(0, feature, (batch.place.flatten()[token] < ONSET_TOKENS).long())
        bins = ((values.log2() - LOWEST_OCTAVE) * BINS_PER_OCTAVE).long().clamp(0, BINS - 1)
        self.histogram.view(-1).index_add_(0, feature * BINS + bins, torch.ones_like(bins))
        self._keep_contexts(batch, fired, first_row)

    def _keep_contexts(self, batch: Batch, fired: Tensor, first_row: int) -> None:
        """Keep each feature's strongest contexts: at most one from a row, so none fills a list."""
        peaks = fired.amax(dim=1)  # [rows, features]
        numbers = torch.arange(len(peaks), device=peaks.device)[:, None] + first_row
        # Positive floats sort as their bits do, so one integer holds a peak and its tie-break.
        bits = peaks.float().view(torch.int32).long()
        keys = torch.where(peaks > 0, (bits << _ROW_BITS) | numbers, -1)
        kept, both = len(self.keys), torch.cat([self.keys, keys]).T  # [features, slots and rows]
        best = both.contiguous().topk(kept, sorted=False).indices
        stays = torch.zeros(both.shape, dtype=torch.bool, device=both.device).scatter_(
            1, best, True
        )
        # For each feature as many leave as arrive, so the two lists pair up and nothing else moves.
        feature, slot = (~stays[:, :kept]).nonzero(as_tuple=True)
        row = stays[:, kept:].nonzero()[:, 1]
        self.keys[slot, feature] = keys[row, feature]
        peak = fired[row, :, feature].argmax(dim=1, keepdim=True)
        window = peak + torch.arange(-BEFORE, AFTER + 1, device=row.device)
        inside = window.clamp(0, fired.shape[1] - 1)
        shown = (window == inside) & batch.real[row[:, None], inside]
        ids, values = batch.ids[row[:, None], inside], fired[row[:, None], inside, feature[:, None]]
        self.context_ids[slot, feature] = torch.where(shown, ids, -1).int()
        self.context_values[slot, feature] = (values * shown).bfloat16()

    def merge(self, other: Self) -> None:
        """Add the scan of another part of the corpus to this one."""
        summed = ("tokens", "streams", "sums", "squares", "onsets", "histogram")
        for name in (*summed, "lead_tokens", "lead_sums"):
            getattr(self, name).add_(getattr(other, name))
        kept = len(self.keys)
        for name in ("keys", "context_ids", "context_values"):
            setattr(self, name, torch.cat([getattr(self, name), getattr(other, name)]))
        self.rank(kept)

    def rank(self, kept: int) -> None:
        """Put the strongest contexts first. `add` leaves them in any order."""
        self.keys, source = self.keys.topk(kept, dim=0)
        features = torch.arange(source.shape[1], device=source.device)
        self.context_ids = self.context_ids[source, features]
        self.context_values = self.context_values[source, features]

    def save(self, folder: Path) -> None:
        tensors = {part.name: getattr(self, part.name).contiguous() for part in fields(self)}
        save_file(tensors, folder / "scan.safetensors")

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = load_file(folder / "scan.safetensors")
        # Leads are optional in the file: only the gradient's route needs them, and keys by them.
        stored.setdefault("lead_tokens", torch.tensor([0]))
        stored.setdefault("lead_sums", torch.zeros_like(stored["squares"]))
        return cls(**stored)

    @property
    def peaks(self) -> Tensor:
        """[contexts, features], the strongest first, and 0 in a slot that is not filled."""
        return (self.keys >> _ROW_BITS).int().view(torch.float32)

    @property
    def density(self) -> Tensor:
        """[features]: the share of tokens on which each fires."""
        return self.histogram.sum(1) / self.tokens.sum()

    @property
    def onset_share(self) -> Tensor:
        """[features]: the share of firings early in a sentence. NaN for one that never fired."""
        return self.onsets / self.histogram.sum(1)

    @property
    def contrast(self) -> Tensor:
        """The mean on target tokens minus that elsewhere, in standard deviations."""
        means = self.sums / self.tokens[:, None]
        return (means[1] - means[0]) / self._deviation

    @property
    def lead(self) -> Tensor:
        """The contrast of the tokens that lead to a target. NaN if there were none."""
        elsewhere = (self.sums.sum(0) - self.lead_sums) / (self.tokens.sum() - self.lead_tokens)
        return (self.lead_sums / self.lead_tokens - elsewhere) / self._deviation

    @property
    def _deviation(self) -> Tensor:
        total = self.tokens.sum()
        return (self.squares / total - (self.sums.sum(0) / total) ** 2).clamp(min=1e-12).sqrt()

    @property
    def difference_of_means(self) -> Tensor:
        """[width]: the mean activation on target tokens, minus that elsewhere."""
        means = self.streams / self.tokens[:, None]
        return (means[1] - means[0]).float()
