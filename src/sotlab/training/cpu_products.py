"""Matrix products by oneDNN on a CPU, forward and backward.

For float32, torch calls MKL, which is half as fast on AMD's processors.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from trl.trainer import utils as trl_utils

from sotlab.engines.transformers_engine.packing import why_unpackable

_LEAST_WIDTH = 256  # In a narrower model, looking at each operation costs what is gained.
_TILE_COLUMNS = 1024  # Of the logits. A tile of this size stays in the cache, and TRL's do not.
_aten = torch.ops.aten


@contextmanager
def fast_products(device: torch.device, width: int) -> Iterator[None]:
    """Within it, a model of that width multiplies as fast as its device can."""
    if device.type != "cpu" or width < _LEAST_WIDTH or why_unpackable():
        yield
        return
    with _ByOneDnn(), patch.object(trl_utils, "_CHUNKED_LOGPROB_CHUNK_SIZE", _TILE_COLUMNS):
        yield


class _ByOneDnn(TorchDispatchMode):
    """It sits below autograd, so it also sees the products of a backward pass."""

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op is _aten.mm.default and _are_plain(*args):
            return _product(*args)
        if op is _aten.mm.out and _are_plain(*args):
            return kwargs["out"].copy_(_product(*args))
        if op is _aten.addmm.default and not kwargs and _are_plain(*args):
            return _product(*args[1:]).add_(args[0])
        if op is _aten.addmm_.default and not kwargs and _are_plain(*args):
            return args[0].add_(_product(*args[1:]))
        return op(*args, **kwargs)


def _are_plain(*tensors: Tensor) -> bool:
    return all(
        type(tensor) in (Tensor, torch.nn.Parameter)
        and tensor.dtype == torch.float32
        and tensor.numel()
        for tensor in tensors
    )


def _product(left: Tensor, right: Tensor) -> Tensor:
    # oneDNN takes a weight that is laid out by rows or by columns, but none with gaps.
    weight = right.T if right.is_contiguous() else right.T.contiguous()
    return torch.ops.mkldnn._linear_pointwise(left, weight, None, "none", [], "")
