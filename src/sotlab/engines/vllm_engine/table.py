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
    """Steers and reads a layer's output, and passes the gates that stay open to the next layer."""
    hidden = hidden_of(output)
    count = hidden.shape[-2]
    tokens, passed_on = layer.steer_tokens[:count], layer.steer_passed_on[:count]
    if not (depth := layer.steer_depth):  # Only ever in eager mode.
        passed_on.copy_(tokens)
        return output
    slots, opened = tokens.unbind(-1)
    rows = layer.steer_rows[slots, :depth]
    shift, readings, still_open = operate(vllm_stream(output), layer.steer_pool, rows, opened)
    layer.steer_readings[:count, :depth].copy_(readings)
    passed_on.copy_(torch.stack([slots, still_open], -1))
    return with_hidden(output, (hidden + shift).to(hidden.dtype))


class SteeringTable:
    """The interventions of the running requests, each in a slot of the hook's buffers.

    Slot 0 holds nothing. It serves plain requests and padding. If `is_eager`, no graph is
    captured, so the hook may run only as many operations as are in use.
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
        self._layers, self._device, self._marks = dict(sorted(layers.items())), device, marks
        self._is_eager, slots, length = is_eager, max_requests + 1, max_tokens + _SPARE_ROWS
        self._share = min(MOST_IN_ALL, MOST_AT_A_LAYER * len(layers))  # Of the pool, for one slot.
        self._pool = Pool(slots * self._share, width, device)
        self._gates = StepGates(marks, slots, length, device)
        self._depths = np.zeros((slots, len(layers)), np.int64)  # Operations in use at each layer.
        # Each token's slot and open gates go from buffer to buffer, through the layers in order.
        # So a probe's verdict reaches a later layer inside the graph, and never by the host.
        tokens = self._gates.tokens
        for layer in self._layers.values():
            layer.steer_pool, layer.steer_depth = self._pool, MOST_AT_A_LAYER
            buffers = {
                "steer_tokens": tokens,
                "steer_passed_on": torch.zeros_like(tokens),
                "steer_rows": tokens.new_zeros(slots, MOST_AT_A_LAYER),
                "steer_readings": tokens.new_zeros(length, MOST_AT_A_LAYER, dtype=torch.float32),
            }
            for name, buffer in buffers.items():
                layer.register_buffer(name, buffer, persistent=False)
            layer.register_forward_hook(_hook)
            tokens = buffers["steer_passed_on"]
        read = {number: layer.steer_readings for number, layer in self._layers.items()}
        self.readings = ReadingLog(read, tokens, slots)
        self._free = list(range(max_requests, 0, -1))
        self._requests: dict[str, tuple[Carried | None, int]] = {}  # With the prompt's length.
        self._slots: dict[str, int] = {}
        self._newcomers: dict[str, Sequence[int]] = {}  # Those that need a slot, with their tokens.

    def admit(self, request_id: str, carried: Carried | None, prompt_ids: Sequence[int]) -> None:
        """Take in a new request. It gets its slot when it first runs."""
        length = len(prompt_ids)
        if carried:
            if unhooked := sorted(set(carried.intervention.layers) - self._layers.keys()):
                raise ValueError(
                    f"A request steers or probes layer {unhooked[0]}, which is not hooked."
                )
            length = min(length, carried.prompt_length or length)
        self._requests[request_id] = carried, length
        self.resume(request_id, prompt_ids)

    def resume(self, request_id: str, known_ids: Sequence[int]) -> None:
        """The request is about to run. `known_ids` are its prompt, and what it has written."""
        self.pause([request_id])
        if self._requests[request_id][0]:
            self._newcomers[request_id] = known_ids
        else:
            self._slots[request_id] = 0

    def pause(self, request_ids: Iterable[str]) -> None:
        """Free the slots of requests that may run again, as after preemption."""
        for request_id in request_ids:
            self._newcomers.pop(request_id, None)
            if slot := self._slots.pop(request_id, 0):
                self._free.append(slot)

    def forget(self, request_ids: Iterable[str]) -> None:
        """Drop requests that have ended. Their readings wait to be taken."""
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
        slots = np.array([self._slots[request_id] for request_id in request_ids], np.int64)
        # The step holds each request's tokens in one run, in the order of the batch.
        token_slots, starts = np.repeat(slots, counts), np.cumsum(counts) - counts
        positions = np.arange(len(token_slots)) + np.repeat(computed - starts, counts)
        is_read = self.readings.expect(token_slots, positions)
        may_steer = self._gates.fill(token_slots, positions, input_ids)
        if self._is_eager:
            depths = self._depths[slots].max(0)
            if not (is_read or may_steer):
                depths[:] = 0
            for layer, depth in zip(self._layers.values(), depths.tolist(), strict=True):
                layer.steer_depth = depth
        return may_steer

    def _place(self) -> None:
        """Give each newcomer a slot, and send all of their operations to the device at once."""
        newcomers, self._newcomers = self._newcomers, {}
        slots = np.array([self._free.pop() for _ in newcomers])
        # For each layer and newcomer, the rows of the pool that hold its operations there.
        rows = np.zeros((len(self._layers), len(slots), MOST_AT_A_LAYER), np.int64)
        uploads, keepers = [], []
        pool_rows: list[int] = []
        for newcomer, (request_id, ids) in enumerate(newcomers.items()):
            carried, length = self._requests[request_id]
            assert carried
            self._slots[request_id] = slot = int(slots[newcomer])
            next_row = slot * self._share
            for place, layer in enumerate(self._layers):
                if operations := carried.intervention.operations.get(layer):
                    taken = range(next_row, next_row + len(operations))
                    rows[place, newcomer, : len(taken)], next_row = taken, taken.stop
                    pool_rows += taken
                    uploads.append(operations)
            gates = carried.intervention.gates
            keeper = Gatekeeper(gates, lambda: self._marks, ids[:length], carried.in_reasoning)
            keepers.append((keeper, ids[length:]))
            self.readings.place(slot, carried, length)
        self._gates.place(slots, keepers)
        self._depths[slots] = np.count_nonzero(rows, axis=2).T
        self._pool.put(self._send(np.array(pool_rows)), joined(uploads), self._send)
        sent_slots = self._send(slots)
        for module, sent_rows in zip(self._layers.values(), self._send(rows), strict=True):
            module.steer_rows.index_copy_(0, sent_slots, sent_rows)

    def _send(self, array: NDArray[Any]) -> Tensor:
        return send(array, self._device)
