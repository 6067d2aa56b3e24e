"""submit, status and download."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sotlab.cli.experiments import File, Out, Overrides, Smoke, experiment_in
from sotlab.cli.printing import show, show_table
from sotlab.errors import UserError

if TYPE_CHECKING:
    from sotlab.cluster.status import StageStatus
    from sotlab.cluster.submission import Step

log = logging.getLogger(__name__)

_MOST_FAILURES_SHOWN = 5


def submit(
    file: File,
    cluster: Annotated[
        str, Option(metavar="C", help="A cluster file, or the name of one in configs/clusters.")
    ],
    overrides: Overrides = None,
    out: Out = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only write the sbatch scripts.")] = False,
    smoke: Smoke = False,
) -> None:
    """Queue an experiment on Slurm, or the part of it that is still missing.

    Unfinished runs under needs are queued first. Finished stages and shards are left out, and jobs
    in the queue are kept. A stage with failed calls tries them again, and all later stages then
    replay. A changed cluster file applies only to new jobs. The jobs read a copy of the config, but
    read the files that it names when they start.

    Run download first, since the check of memory needs each model's size. Its estimates are lower
    bounds. A job with GPUs is refused if its Python has a CPU build of torch, or lacks the vLLM
    that it would use. --smoke keeps the real run's processes, FSDP and tensor parallelism.

    An SBATCH_ variable applies only to an option that the script leaves unset. To run a whole
    experiment as one job instead, use slurm/run.sbatch in sotlab's source.
    """
    from sotlab.cluster.config import load_cluster

    settings = load_cluster(cluster)
    from sotlab.cluster import submission

    experiment = experiment_in(file, overrides, out, smoke, on_cluster=True)
    experiment.check()
    fits = submission.check_cluster(experiment, settings, dry_run)
    steps, folder = submission.submit(experiment, settings, dry_run), experiment.run.path
    if not steps:
        show(f"Nothing is missing. Report: {experiment.run.report_path}")
        return
    header = ["run", "job", "tasks", "nodes", "GPUs", "time", "script" if dry_run else "id"]
    show_table(header, (_job_row(step, dry_run) for step in steps))
    if fits:
        show()
        show_table(["model", "", "GPU memory"], ([fit.model, fit.use, fit.verdict] for fit in fits))
    if dry_run:
        show("\nNothing was submitted.")
    else:
        news = "" if any(step.script for step in steps) else "All of it was queued already. "
        show(f"\n{news}To follow it: sotlab status {folder}")


def _job_row(step: "Step", dry_run: bool) -> list[str]:
    from sotlab.cluster.scripts import spans

    job, machines = step.job, step.job.machines
    tasks = f"{spans(step.tasks)} of {job.shards}" if step.tasks else ""
    sizes = [str(machines.nodes), str(machines.nodes * machines.gpus), job.resources.time]
    if step.script is None:
        outcome = f"{step.ids[0].partition('_')[0]}, queued already"
    else:
        outcome = str(step.folder / "slurm" / step.script.name) if dry_run else step.ids[-1]
    return [str(step.folder), job.label, tasks, *sizes, outcome]


def status(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show a run's progress, failures and time left, on Slurm or not.

    A stage is done, running, queued, waiting (not submitted), submitted (Slurm cannot be asked from
    here), stopped (by a signal), failed or cancelled (before it began). Its time left is that of
    its slowest running shard.

    --json gives folder, state, report, notes and stages. A stage has name, state, done, total,
    failed_calls, seconds_left and parts. The parts are its shards and its merge, each with job, log
    and error.
    """
    from sotlab.cluster.status import status_of
    from sotlab.runs.folder import Run

    progress = status_of(Run(folder))
    if as_json:
        import json

        print(json.dumps(progress.model_dump(mode="json")))
        return
    header = ["stage", "state", "items", "failed calls", "time left", "shards", "Slurm"]
    rows = [_stage_row(stage) for stage in progress.stages]
    used = [index for index in range(len(header)) if any(row[index] for row in rows)]
    show_table([header[index] for index in used], ([row[index] for index in used] for row in rows))
    show()
    for stage in progress.stages:
        if stage.state == "done":
            continue
        failed = [part for part in stage.parts if part.state == "failed"]
        for part in failed[:_MOST_FAILURES_SHOWN]:
            which = f"{stage.name}, shard {part.shard[0]}" if part.shard else stage.name
            show(f"{which}: {part.error}" + (f"\n  {part.log}" if part.log else ""))
    for note in progress.notes:
        show(f"Note: {note}")
    if failed_calls := sum(stage.failed_calls for stage in progress.stages):
        show(f"{failed_calls:,} calls failed. Running or submitting it again tries them again.")
    if progress.state == "done":
        show(f"Done. Report: {progress.report}")
    elif progress.state not in ("running", "queued", "submitted"):
        show("The run is unfinished. Its `run` or `submit` command does what is missing.")


def _stage_row(stage: "StageStatus") -> list[str]:
    from sotlab.cluster.status import shard_counts

    shards = ", ".join(f"{count} {state}" for state, count in shard_counts(stage).items())
    slurm = next((f"{part.job}: {part.slurm}" for part in stage.parts if part.slurm), "")
    return [
        stage.name,
        stage.state,
        "" if stage.total is None else f"{stage.done:,}/{stage.total:,}",
        f"{stage.failed_calls:,}" if stage.failed_calls else "",
        _about(stage.seconds_left) if stage.state == "running" or stage.seconds_left else "",
        "" if stage.state == "done" else shards,
        slurm,
    ]


def _about(seconds: float | None) -> str:
    if seconds is None:
        return "not known yet"
    if seconds < 90:
        return f"about {seconds:.0f} s"
    return f"about {seconds / 60:.0f} min" if seconds < 5400 else f"about {seconds / 3600:.1f} h"


def download(
    file: File,
    overrides: Overrides = None,
    out: Out = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List them, with sizes.")] = False,
    smoke: Smoke = False,
) -> None:
    """Fetch an experiment's models, SAEs and datasets, for nodes that are offline.

    They go to the Hugging Face cache, so give the jobs the same HF_HOME. With the --out of a run
    that has begun, it fetches that run's commits. Of a streamed corpus it stores about 12
    characters for each token asked for. Gemma Scope 2 asks the hub at every load, so save it to a
    folder and give sae.folder. For gpt-oss, vLLM fetches o200k_base.tiktoken from elsewhere: put it
    in a folder, and export TIKTOKEN_ENCODINGS_BASE=FOLDER in the cluster file's setup.
    """
    from sotlab.cluster.downloads import downloads_of

    wanted, problems = downloads_of(experiment_in(file, overrides, out, smoke)), []
    for item in wanted:
        try:
            if not dry_run:
                log.info("Fetching the %s %s", item.kind, item.name)
                item.fetch()
            about = f"  {item.about()}" if dry_run and item.about else ""
            show(f"{item.kind:<8}  {item.name}{about}")
        except UserError as error:  # One gated model should not hold up the others.
            problems.append(str(error))
    if problems:
        raise UserError(
            "\n".join([f"{len(problems)} of {len(wanted)} were not fetched.", *problems])
        )
    if not wanted:
        show("This experiment takes nothing from the hub.")


COMMANDS = (submit, status, download)
