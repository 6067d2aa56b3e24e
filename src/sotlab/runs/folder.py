"""The run folder: what it holds, and how new results take the place of earlier ones.

Work that would change results goes into a draft, which is published once it is complete.
"""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from pydantic import BaseModel

from sotlab.errors import UserError
from sotlab.runs import upgrade
from sotlab.runs.atomic import remove_partial, replacing, write_text
from sotlab.runs.identity import Identity, Sweep
from sotlab.runs.journal import Journal
from sotlab.runs.leases import Holder
from sotlab.runs.locks import Lock, first_alive, in_turn, locked
from sotlab.runs.logfile import logging_to
from sotlab.runs.manifest import Environment, Manifest, current_environment
from sotlab.runs.reads import Reads
from sotlab.runs.results import Drafts, Results, discard, finish_publishing, publish, published

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)


class Run:
    """A run folder. Nothing touches the disk until it is opened or read.

    Its paths are those of the published results, until it is turned to a draft.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal = Journal(path / "journal")
        self.served: list[Any] = []
        """Its models that are behind a URL."""
        self.sources: set[Path] = set()
        """Input files beside those that its config names."""
        self.sweep: Sweep | None = None
        self.opened_under: Identity | None = None
        """None while it is closed."""
        self._drafts = Drafts(path / "draft-results")
        self._draft: Results | None = None
        self._locks: list[Lock] = []  # One while it is open.

    @property
    def published(self) -> Results:
        return published(self.path)

    @property
    def results(self) -> Results:
        return self._draft or self.published

    @property
    def config_path(self) -> Path:
        return self.results.config

    @property
    def summary_path(self) -> Path:
        return self.results.summary

    @property
    def views_path(self) -> Path:
        return self.results.views

    @property
    def report_path(self) -> Path:
        return self.results.report

    def table_path(self, name: str) -> Path:
        return self.results.table(name)

    def manifest(self) -> Manifest:
        return self.results.manifest()

    def stored_settings(self) -> dict[str, Any]:
        """The config that the run was made with, with today's keys."""
        return self.results.settings()

    def latest(self) -> "Run":
        """The same folder, turned to what was last worked on."""
        run = Run(self.path)
        run._draft = self._drafts.latest()
        return run

    def turn_to(self, config: BaseModel) -> None:
        """Read the draft that was begun under `config`, if there is one."""
        self._draft = self._draft_of(self.identity(config))

    def identity(self, config: BaseModel) -> Identity:
        return Identity(config, self.sweep, self.sources)

    def edited_inputs(self, config: BaseModel) -> list[str]:
        """The input files whose contents are not those that the run read."""
        return list(self.identity(config).edited(self.results.recorded()))

    def results_digest(self, config: BaseModel) -> str:
        """A digest of all that the results would be made from, if the run were opened now."""
        return self._manifest_for(self.identity(config)).results_digest

    def settings(self, config: BaseModel) -> dict[str, Any]:
        """The settings to store, from which the same run can be made again."""
        return dict(self.sweep.settings) if self.sweep else config.model_dump(mode="json")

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
                finish_publishing(self.path)
                self.opened_under = identity = self.identity(config)
                stack.callback(setattr, self, "opened_under", None)
                is_resumed, latest = self._draft_of(identity), self._drafts.latest()
                self._adopt(identity, environment)
            if not shared:
                for folder in (self.path, self.path / "tables"):
                    remove_partial(folder)
            try:
                with self.journal:
                    yield
            except UserError:
                if self._draft and not is_resumed and not shared:  # A mistake leaves no draft.
                    discard(self._draft.folder)
                    self._drafts.set_latest(latest)
                    self._draft = None
                raise

    def revise(self) -> None:
        """Turn to a draft before results are made again, if there are findings to protect."""
        self._check_lock()
        if self.opened_under and not self._draft and self.published.summary.exists():
            draft = self._drafts.named(self.opened_under.settings)
            discard(draft.folder)
            with replacing(draft.folder) as scratch:
                self.published.copy_to(Results(scratch))
            self._draft = draft
            self._drafts.set_latest(draft)
            self._save_config(self.opened_under)

    def publish(self) -> None:
        """Put any draft in the place of the earlier results, once it has all that they had."""
        old, new = self.published, self._draft
        if new is None:
            return
        has_all_tables = set(old.table_names()) <= set(new.table_names())
        if new.report.exists() or (has_all_tables and not old.summary.exists()):
            self._check_lock()
            publish(new, self.path)
            self._draft = None
            discard(self._drafts.folder)

    def clear_findings(self) -> None:
        """Remove the findings that a killed process left unpublished."""
        self._check_lock()
        for path in (self.report_path, self.summary_path, self.views_path):
            path.unlink(missing_ok=True)

    @contextmanager
    def changing_manifest(self) -> Iterator[Manifest]:
        with in_turn(self.path):
            manifest = self.manifest()
            yield manifest
            self._check_lock()
            self.results.save(manifest)

    def pinned_model(self, name: str) -> str | None:
        return self.manifest().models.get(name)

    def pin_model(self, name: str, fingerprint: str) -> None:
        """Record which weights a name stands for, and refuse any others once they have spoken."""
        if self.pinned_model(name) == fingerprint:
            return
        with self.changing_manifest() as manifest:
            pinned = manifest.models.get(name)
            if pinned not in (None, fingerprint) and (self.journal.has_results() or self._others()):
                raise UserError(
                    f"The model {name} has changed since {self.path} used it ({pinned} then, "
                    f"{fingerprint} now). Restore it, or choose another --out."
                )
            manifest.models[name] = fingerprint

    def _note_training(self) -> None:
        """Keep the pinned models for later commands, which may have no server to ask."""
        if not self.manifest().has_trained:
            with self.changing_manifest() as manifest:
                manifest.has_trained = True

    def table(self, name: str) -> "pd.DataFrame":
        """A table with today's columns, whichever release stored it."""
        if not self.results.is_outdated:
            return self.stored_table(name)
        study = self.manifest().fixed.get("study", "")
        return upgrade.table(study, name, self.stored_table(upgrade.table_name(study, name)))

    def stored_table(self, name: str) -> "pd.DataFrame":
        """A table just as its file holds it."""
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

    def _create(self) -> None:
        """Make the folder, unless it holds files that are not a run's."""
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. Give --out a folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        if not os.access(self.path, os.W_OK):
            raise UserError(
                f"The folder {self.path} is read-only. Make it writable, or copy it and give the "
                "copy as --out."
            )
        self.published.recorded()  # Another program's manifest is refused.
        early = ("journal", "log.txt", "manifest.json", "progress", "slurm")
        others = [p for p in self.path.iterdir() if p.name not in early and p.name[0] != "."]
        if others and not self.published.manifest_path.exists():
            raise UserError(
                f"{self.path} holds {others[0].name} and is not a run folder. "
                "Give --out a new or empty folder."
            )

    def _draft_of(self, identity: Identity) -> Results | None:
        if not self._drafts.folder.is_dir():
            return None
        draft = self._drafts.named(identity.settings)
        return draft if identity.made(draft.recorded()) else None

    def _manifest_for(self, identity: Identity) -> Manifest:
        """The manifest of the results that it resumes, or else one for new results."""
        if draft := self._draft_of(identity):
            return draft.manifest()
        if identity.made(self.published.recorded()):
            return self.published.manifest()
        # A draft binds later settings only while there are no findings to do so.
        is_finished = self.published.summary.exists()
        base = self.published if is_finished else self._drafts.latest() or self.published
        manifest, outdated = base.recorded(), self._drafts.named(identity.settings)
        manifest.edits += bool(identity.edited(manifest))
        # A file that was edited and then restored must not bring an earlier digest back.
        for earlier in (outdated.recorded(), self.published.recorded()):
            if earlier.results_digest == identity.digest(earlier.edits):
                manifest.edits = max(manifest.edits, earlier.edits + 1)
        manifest.results_digest = identity.digest(manifest.edits)
        manifest.format_version, manifest.stages = upgrade.FORMAT_VERSION, {}
        return manifest

    def _adopt(self, identity: Identity, environment: Environment) -> None:
        """Check that the run may go on under these settings, and choose where results go."""
        old, manifest = self.published, self._manifest_for(identity)
        if self.journal.has_results() or old.summary.exists():
            identity.check_same_generations(manifest, self.path)
        else:
            identity.check_same_experiment(manifest, self.path)
            if not (manifest.has_trained or any(other.may_be_alive() for other in self._others())):
                manifest.models = {}
        results = manifest.results_digest
        at_work = (self._drafts.latest() or old).recorded().results_digest
        if results != at_work and (other := first_alive(self._others())):
            raise UserError(
                f"{self.path} is in use by {other.description}, with other settings. "
                "Give every shard the same ones, or wait for it."
            )
        self._draft = self._draft_of(identity)
        if not self._draft and results != old.recorded().results_digest:
            manifest.read_in_stages, manifest.reads = [], Reads()
            if old.summary.exists() or old.table_names():
                self._draft = self._drafts.named(identity.settings)
                discard(self._draft.folder)
        if self._draft:
            log.info("Working in %s. The earlier results stay meanwhile.", self._draft.folder)
        manifest.inputs |= identity.inputs
        manifest.fixed |= identity.fixed
        manifest.environments.append(environment)
        self.results.save(manifest)
        self._drafts.set_latest(self._draft)
        if self._draft or not old.summary.exists():
            self._save_config(identity)

    def _save_config(self, identity: Identity) -> None:
        settings = self.settings(identity.config)
        write_text(self.config_path, yaml.safe_dump(settings, sort_keys=False))

    def _others(self) -> list[Holder]:
        return [other for lock in self._locks for other in lock.others()]

    def _check_lock(self) -> None:
        for lock in self._locks:
            lock.check()
