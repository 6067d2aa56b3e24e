"""A record of the files that are read on the way from a config, such as a codebook's base."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_COLLECTORS: list[set[Path]] = []


def note_source(path: Path) -> None:
    if _COLLECTORS and not path.absolute().is_relative_to(_PACKAGE):
        _COLLECTORS[-1].add(path)


@contextmanager
def collecting_sources(paths: set[Path]) -> Iterator[None]:
    """Adds each of a user's files that is read meanwhile to `paths`."""
    _COLLECTORS.append(paths)
    try:
        yield
    finally:
        _COLLECTORS.pop()
