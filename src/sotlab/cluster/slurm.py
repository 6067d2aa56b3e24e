"""Slurm's own commands."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from sotlab.errors import EngineError, UserError

_PATIENCE_SECONDS = 120.0
# These would hide jobs from a listing, or hand the present allocation's shape on to a new job.
_MISLEADING = re.compile(r"(SQUEUE|SINFO|SCANCEL)_|SLURM_(?!CONF|CLUSTERS|JWT)")


@dataclass(frozen=True)
class Queued:
    """A job, or one task of an array, that has not ended."""

    id: str
    """`12`, or `12_3` for a task."""
    state: str
    time_left: str
    reason: str
    name: str

    @property
    def task(self) -> int | None:
        index = self.id.partition("_")[2]
        return int(index) if index else None


def require(command: str) -> None:
    """Refuse to go on if one of Slurm's commands is not installed."""
    if not shutil.which(command):
        raise UserError(f"{command} is not found. Run this on a login node of a Slurm cluster.")


def call(*command: str, timeout: float = _PATIENCE_SECONDS) -> str:
    """The output of one of Slurm's commands. Raises `EngineError` if it fails or hangs."""
    require(command[0])
    environment = {name: value for name, value in os.environ.items() if not _MISLEADING.match(name)}
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            errors="replace",
            env=environment,
            timeout=timeout,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise EngineError(f"{command[0]} gave no answer within {timeout:g} s.") from None
    if done.returncode:
        message = " ".join((done.stderr or done.stdout).split())
        raise EngineError(f"{command[0]} failed: {message:.500}")
    return done.stdout


def queue(tag: str, users: Iterable[str]) -> list[Queued]:
    """These users' jobs whose names end in `tag`."""
    listing = ("--noheader", "--all", "--array", "--format=%i|%T|%L|%r|%j")
    lines = call("squeue", f"--user={','.join(users)}", *listing).splitlines()
    rows = (line.split("|", 4) for line in lines if line.endswith(tag))
    return [Queued(*row) for row in rows if len(row) == 5]


def sbatch(script: Path, after: Sequence[str]) -> str:
    """Queue a script, and give its id. Its directives are repeated as arguments, which beat SBATCH_
    variables."""
    head = takewhile(lambda line: line.startswith("#"), script.read_text("utf-8").split("\n"))
    asked = [shlex.split(line)[1] for line in head if line.startswith("#SBATCH ")]
    waits = [f"--dependency=afterok:{':'.join(after)}"] if after else []
    try:
        answer = call("sbatch", "--parsable", *asked, *waits, str(script.absolute()))
    except EngineError as error:
        raise UserError(
            f"{script} was not queued ({error}). Check the cluster file, and submit again: "
            "any earlier jobs are kept."
        ) from None
    return answer.strip().splitlines()[-1].partition(";")[0]


def node_addresses(nodes: str) -> dict[str, str]:
    """Each node of a list such as `gpu[1-3]`, with the address at which Slurm reaches it."""
    lines = call("sinfo", "--noheader", "--all", "--Node", f"--nodes={nodes}", "--format=%N %o")
    return dict(line.split() for line in lines.splitlines())
