"""transformer-lens's hook names, and the layers that engines steer."""

import re

from sotlab.errors import UserError

_SINK_RATIO = 5.0
_OFF_THE_STREAM = re.compile(r"(?:blocks|layers|h)\.\d+\.(?!hook_(?:resid|in$|out$))|^hook_embed$")


def hook_name(layer: int) -> str:
    """The hook on the residual stream that leaves a layer."""
    return f"blocks.{layer}.hook_resid_post"


def block_of(hook: str) -> int:
    """The number of the block that a hook is in."""
    if not (match := re.match(r"blocks\.(\d+)\.", hook)):
        raise UserError(
            f"The hook {hook!r} is not in a block. Set sae.hook to {hook_name(15)} or like."
        )
    return int(match[1])


def stream_layer(hook: str) -> int | None:
    """The layer whose output the hook is, or None if it is not the residual stream there."""
    block = block_of(hook)
    if hook == hook_name(block):
        return block
    return block - 1 if hook == f"blocks.{block}.hook_resid_pre" and block else None


def is_off_the_stream(hook: str) -> bool:
    """Whether a hook, or a module of transformers, is a part of a block or the embedding."""
    return bool(_OFF_THE_STREAM.search(hook))


def steered_layer(hook: str) -> int:
    """The layer at which an SAE's features are steered. Other hooks than the stream's have none."""
    if (layer := stream_layer(hook)) is None:
        raise UserError(
            f"The SAE reads {hook}, and only the residual stream between layers can be steered. "
            "It can still be trained, scanned and shown with `sotlab features`."
        )
    return layer


def sink_norm(median_norm: float) -> float:
    """The norm above which a token is an attention sink. Qwen has them in mid-sequence."""
    return _SINK_RATIO * median_norm
