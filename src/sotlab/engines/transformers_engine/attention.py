"""Attention for a padded batch's decoding steps that does not copy the cache.

Given a padding mask, transformers repeats every key and value for each query head that shares
them. On a CPU those copies take half of a step.
"""

from typing import Any

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_NAME = "sotlab_sdpa"


def use_grouped_decoding(model: Any) -> None:
    """Give the model this attention, if it uses torch's."""
    if model.config._attn_implementation == "sdpa":
        AttentionInterface.register(_NAME, _attend)
        AttentionMaskInterface.register(_NAME, sdpa_mask)
        model.set_attn_implementation(_NAME)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    rows, heads, tokens, size = query.shape
    if tokens > 1 or mask is None or mask.shape[1] > 1 or options.get("position_bias") is not None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    # The heads that share a key act as that key head's several queries.
    grouped = query.reshape(rows, key.shape[1], -1, size)  # [rows, key heads, group, size]
    output = scaled_dot_product_attention(grouped, key, value, mask, scale=options.get("scaling"))
    return output.reshape(rows, 1, heads, -1), None
