"""Queueing what an experiment still lacks, after the earlier experiments that it needs."""

import logging
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from sotlab.cluster import slurm
from sotlab.cluster.config import Cluster
from sotlab.cluster.downloads import downloads_of
from sotlab.cluster.fit import Fit, check_fit
from sotlab.cluster.jobs import Job, jobs_of
from sotlab.cluster.ledger import Entry, Ledger, Share, attempts, live_jobs, slurm_folder
from sotlab.cluster.remaining import remaining
from sotlab.cluster.remote_code import remote_code_faults
from sotlab.cluster.scripts import Scripts
from sotlab.cluster.software import software_faults
from sotlab.errors import EngineError, UserError
from sotlab.plan.experiment import Experiment
from sotlab.runs.locks import locked
from sotlab.runs.progress import announce

log = logging.getLogger(__name__)

_ENDING_SECONDS = 90.0


@dataclass(frozen=True)
class Step:
    """One job of a submission, with what was queued for it."""

    folder: Path
    job: Job
    tasks: list[int]
    """The tasks of an array that are newly queued."""
    script: Path | None
    """None if all that it lacks was queued already."""
    ids: list[str]


def check_cluster(experiment: Experiment, cluster: Cluster, dry_run: bool) -> list[Fit]:
    """Refuse what would fail or crawl after its wait in the queue, and say what fits.

    A dry run only warns of the software, since it may be made on a laptop.
    """
    jobs = [
        job for required in (*experiment.missing, experiment) for job in jobs_of(required, cluster)
    ]
    faults = software_faults(jobs, cluster) + remote_code_faults(jobs)
    if cluster.offline:
        faults += [
            f"sae-lens asks the hub for {download.name} at every load, and the nodes are "
            "offline. Save it to a folder, and give sae.folder."
            for download in downloads_of(experiment)
            if download.kind == "SAE" and "gemma-scope-2" in download.name
        ]
    fits = check_fit(jobs, cluster)
    if faults and not dry_run:
        raise UserError("\n".join(faults))
    for fault in faults:
        log.warning("This would be refused. %s", fault)
    return fits


def submit(experiment: Experiment, cluster: Cluster, dry_run: bool) -> list[Step]:
    """Queue what is left to do. A dry run writes the scripts, and leaves the run and queue
    alone."""
    chains = [_Chain(required, cluster, dry_run) for required in (*experiment.missing, experiment)]
    queued: dict[Path, list[Step]] = {}
    with ExitStack() as held:
        for chain in chains:  # Every refusal comes before the first job.
            chain.prepare(held)
        for chain in chains:
            queued[chain.folder] = list(chain.queue(queued))
    return [step for steps in queued.values() for step in steps]


class _Chain:
    """One experiment's jobs, each of which waits for the one before."""

    def __init__(self, experiment: Experiment, cluster: Cluster, dry_run: bool) -> None:
        self._experiment, self._run, self._dry_run = experiment, experiment.run, dry_run
        self.folder = experiment.run.path.resolve()
        self._results = experiment.run.results_digest(experiment.config)
        self._jobs = jobs_of(experiment, cluster)
        self._scripts = Scripts(experiment, cluster, self._jobs)
        self._live: list[slurm.Queued] = []

    def prepare(self, held: ExitStack) -> None:
        """Lock the run until `held` closes, and refuse if its queued jobs have other settings."""
        run, folder = self._run, slurm_folder(self._run)
        if not self._dry_run:
            slurm.require("sbatch")
        run._create()
        folder.mkdir(exist_ok=True)
        held.enter_context(locked(folder, shared=False, otherwise="let that submission do it"))
        if not self._dry_run or (self._scripts.logs.exists() and shutil.which("squeue")):
            self._live = self._settled()
        if not all(queued.name.endswith(self._scripts.suffix) for queued in self._live):
            raise UserError(
                f"{run.path} has jobs in the queue with other settings or shards. Wait for them, "
                f"choose another --out, or run: {_scancel(self._live)}"
            )
        if not self._live and not self._dry_run:
            with run.opened(self._experiment.config):
                announce(run, self._experiment.stages)

    def queue(self, earlier: Mapping[Path, Sequence[Step]]) -> Iterator[Step]:
        """Queue each job that is neither done nor queued, behind the `earlier` experiments'
        steps."""
        inputs = [earlier[required.run.path.resolve()] for required in self._experiment.missing]
        # It keeps its place in line, as in a local run, unless it is under way already.
        is_under_way = any(queued.state != "PENDING" for queued in self._live)
        ahead = [steps for steps in (inputs if is_under_way else earlier.values()) if steps]
        after = [job_id for steps in ahead for job_id in steps[-1].ids]
        is_new = any(step.script for steps in ahead for step in steps)
        left = remaining(self._experiment, self._jobs, retry=not self._live, anew=any(inputs))
        todo = {job.label: shares for job, shares in left}
        for job in self._jobs:
            live = [queued for queued in self._live if queued.name == self._scripts.name(job)]
            if not (shares := todo.get(job.label, [])) and (is_new or not live):
                continue
            if is_new and live:
                self._withdraw(live)
                live = []
            held = {queued.task for queued in live}
            lacking = [share for share in shares if (share[0] if share else None) not in held]
            tasks, ids = [share[0] for share in lacking if share], [queued.id for queued in live]
            script = self._scripts.write(job, tasks) if lacking else None
            if script and not self._dry_run:
                ids.append(self._send(job, script, lacking, after))
            yield Step(self._run.path, job, tasks, script, ids)
            after, is_new = ids, is_new or bool(script)

    def _settled(self) -> list[slurm.Queued]:
        """The run's live jobs, once none is ending. Such a one may finish, fail or be requeued."""
        deadline = time.monotonic() + _ENDING_SECONDS
        while True:
            live = live_jobs(self._run)
            if not (ending := [queued for queued in live if queued.state == "COMPLETING"]):
                return live
            if time.monotonic() > deadline:
                raise EngineError(f"Job {ending[0].id} is still ending. Submit again once it has.")
            time.sleep(1)

    def _withdraw(self, live: Sequence[slurm.Queued]) -> None:
        """Cancel jobs that wait for one that failed, and not for the one that takes its place."""
        if any(queued.state != "PENDING" for queued in live):
            raise UserError(
                f"{self._run.path} has a job running although an earlier one must run again. "
                f"Run this, then submit again: {_scancel(self._live)}"
            )
        if not self._dry_run:
            slurm.call(*_scancel(live).split())

    def _send(self, job: Job, script: Path, shares: list[Share], after: list[str]) -> str:
        """Queue a script, and put its shares in the ledger in place of their earlier attempts."""
        stage, ledger = job.stage.name if job.stage else None, Ledger.of(self._run)
        for share, (_, path) in attempts(self._run, stage or "", self._results).items():
            if share in shares:
                path.unlink(missing_ok=True)
        self._scripts.logs.mkdir(exist_ok=True)
        job_id = slurm.sbatch(script, after)
        entries = [
            entry
            for entry in (ledger.entries if ledger.results == self._results else [])
            if entry.stage != stage or entry.shard not in shares
        ]
        for share in shares:
            task = f"{job_id}_{share[0]}" if share else job_id
            entries.append(
                Entry(id=task, stage=stage, shard=share, log=self._scripts.log(job, task))
            )
        Ledger(results=self._results, entries=entries).save(self._run)
        return job_id


def _scancel(jobs: Sequence[slurm.Queued]) -> str:
    return " ".join(["scancel", *dict.fromkeys(job.id.partition("_")[0] for job in jobs)])
