"""The journal's lines on disk: appending them, indexing them and reading one back.

Each writer has a file of its own, since cluster file systems break shared appends. A line's `key`
is the first 32 hex digits of the SHA-256 of its `call`, as JSON with sorted keys and no spaces. Its
`crc` is the CRC-32 of the key and of the line from `"result"` or `"error"` on. A damaged line is
skipped, and its call is made again. A file is synced when it is closed, and at the first write
after every five seconds.
"""

import json
import logging
import os
import re
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from sotlab.runs.disk import writing

log = logging.getLogger(__name__)

# A fixed head lets a resume index the lines without parsing them.
_HEAD = re.compile(rb'\{"key":"([0-9a-f]{32})","crc":"([0-9a-f]{8})",(?="(result|error)":)')
_HEAD_SIZE = len(b'{"key":"","crc":"",') + 32 + 8
_RESULT_START = _HEAD_SIZE + len(b'"result":')
_SYNC_SECONDS = 5.0
_DAMAGED_LINES_NAMED = 3
_READ_BUFFER = 2**20


class Writer:
    """Appends to a new file of the journal, so that nothing follows a half-written line."""

    def __init__(self, folder: Path) -> None:
        stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime())
        self.path = folder / f"{stamp}-{uuid.uuid4().hex[:12]}.jsonl"
        with writing(self.path):
            folder.mkdir(parents=True, exist_ok=True)
            self._file = FileIO(self.path, "x")
        self._synced = time.monotonic()

    def append(self, key: str, entry: dict[str, Any]) -> tuple[int, int]:
        """Write the entry as a line with a checksum, and return its offset and length."""
        body = json.dumps(entry, separators=(",", ":")).encode()[1:]
        line = b'{"key":"%s","crc":"%08x",%s\n' % (key.encode(), _crc(key.encode(), body), body)
        offset, written = self._file.tell(), 0
        with writing(self.path):
            try:
                while written < len(line):  # After a short write, the next one gives the reason.
                    written += self._file.write(line[written:])
            except OSError:
                self._file.seek(offset)
                with suppress(OSError):
                    self._file.truncate()
                raise
            if time.monotonic() - self._synced > _SYNC_SECONDS:
                os.fsync(self._file.fileno())
                self._synced = time.monotonic()
        return offset, len(line) - 1

    def close(self) -> None:
        with writing(self.path), self._file:
            os.fsync(self._file.fileno())


def results_in(path: Path, damaged: list[int]) -> Iterator[tuple[bytes, int, int]]:
    """Each sound result's key, offset and length. `damaged` receives the other lines' numbers."""
    offset = 0
    with path.open("rb", buffering=_READ_BUFFER) as file:
        for number, line in enumerate(file, 1):
            if head := _sound_head(entry := line.rstrip()):
                if head[3] == b"result":
                    yield head[1], offset, len(entry)
            else:
                damaged.append(number)
                yield from _salvaged(line, offset)
            offset += len(line)


def report_damage(path: Path, lines: list[int]) -> None:
    for number in lines[:_DAMAGED_LINES_NAMED]:
        log.warning("%s, line %d is damaged. Its call will be made again.", path, number)
    if (more := len(lines) - _DAMAGED_LINES_NAMED) > 0:
        log.warning("%s has %d more damaged lines.", path, more)


def result_of(line: bytes, key: str, unparsed: str | None) -> dict[str, Any] | None:
    """The result in a line. None if the line has been damaged since it was indexed."""
    if line[_HEAD_SIZE - 10 : _HEAD_SIZE - 2] != b"%08x" % _crc(key.encode(), line[_HEAD_SIZE:]):
        return None
    try:
        # The call, with its long prompt, is not parsed.
        if unparsed is None or (name := line.find(b'"%s":[' % unparsed.encode())) < 0:
            return from_json(line[_RESULT_START : line.index(b',"call":{')])
        end = line.index(b"]", start := name + len(unparsed) + 3) + 1
        result = from_json(
            b"%snull%s" % (line[_RESULT_START:start], line[end : line.index(b',"call":{', end)])
        )
        result[unparsed] = line[start:end]
        return result
    except ValueError:  # A lone surrogate, or a result that has a `call` of its own.
        return json.loads(line)["result"]


def _salvaged(line: bytes, offset: int) -> Iterator[tuple[bytes, int, int]]:
    """A sound result at the end of a damaged line."""
    # A crashed node leaves zeros in place of a line's end, and the next line is joined to it.
    heads = [head.start() for head in _HEAD.finditer(line, 1)]
    entry = line[heads[-1] :].rstrip() if heads else b""
    if (head := _sound_head(entry)) and head[3] == b"result":
        yield head[1], offset + heads[-1], len(entry)


def _sound_head(entry: bytes) -> re.Match[bytes] | None:
    head = _HEAD.match(entry)
    return head if head and int(head[2], 16) == _crc(head[1], entry[_HEAD_SIZE:]) else None


def _crc(key: bytes, body: bytes) -> int:
    return zlib.crc32(body, zlib.crc32(key))
