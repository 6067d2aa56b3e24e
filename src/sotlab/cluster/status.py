"""Where a run stands, from its progress records and, if it was submitted, from Slurm's queue."""

import os
import socket
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel

from sotlab.cluster.ledger import (
    DONE_LINE,
    Entry,
    Ledger,
    announced,
    attempts,
    live_jobs,
    slurm_folder,
)
from sotlab.cluster.slurm import Queued
from sotlab.errors import EngineError, UserError
from sotlab.runs.folder import Run
from sotlab.runs.leases import EXPIRY_SECONDS
from sotlab.runs.progress import Attempt
from sotlab.text.secrets import redact

State = Literal[
    "failed", "running", "queued", "submitted", "stopped", "cancelled", "waiting", "done"
]
"""From the most to the least pressing. `submitted` is said only where Slurm cannot be asked."""

_ORDER: tuple[State, ...] = get_args(State)
_LOG_TAIL_BYTES = 2000


class Part(BaseModel):
    """A shard, or the job that runs or merges a whole stage."""

    shard: tuple[int, int] | None = None
    state: State
    done: int | None = None
    total: int | None = None
    failed_calls: int = 0
    seconds_left: float | None = None
    error: str | None = None
    job: str | None = None
    slurm: str | None = None
    """Why it waits, or how much of its time limit is left."""
    log: str | None = None


class StageStatus(BaseModel):
    """A stage's progress, summed over its parts."""

    name: str
    state: State
    done: int | None
    total: int | None
    """The number of items, over the shards that have begun."""
    failed_calls: int
    seconds_left: float | None
    """The time that the slowest running part still needs."""
    parts: list[Part]


class Status(BaseModel):
    """A run's progress, as `sotlab status` shows it."""

    folder: str
    state: State
    report: str | None
    stages: list[StageStatus]
    notes: list[str]


def status_of(run: Run) -> Status:
    """Where a run stands, stage by stage."""
    run = run.latest()
    results, ledger, notes = run.manifest().results_digest, Ledger.of(run), []
    entries = ledger.entries if ledger.results == results else []
    queue: dict[str, Queued] | None = None
    try:  # Before the records, so that a job which ends in between does not seem lost.
        queue = {job.id: job for job in live_jobs(run)} if entries else {}
    except (UserError, EngineError) as error:
        notes.append(f"Slurm's queue is not known: {error}")
    stages = []
    for name in announced(run):
        tried = attempts(run, name, results)
        sent = {entry.shard: entry for entry in entries if entry.stage == name}
        # Shards from an earlier submission, with another count, are left out.
        counts = {share[1] for share in sent if share}
        shares = [
            share for share in {*tried, *sent} if share and (not counts or share[1] in counts)
        ]
        parts = [
            _part(run, tried.get(share), sent.get(share), queue)
            for share in (*sorted(shares), None)
        ]
        stages.append(_stage(name, parts))
    is_written = run.summary_path.exists() and run.report_path.exists()
    if not stages:
        notes.append("This run has no progress records. It gains them when it is next run.")
    entry = next((entry for entry in entries if entry.stage is None), None)
    last = _part(run, None, entry, queue)
    if is_written and last.state not in ("running", "queued"):
        last = last.model_copy(update={"state": "done", "error": None})
    stages.append(_stage("report", [last]))
    state = _most_pressing([stage.state for stage in stages])
    report = str(run.report_path) if is_written else None
    return Status(folder=str(run.path), state=state, report=report, stages=stages, notes=notes)


def shard_counts(stage: StageStatus) -> Counter[State]:
    """How many of a stage's shards are in each state."""
    return Counter(part.state for part in stage.parts if part.shard)


def _stage(name: str, parts: list[Part]) -> StageStatus:
    """A stage's status from its parts, of which the last is the job that runs or merges it all."""
    *shards, whole = parts
    # A merge goes over every item again, and tries each failed call again.
    counted = [whole] if whole.state == "done" or whole.total is not None else shards
    begun = [part for part in counted if part.total is not None]
    has_taken_over = whole.state in ("running", "done")
    left = [part.seconds_left for part in parts if part.state == "running"]
    return StageStatus(
        name=name,
        state=whole.state if has_taken_over else _most_pressing([part.state for part in parts]),
        done=sum(part.done or 0 for part in begun) if begun else None,
        total=sum(part.total or 0 for part in begun) if begun else None,
        failed_calls=sum(part.failed_calls for part in counted),
        seconds_left=None if None in left else max(filter(None, left), default=None),
        parts=parts,
    )


def _part(
    run: Run,
    tried: tuple[Attempt, Path] | None,
    sent: Entry | None,
    queue: dict[str, Queued] | None,
) -> Part:
    """A part's state, from the ledger, then its own record, then the queue. Each overrules the
    last."""
    part = Part(state="waiting")
    if sent:
        log = slurm_folder(run) / "logs" / sent.log
        part.shard, part.job, part.log = sent.shard, sent.id, str(log) if log.exists() else None
        if part.log and _last_line(log) == DONE_LINE:
            part.state = "waiting"  # With no attempt, a later run has set its work aside.
        elif queue is None:
            part.state = "submitted"
        else:  # A job that left the queue with no log never began.
            part.state = "failed" if part.log else "cancelled"
    if tried:
        attempt, path = tried
        part.shard, part.state, part.error = attempt.shard, attempt.state, attempt.error
        part.done, part.total = attempt.done, attempt.total
        part.failed_calls, part.seconds_left = attempt.calls.get("failed", 0), attempt.seconds_left
        if attempt.state == "running" and not _is_alive(attempt, path):
            part.state, part.error = "failed", f"Its process on {attempt.host} was killed."
    if sent and queue and (job := queue.get(sent.id)) and part.state != "done":
        waits = job.state != "RUNNING"
        part.state, part.error = "queued" if waits else "running", None
        part.slurm = job.reason if waits else f"{job.time_left} to its limit"
    if part.state == "failed" and part.log and not (tried and tried[0].error):
        ending = f"Its log ends: {redact(_last_line(Path(part.log)))}"
        part.error = f"{part.error} {ending}" if part.error else ending
    if part.state != "running":
        part.seconds_left = None
    return part


def _most_pressing(states: list[State]) -> State:
    return min(states, key=_ORDER.index)


def _is_alive(attempt: Attempt, record: Path) -> bool:
    """Whether an attempt's process lives: its record is fresh and, on this host, its id exists."""
    if attempt.host == socket.gethostname():
        try:
            with suppress(PermissionError):
                os.kill(attempt.pid, 0)
        except ProcessLookupError:
            return False
    with suppress(FileNotFoundError):
        return time.time() - record.stat().st_mtime < EXPIRY_SECONDS
    return False


def _last_line(log: Path) -> str:
    with suppress(OSError, IndexError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LOG_TAIL_BYTES))
        return file.read().decode(errors="replace").strip().splitlines()[-1]
    return "(it is empty)"
