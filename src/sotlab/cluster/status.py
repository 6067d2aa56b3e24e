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
    name: str
    state: State
    done: int | None
    total: int | None
    """Items, over the shards that have begun."""
    failed_calls: int
    seconds_left: float | None
    """Of the slowest part that is running."""
    parts: list[Part]


class Status(BaseModel):
    folder: str
    state: State
    report: str | None
    stages: list[StageStatus]
    notes: list[str]


def status_of(run: Run) -> Status:
    run = run.latest()
    results, ledger, notes = run.manifest().results_digest, Ledger.of(run), []
    entries = ledger.entries if ledger.results == results else []
    queue: dict[str, Queued] | None = None
    try:  # Before the records, so that a job which ends in between does not seem lost.
        queue = {own.id: own for own in live_jobs(run)} if entries else {}
    except (UserError, EngineError) as error:
        notes.append(f"Slurm's queue is not known: {error}")
    stages = []
    for name in announced(run):
        tried, sent = attempts(run, name, results), {e.shard: e for e in entries if e.stage == name}
        counts = {share[1] for share in sent if share}
        shares = [own for own in {*tried, *sent} if own and (not counts or own[1] in counts)]
        parts = [_part(run, tried.get(s), sent.get(s), queue) for s in (*sorted(shares), None)]
        stages.append(_stage(name, parts))
    is_written = run.summary_path.exists() and run.report_path.exists()
    if not stages:
        notes.append("This run has no progress records. It gains them when it is next run.")
    entry = next((own for own in entries if own.stage is None), None)
    last = _part(run, None, entry, queue)
    if is_written and last.state not in ("running", "queued"):
        last = last.model_copy(update={"state": "done", "error": None})
    stages.append(_stage("report", [last]))
    state = _most_pressing([own.state for own in stages])
    report = str(run.report_path) if is_written else None
    return Status(folder=str(run.path), state=state, report=report, stages=stages, notes=notes)


def shard_counts(stage: StageStatus) -> Counter[State]:
    return Counter(part.state for part in stage.parts if part.shard)


def _stage(name: str, parts: list[Part]) -> StageStatus:
    *shards, whole = parts
    # A merge goes over every item again, and tries each failed call again.
    counted = [whole] if whole.state == "done" or whole.total is not None else shards
    begun = [own for own in counted if own.total is not None]
    has_taken_over = whole.state in ("running", "done")
    left = [own.seconds_left for own in parts if own.state == "running"]
    return StageStatus(
        name=name,
        state=whole.state if has_taken_over else _most_pressing([own.state for own in parts]),
        done=sum(own.done or 0 for own in begun) if begun else None,
        total=sum(own.total or 0 for own in begun) if begun else None,
        failed_calls=sum(own.failed_calls for own in counted),
        seconds_left=None if None in left else max(filter(None, left), default=None),
        parts=parts,
    )


def _part(
    run: Run,
    tried: tuple[Attempt, Path] | None,
    sent: Entry | None,
    queue: dict[str, Queued] | None,
) -> Part:
    part, log = Part(state="waiting"), sent and slurm_folder(run) / "logs" / sent.log
    if sent and log:
        part.shard, part.job, part.log = sent.shard, sent.id, str(log) if log.exists() else None
        part.state = "submitted" if queue is None else "failed" if part.log else "cancelled"
        if part.log and _last_line(log) == DONE_LINE:
            part.state = (
                "waiting"  # Unless there is an attempt: a later run has set its work aside.
            )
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
