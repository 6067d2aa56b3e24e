"""The fixed buffers that the compiled hook reads, and their upkeep between steps.

A vector travels inside its request, so it reaches every tensor-parallel rank with the request
and can never be unknown or stale. A slot is needed only while the request is in the batch.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sotlab.engines.hook import steered
from sotlab.engines.steering import Steering

_UNSTEERED = (0, -1, 0)  # Slot 0 stays zero. It serves plain requests and padding.
_SPARE_ROWS = 1024  # Keeps the compiler from taking the buffer's length for the batch's.


def _hook(layer: Any, _inputs: Any, output: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    hidden, residual = output  # [tokens, width] each. The stream is their sum.
    slots = layer.steer_slots[: hidden.shape[0]]
    stream = hidden.float() + residual
    return steered(
        hidden, stream, layer.steer_directions[slots], layer.steer_amounts[slots]
    ), residual


class SteeringTable:
    def __init__(
        self,
        layers: Mapping[int, torch.nn.Module],
        width: int,
        max_requests: int,
        max_tokens: int,
        device: torch.device,
    ) -> None:
        self._device = device
        self._directions = torch.zeros(max_requests + 1, width, dtype=torch.float32, device=device)
        self._amounts = torch.zeros(max_requests + 1, 2, dtype=torch.float32, device=device)
        self._slots = {  # Per layer, the slot of each token in the batch.
            index: torch.zeros(max_tokens + _SPARE_ROWS, dtype=torch.long, device=device)
            for index in layers
        }
        for index, layer in layers.items():
            layer.register_buffer("steer_directions", self._directions, persistent=False)
            layer.register_buffer("steer_amounts", self._amounts, persistent=False)
            layer.register_buffer("steer_slots", self._slots[index], persistent=False)
            layer.register_forward_hook(_hook)
        self._written = {index: np.zeros(0, np.int64) for index in layers}
        self._free = list(range(max_requests, 0, -1))
        self._steered: dict[str, tuple[Steering, int]] = {}  # With the first position to steer.
        self._placed: dict[str, tuple[int, int, int]] = {}  # Slot, layer and first position.

    def admit(self, request_id: str, steering: Steering | None, prompt_length: int) -> None:
        self.forget([request_id])
        if steering is None:
            self._placed[request_id] = _UNSTEERED
        elif steering.layer in self._slots:
            self._steered[request_id] = steering, steering.first_position(prompt_length)
        else:
            raise ValueError(f"A request steers layer {steering.layer}, which is not hooked.")

    def forget(self, request_ids: Iterable[str]) -> None:
        for request_id in request_ids:
            self._steered.pop(request_id, None)
            if slot := self._placed.pop(request_id, _UNSTEERED)[0]:
                self._free.append(slot)

    def fill(
        self, request_ids: Sequence[str], computed: NDArray[Any], counts: NDArray[Any]
    ) -> bool:
        """Set the buffers for a step that runs `counts[i]` tokens from position `computed[i]`.

        Positions are absolute, so chunked prefill and recomputation after preemption steer the
        same tokens as an unbroken run. Returns whether any token is steered.
        """
        if newcomers := [name for name in request_ids if name not in self._placed]:
            self._place(newcomers, set(request_ids))
        plan = np.array([self._placed[name] for name in request_ids], np.int64)  # [requests, 3]
        slot, layer, first = np.repeat(plan, counts, axis=0).T
        starts = np.cumsum(counts) - counts
        positions = np.arange(len(slot)) + np.repeat(computed - starts, counts)
        slot = np.where(positions >= first, slot, 0)
        for index, buffer in self._slots.items():
            wanted, written = np.where(layer == index, slot, 0), self._written[index]
            # In steady decoding nothing changes, and nothing is copied.
            if not np.array_equal(wanted, written):
                padded = np.zeros(max(len(wanted), len(written)), np.int64)
                padded[: len(wanted)] = wanted
                buffer[: len(padded)].copy_(self._pinned(padded), non_blocking=True)
                self._written[index] = wanted
        return bool(slot.any())

    def _place(self, newcomers: list[str], batch: set[str]) -> None:
        if len(self._free) < len(newcomers):
            # Preempted requests give up their slots, and are placed again when they return.
            for name in sorted(self._steered.keys() & self._placed.keys() - batch):
                self._free.append(self._placed.pop(name)[0])
        for name in newcomers:
            steering, first = self._steered[name]
            self._placed[name] = self._free.pop(), steering.layer, first
        steerings = [self._steered[name][0] for name in newcomers]
        slots = self._on_device(np.array([self._placed[name][0] for name in newcomers]))
        directions = np.stack([steering.direction for steering in steerings])
        amounts = np.array([steering.amounts for steering in steerings], np.float32)
        self._directions.index_copy_(0, slots, self._on_device(directions))
        self._amounts.index_copy_(0, slots, self._on_device(amounts))

    def _on_device(self, array: NDArray[Any]) -> Tensor:
        return self._pinned(array).to(self._device, non_blocking=True)

    def _pinned(self, array: NDArray[Any]) -> Tensor:
        """A copy from pinned memory does not make the host wait for the step still running."""
        tensor = torch.from_numpy(array)
        return tensor.pin_memory() if self._device.type == "cuda" else tensor
