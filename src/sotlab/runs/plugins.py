"""The one loader for a user's Python, and the account of what that code has read."""

import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Any

from sotlab.errors import UserError, suggest
from sotlab.runs.hashing import digest, digest_bytes
from sotlab.runs.importing import (
    closure,
    compiled,
    module_files,
    modules_by_path,
    named_files,
    note_named,
    scan,
)
from sotlab.runs.reads import Reads, absolute, digest_now
from sotlab.runs.references import Reference
from sotlab.runs.references import is_plugin as is_plugin
from sotlab.runs.references import plugin_file as plugin_file
from sotlab.runs.references import without_folder as without_folder
from sotlab.runs.sources import note_source
from sotlab.runs.watching import HANDED_OVER, LOADING, SOURCES, is_installed, watched

_PREFIX = "sotlab_plugin_"
_MODULES: dict[str, ModuleType] = {}
"""The modules that were loaded from files, by absolute path."""


@dataclass
class _Session:
    """One command or job, within which no code is loaded twice."""

    modules: dict[str, ModuleType] = field(default_factory=dict)
    functions: dict[str, Callable[..., Any]] = field(default_factory=dict)
    roots: dict[str, list[str]] = field(default_factory=dict)
    """For each file or module that was named, the paths of its sources."""
    arguments: dict[str, Reads] = field(default_factory=dict)
    """For each reference, the files that its arguments name."""
    inherited: Reads = field(default_factory=Reads)


_SESSIONS: list[_Session] = []


@contextmanager
def keeping_code() -> Iterator[_Session]:
    """Within it, a user's code stays as it was first read. On entry, edited code is dropped."""
    if _SESSIONS:
        yield _SESSIONS[0]
        return
    _drop_edited()
    _SESSIONS.append(session := _Session())
    try:
        yield session
    finally:
        _SESSIONS.remove(session)


def load_function(reference: str, kind: str) -> Callable[..., Any]:
    """The function that a reference names, with its arguments bound.

    `kind` is its use, such as "grader", for messages.
    """
    with keeping_code() as session:
        if reference not in session.functions:
            session.functions[reference] = _bound(reference, kind, session)
        if file := plugin_file(reference):
            note_source(file)
        return session.functions[reference]


def load_module(source: str, kind: str) -> ModuleType:
    """The module of a file or a name. It is run once, and again if it or what it read is edited."""
    with keeping_code() as session:
        if source.endswith(".py"):
            note_source(Path(source))
        if source not in session.modules:
            LOADING.append(source)
            try:
                load = _load_file if source.endswith(".py") else _import
                session.modules[source], session.roots[source] = load(source, kind)
                _scan_imported(session.roots[source])
            finally:
                LOADING.remove(source)
        return session.modules[source]


def plugin_digest(reference: str, kind: str) -> str:
    """A digest of the function's name, its arguments and its file's contents."""
    with keeping_code():
        load_function(reference, kind)
        parts = _parts(reference, kind)
        file = getattr(load_module(parts.source, kind), "__file__", None)
        if not file:
            return f"{parts.name}{parts.call}@{parts.source}"
        source = SOURCES.get(absolute(file))
        text = source.text if source else Path(file).read_bytes()
        return f"{parts.name}{parts.call}@{digest_bytes(text)}"


def reads_of(references: Sequence[str], *, at_load: bool = False) -> Reads:
    """What those plug-ins have imported and opened so far, or only while they were loaded.

    A file that a reference names is left out, since keys hold that already.
    """
    with keeping_code() as session:
        roots, others = _roots(references, session), Reads(written=session.inherited.written)
        for reference in references:
            others = others.merged(session.arguments[reference])
        return _reads(roots, others, at_load)


def files_named_in(references: Sequence[str]) -> list[str]:
    """The files whose names stand in those plug-ins' code, whether or not it opens them."""
    with keeping_code() as session:
        sources = closure(chain(*_roots(references, session).values()))
        return [name for source in sources for name in named_files(source)]


def reads_so_far() -> Reads:
    """What every plug-in in this command has read, also for the stored results that it uses."""
    with keeping_code() as session:
        others = session.inherited
        for named in session.arguments.values():
            others = others.merged(named)
        return _reads(session.roots, others, at_load=False)


def inherit(reads: Reads) -> None:
    """Count what plug-ins read in another process, or for a stored result, as read here."""
    with keeping_code() as session:
        if differing := session.inherited.differences(reads):
            raise edited_meanwhile(differing[0])
        session.inherited = session.inherited.merged(reads)


def code_in_use() -> dict[str, str]:
    """The text of each source by its path, for `adopt_code` in another process."""
    with keeping_code() as session:
        sources = closure(chain(*session.roots.values()))
        # Latin-1 carries any bytes through JSON.
        return {source.path: source.text.decode("latin-1") for source in sources}


def adopt_code(texts: Mapping[str, str]) -> None:
    """Load those texts in place of what their files hold."""
    HANDED_OVER.update({path: text.encode("latin-1") for path, text in texts.items()})


