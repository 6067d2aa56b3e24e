"""Attention for sequences that lie in one row and share their first tokens.

All other layers work on each token alone, so they see a shared token once, and no padding. Only
attention lays the sequences out side by side.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from sotlab.engines.transformers_engine.cache import plain_cache

_NAME = "sotlab_shared_prefixes"
_LEAST_FILLED = 0.75  # A sequence is padded to a longer one's length only from this share of it.
# Their tokens meet only in attention, and have their positions only from `position_ids`.
_MODEL_TYPES = {
    *("llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "smollm3", "olmo2", "granite", "gemma"),
}


def share_prefixes(model: Any) -> bool:
    """Make the model take `branches`, if it is of a kind that can. Returns whether it is."""
    config = model.config
    has_no_window = plain_cache(model, 1, 1) is not None
    if (
        config.model_type in _MODEL_TYPES
        and config._attn_implementation == "sdpa"
        and has_no_window
    ):
        AttentionInterface.register(_NAME, _attend)
        model.set_attn_implementation(_NAME)
    return bool(config._attn_implementation == _NAME)


class Branches:
    """The sequences in a row of `tokens` tokens. A path lists one sequence's tokens in order."""

    def __init__(
        self, paths: Sequence[NDArray[np.int64]], tokens: int, device: torch.device
    ) -> None:
        # Sequences of similar length form a block, which is padded with token 0 at its right.
        blocks: list[list[NDArray[np.int64]]] = []
        is_covered = np.zeros(tokens, bool)
        for path in sorted(paths, key=len, reverse=True):
            if is_covered[path[-1]]:  # It is the start of a longer one.
                continue
            is_covered[path] = True
            if not blocks or len(path) < _LEAST_FILLED * len(blocks[-1][0]):
                blocks.append([])
            blocks[-1].append(path)
        self.shapes = [(len(block), len(block[0])) for block in blocks]
        laid_out = np.concatenate(
            [
                np.pad(path, (0, len(block[0]) - len(path)), constant_values=-1)
                for block in blocks
                for path in block
            ]
        )
        # A shared token has the same output wherever it was laid out, so any place will do.
        real = np.flatnonzero(laid_out >= 0)
        sources = np.zeros(tokens, np.int64)
        sources[laid_out[real]] = real
        self.laid_out = torch.from_numpy(laid_out.clip(min=0)).to(device)
        self.sources = torch.from_numpy(sources).to(device)

    def blocks(self, states: Tensor) -> list[Tensor]:
        """[1, heads, tokens, size] as a [sequences, heads, length, size] for each block."""
        flat = states[0].transpose(0, 1).index_select(0, self.laid_out)
        parts = flat.split([sequences * length for sequences, length in self.shapes])
        pairs = zip(parts, self.shapes, strict=True)
        return [part.unflatten(0, shape).transpose(1, 2) for part, shape in pairs]


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    branches: Branches,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    outputs = [
        sdpa_attention_forward(module, *block, None, scaling=scaling)[0].flatten(0, 1)
        for block in zip(*map(branches.blocks, (query, key, value)), strict=True)
    ]
    return torch.cat(outputs).index_select(0, branches.sources)[None], None
