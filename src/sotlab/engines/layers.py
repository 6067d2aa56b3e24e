"""Finding a model's decoder layers, and the residual stream in what one returns."""

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor
from torch.nn import Module, ModuleList

from sotlab.errors import UserError


def find_layers(model: Module, count: int, is_layer: Callable[[Module], bool] = bool) -> Any:
    """The one list of `count` layers. `is_layer` tells them from those of a vision tower."""
    fitting = [
        modules
        for modules in _lists(model)
        if len(modules) == count and all(map(is_layer, modules))
    ]
    if len(fitting) != 1:
        raise UserError(
            f"{type(model).__name__} has {len(fitting)} lists of {count} decoder layers, and "
            "steering or reading its stream needs exactly one."
        )
    return fitting[0]


def decoder_layers(model: Any) -> Any:
    """The decoder layers of a transformers model."""
    return find_layers(model.get_decoder(), model.config.get_text_config().num_hidden_layers)


def _lists(module: Module) -> Iterator[ModuleList]:
    """The outermost lists of modules in a model."""
    for child in module.children():
        yield from [child] if isinstance(child, ModuleList) else _lists(child)


def hidden_of(output: Any) -> Tensor:
    """The hidden states in a layer's output, which may be a tuple."""
    return output[0] if isinstance(output, tuple) else output


def with_hidden(output: Any, hidden: Tensor) -> Any:
    """A layer's output with other hidden states, in the same form."""
    return (hidden, *output[1:]) if isinstance(output, tuple) else hidden


def vllm_stream(output: Any) -> Tensor:
    """The residual stream that a layer of vLLM puts out, as [tokens, width] in float32.

    The layer returns (hidden, residual) to be summed, (stream, None), the stream, or the stream
    as a batch of one.
    """
    hidden, residual = output if isinstance(output, tuple) else (output, None)
    stream = hidden.float() if residual is None else hidden.float() + residual
    return stream.flatten(0, -2)
