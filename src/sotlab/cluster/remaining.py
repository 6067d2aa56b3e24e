"""Which of a chain's jobs, and which tasks of its arrays, have yet to be done."""

from collections.abc import Iterator, Sequence

from sotlab.cluster.jobs import Job
from sotlab.cluster.ledger import Share, attempts
from sotlab.plan.experiment import Experiment
from sotlab.runs.folder import Run
from sotlab.runs.progress import Attempt
from sotlab.runs.stages import PerJob, Stage


def remaining(
    experiment: Experiment, jobs: Sequence[Job], *, retry: bool, anew: bool
) -> Iterator[tuple[Job, list[Share]]]:
    """Each job that has work left, with the shares of it that are left.

    Once a stage must run, all after it must too, since its tables may change.
    With `retry`, so must one that ended with failed calls. With `anew`, every one.
    """
    run, results = experiment.run, experiment.run.results_digest(experiment.config)
    for job in jobs:
        shares: list[Share] = (
            [(index, job.shards) for index in range(job.shards)] if job.shards else [None]
        )
        if anew:
            yield job, shares
        elif job.stage is None:
            if not (run.summary_path.exists() and run.report_path.exists()):
                yield job, shares
        else:
            tried = {
                share: attempt
                for share, (attempt, _) in attempts(run, job.stage.name, results).items()
            }
            if _is_whole(run, job.stage, whole := tried.get(None)):
                shares = [None] if retry and not job.shards and failed_calls(whole) else []
            # What such a merge found damaged must be made again on the shards' machines.
            elif not (isinstance(job.stage.work, PerJob) and whole and whole.state == "failed"):
                shares = [
                    share for share in shares if share is None or not _is_done(tried.get(share))
                ]
            if shares:
                yield job, shares
                anew = not job.shards


def unfinished_stage(experiment: Experiment) -> str | None:
    """The name of the first stage that is not done, if any."""
    run, results = experiment.run, experiment.run.results_digest(experiment.config)
    for stage in experiment.stages.values():
        whole, _ = attempts(run, stage.name, results).get(None, (None, None))
        if not _is_whole(run, stage, whole):
            return stage.name
    return None


def failed_calls(attempt: Attempt | None) -> int:
    return attempt.calls.get("failed", 0) if attempt else 0


def _is_done(attempt: Attempt | None) -> bool:
    return attempt is not None and attempt.state == "done"


def _is_whole(run: Run, stage: Stage, attempt: Attempt | None) -> bool:
    """Whether a stage is done, and all of its tables are still there."""
    return _is_done(attempt) and all(run.table_path(name).exists() for name in stage.outputs)
