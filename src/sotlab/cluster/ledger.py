"""What is known of a run's work: the jobs that were submitted, and each stage's attempts."""

import getpass
import json
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field

from sotlab.cluster import slurm
from sotlab.runs.atomic import write_text
from sotlab.runs.folder import Run
from sotlab.runs.hashing import digest
from sotlab.runs.progress import Attempt, attempts_folder, stages_path

DONE_LINE = "sotlab: this job is done."
"""The last line in the log of a job that succeeded."""

Share = tuple[int, int] | None
"""A shard's index and count, or None for a whole stage."""


class Entry(BaseModel):
    """A job, or one task of an array."""

    id: str
    stage: str | None
    """None for the report."""
    shard: Share
    log: str


class Ledger(BaseModel):
    """The jobs that were submitted for a run."""

    results: str = ""
    """The digest of the settings that the entries were submitted under."""
    user: str = Field(default_factory=getpass.getuser)
    entries: list[Entry] = []

    @classmethod
    def of(cls, run: Run) -> "Ledger":
        """A run's ledger. It only adds detail to `status`, so a damaged one counts as empty."""
        with suppress(OSError, ValueError):
            return cls.model_validate_json((slurm_folder(run) / "jobs.json").read_bytes())
        return cls()

    def save(self, run: Run) -> None:
        write_text(slurm_folder(run) / "jobs.json", self.model_dump_json(indent=1))


def slurm_folder(run: Run) -> Path:
    return run.path / "slurm"


def run_tag(run: Run) -> str:
    """The ending of a run's job names, by which Slurm's own queue says which are alive."""
    return f"-{digest(str(run.path.resolve()))[:10]}"


def live_jobs(run: Run) -> list[slurm.Queued]:
    """A run's jobs that have not ended, whether this user or its last submitter owns them."""
    return slurm.queue(run_tag(run), sorted({getpass.getuser(), Ledger.of(run).user}))


def announced(run: Run) -> list[str]:
    """The names of a run's stages, in order. Empty if it has no record of them."""
    with suppress(OSError, ValueError):
        return json.loads(stages_path(run).read_bytes())
    return []


def attempts(run: Run, stage: str, results: str) -> dict[Share, tuple[Attempt, Path]]:
    """A stage's attempts under these settings, with their files. One that cannot be read is left
    out, and so is run again."""
    by_share = {}
    for path in attempts_folder(run, stage).glob("*.json"):
        with suppress(OSError, ValueError):
            attempt = Attempt.model_validate_json(path.read_bytes())
            if attempt.results == results:
                by_share[attempt.shard] = (attempt, path)
    return by_share
