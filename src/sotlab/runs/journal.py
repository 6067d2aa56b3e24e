"""Every finished call, appended under the hash of all that decides it."""

import asyncio
import json
import logging
import os
import re
import time
import uuid
import zlib
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Any, Self

from sotlab.errors import CallFailed
from sotlab.runs.hashing import digest

log = logging.getLogger(__name__)

Record = dict[str, Any]

# A fixed head lets a resume index the lines without parsing them.
_HEAD = re.compile(rb'\{"key":"([0-9a-f]{32})","crc":"([0-9a-f]{8})",(?="(result|error)":)')
_SYNC_SECONDS = 5.0


@dataclass
class _Flight:
    task: asyncio.Task[Record]
    waiters: int = 0


class Journal:
    """A folder of append-only JSONL files, one per writer. It is read on first use."""

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        self.counts: Counter[str] = Counter()
        self.last_failure = ""
        self._index: dict[str, tuple[Path, int]] | None = None
        self._flights: dict[str, _Flight] = {}
        self._writer: FileIO | None = None
        self._synced = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._finished)

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            with writer:
                os.fsync(writer.fileno())

    async def once(self, call: Mapping[str, Any], make: Callable[[], Awaitable[Record]]) -> Record:
        """The result of `call`: replayed, shared with its twin in flight, or made and written."""
        key = digest(call)
        if key in self._finished:
            self.counts["replayed"] += 1
            return self._read(key)
        flight = self._flights.get(key)
        if flight is None:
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
            self._append(key, {"error": str(error), "call": call})
            self.counts["failed"] += 1
            self.last_failure = str(error)
            raise
        self._finished[key] = self._append(key, {"result": result, "call": call})
        self.counts["made"] += 1
        return result

    def _append(self, key: str, entry: Record) -> tuple[Path, int]:
        if self._writer is None:
            # Always a new file, so nothing is ever appended to a half-written line.
            self.folder.mkdir(parents=True, exist_ok=True)
            stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime())
            self._path = self.folder / f"{stamp}-{uuid.uuid4().hex[:12]}.jsonl"
            self._writer = FileIO(self._path, "x")
        body = json.dumps(entry, separators=(",", ":")).encode()[1:]
        line = b'{"key":"%s","crc":"%08x",%s\n' % (key.encode(), _crc(key.encode(), body), body)
        offset = self._writer.tell()
        if self._writer.write(line) != len(line):
            self.close()
            raise OSError(f"{self._path}: the disk took only part of a line. Is it full?")
        if time.monotonic() - self._synced > _SYNC_SECONDS:
            os.fsync(self._writer.fileno())
            self._synced = time.monotonic()
        return self._path, offset

    def _read(self, key: str) -> Record:
        path, offset = self._finished[key]
        with path.open("rb") as file:
            file.seek(offset)
            return json.loads(file.readline())["result"]

    @property
    def _finished(self) -> dict[str, tuple[Path, int]]:
        if self._index is None:
            self._index = {}
            for path in sorted(self.folder.glob("*.jsonl")):
                self._scan(path, self._index)
        return self._index

    def _scan(self, path: Path, index: dict[str, tuple[Path, int]]) -> None:
        offset = 0
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                head = _HEAD.match(line)
                if not head or int(head[2], 16) != _crc(head[1], line[head.end() :].rstrip()):
                    self.counts["damaged"] += 1
                    log.warning(
                        "%s, line %d is damaged. Its call will be made again.", path, number
                    )
                elif head[3] == b"result":
                    index.setdefault(head[1].decode(), (path, offset))
                offset += len(line)


def _crc(key: bytes, body: bytes) -> int:
    return zlib.crc32(body, zlib.crc32(key))
