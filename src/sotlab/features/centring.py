"""SAEs that were trained on a centred stream, where each token's mean over the width is 0.

transformer-lens's `center_writing_weights` makes such a stream. The model's own is not centred.
"""

import re
from typing import Any

from torch import Tensor

_CENTRED_HOOK = re.compile(r"hook_(resid_\w+|attn_out|mlp_out|embed)$")


def model_processing(sae: Any) -> dict[str, Any]:
    """How transformer-lens changed the model on which the SAE was trained."""
    return sae.cfg.metadata.model_from_pretrained_kwargs or {}


def is_centred(sae: Any) -> bool:
    """Whether the SAE was trained on a centred stream."""
    hook = sae.cfg.metadata.hook_name
    is_written_to_stream = not hook or _CENTRED_HOOK.search(hook)
    return bool(model_processing(sae).get("center_writing_weights") and is_written_to_stream)


def centre_input(sae: Any) -> None:
    """Make every `encode` centre first, ahead of any scaling of the SAE's."""
    normalise = sae.run_time_activation_norm_fn_in
    sae.run_time_activation_norm_fn_in = lambda stream: normalise(as_read(sae, stream))


def as_read(sae: Any, stream: Tensor) -> Tensor:
    """[..., width]: the part of the stream that the SAE sees, and so reconstructs."""
    return stream - stream.mean(-1, keepdim=True) if is_centred(sae) else stream
