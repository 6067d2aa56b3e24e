"""Probes' readings on their way from the device to the client, with no wait on either side."""

import asyncio
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sotlab.engines.interventions.operations import MOST_AT_A_LAYER, MOST_IN_ALL
from sotlab.engines.interventions.wire import Carried

Readings = dict[int, list[float]]
"""Of every probe, by the token's place in the reply. What is recomputed is written over."""
_KEPT_SECONDS = 600  # Nobody asks for those of an aborted request.
_NEVER = 2**62


@dataclass
class _Step:
    records: list[Readings]
    places: list[int]
    rows: NDArray[np.int64]
    columns: NDArray[np.int64]
    copies: dict[int, Tensor]
    copied: Any = None


class ReadingLog:
    """In the worker."""

    def __init__(self, buffers: Mapping[int, Tensor], slots: int) -> None:
        self._buffers, self._layers = list(buffers.values()), list(buffers)
        self._records: dict[str, Readings] = {}
        self._finished: dict[str, float] = {}
        self._of_slot: dict[int, Readings] = {}
        self._first = np.full(slots, _NEVER)
        self._counts = np.zeros(slots, np.int64)
        self._columns = np.zeros((slots, MOST_IN_ALL), np.int64)  # Of the layers' buffers, joined.
        self._running: _Step | None = None
        self._copying: deque[_Step] = deque()

    def place(self, slot: int, carried: Carried, prompt_length: int) -> None:
        key, places = carried.readings_key, carried.intervention.probe_places
        self._first[slot] = prompt_length if key and places else _NEVER
        if key and places:
            self._of_slot[slot], self._counts[slot] = self._records.setdefault(key, {}), len(places)
            columns = [self._layers.index(n) * MOST_AT_A_LAYER + place for n, place in places]
            self._columns[slot] = np.resize(columns, MOST_IN_ALL)

    def expect(self, slots: NDArray[Any], positions: NDArray[Any]) -> bool:
        """Before a step, with each token's slot and position. Returns whether any is read."""
        places = positions - self._first[slots]
        rows, self._running = np.flatnonzero(places >= 0), None
        if len(rows):
            read = slots[rows]
            records = [self._of_slot[slot] for slot in read.tolist()]
            columns = self._columns[read, : self._counts[read].max()]
            self._running = _Step(records, places[rows].tolist(), rows, columns, {})
        return bool(len(rows))

    def collect(self) -> None:
        """After the step is queued."""
        step, self._running = self._running, None
        if step:
            for number in np.unique(step.columns // MOST_AT_A_LAYER).tolist():
                used = self._buffers[number][: step.rows[-1] + 1]
                step.copies[number] = used.to("cpu", non_blocking=True, copy=True)
            if used.is_cuda:
                step.copied = torch.cuda.current_stream().record_event()
            self._copying.append(step)
        self._file()

    def finish(self, key: str) -> None:
        now = time.monotonic()
        if key in self._records:
            self._finished[key] = now
        while now - next(iter(self._finished.values()), now) > _KEPT_SECONDS:
            self.take([next(iter(self._finished))])

    def take(self, keys: Sequence[str]) -> list[list[Any]]:
        """For each key, pairs of a place and its readings, perhaps with some repeated after them.

        A step that has given its tokens has been copied too, since that was queued first.
        """
        self._file()
        for key in keys:
            self._finished.pop(key, None)
        return [list(self._records.pop(key, {}).items()) for key in keys]

    def _file(self) -> None:
        while self._copying and (not self._copying[0].copied or self._copying[0].copied.query()):
            step = self._copying.popleft()
            values = np.zeros((len(step.rows), len(self._layers), MOST_AT_A_LAYER), np.float32)
            for number, copy in step.copies.items():
                values[:, number] = copy.numpy()[step.rows]
            picked = np.take_along_axis(values.reshape(len(values), -1), step.columns, axis=1)
            for record, place, own in zip(step.records, step.places, picked.tolist(), strict=True):
                record[place] = own


class ReadingFetcher:
    """In the client. One call to the worker serves all the replies that have ended meanwhile."""

    def __init__(self, llm: Any) -> None:
        self._llm = llm
        self._next: tuple[list[str], asyncio.Task[dict[str, Any]]] | None = None
        self._one_at_a_time = asyncio.Lock()

    async def fetch(self, key: str, probes: int) -> Readings:
        keys, task = self._next = self._next or ([], asyncio.create_task(self._take()))
        keys.append(key)
        return {place: own[:probes] for place, own in (await asyncio.shield(task))[key]}

    async def _take(self) -> dict[str, Any]:
        async with self._one_at_a_time:
            assert self._next
            (keys, _), self._next = self._next, None
            first_rank, *_ = await self._llm.collective_rpc("take_readings", args=(keys,))
            return dict(zip(keys, first_rank, strict=True))
