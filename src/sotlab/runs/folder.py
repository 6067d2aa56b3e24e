"""The run folder: what it holds, and when a changed config may resume it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from pydantic import BaseModel, ValidationError

from sotlab.errors import UserError
from sotlab.runs.atomic import remove_partial, replacing, write_text
from sotlab.runs.hashing import digest
from sotlab.runs.inputs import WEIGHTS, input_digests
from sotlab.runs.journal import Journal
from sotlab.runs.leases import Holder
from sotlab.runs.locks import Lock, first_alive, in_turn, locked
from sotlab.runs.logfile import logging_to
from sotlab.runs.manifest import FORMAT_VERSION, Environment, Manifest, current_environment
from sotlab.runs.plugins import plugin_file
from sotlab.runs.settings import Role, keys_with_roles

if TYPE_CHECKING:
    import pandas as pd


def _settings_digest(config: BaseModel) -> str:
    """Of the settings that tables and findings depend on."""
    leaves = keys_with_roles(config, with_added=False)
    return digest({key: value for key, role, value in leaves if role is not Role.EXECUTION})


def _fixed_settings(config: BaseModel) -> dict[str, Any]:
    """Those that a run keeps for life. A swept key has no one value, and a file may be moved."""
    swept = tuple(f"{key}." for key in getattr(config, "sweep", ()))
    return {
        key: Path(value).name if isinstance(value, str) and plugin_file(value) else value
        for key, role, value in keys_with_roles(config)
        if role is Role.FIXED and not f"{key}.".startswith(swept)
    }


@dataclass(frozen=True)
class Sweep:
    """What a run folder needs to know of a sweep, which no one config stands for."""

    settings: Mapping[str, Any]
    """As they were before any point, with the grid."""
    points: Sequence[BaseModel]


class Run:
    """A run folder. Nothing touches the disk until it is opened or read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal = Journal(path / "journal")
        self.config_path = path / "config.yaml"
        self.summary_path = path / "summary.json"
        self.views_path = path / "views.json"
        self.report_path = path / "report.html"
        self._manifest_path = path / "manifest.json"
        self.served: list[Any] = []
        """Its models that are behind a URL."""
        self.sources: set[Path] = set()
        """Input files beside those that its config names."""
        self.sweep: Sweep | None = None
        self._locks: list[Lock] = []  # One while it is open.

    @contextmanager
    def opened(self, config: BaseModel, *, shared: bool = False) -> Iterator[None]:
        """Start or resume the run under `config`, holding its lock and writing its log."""
        self._create()
        environment = current_environment()
        with ExitStack() as stack:
            # In one turn, so that whoever else holds the folder has adopted its config too.
            with in_turn(self.path):
                self._locks.append(stack.enter_context(locked(self.path, shared=shared)))
                stack.callback(self._locks.pop)
                stack.enter_context(logging_to(self.path / "log.txt"))
                self._adopt(config, environment)
            if not shared:
                remove_partial(self.path)
                remove_partial(self.path / "tables")
            with self.journal:
                yield

    def manifest(self) -> Manifest:
        try:
            manifest = Manifest.model_validate_json(self._manifest_path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            raise UserError(f"{self.path} is not a run folder: it has no manifest.json.") from None
        except ValidationError:
            raise UserError(f"{self._manifest_path} is damaged, or is not sotlab's.") from None
        if manifest.format_version > FORMAT_VERSION:
            raise UserError(
                f"{self.path} has format {manifest.format_version}, and this sotlab reads up to "
                f"{FORMAT_VERSION}. Upgrade sotlab."
            )
        return manifest

    def edited_inputs(self, config: BaseModel) -> list[str]:
        """The files that the config names, whose contents are not those that the run read."""
        return list(self._edited(self._inputs(config)))

    def results_digest(self, config: BaseModel) -> str:
        """Of all that the tables and findings would be made from, if the run were opened now."""
        edits = self._stored().edits + bool(self.edited_inputs(config))
        return self._digest(config, edits)

    def settings(self, config: BaseModel) -> dict[str, Any]:
        """Those to store, from which the same run can be made again."""
        return dict(self.sweep.settings) if self.sweep else config.model_dump(mode="json")

    def _inputs(self, config: BaseModel) -> dict[str, str]:
        configs = self.sweep.points if self.sweep else [config]
        return input_digests(configs, self.sources)

    def _digest(self, config: BaseModel, edits: int) -> str:
        """With no edits, it is what a release that did not look at contents stored."""
        settings = _settings_digest(config)
        if self.sweep:
            settings = digest([settings, *map(_settings_digest, self.sweep.points)])
        return digest([settings, edits]) if edits else settings

    def _edited(self, inputs: Mapping[str, str]) -> dict[str, str]:
        known = self._stored().inputs
        return {path: now for path, now in inputs.items() if known.get(path, now) != now}

    def _stored(self) -> Manifest:
        return self.manifest() if self._manifest_path.exists() else Manifest()

    def pinned_model(self, name: str) -> str | None:
        return self.manifest().models.get(name)

    def pin_model(self, name: str, fingerprint: str) -> None:
        """Record which weights a name stands for, and refuse any others once they have spoken."""
        if self.pinned_model(name) == fingerprint:
            return
        with in_turn(self.path):
            manifest = self.manifest()
            pinned = manifest.models.get(name)
            if pinned not in (None, fingerprint) and (self.journal.has_results() or self._others()):
                raise UserError(
                    f"The model {name} has changed since {self.path} used it ({pinned} then, "
                    f"{fingerprint} now). Restore it, or choose another --out."
                )
            manifest.models[name] = fingerprint
            self._save(manifest)

    def table_path(self, name: str) -> Path:
        return self.path / "tables" / f"{name}.parquet"

    def table(self, name: str) -> "pd.DataFrame":
        import pandas as pd

        if not self.table_path(name).exists():
            raise UserError(f"{self.table_path(name)} is missing. Run the stage that makes it.")
        try:
            return pd.read_parquet(self.table_path(name))
        except ValueError:
            raise UserError(f"{self.table_path(name)} is damaged. Run its stage again.") from None

    def write_table(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        import pandas as pd
        from pyarrow import ArrowInvalid, ArrowNotImplementedError, ArrowTypeError

        self._check_lock()
        try:
            with replacing(self.table_path(name)) as scratch:
                pd.DataFrame(rows).to_parquet(scratch, index=False)
        except (ArrowInvalid, ArrowNotImplementedError, ArrowTypeError) as error:
            raise UserError(
                f"The table {name!r} cannot be stored: {'; '.join(map(str, error.args))}. Keep "
                "each column to one type, with None for no value. The calls are kept."
            ) from None

    def clear_findings(self) -> None:
        self._check_lock()
        for path in (self.summary_path, self.views_path, self.report_path):
            path.unlink(missing_ok=True)

    def _create(self) -> None:
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. Give --out a folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        if not os.access(self.path, os.W_OK):
            raise UserError(
                f"The folder {self.path} is read-only. Make it writable, or copy it and give the "
                "copy as --out."
            )
        own = ("journal", "log.txt", "manifest.json", "progress", "slurm")
        others = [p for p in self.path.iterdir() if p.name not in own and p.name[0] != "."]
        if others and not self._manifest_path.exists():
            raise UserError(
                f"{self.path} holds {others[0].name} and is not a run folder. "
                "Give --out a new or empty folder."
            )

    def _adopt(self, config: BaseModel, environment: Environment) -> None:
        manifest, inputs = self._stored(), self._inputs(config)
        edited = self._edited(inputs)
        fixed = _fixed_settings(config)
        if self.journal.has_results():
            self._refuse_changes(manifest.fixed, fixed)
            for path in (path for path, now in edited.items() if now.startswith(WEIGHTS)):
                raise UserError(
                    f"The model {path} has changed since {self.path} used it. Restore it, or "
                    "choose another --out."
                )
        elif not any(other.may_be_alive() for other in self._others()):
            manifest.models = {}
        manifest.inputs, manifest.edits = manifest.inputs | inputs, manifest.edits + bool(edited)
        results = self._digest(config, manifest.edits)
        if results != manifest.results_digest:
            if other := first_alive(self._others()):
                raise UserError(
                    f"{self.path} is in use by {other.description}, with other settings. "
                    "Give every shard the same ones, or wait for it."
                )
            # Old findings must never stand beside a config that did not produce them.
            self.clear_findings()
            for table in self.path.glob("tables/*.parquet"):
                table.unlink(missing_ok=True)
        manifest.fixed |= fixed
        manifest.results_digest = results
        manifest.environments.append(environment)
        self._save(manifest)
        write_text(self.config_path, yaml.safe_dump(self.settings(config), sort_keys=False))

    def _refuse_changes(self, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
        changes = [
            f"{key} ({before[key]!r:.60} then, {value!r:.60} now)"
            for key, value in now.items()
            if before.get(key, value) != value
        ]
        if changes:
            raise UserError(
                f"{self.path} holds generations made with other settings: {'; '.join(changes)}. "
                "Restore them, or choose another --out."
            )

    def _save(self, manifest: Manifest) -> None:
        self._check_lock()
        write_text(self._manifest_path, manifest.model_dump_json(indent=2) + "\n")

    def _others(self) -> list[Holder]:
        return [other for lock in self._locks for other in lock.others()]

    def _check_lock(self) -> None:
        for lock in self._locks:
            lock.check()
