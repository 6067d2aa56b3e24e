"""Seeing which files a user's Python opens, at whatever time, through Python's audit events.

An event belongs to the nearest frame that is in one of the user's files. So no function needs
wrapping, and a study's closures, threads and tasks are seen like its other code.
"""

import glob
import os
import sys
import sysconfig
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from sotlab.runs.hashing import digest_bytes
from sotlab.runs.reads import LISTING, Reads, absolute, digest_now

_LIBRARIES = tuple(
    absolute(folder) + os.sep
    for folder in (sysconfig.get_path("stdlib"), Path(__file__).parents[1])
)
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_SYSTEM = ("/proc", "/sys", "/etc", "/usr/lib", "/usr/share/zoneinfo")
_CACHE_VARIABLES = (
    *("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "XDG_CACHE_HOME"),
    *("TORCH_HOME", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"),
)
# What these open is sotlab's bookkeeping, or an input that it keys by itself.
_SOTLAB = (
    *("sotlab.runs.", "sotlab.plan.", "sotlab.studies.", "sotlab.training."),
    *("sotlab.engines.speaker", "sotlab.engines.model"),
)
_PYTHON = ("importlib", "_frozen_importlib", "zipimport", "linecache")
_WRITES = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
_CLOCK_SLACK_SECONDS = 0.02  # A file's time comes from a coarser clock.


@dataclass
class Source:
    """A file of a user's Python, and what it has been seen to use."""

    path: str
    text: bytes
    """As it was first read. This is the code that runs, whatever becomes of the file."""
    is_portable: bool
    """It was found by a relative path, so the files around it move with it."""
    working_folder: str = field(default_factory=os.getcwd)
    is_scanned: bool = False
    is_scanned_after_load: bool = False
    imports: set[str] = field(default_factory=set)
    read: dict[str, str] = field(default_factory=dict)
    read_at_load: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    writable: set[str] = field(default_factory=set)
    """Opened for both reading and writing, so a change to one is taken to be its work."""
    edited: set[str] = field(default_factory=set)
    """Read twice, with other contents."""
    scratch_folders: set[str] = field(default_factory=set)
    last_spawn: float = float("inf")

    def name_of(self, filename: str) -> str:
        """The name under which a file is recorded: relative, if it moves with the project."""
        path = absolute(filename)
        around = (self.working_folder + os.sep, str(Path(self.path).parent) + os.sep)
        if not Path(filename).is_absolute() or (self.is_portable and path.startswith(around)):
            return os.path.relpath(path, self.working_folder)
        return path

    def note_read(self, filename: str) -> None:
        path, name = absolute(filename), self.name_of(filename)
        if path in SOURCES or not self.follows(path):
            return
        if name not in self.read and self._made_by_its_program(path):
            self.written.add(name)
            return
        version = digest_now(path)
        if self.read.setdefault(name, version) != version:
            self.edited.add(name)
        if LOADING:
            self.read_at_load.add(name)
        if Path(path).name == "config.json":  # A model's weights are read by compiled code.
            for weights in Path(filename).parent.glob("*.safetensors"):
                self.note_read(str(weights))

    def note_written(self, filename: str) -> None:
        if self.follows(absolute(filename)):
            self.written.add(self.name_of(filename))

    def note_listing(self, pattern: str) -> None:
        name = LISTING + self.name_of(pattern)
        if name not in self.read and self.follows(absolute(pattern)):
            self.read[name] = digest_now(name)

    def has_made(self, path: str) -> bool:
        is_scratch = not self.scratch_folders.isdisjoint(map(str, Path(path).parents))
        return is_scratch or not self.written.isdisjoint(
            [path, self.name_of(os.path.relpath(path))]
        )

    def settle_writes(self) -> None:
        """Count a changed database as written, and forget scratch files that are gone."""
        for name in self.writable - self.written:
            if name in self.read and digest_now(name) != self.read[name]:
                self.written.add(name)
        for name in list(self.written):
            if not Path(name).exists():
                self.written.discard(name)
                self.read.pop(name, None)
        self.scratch_folders -= {at for at in list(self.scratch_folders) if not Path(at).exists()}

    def follow_working_folder(self) -> None:
        """Take a change of folder in place, if no file but its text has been used.

        Loading it anew would lose whatever a notebook has set in the module.
        """
        name = self.name_of(self.path)
        if self.read.keys() == {name} and not (self.written or self.writable):
            self.working_folder = str(Path.cwd())
            renamed = self.name_of(self.path)
            self.read = {renamed: self.read[name]}
            self.read_at_load = {renamed} if self.read_at_load else set()

    def is_outdated(self) -> bool:
        is_moved = self.is_portable and self.working_folder != str(Path.cwd())
        reads = Reads(files=dict(self.read)).merged(Reads(written=tuple(self.written)))
        return bool(is_moved or self.edited & reads.files.keys() or reads.changed())

    def _made_by_its_program(self, path: str) -> bool:
        file = Path(path)
        return file.exists() and file.stat().st_mtime >= self.last_spawn - _CLOCK_SLACK_SECONDS

    def follows(self, path: str) -> bool:
        """Whether the file could be an input of the user's."""
        file = Path(path)
        if is_installed(path) or (file.exists() and not file.is_file()):
            return False
        if self.has_made(path):
            return False
        # Settings, keys and downloads of libraries, unless the user's code lives there too.
        folders = [*_SYSTEM, *filter(None, map(os.environ.get, _CACHE_VARIABLES))]
        starts = [absolute(folder) + os.sep for folder in folders]
        starts += [str(Path.home() / "Library" / "Caches"), f"{Path.home()}{os.sep}."]
        return not any(path.startswith(at) and not self.path.startswith(at) for at in starts)


SOURCES: dict[str, Source] = {}
"""By absolute path."""
HANDED_OVER: dict[str, bytes] = {}
"""The texts that the process which started this one had read."""
EVENTS = Counter[str]()
"""While its count stands still, no source has read anything."""
LOADING: list[str] = []
"""The plug-ins that are being loaded now."""


def is_installed(path: str) -> bool:
    return path.startswith(_LIBRARIES) or not _PACKAGE_FOLDERS.isdisjoint(Path(path).parts)


def watched(path: str, is_portable: bool) -> Source:
    """The source at an absolute path, which is watched from now on."""
    _listen()
    if path not in SOURCES:
        text = HANDED_OVER[path] if path in HANDED_OVER else Path(path).read_bytes()
        source = Source(path, text, is_portable)
        source.read[source.name_of(path)] = digest_bytes(source.text)
        SOURCES[path] = source
    return SOURCES[path]


def imported_by(importer: Source, path: str) -> Source:
    source = watched(path, importer.is_portable and not Path(importer.name_of(path)).is_absolute())
    importer.imports.add(path)
    return source


def caller(frame: FrameType | None, *, through_imports: bool = False) -> Source | None:
    """The user's file on whose behalf the frame runs."""
    stops = _SOTLAB if through_imports else _SOTLAB + _PYTHON
    while frame:
        module, file = str(frame.f_globals.get("__name__")), frame.f_globals.get("__file__")
        if isinstance(file, str) and module != "__main__" and (source := _source_at(file)):
            return source
        if module.startswith(stops):
            return None
        frame = frame.f_back
    return None


def _source_at(file: str) -> Source | None:
    # A folder on `sys.path` may be relative, or hold a "..".
    is_plain = file.startswith(os.sep) and f"{os.sep}." not in file
    return SOURCES.get(file if is_plain else absolute(file))


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if handler := _HANDLERS.get(event):
        # A bad path must fail in the call that was given it, and not here.
        with suppress(OSError, ValueError, TypeError):
            frame = sys._getframe(1)
            if event != "exec":
                source = caller(frame)
            elif arguments[0].co_filename.endswith(".py"):
                source = caller(frame, through_imports=True)
            else:
                return
            if source:
                EVENTS["seen"] += 1
                handler(source, frame, *arguments)


def _on_open(source: Source, _frame: FrameType, path: Any, mode: str | None, flags: int) -> None:
    if isinstance(path, int):
        return
    filename = os.fsdecode(path)
    if flags & _WRITES:
        source.note_written(filename)
    elif flags & os.O_RDWR:
        _note_writable(source, filename)
    elif mode or Path(filename).is_file():  # os.open may name it within some other folder.
        source.note_read(filename)


def _note_writable(source: Source, filename: str) -> None:
    if Path(filename).exists():
        source.writable.add(source.name_of(filename))
        source.note_read(filename)
    else:
        source.note_written(filename)


def _on_database(source: Source, _frame: FrameType, database: Any) -> None:
    filename, _, options = os.fsdecode(database).removeprefix("file:").partition("?")
    if "mode=ro" in options:
        source.note_read(filename)
    elif filename not in ("", ":memory:"):
        _note_writable(source, filename)


def _on_exec(source: Source, _frame: FrameType, code: CodeType) -> None:
    if source.follows(path := absolute(code.co_filename)):
        module = imported_by(source, path)
        if LOADING:
            module.read_at_load.add(module.name_of(path))


def _on_remove(source: Source, _frame: FrameType, path: Any, folder: int | None) -> None:
    if folder in (None, -1):
        source.note_written(os.fsdecode(path))


def _on_rename(source: Source, _frame: FrameType, old: Any, new: Any, *_: Any) -> None:
    for path in (old, new):
        source.note_written(os.fsdecode(path))


def _on_listdir(source: Source, frame: FrameType, folder: Any) -> None:
    # Libraries list folders for ends of their own, and a search has its own event.
    is_direct = _source_at(frame.f_globals.get("__file__", "")) is source
    if is_direct or frame.f_code.co_name in ("iterdir", "walk", "_walk"):
        source.note_listing(str(Path(glob.escape(os.fsdecode(folder or ".")), "*")))


def _on_spawn(source: Source, _frame: FrameType, command: Any) -> None:
    # What the program reads cannot be seen, but its script can.
    parts = [command] if isinstance(command, str | bytes | os.PathLike) else command
    source.last_spawn = float("inf")
    for word in (word for part in parts for word in os.fsdecode(part).split()):
        if word.endswith((".py", ".sh")):
            source.note_read(word)
    source.last_spawn = time.time()


def _on_search(source: Source, _frame: FrameType, folder: Path, pattern: str) -> None:
    source.note_listing(str(Path(glob.escape(str(folder)), pattern)))


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "sqlite3.connect": _on_database,
    "exec": _on_exec,
    "os.remove": _on_remove,
    "os.rename": _on_rename,
    "os.listdir": _on_listdir,
    "os.scandir": _on_listdir,
    "os.system": _on_spawn,
    "subprocess.Popen": lambda source, frame, _, command, *__: _on_spawn(source, frame, command),
    "glob.glob": lambda source, _, pattern, __: source.note_listing(os.fsdecode(pattern)),
    "pathlib.Path.glob": _on_search,
    "pathlib.Path.rglob": lambda source, frame, folder, pattern: _on_search(
        source, frame, folder, f"**/{pattern}"
    ),
    "tempfile.mkdtemp": lambda source, _, path: source.scratch_folders.add(absolute(path)),
}