def edited_meanwhile(name: str) -> UserError:
    return UserError(
        f"{name} changed while your code was reading it, and no result may mix its two versions. "
        "Restore it to resume, or run again to make the results with the new one."
    )


def is_raised_in_plugin(error: BaseException) -> bool:
    """Whether the error passed through a user's file, whose line they will want to see."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(frame.f_globals.get("__name__", "").startswith(_PREFIX) for frame in frames)


def _parts(reference: str, kind: str) -> Reference:
    parts = Reference.parsed(reference)
    if not (parts and parts.name):
        raise UserError(f"The {kind} {reference!r} names no function. Write file.py:function.")
    return parts


def _bound(reference: str, kind: str, session: _Session) -> Callable[..., Any]:
    parts = _parts(reference, kind)
    module, arguments = load_module(parts.source, kind), parts.arguments
    function = getattr(module, parts.name, None)  # A lazy module, as TRL's are, has it only so.
    if not callable(function):
        names = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        fix = suggest(parts.name, names) if names else ""
        raise UserError(f"{parts.source} has no {kind} called {parts.name!r}. {fix}".rstrip())
    files = {os.path.normpath(name): digest_now(name) for name in _files_among(arguments)}
    session.arguments[reference] = Reads(files=files)
    if not arguments:
        return function
    try:
        inspect.signature(function).bind_partial(**arguments)
    except TypeError as error:
        raise UserError(f"The {kind} {reference} does not fit its `args`: {error}.") from None
    bound = partial(function, **arguments)
    vars(bound)["__name__"] = parts.name  # With __wrapped__, its signature would lack them.
    return bound


def _files_among(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _files_among(item)
    elif isinstance(value, str) and os.path.isfile(value):  # noqa: PTH113  Any text may come.
        yield value


def _load_file(source: str, kind: str) -> tuple[ModuleType, list[str]]:
    path = absolute(source)
    if path not in _MODULES:
        if not (path in HANDED_OVER or Path(path).is_file()):
            raise UserError(f"There is no file {source} to take the {kind} from.")
        file = watched(path, is_portable=not Path(source).is_absolute())
        module = ModuleType(_PREFIX + digest([path, digest_bytes(file.text)]))
        module.__file__ = path
        sys.modules[module.__name__] = module  # Where pydantic and dataclasses look for its names.
        if str(Path(path).parent) not in sys.path:
            sys.path.append(str(Path(path).parent))  # As for a script, its neighbours are found.
        exec(compiled(file), vars(module))
        _MODULES[path] = module
    return _MODULES[path], [path]


def _import(source: str, kind: str) -> tuple[ModuleType, list[str]]:
    paths = [path for path in map(absolute, module_files(source)) if not is_installed(path)]
    for path in paths:
        scan(watched(path, is_portable=Path(path).is_relative_to(Path.cwd())))
    if not find_spec(source.partition(".")[0]) or not find_spec(source):
        raise UserError(f"There is no module {source} to take the {kind} from.")
    return import_module(source), paths


def _scan_imported(roots: list[str]) -> None:
    """Scan sources again, since running may make imports findable, or build files' names."""
    while unseen := [source for source in closure(roots) if not source.is_scanned_after_load]:
        modules = modules_by_path()
        for source in unseen:
            source.is_scanned_after_load = True
            for module in modules.get(source.path, {}).values():
                scan(source, again=True)
                note_named(source, list(vars(module).values()))


def _roots(references: Sequence[str], session: _Session) -> dict[str, list[str]]:
    for reference in references:
        load_function(reference, "plug-in")
    sources = (_parts(reference, "plug-in").source for reference in references)
    return {source: session.roots[source] for source in sources}


def _reads(roots: Mapping[str, list[str]], others: Reads, at_load: bool) -> Reads:
    files: dict[str, str] = {}
    written, edited = set[str](), set[str]()
    keyed = {paths[0] for named, paths in roots.items() if named.endswith(".py")}
    for source in closure(chain(*roots.values())):
        source.settle_writes()
        read = dict(source.read)
        if source.path in keyed:
            read.pop(source.name_of(source.path), None)
        names = source.read_at_load & read.keys() if at_load else read
        for name in names:
            if files.setdefault(name, read[name]) != read[name]:
                edited.add(name)
        written |= source.written
        edited |= source.edited
    reads = Reads(files=files, written=tuple(written)).merged(others)
    if edited_inputs := edited & reads.files.keys():
        raise edited_meanwhile(min(edited_inputs))
    return reads


def _drop_edited() -> None:
    """Forget each source that rests on a changed file, so that it is loaded anew."""
    for source in SOURCES.values():
        source.follow_working_folder()
    changed = {path for path, source in SOURCES.items() if source.is_outdated()}
    if not changed:
        return
    modules = modules_by_path()
    dropped = [path for path in SOURCES if any(used.path in changed for used in closure([path]))]
    for path in dropped:
        del SOURCES[path]
        _MODULES.pop(path, None)
        for name in modules.get(path, ()):
            del sys.modules[name]
            package, _, part = name.rpartition(".")
            with suppress(KeyError, AttributeError):
                delattr(sys.modules[package], part)  # Or `from package import part` finds it.
    invalidate_caches()
