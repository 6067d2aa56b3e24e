"""Views of a run folder, through which one study holds others and waits for earlier runs."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from sotlab.runs.folder import Run
from sotlab.runs.stages import PerItem, PerJob, Rows, Stage


class View(Run):
    """The same folder, journal and manifest.

    Its tables start with `prefix`. `awaited` are earlier runs that are yet to be built: stages
    that are declared while there are any serve for a plan, and are never run.
    """

    prefix = ""
    awaited: frozenset[Path] = frozenset()

    def __init__(self, run: Run, section: str = "", awaited: Iterable[Path] = ()) -> None:
        vars(self).update(vars(run))
        self._own = f"{section}." if section else ""
        self.prefix += self._own
        self.awaited |= {folder.resolve() for folder in awaited}

    def table_path(self, name: str) -> Path:
        return super().table_path(self.prefix + name)

    def outside(self, stage: Stage) -> Stage:
        """A stage that was declared on this view, as the run around it must see it."""
        return replace(
            stage,
            name=self._own + stage.name,
            work=self._work(stage),
            inputs=tuple(self._own + name for name in stage.inputs),
            outputs=tuple(self._own + name for name in stage.outputs),
        )

    def _work(self, stage: Stage) -> Any:
        def renamed(rows: Rows) -> Rows:
            return {self._own + name: own for name, own in rows.items()}

        inner = stage.work
        if isinstance(inner, PerItem):

            async def work(item: Any) -> Rows:
                return renamed(await inner.work(item))

            return replace(inner, work=work, preview=None)
        if isinstance(inner, PerJob):
            return replace(inner, work=lambda item: renamed(inner.work(item)))
        return lambda: renamed(inner())


def awaits(run: Run, folder: Path) -> bool:
    return isinstance(run, View) and folder.resolve() in run.awaited
