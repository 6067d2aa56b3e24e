"""The arithmetic of steering and probing, shared by vLLM and transformers."""

from collections.abc import Callable
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from sotlab.engines.interventions.operations import Operations, neutral


class Pool(torch.nn.Module):
    """Rows of `Operations` on a device. Row 0 changes nothing."""

    reads: Tensor
    writes: Tensor
    numbers: Tensor
    overlaps: Tensor
    conditions: Tensor

    def __init__(self, size: int, width: int, device: torch.device) -> None:
        super().__init__()
        for name, array in vars(neutral(width)).items():
            rows = torch.from_numpy(array).to(device).repeat(size, 1)
            self.register_buffer(name, rows, persistent=False)

    def put(
        self, rows: Tensor, operations: Operations, send: Callable[[NDArray[Any]], Tensor]
    ) -> Self:
        """Write `operations` into those rows, in place. `send` takes an array to the device."""
        for name, array in vars(operations).items():
            getattr(self, name).index_copy_(0, rows, send(array))
        return self


def operate(
    stream: Tensor, pool: Pool, rows: Tensor, opened: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """What to add to the stream, each operation's reading, and the gates that are still open.

    stream: [..., width] in float32; rows: [..., operations] of the pool; opened: [...], the open
    gates as bits. A probe may shut some of those, so the next hooked layer must be given the
    gates that are returned.

    It has no branch, so one compiled graph serves every mix of requests. Where nothing acts, the
    shift is exactly zero. It is differentiable, though no gradient passes through a gate.
    """
    steps = range(rows.shape[-1])
    bias, threshold, add, remove, ceiling = pool.numbers[rows].unbind(-1)
    gates, wanted, guarded = pool.conditions[rows].unbind(-1)
    # The stream is read once. What earlier operations change reaches later ones by the overlaps.
    read = _read(stream, pool, rows) + bias
    opened = _still_open(opened, read > threshold, guarded)
    acts = (opened[..., None] & gates) == wanted
    shift = torch.zeros_like(stream)
    for k in steps:
        value = torch.where(read[..., k] > threshold[..., k], read[..., k], 0)
        change = torch.minimum(add[..., k] - remove[..., k] * value, ceiling[..., k] - value)
        change = torch.where(acts[..., k], change, 0)[..., None]
        read = read + change * pool.overlaps[rows[..., k], : len(steps)]
        shift = torch.addcmul(shift, change, pool.writes[rows[..., k]])
    return shift, torch.where(read <= threshold, 0, read), opened


def sense(stream: Tensor, pool: Pool, rows: Tensor, opened: Tensor) -> tuple[Tensor, Tensor]:
    """The readings and open gates that `operate` gives, for a pool that writes nothing."""
    numbers = pool.numbers[rows]
    read, threshold = _read(stream, pool, rows) + numbers[..., 0], numbers[..., 1]
    opened = _still_open(opened, read > threshold, pool.conditions[rows, 2])
    return read.masked_fill(read <= threshold, 0), opened


def _read(stream: Tensor, pool: Pool, rows: Tensor) -> Tensor:
    """The stream along each operation's direction, [..., operations]."""
    steps = range(rows.shape[-1])
    return torch.stack([(stream * pool.reads[rows[..., k]]).sum(-1) for k in steps], -1)


def _still_open(opened: Tensor, fires: Tensor, guarded: Tensor) -> Tensor:
    """The open gates, less those that are guarded by a probe that does not fire."""
    # No two probes guard one gate, so the sum of their bits is the union.
    return opened & ~torch.where(fires, 0, guarded).sum(-1)
