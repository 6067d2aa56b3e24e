"""One version of a run's results, and how a draft takes the place of those that are published."""

import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sotlab.errors import UserError
from sotlab.runs import upgrade
from sotlab.runs.atomic import link, replacing, write_text
from sotlab.runs.manifest import Manifest
from sotlab.runs.upgrade import FORMAT_VERSION
from sotlab.runs.yaml_files import read_yaml

_ACCEPTED = ".accepted"
"""A complete draft, while its files are put in their places."""


@dataclass(frozen=True)
class Results:
    """A config with the tables and findings made from it: in a run folder, or in a draft."""

    folder: Path

    @property
    def config(self) -> Path:
        return self.folder / "config.yaml"

    @property
    def manifest_path(self) -> Path:
        return self.folder / "manifest.json"

    @property
    def progress(self) -> Path:
        return self.folder / "progress"

    @property
    def views(self) -> Path:
        return self.folder / "views.json"

    @property
    def summary(self) -> Path:
        return self.folder / "summary.json"

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    def table(self, name: str) -> Path:
        return self.folder / "tables" / f"{name}.parquet"

    def table_names(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("tables/*.parquet"))

    def manifest(self) -> Manifest:
        try:
            manifest = Manifest.model_validate_json(self.manifest_path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            raise UserError(
                f"{self.folder} is not a run folder: it has no manifest.json."
            ) from None
        except ValidationError:
            raise UserError(f"{self.manifest_path} is damaged, or is not sotlab's.") from None
        if "format_version" not in manifest.model_fields_set:
            raise UserError(
                f"{self.folder} is not a run folder: its manifest.json is not sotlab's."
            )
        if manifest.format_version > FORMAT_VERSION:
            raise UserError(
                f"{self.folder} has format {manifest.format_version}, and this sotlab reads up to "
                f"{FORMAT_VERSION}. Upgrade sotlab."
            )
        if manifest.format_version < FORMAT_VERSION:
            manifest.fixed = upgrade.fixed_settings(manifest.fixed)
        return manifest

    @property
    def is_outdated(self) -> bool:
        """Whether these results were stored in an earlier format."""
        return upgrade.is_outdated(self.folder)

    def settings(self) -> dict[str, Any]:
        """The stored config, with today's keys."""
        stored = read_yaml(self.config)
        return upgrade.settings(stored) if self.is_outdated else stored

    def recorded(self) -> Manifest:
        """The manifest, or an empty one if there is none yet."""
        return self.manifest() if self.manifest_path.exists() else Manifest()

    def save(self, manifest: Manifest) -> None:
        write_text(self.manifest_path, manifest.model_dump_json(indent=2) + "\n")

    def copy_to(self, target: "Results") -> None:
        """Copy all but the findings. The target loses its other tables."""
        for name in set(target.table_names()).difference(self.table_names()):
            target.table(name).unlink()
        for name in self.table_names():
            _place(self.table(name), target.table(name))
        discard(target.progress)
        for record in self.progress.rglob("*.json"):
            _place(record, target.folder / record.relative_to(self.folder))
        _place(self.manifest_path, target.manifest_path)
        _place(self.config, target.config)


@dataclass(frozen=True)
class Drafts:
    """A run's unpublished results, one for each set of settings, so that none disturbs another."""

    folder: Path

    def named(self, settings_digest: str) -> Results:
        return Results(self.folder / settings_digest[:12])

    def latest(self) -> Results | None:
        """The draft that was last worked on. None if that was the published results."""
        try:
            draft = self.named((self.folder / "latest").read_text())
        except (FileNotFoundError, NotADirectoryError):
            return None
        return draft if draft.manifest_path.exists() else None

    def set_latest(self, draft: Results | None) -> None:
        if draft:
            write_text(self.folder / "latest", draft.folder.name)
        elif self.folder.is_dir():
            (self.folder / "latest").unlink(missing_ok=True)
            if not any(self.folder.iterdir()):
                self.folder.rmdir()


def published(run: Path) -> Results:
    """The results that a reader of the run folder sees."""
    return Results(run / _ACCEPTED if (run / _ACCEPTED).is_dir() else run)


def publish(draft: Results, run: Path) -> None:
    """The one rename that changes a run's results. A kill after it loses nothing."""
    draft.folder.rename(run / _ACCEPTED)
    finish_publishing(run)


def finish_publishing(run: Path) -> None:
    """Put an accepted draft's files in their usual places, for programs other than sotlab."""
    new, old = published(run), Results(run)
    if new == old:
        return
    findings = {new.views: old.views, new.report: old.report, new.summary: old.summary}
    if new.manifest().results_digest != old.manifest().results_digest:
        # Findings must never stand beside a config that did not produce them.
        for path in findings.values():
            path.unlink(missing_ok=True)
    new.copy_to(old)
    for source, target in findings.items():
        _place(source, target)
    discard(new.folder)


def discard(folder: Path) -> None:
    """Remove a folder so that half of it is never seen."""
    if folder.is_dir():
        hidden = folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}.partial")
        shutil.rmtree(folder.rename(hidden), ignore_errors=True)


def _place(source: Path, target: Path) -> None:
    if source.exists() and not (target.exists() and target.samefile(source)):
        with replacing(target) as scratch:
            link(source, scratch)
