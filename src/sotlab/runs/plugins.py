"""The one loader for a user's own Python, named as `file.py:name` or `module:name`."""

import re
import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from importlib.util import decode_source, find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from sotlab.errors import UserError, suggest
from sotlab.runs.hashing import digest, digest_bytes
from sotlab.runs.sources import note_source

_IN_FILE = re.compile(r"([^\n]+\.py)(?::\w+)?")
_IN_MODULE = re.compile(r"[^\W\d][\w.]*:\w+")
_PREFIX = "sotlab_plugin_"
_MODULES: dict[tuple[str, int, int], ModuleType] = {}
"""By path, size and time of change, since a grader is looked up for every reply."""


def plugin_file(reference: str) -> Path | None:
    """The file in `file.py` or `file.py:name`. None for any other text."""
    found = _IN_FILE.fullmatch(reference)
    return Path(found[1]) if found else None


def is_plugin(reference: str) -> bool:
    return bool(plugin_file(reference) or _IN_MODULE.fullmatch(reference))


def load_function(reference: str, kind: str) -> Callable[..., Any]:
    """The function that a reference names. `kind` is its use, such as "grader", for messages."""
    source, _, name = reference.rpartition(":")
    if not source or not is_plugin(reference):
        raise UserError(f"The {kind} {reference!r} names no function. Write file.py:function.")
    names = vars(load_module(source, kind))
    if not callable(names.get(name)):
        functions = [key for key, value in names.items() if callable(value) and key[0] != "_"]
        fix = suggest(name, functions) if functions else ""
        raise UserError(f"{source} has no {kind} called {name!r}. {fix}".rstrip())
    return names[name]


def load_module(source: str, kind: str) -> ModuleType:
    """A file is run once, and again if it is edited. Its errors keep their tracebacks."""
    if not source.endswith(".py"):
        if not find_spec(source.partition(".")[0]) or not find_spec(source):
            raise UserError(f"There is no module {source} to take the {kind} from.")
        return import_module(source)
    path = Path(source)
    if not path.is_file():
        raise UserError(f"There is no file {source} to take the {kind} from.")
    note_source(path)
    status = path.stat()
    version = (str(path.absolute()), status.st_size, status.st_mtime_ns)
    if version not in _MODULES:
        _MODULES[version] = _run_file(path.absolute(), _PREFIX + digest(version))
    return _MODULES[version]


def plugin_digest(reference: str, kind: str) -> str:
    """A digest of the function's name and its file's contents, for keys that depend on it."""
    source, _, name = reference.rpartition(":")
    load_function(reference, kind)
    file = load_module(source, kind).__file__
    return f"{name}@{digest_bytes(Path(file).read_bytes()) if file else source}"


def is_raised_in_plugin(error: BaseException) -> bool:
    """Whether the error passed through a user's file, whose line they will want to see."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(frame.f_globals.get("__name__", "").startswith(_PREFIX) for frame in frames)


def _run_file(path: Path, name: str) -> ModuleType:
    module = ModuleType(name)
    module.__file__ = str(path)
    sys.modules[name] = module  # Where pydantic and dataclasses look for its names.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # As for a script, its neighbours can be imported.
    # Not through the import system, whose cached bytecode can outlive a quick edit.
    exec(compile(decode_source(path.read_bytes()), path, "exec"), vars(module))
    return module
