"""Every finished call, appended under the hash of all that decides it."""

import asyncio
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Any, Self

from sotlab.errors import CallFailed
from sotlab.runs.hashing import digest
from sotlab.runs.journal_files import Writer, report_damage, result_of, results_in
from sotlab.runs.replaying import check_new_work
from sotlab.text.secrets import redact

Record = dict[str, Any]
_Place = tuple[int, int, int]
"""A line's file, offset and length. The garbage collector skips a tuple of numbers."""

_OPEN_FILES = 128


@dataclass
class _Flight:
    """A call that is being made, and how many callers wait for it."""

    task: asyncio.Task[Record]
    waiters: int = 0


class Journal:
    """A folder of append-only JSONL files, one per writer. It is read on first use."""

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        self.counts: Counter[str] = Counter()
        self.last_failure = ""
        self._index: dict[str, _Place] | None = None
        self._flights: dict[str, _Flight] = {}
        self._writer: Writer | None = None
        self._paths: list[Path] = []
        self._readers: dict[int, FileIO] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._finished)

    def has_results(self) -> bool:
        """Whether any writer has stored a result by now. It reads no further than the first."""
        return any(True for path in self._files() for _ in results_in(path, []))

    def close(self) -> None:
        while self._readers:
            self._readers.popitem()[1].close()
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.close()

    async def once(
        self,
        call: Mapping[str, Any],
        make: Callable[[], Awaitable[Record]],
        unparsed: str | None = None,
    ) -> Record:
        """The result of `call`: replayed, shared with its twin in flight, or made and written.

        `unparsed` names a long list of numbers in it, which a replay may leave as bytes of JSON.
        """
        key = digest(call)
        place = self._finished.get(key)
        if place and (result := self._read(key, place, unparsed)) is not None:
            self.counts["replayed"] += 1
            return result
        flight = self._flights.get(key)
        if flight is None:
            check_new_work("the result of a call")
            flight = self._flights[key] = _Flight(asyncio.create_task(self._make(key, call, make)))
        flight.waiters += 1
        try:
            # Shielded, so that one cancelled caller does not take the result from the others.
            return await asyncio.shield(flight.task)
        finally:
            flight.waiters -= 1
            if not flight.waiters:
                del self._flights[key]
                flight.task.cancel()

    async def _make(
        self, key: str, call: Mapping[str, Any], make: Callable[[], Awaitable[Record]]
    ) -> Record:
        try:
            result = await make()
        except CallFailed as error:
            self.last_failure = redact(str(error))
            self._append(key, {"error": self.last_failure, "call": call})
            self.counts["failed"] += 1
            raise
        self._finished[key] = self._append(key, {"result": result, "call": call})
        self.counts["made"] += 1
        return result

    def _append(self, key: str, entry: Record) -> _Place:
        if self._writer is None:
            self._writer = Writer(self.folder)
            self._paths.append(self._writer.path)
        return len(self._paths) - 1, *self._writer.append(key, entry)

    def _read(self, key: str, place: _Place, unparsed: str | None) -> Record | None:
        number, offset, length = place
        if (file := self._readers.get(number)) is None:
            if len(self._readers) == _OPEN_FILES:
                self._readers.popitem()[1].close()
            file = self._readers[number] = FileIO(self._paths[number])
        result = result_of(os.pread(file.fileno(), length, offset), key, unparsed)
        if result is None:
            del self._finished[key]
            self.counts["damaged"] += 1
        return result

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob("*.jsonl"))

    @property
    def _finished(self) -> dict[str, _Place]:
        """Where each finished call's line is, by key. Only places are held in memory."""
        if self._index is None:
            index: dict[str, _Place] = {}
            self._paths = self._files()
            for number, path in enumerate(self._paths):
                damaged: list[int] = []
                for key, offset, length in results_in(path, damaged):
                    index.setdefault(key.decode(), (number, offset, length))
                if damaged:
                    self.counts["damaged"] += len(damaged)
                    report_damage(path, damaged)
            self._index = index
        return self._index
