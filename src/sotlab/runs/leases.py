"""A lease is an empty file that its holder keeps touching. Its name says who that is.

On NFS and Lustre, `flock` may bind one node only, be unsupported, or outlive a dead node. So it
is asked only about a holder on this machine, and any other is judged by its heartbeat.
"""

import errno
import fcntl
import os
import re
import socket
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

from sotlab.runs.hashing import digest

HEARTBEAT_SECONDS = 5.0
EXPIRY_SECONDS = 120.0
_LEAST_BEATS_WATCHED = 3  # However old a lease looks, since the clock that dated it may be off.
_NAME = re.compile(r"\.lock-(?P<kind>[a-z]+)-(?P<kernel>\w+)-(?P<pid>\d+)-\w+@(?P<host>.*)")


class Lease:
    """This process's lease in a folder, which a thread touches until it is released."""

    def __init__(self, folder: Path, kind: str) -> None:
        unique = uuid.uuid4().hex[:12]
        scratch = folder / f".lock.{unique}"
        self._file = scratch.open("xb")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            kernel = this_kernel()
        except OSError:
            kernel = "unlocked"
        host = socket.gethostname()[:64]
        self.path = folder / f".lock-{kind}-{kernel}-{os.getpid()}-{unique}@{host}"
        scratch.rename(self.path)  # So that it is never seen before it is locked.
        self._released = threading.Event()
        threading.Thread(target=self._beat, name="sotlab-lease", daemon=True).start()

    def is_held(self) -> bool:
        """Whether the lease stands. Another process removes it if it takes this one for dead."""
        return _last_beat(self.path) is not None

    def release(self) -> None:
        self._released.set()
        with self._file:
            self.path.unlink(missing_ok=True)

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(self.path)


class Holder:
    """Another's lease, watched from the moment it is first seen."""

    def __init__(self, path: Path, name: re.Match[str]) -> None:
        self.path, self.kind = path, name["kind"]
        self.description = f"process {name['pid']} on {name['host']}"
        self._is_local = name["kernel"] == this_kernel()
        self._beat, self._since, self._has_beaten = _last_beat(path), time.monotonic(), False

    def is_alive(self) -> bool | None:
        """Whether the holder lives. None until its heart has beaten or its lease has run out."""
        if (beat := _last_beat(self.path)) is None:
            return False
        if self._is_local:
            return _is_locked(self.path)
        if beat != self._beat:
            self._beat, self._since, self._has_beaten = beat, time.monotonic(), True
        watched = time.monotonic() - self._since
        silent = max(watched, time.time() - beat)
        if watched > _LEAST_BEATS_WATCHED * HEARTBEAT_SECONDS and silent > EXPIRY_SECONDS:
            return False
        return self._has_beaten or None

    def may_be_alive(self) -> bool:
        """Whether the holder seems to live, judged with no wait."""
        if self._is_local:
            return _is_locked(self.path)
        return time.time() - (self._beat or 0) < EXPIRY_SECONDS


def holders(folder: Path, kinds: tuple[str, ...]) -> list[Holder]:
    """Whoever has a lease of one of those kinds in the folder, alive or not."""
    named = ((path, _NAME.fullmatch(path.name)) for path in folder.glob(".lock-*"))
    return [Holder(path, name) for path, name in named if name and name["kind"] in kinds]


def this_kernel() -> str:
    """A digest of the host and its boot. Hosts may share a name, and cloned machines a boot."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    boot_id = boot.read_text() if boot.exists() else False
    return digest([socket.gethostname(), boot_id])[:12]


def _last_beat(path: Path) -> float | None:
    try:
        with path.open("rb") as file:  # Opening makes NFS ask its server, and `stat` does not.
            return os.fstat(file.fileno()).st_mtime
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        if error.errno == errno.ESTALE:
            return None
        raise


def _is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
