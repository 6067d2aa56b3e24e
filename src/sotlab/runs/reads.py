"""What a user's code has read: the files on which its results rest, each with its digest."""

import glob
import os
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from sotlab.runs.hashing import digest, digest_file

LISTING = "glob:"
"""Starts the name of a search for files, whose digest is of the names that it finds."""
ABSENT = "absent"


class Reads(BaseModel):
    """The files that code read and wrote.

    A relative name is in the working folder, so a record holds when its project is moved.
    """

    model_config = ConfigDict(frozen=True)

    files: dict[str, str] = {}
    """The digest of each file, as it was first read."""
    written: tuple[str, ...] = ()
    """Files that the code writes, such as logs and caches. No result rests on them."""

    def merged(self, later: "Reads") -> "Reads":
        """Both records together. A file that either wrote is no longer an input."""
        written = sorted({*self.written, *later.written})
        paths = set(map(absolute, written))
        files = sorted((later.files | self.files).items())
        kept = {name: version for name, version in files if not _is_among(name, paths)}
        return Reads(files=kept, written=tuple(written))

    def outside(self, *folders: Path) -> "Reads":
        """The record without the files in those folders."""
        inside = tuple(absolute(folder) + os.sep for folder in folders)

        def is_outside(name: str) -> bool:
            return not absolute(name.removeprefix(LISTING)).startswith(inside)

        files = {name: version for name, version in self.files.items() if is_outside(name)}
        return Reads(files=files, written=tuple(filter(is_outside, self.written)))

    def changed(self) -> list[str]:
        """The names whose contents are no longer those that were read."""
        return [name for name, version in self.files.items() if digest_now(name) != version]

    def differences(self, other: "Reads") -> list[str]:
        """The names that both have read, and found with other contents."""
        inputs = self.merged(other).files
        return [
            name for name, version in inputs.items() if other.files.get(name, version) != version
        ]


def digest_now(name: str) -> str:
    """The digest of a file's contents, or of what a search for files finds."""
    if name.startswith(LISTING):
        paths = glob.glob(name.removeprefix(LISTING), recursive=True)  # noqa: PTH207
        return digest(sorted(path for path in paths if _is_listed(Path(path))))
    try:
        status = Path(name).stat()
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return _digest_of_version(absolute(name), stamp)
    except (OSError, ValueError):
        return ABSENT


def absolute(name: str | Path) -> str:
    return os.path.abspath(name)  # noqa: PTH100  Path.absolute would keep each "..".


@lru_cache(maxsize=2**16)
def _digest_of_version(path: str, _stamp: tuple[int, ...]) -> str:
    # Cached, since a reward may open a large file at every call.
    return digest_file(Path(path)) if Path(path).is_file() else ABSENT


def _is_listed(path: Path) -> bool:
    # Folders and bytecode come with any run.
    return path.is_file() and path.suffix != ".pyc"


def _is_among(name: str, paths: set[str]) -> bool:
    if not name.startswith(LISTING):
        return absolute(name) in paths
    pattern = absolute(name.removeprefix(LISTING))
    return any(
        fnmatchcase(path, pattern) and ("**" in pattern or path.count("/") == pattern.count("/"))
        for path in paths
    )
