"""The traces of several files, with a name for each file's model that no other file shares."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from sotlab.errors import UserError
from sotlab.text.rows import files_in, name_parts
from sotlab.text.traces import Columns, Trace, read_traces

_PROSE = (".txt", ".md")


def read_each(paths: Sequence[Path], columns: Columns) -> Iterator[Iterator[Trace]]:
    """The traces of each file or folder. Files with one stem are named by more of their paths."""
    groups = [_sources(path) for path in paths]
    sources = [source for group in groups for source in group]
    for source, count in Counter(source.resolve() for source in sources).items():
        if count > 1:
            raise UserError(f"{source} is given twice, so its traces would count twice.")
    names = _distinct_names(sources)

    def read(group: Sequence[Path]) -> Iterator[Trace]:
        for source in group:
            yield from read_traces(source, replace(columns, unnamed_model=names[source]))

    return map(read, groups)


def _sources(path: Path) -> list[Path]:
    """The parts of a path that each hold one model's traces: its tables, or a folder of plain
    texts."""
    files = files_in(path) if path.is_dir() else [path]
    return [path] if name_parts(files[0])[1] in _PROSE else files


def _distinct_names(sources: Sequence[Path]) -> dict[Path, str]:
    """For each source, the shortest of its names that no other source could have."""
    choices = {source: _names(source) for source in sources}
    uses = Counter(name for names in choices.values() for name in set(names))
    return {
        source: next(name for name in names if uses[name] == 1) for source, names in choices.items()
    }


def _names(source: Path) -> list[str]:
    """A source's possible names, from its stem to its whole path, which is never shared."""
    path = source.resolve() if source.is_dir() else source.parent.resolve() / source.name
    stem = path.name if source.is_dir() else name_parts(source)[0]
    folders = path.parent.parts[1:]
    longer = ["/".join([*folders[-depth:], stem]) for depth in range(1, len(folders) + 1)]
    return [stem, *longer, path.name, str(path)]
