"""A user's modules: which ones a file imports, and running each from the text first read."""

import ast
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, find_spec
from pathlib import Path
from types import CodeType, ModuleType

from sotlab.runs.reads import absolute
from sotlab.runs.watching import SOURCES, Source, caller, imported_by, is_installed

_READ_BY_COMPILED_CODE = (
    *(".safetensors", ".parquet", ".arrow", ".feather", ".h5", ".hdf5", ".onnx", ".gguf"),
    *("tokenizer.json", ".model"),
)
"""Opening one raises no audit event, so it counts as read wherever the code names it."""


def compiled(source: Source) -> CodeType:
    """The code of its text, and not cached bytecode, which can outlive a quick edit."""
    _put_finder_in_place()
    scan(source)
    return compile(decode_source(source.text), source.path, "exec", dont_inherit=True)


def scan(source: Source, *, again: bool = False) -> None:
    """Watch the modules that its text imports, also inside functions that have not yet run."""
    if source.is_scanned and not again:
        return
    source.is_scanned = True
    _put_finder_in_place()
    with suppress(SyntaxError, ValueError):  # Running it says what is wrong.
        for node in ast.walk(ast.parse(source.text)):
            if isinstance(node, ast.Constant):
                note_named(source, [node.value])
            for file in _imported_files(node, Path(source.path)):
                if not is_installed(path := absolute(file)):
                    imported_by(source, path)


def note_named(source: Source, values: Iterable[object]) -> None:
    """Count as read each file that one of the values names, if only compiled code opens it."""
    for value in values:
        is_name = isinstance(value, str | Path) and str(value).endswith(_READ_BY_COMPILED_CODE)
        if is_name and (file := _file_named(str(value), source)):
            source.note_read(file)


def named_files(source: Source) -> Iterator[str]:
    """The files that any constant in its text names."""
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source.text)):
            is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
            if is_text and (file := _file_named(ast.literal_eval(node), source)):
                yield source.name_of(file)


def _file_named(name: str, source: Source) -> str | None:
    places = (name, str(Path(source.path).parent / name))
    return next(filter(os.path.isfile, places), None)


def closure(paths: Iterable[str]) -> list[Source]:
    """Those sources, and all that they import."""
    reached: dict[str, Source] = {}
    waiting = list(paths)
    while waiting:
        if (path := waiting.pop()) not in reached and path in SOURCES:
            reached[path] = SOURCES[path]
            waiting += list(reached[path].imports)
    return list(reached.values())


def modules_by_path() -> dict[str, dict[str, ModuleType]]:
    """Each imported module that is watched, by its file and its name."""
    modules: dict[str, dict[str, ModuleType]] = {}
    for name, module in list(sys.modules.items()):
        # Not getattr, to which a lazy module would answer by importing.
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if isinstance(file, str) and name != "__main__" and absolute(file) in SOURCES:
            modules.setdefault(absolute(file), {})[name] = module
    return modules


def module_files(name: str) -> Iterator[Path]:
    """The files that importing it would run, found without running any."""
    top, *rest = name.split(".")
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return
    if spec and spec.origin and spec.origin.endswith(".py"):
        yield Path(spec.origin)
    for folder in (spec and spec.submodule_search_locations) or ():
        yield from _files_below(Path(folder), rest)


def _imported_files(node: ast.AST, file: Path) -> Iterator[Path]:
    match node:
        case ast.Import(names):
            for alias in names:
                yield from module_files(alias.name)
        case ast.ImportFrom(module, names, 0):
            for alias in names:
                yield from module_files(f"{module}.{alias.name}")
        case ast.ImportFrom(module, names, level) if level <= len(file.parents):
            package = file.parents[level - 1]
            yield from filter(Path.is_file, [package / "__init__.py"])
            for alias in names:
                yield from _files_below(package, [*(module or "").split("."), alias.name])
        case ast.Call(
            ast.Name("import_module" | "__import__") | ast.Attribute(_, "import_module"),
            [ast.Constant(str(name)), *_],
        ):
            yield from module_files(name)


def _files_below(folder: Path, parts: Sequence[str]) -> Iterator[Path]:
    for part in filter(None, parts):
        yield from filter(Path.is_file, [folder / f"{part}.py", folder / part / "__init__.py"])
        folder /= part


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return compiled(SOURCES[absolute(self.path)])


class _Finder:
    """Finds what Python would, and has a user's module run from its watched text."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if not (spec and spec.origin and type(spec.loader) is SourceFileLoader):
            return spec
        if is_installed(file := absolute(spec.origin)):
            return spec
        if importer := caller(sys._getframe(1), through_imports=True):
            if not importer.follows(file):  # Such as a reply's program, which a reward runs.
                return spec
            imported_by(importer, file)
        if file in SOURCES and target is None:  # A target asks to be reloaded.
            spec.loader = _Loader(name, spec.origin)
        return spec


@cache
def _put_finder_in_place() -> None:
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
