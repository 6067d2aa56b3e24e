"""The arithmetic of steering, shared by vLLM and transformers."""

from torch import Tensor


def steered(hidden: Tensor, stream: Tensor, direction: Tensor, amounts: Tensor) -> Tensor:
    """`hidden`, shifted along a unit `direction` as `Steering.amounts` says.

    hidden, stream, direction: [..., width]; amounts: [..., 2]. It has no branch, so one
    compiled graph serves every mix of requests. Amounts of zero leave `hidden` bit for bit.
    """
    component = (stream * direction).sum(dim=-1, keepdim=True)
    shift = amounts[..., :1] - amounts[..., 1:] * component
    return (hidden + shift * direction).to(hidden.dtype)
