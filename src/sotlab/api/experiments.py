"""Running an experiment, and reading what a run found."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sotlab.api.commands import run_command
from sotlab.errors import UserError, suggest
from sotlab.report.stored import COLUMNS, Stored
from sotlab.runs.folder import Run

_NUMBERS = ("estimate", "low", "high", "level", "control_level", "p", "q", "published")


class RunResults:
    """A run folder, read when asked. Get one from `open_run` or `run_experiment`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._run = Run(path)
        self._run.manifest()

    def __repr__(self) -> str:
        return f"RunResults({str(self.path)!r})"

    @property
    def findings(self) -> pd.DataFrame:
        """A row for each finding, by name, with the columns of the CSV export."""
        rows = Stored.read(self._run).records()
        table = pd.DataFrame(rows, columns=None if rows else list(COLUMNS))
        return table.astype(dict.fromkeys(_NUMBERS, float)).set_index("name")

    @property
    def tables(self) -> list[str]:
        """The names of the tables that its stages have written."""
        return self._run.results.table_names()

    def table(self, name: str) -> pd.DataFrame:
        """One of its tables, as it was stored."""
        if name not in self.tables:
            fix = suggest(name, self.tables) if self.tables else "No stage has finished."
            raise UserError(f"{self.path} has no table {name!r}. {fix}")
        return self._run.stored_table(name)


def open_run(folder: str | os.PathLike[str]) -> RunResults:
    """Read a run folder. It runs nothing and writes nothing."""
    return RunResults(Path(folder).expanduser().absolute())


def run_experiment(
    file: str | os.PathLike[str],
    out: str | os.PathLike[str],
    settings: Mapping[str, Any] | None = None,
    *,
    smoke: bool = False,
) -> RunResults:
    """Run or resume an experiment in the folder `out`, as `sotlab run` does.

    `settings` are overrides by dotted key, such as `{"seed": 1, "rl.steps": 48}`.
    """
    overrides = as_overrides(settings)
    options = [f"--out={Path(out).expanduser()}", *(["--smoke"] if smoke else [])]
    run_command(["run", *options, "--", str(Path(file).expanduser()), *overrides])
    return open_run(out)


def as_overrides(settings: Mapping[str, Any] | None) -> list[str]:
    """Settings by dotted key, as a command line gives them."""
    if not isinstance(settings, Mapping | None):
        raise UserError('settings must be a dict, as in {"seed": 1}.')
    return [_override(key, value) for key, value in (settings or {}).items()]


def _override(key: str, value: Any) -> str:
    def plain(item: Any) -> Any:
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        if isinstance(item, np.generic | np.ndarray):
            return item.tolist()
        raise UserError(f"settings: {key} is {item!r:.60}. Give numbers, text, lists or dicts.")

    return f"{key}={json.dumps(value, ensure_ascii=False, default=plain)}"
