"""What the hooks find out, on its way from the device to the client, with no wait on either side.

That is the probes' readings, and which tokens were steered where a probe opens a gate.
"""

import asyncio
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sotlab.engines.interventions.gates import ProbeGate
from sotlab.engines.interventions.operations import MOST_AT_A_LAYER, MOST_IN_ALL
from sotlab.engines.interventions.wire import Carried

UNSEEN, UNSTEERED, STEERED = range(3)
"""A token's outcome. One that came from the prefix cache, or was never fed back, is unseen."""
_KEPT_SECONDS = 600  # Nobody asks for the record of an aborted request.
_NEVER = 2**62
_GROWTH = 1024


@dataclass
class Record:
    """What the hooks found out about one request. What is recomputed is written over."""

    readings: dict[int, list[float]] = field(default_factory=dict)
    """The reading of every probe, by the token's place in the reply."""
    outcomes: bytearray = field(default_factory=bytearray)
    """Each token's outcome, by its position from the prompt's start."""

    def outcomes_before(self, end: int) -> NDArray[np.uint8]:
        """Exactly `end` outcomes."""
        return np.frombuffer(self.outcomes[:end].ljust(end, bytes([UNSEEN])), np.uint8)

    def cut(self, prompt_length: int, reply_length: int) -> "Record":
        """This record, without any tokens that were generated past the reply's end."""
        readings = {place: read for place, read in self.readings.items() if place < reply_length}
        return Record(readings, self.outcomes[: prompt_length + reply_length])

    def fill_from(self, other: Self) -> None:
        """Take from another call on the same text whatever this record lacks."""
        self.readings = other.readings | self.readings
        end = max(len(self.outcomes), len(other.outcomes))
        ours, theirs = self.outcomes_before(end), other.outcomes_before(end)
        self.outcomes = bytearray(np.where(ours == UNSEEN, theirs, ours).tobytes())


@dataclass
class _Tokens:
    """Those tokens of a step of which something is wanted."""

    rows: NDArray[np.int64]
    """Their places in the step."""
    records: list[Record]
    indices: list[int]
    """Where each belongs in its record."""


@dataclass
class _Step:
    """One step's results, while they are copied to the host."""

    read: _Tokens
    columns: NDArray[np.int64]
    """[read tokens, probes]: where each reading is in the layers' buffers, joined."""
    gated: _Tokens
    readings: dict[int, Tensor] = field(default_factory=dict)
    opened: Tensor | None = None
    copied: Any = None
    """On a GPU, the event that follows the copies."""


