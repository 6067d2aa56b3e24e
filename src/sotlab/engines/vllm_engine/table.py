"""The fixed buffers that the compiled hook reads, and their upkeep between steps.

A vector travels inside its request, so it reaches every tensor-parallel rank with the request
and can never be unknown or stale. A slot is needed only while the request runs.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sotlab.engines.interventions.gates import Gatekeeper
from sotlab.engines.interventions.hook import Pool, operate
from sotlab.engines.interventions.marks import TokenMarks
from sotlab.engines.interventions.operations import MOST_AT_A_LAYER, MOST_IN_ALL, joined
from sotlab.engines.interventions.wire import Carried
from sotlab.engines.layers import hidden_of, vllm_stream, with_hidden
from sotlab.engines.vllm_engine.gating import StepGates, send
from sotlab.engines.vllm_engine.readings import ReadingLog

_SPARE_ROWS = 1024  # Keeps the compiler from taking the buffer's length for the batch's.


def _hook(layer: Any, _inputs: Any, output: Any) -> Any:
    if not (depth := layer.steer_depth):  # Only ever in eager mode.
        return output
    stream, hidden = vllm_stream(output), hidden_of(output)
    slots, opened = layer.steer_tokens[: stream.shape[0]].unbind(-1)
    shift, readings = operate(stream, layer.steer_pool, layer.steer_rows[slots, :depth], opened)
    layer.steer_readings[: stream.shape[0], :depth].copy_(readings)
    return with_hidden(output, (hidden + shift).to(hidden.dtype))


class SteeringTable:
    """Slot 0 holds nothing. It serves plain requests and padding.

    If `is_eager`, no graph is captured, so the hook may run only as many operations as are in use.
    """

    def __init__(
        self,
        layers: Mapping[int, Any],
        width: int,
        max_requests: int,
        max_tokens: int,
        device: torch.device,
        marks: TokenMarks,
        is_eager: bool = False,
    ) -> None:
        self._layers, self._device, self._marks = dict(layers), device, marks
        self._is_eager, slots, length = is_eager, max_requests + 1, max_tokens + _SPARE_ROWS
        self._share = min(MOST_IN_ALL, MOST_AT_A_LAYER * len(layers))  # Of the pool, for one slot.
        self._pool = Pool(slots * self._share, width, device)
        self._gates = StepGates(marks, slots, length, device)
        self._depths = np.zeros((slots, len(layers)), np.int64)
        for layer in layers.values():
            layer.steer_pool, layer.steer_depth = self._pool, MOST_AT_A_LAYER
            buffers = {
                "steer_tokens": self._gates.tokens,
                "steer_rows": torch.zeros(slots, MOST_AT_A_LAYER, dtype=torch.long),
                "steer_readings": torch.zeros(length, MOST_AT_A_LAYER, dtype=torch.float32),
            }
            for name, buffer in buffers.items():
                layer.register_buffer(name, buffer.to(device), persistent=False)
            layer.register_forward_hook(_hook)
        self.readings = ReadingLog({n: own.steer_readings for n, own in layers.items()}, slots)
        self._free = list(range(max_requests, 0, -1))
        self._requests: dict[str, tuple[Carried | None, int]] = {}  # With the prompt's length.
        self._slots: dict[str, int] = {}
        self._newcomers: dict[str, Sequence[int]] = {}

    def admit(self, request_id: str, carried: Carried | None, prompt_ids: Sequence[int]) -> None:
        for layer in set(carried.intervention.layers if carried else ()) - self._layers.keys():
            raise ValueError(f"A request steers or probes layer {layer}, which is not hooked.")
        length = len(prompt_ids)
        self._requests[request_id] = (
            carried,
            min(length, (carried and carried.prompt_length) or length),
        )
        self.resume(request_id, prompt_ids)

    def resume(self, request_id: str, known_ids: Sequence[int]) -> None:
        """The request is about to run. `known_ids` are its prompt, and what it has written."""
        self.pause([request_id])
        if self._requests[request_id][0]:
            self._newcomers[request_id] = known_ids
        else:
            self._slots[request_id] = 0

    def pause(self, request_ids: Iterable[str]) -> None:
        for request_id in request_ids:
            self._newcomers.pop(request_id, None)
            if slot := self._slots.pop(request_id, 0):
                self._free.append(slot)

    def forget(self, request_ids: Iterable[str]) -> None:
        for request_id in request_ids:
            self.pause([request_id])
            carried, _ = self._requests.pop(request_id, (None, 0))
            if carried and carried.readings_key:
                self.readings.finish(carried.readings_key)

    def fill(
        self,
        request_ids: Sequence[str],
        computed: NDArray[Any],
        counts: NDArray[Any],
        input_ids: Tensor,
    ) -> bool:
        """Set the buffers for a step that runs `counts[i]` tokens from position `computed[i]`.

        Positions are absolute, so chunked prefill and recomputation after preemption steer the
        same tokens as an unbroken run. Returns whether any token may be steered.
        """
        if self._newcomers:
            self._place()
        slots = np.array([self._slots[name] for name in request_ids], np.int64)
        token_slots, starts = np.repeat(slots, counts), np.cumsum(counts) - counts
        positions = np.arange(len(token_slots)) + np.repeat(computed - starts, counts)
        is_read = self.readings.expect(token_slots, positions)
        may_steer = self._gates.fill(token_slots, positions, input_ids)
        if self._is_eager:
            depths = self._depths[slots].max(0) * (is_read or may_steer)
            for layer, depth in zip(self._layers.values(), depths.tolist(), strict=True):
                layer.steer_depth = depth
        return may_steer

    def _place(self) -> None:
        newcomers, self._newcomers = self._newcomers, {}
        slots = np.array([self._free.pop() for _ in newcomers])
        rows = np.zeros((len(self._layers), len(slots), MOST_AT_A_LAYER), np.int64)
        operations, keepers = [], []
        pool_rows: list[int] = []
        for number, (name, ids) in enumerate(newcomers.items()):
            (carried, length), slot = self._requests[name], int(slots[number])
            assert carried
            own, row, self._slots[name] = carried.intervention, slot * self._share, slot
            for place, layer in enumerate(self._layers):
                if part := own.operations.get(layer):
                    rows[place, number, : len(part)] = range(row, row + len(part))
                    pool_rows += range(row, row := row + len(part))
                    operations.append(part)
            keeper = Gatekeeper(own.gates, lambda: self._marks, ids[:length], carried.in_reasoning)
            keepers.append((keeper, ids[length:]))
            self.readings.place(slot, carried, length)
        self._gates.place(slots, keepers)
        self._depths[slots] = np.count_nonzero(rows, axis=2).T
        self._pool.put(self._send(np.array(pool_rows)), joined(operations), self._send)
        sent_slots = self._send(slots)
        for layer, sent in zip(self._layers.values(), self._send(rows), strict=True):
            layer.steer_rows.index_copy_(0, sent_slots, sent)

    def _send(self, array: NDArray[Any]) -> Tensor:
        return send(array, self._device)
