"""What a stage leaves in the manifest: its warnings, the files it read, and what it is kept by."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sotlab.runs.folder import Run
from sotlab.runs.hashing import digest
from sotlab.runs.inputs import input_digests
from sotlab.runs.logfile import collecting_warnings
from sotlab.runs.manifest import StageRecord, package_versions
from sotlab.runs.plugins import keeping_code, reads_so_far
from sotlab.runs.reads import Reads
from sotlab.runs.sources import collecting_sources

_MOST_WARNINGS = 10


@contextmanager
def recording_inputs(run: Run) -> Iterator[None]:
    """Adds the user's files that are read meanwhile to those whose edits the run notices."""
    read: set[Path] = set()
    with collecting_sources(read), keeping_code():
        yield
        reads = reads_so_far()
    if not (identity := run.opened_under):
        return
    stores = [run.path, getattr(identity.config, "checkpoints", run.path)]
    if (reads := reads.outside(*stores)) != Reads():
        with run.changing_manifest() as manifest:
            manifest.reads = manifest.reads.merged(reads)
    outside = [
        path
        for path in read
        if str(path) not in identity.inputs
        and not any(path.resolve().is_relative_to(store.resolve()) for store in stores)
    ]
    if digests := input_digests([], outside):
        with run.changing_manifest() as manifest:
            for path in digests.keys() - set(manifest.read_in_stages):
                manifest.inputs[path] = digests[path]
            manifest.read_in_stages = sorted({*manifest.read_in_stages, *digests})


@contextmanager
def recording_warnings(run: Run, stage: str, made_from: str | None) -> Iterator[None]:
    """Stores the record of a stage, or of a shard, that ends well."""
    failed_before = run.journal.counts["failed"]
    with collecting_warnings() as warnings:
        yield
    if not run.opened_under:
        return
    had_failures = run.journal.counts["failed"] > failed_before
    with run.changing_manifest() as manifest:
        earlier = manifest.stages.get(stage, StageRecord())
        # Work that is replayed does not warn again, and work that failed has been tried again.
        standing = [] if earlier.had_failures else earlier.warnings
        manifest.stages[stage] = StageRecord(
            warnings=sorted({*standing, *warnings}),
            had_failures=had_failures,
            made_from=None if had_failures else made_from,
        )


def stage_warnings(run: Run, stages: Iterable[str]) -> Iterator[str]:
    """The warnings of those stages, whichever process ran them."""
    records = run.manifest().stages
    for stage in stages:
        warnings = records.get(stage, StageRecord()).warnings
        yield from warnings[:_MOST_WARNINGS]
        if more := warnings[_MOST_WARNINGS:]:
            yield f"The stage {stage} has {len(more):,} more warnings, in log.txt."


def dependencies(run: Run, declared: str, tables: Sequence[str]) -> str:
    """A digest of all that a user's stage may depend on, in a run that is open."""
    assert run.opened_under
    earlier = input_digests([], map(run.table_path, tables))
    files = sorted(run.opened_under.inputs.values())
    return digest([declared, sorted(earlier.values()), files, package_versions()])