class ReadingLog:
    """The worker's records, by the key that each request brought."""

    def __init__(self, buffers: Mapping[int, Tensor], final_gates: Tensor, slots: int) -> None:
        """`buffers` has each layer's readings. `final_gates` is what the last layer passes on."""
        self._buffers, self._layers = list(buffers.values()), list(buffers)
        self._final_gates = final_gates
        self._records: dict[str, Record] = {}
        self._finished: dict[str, float] = {}  # When each request ended, oldest first.
        self._of_slot: dict[int, Record] = {}
        # For each slot, the first position at which readings are wanted, and outcomes.
        self._first_read, self._first_gated = np.full((2, slots), _NEVER)
        self._probe_counts = np.zeros(slots, np.int64)
        self._columns = np.zeros((slots, MOST_IN_ALL), np.int64)
        self._running: _Step | None = None
        self._copying: deque[_Step] = deque()

    def place(self, slot: int, carried: Carried, prompt_length: int) -> None:
        """Note what is wanted of the request that takes this slot."""
        self._first_read[slot] = self._first_gated[slot] = _NEVER
        intervention = carried.intervention
        if not carried.readings_key or not intervention.reads_stream:
            return
        self._of_slot[slot] = self._records.setdefault(carried.readings_key, Record())
        if places := intervention.probe_places:
            self._first_read[slot], self._probe_counts[slot] = prompt_length, len(places)
            columns = [self._layers.index(layer) * MOST_AT_A_LAYER + k for layer, k in places]
            # Repeated to fill the row, so that requests with unequal counts make one array.
            self._columns[slot] = np.resize(columns, MOST_IN_ALL)
        if gates := [gate for gate in intervention.gates if isinstance(gate, ProbeGate)]:
            self._first_gated[slot] = min(gate.positions(prompt_length)[0] for gate in gates)

    def expect(self, slots: NDArray[Any], positions: NDArray[Any]) -> bool:
        """Note each token's slot and position before a step. Returns whether a probe is read."""
        places = positions - self._first_read[slots]
        read = self._chosen(places >= 0, slots, places)
        gated = self._chosen(positions >= self._first_gated[slots], slots, positions)
        self._running = None
        if read.records or gated.records:
            read_slots = slots[read.rows]
            columns = self._columns[read_slots, : self._probe_counts[read_slots].max(initial=0)]
            self._running = _Step(read, columns, gated)
        return bool(read.records)

    def collect(self) -> None:
        """Queue the copies behind the step that was just queued, and file those that are done."""
        step, self._running = self._running, None
        if step:
            for number in np.unique(step.columns // MOST_AT_A_LAYER).tolist():
                step.readings[number] = _to_host(self._buffers[number], step.read)
            if step.gated.records:
                step.opened = _to_host(self._final_gates, step.gated)
            if self._final_gates.is_cuda:
                step.copied = torch.cuda.current_stream().record_event()
            self._copying.append(step)
        self._file()

    def finish(self, key: str) -> None:
        """Note that a request has ended, and drop the records that nobody came for."""
        now = time.monotonic()
        if key in self._records:
            self._finished[key] = now
        while now - next(iter(self._finished.values()), now) > _KEPT_SECONDS:
            self.take([next(iter(self._finished))])

    def take(self, keys: Sequence[str]) -> list[list[Any]]:
        """Hand over each key's record, as plain data that `as_record` reads.

        A step that has given its tokens has been copied too, since that was queued first.
        """
        self._file()
        for key in keys:
            self._finished.pop(key, None)
        records = [self._records.pop(key, Record()) for key in keys]
        return [[list(record.readings.items()), bytes(record.outcomes)] for record in records]

    def _chosen(
        self, is_wanted: NDArray[np.bool_], slots: NDArray[Any], indices: NDArray[Any]
    ) -> _Tokens:
        rows = np.flatnonzero(is_wanted)
        records = [self._of_slot[slot] for slot in slots[rows].tolist()]
        return _Tokens(rows, records, indices[rows].tolist())

    def _file(self) -> None:
        """Move each step whose copies have arrived into its records. It never waits."""
        while self._copying and (not self._copying[0].copied or self._copying[0].copied.query()):
            step = self._copying.popleft()
            if step.readings:
                self._file_readings(step)
            if step.opened is not None:
                _file_outcomes(step.gated, step.opened)

    def _file_readings(self, step: _Step) -> None:
        read = step.read
        values = np.zeros((len(read.rows), len(self._layers), MOST_AT_A_LAYER), np.float32)
        for number, copy in step.readings.items():
            values[:, number] = copy.numpy()[read.rows]
        picked = np.take_along_axis(values.reshape(len(values), -1), step.columns, axis=1)
        for record, place, readings in zip(
            read.records, read.indices, picked.tolist(), strict=True
        ):
            record.readings[place] = readings


def _file_outcomes(gated: _Tokens, final_gates: Tensor) -> None:
    outcomes = np.where(final_gates.numpy()[gated.rows, 1], STEERED, UNSTEERED).tolist()
    for record, position, outcome in zip(gated.records, gated.indices, outcomes, strict=True):
        if position >= len(record.outcomes):
            record.outcomes = record.outcomes.ljust(position + _GROWTH, bytes([UNSEEN]))
        record.outcomes[position] = outcome


def _to_host(buffer: Tensor, tokens: _Tokens) -> Tensor:
    """Queue a copy of the buffer, as far as the last of these tokens."""
    return buffer[: tokens.rows[-1] + 1].to("cpu", non_blocking=True, copy=True)


def as_record(taken: Sequence[Any], probes: int) -> Record:
    """The record that `ReadingLog.take` handed over, for a request with so many probes."""
    readings, outcomes = taken
    return Record({place: read[:probes] for place, read in readings}, bytearray(outcomes))


class ReadingFetcher:
    """Gets records for the client. One call to the worker serves all that have ended meanwhile."""

    def __init__(self, llm: Any) -> None:
        self._llm = llm
        # The keys that wait for the next call, and that call.
        self._next: tuple[list[str], asyncio.Task[dict[str, Any]]] | None = None
        self._one_at_a_time = asyncio.Lock()

    async def fetch(self, key: str, probes: int) -> Record:
        keys, task = self._next = self._next or ([], asyncio.create_task(self._take()))
        keys.append(key)
        return as_record((await asyncio.shield(task))[key], probes)

    async def _take(self) -> dict[str, Any]:
        async with self._one_at_a_time:
            assert self._next
            (keys, _), self._next = self._next, None
            first_rank, *_ = await self._llm.collective_rpc("take_readings", args=(keys,))
            return dict(zip(keys, first_rank, strict=True))
