"""What a run's results are made from, and which changes of that a run folder refuses."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sotlab.errors import UserError
from sotlab.runs.hashing import digest
from sotlab.runs.inputs import WEIGHTS, input_digests
from sotlab.runs.manifest import Manifest
from sotlab.runs.reads import digest_now
from sotlab.runs.references import without_folder
from sotlab.runs.settings import Role, keys_with_roles
from sotlab.runs.upgrade import FORMAT_VERSION


@dataclass(frozen=True)
class Sweep:
    """What a run folder needs to know of a sweep, which no one config stands for."""

    settings: Mapping[str, Any]
    """As they were before any point, with the grid."""
    points: Sequence[BaseModel]


@dataclass
class Identity:
    """A config and the files behind it, to be compared with what a manifest records."""

    config: BaseModel
    sweep: Sweep | None
    sources: Collection[Path]
    """Input files beside those that the config names."""

    @cached_property
    def settings(self) -> str:
        """A digest of the settings that tables and findings depend on."""
        settings = _settings_digest(self.config)
        if self.sweep:
            return digest([settings, *map(_settings_digest, self.sweep.points)])
        return settings

    @cached_property
    def inputs(self) -> dict[str, str]:
        return input_digests(self.sweep.points if self.sweep else [self.config], self.sources)

    @cached_property
    def fixed(self) -> dict[str, Any]:
        """What a run keeps for life. A swept key has no one value, and a file may be moved."""
        swept = tuple(f"{key}." for key in getattr(self.config, "sweep", ()))
        return {
            key: wherever(value)
            for key, role, value in keys_with_roles(self.config)
            if role is Role.FIXED and not f"{key}.".startswith(swept)
        }

    def digest(self, edits: int) -> str:
        """The name of a set of results. `edits` counts the changes of their input files."""
        # With the format in it, no stage or analysis is ever handed a table of an earlier one.
        return digest([FORMAT_VERSION, self.settings, edits])

    def edited(self, manifest: Manifest) -> dict[str, str]:
        """The files whose contents are not those that the run read, with their digests now."""
        now = input_digests([], map(Path, manifest.read_in_stages)) | self.inputs
        edited = {path: new for path, new in now.items() if manifest.inputs.get(path, new) != new}
        return {name: digest_now(name) for name in manifest.reads.changed()} | edited

    def made(self, manifest: Manifest) -> bool:
        """Whether the results of that manifest are from these very settings and files."""
        return manifest.results_digest == self.digest(manifest.edits) and not self.edited(manifest)

    def check_same_experiment(self, manifest: Manifest, folder: Path) -> None:
        """Refuse to put another study, or a smoke run, in the place of a real one."""
        if not manifest.fixed.get("smoke"):
            kind = {key: value for key, value in self.fixed.items() if key in ("study", "smoke")}
            refuse_changes(manifest.fixed, kind, folder)

    def check_same_generations(self, manifest: Manifest, folder: Path) -> None:
        refuse_changes(manifest.fixed, self.fixed, folder)
        for path, now in self.edited(manifest).items():
            if now.startswith(WEIGHTS):
                raise UserError(
                    f"The model {path} has changed since {folder} used it. Restore it, or "
                    "choose another --out."
                )


def wherever(value: Any) -> Any:
    """A setting, without the folder of any Python file that it names."""
    return without_folder(value) if isinstance(value, str) else value


def refuse_changes(before: Mapping[str, Any], now: Mapping[str, Any], folder: Path) -> None:
    changes = [
        f"{key} ({before[key]!r:.60} then, {value!r:.60} now)"
        for key, value in now.items()
        if _comparable(before.get(key, value)) != _comparable(value)
    ]
    if changes:
        raise UserError(
            f"{folder} holds a run made with other settings: {'; '.join(changes)}. "
            "Restore them, or choose another --out."
        )


def _comparable(value: Any) -> Any:
    """The value without unset keys in its list of sections, where a release may add some."""
    if not isinstance(value, list):
        return value
    return [
        {key: inner for key, inner in item.items() if inner is not None}
        if isinstance(item, dict)
        else item
        for item in value
    ]


def _settings_digest(config: BaseModel) -> str:
    leaves = keys_with_roles(config)
    return digest({key: value for key, role, value in leaves if role is not Role.EXECUTION})
