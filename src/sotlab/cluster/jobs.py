"""An experiment's stages as a chain of jobs. Each waits for the one before it."""

from dataclasses import dataclass, replace

from sotlab.cluster.config import Cluster, Resources
from sotlab.cluster.machines import Machines, fitted, machines_for
from sotlab.plan.experiment import Experiment
from sotlab.runs.stages import PerItem, PerJob, Stage

REPORT = "report"
_SMOKE_SHARDS, _MOST_SHARDS = 2, 8
_TOKENS_PER_SHARD = 200_000_000  # Against a stage's upper bound, which replies seldom come near.


@dataclass(frozen=True)
class Job:
    """One submission to Slurm: a whole stage, an array of its shards, their merge, or the
    report."""

    stage: Stage | None
    """None for the last job, which analyses the tables and writes the report."""
    label: str
    machines: Machines
    resources: Resources
    shards: int | None = None
    """The size of an array. Any other job runs its whole stage, and writes the tables."""
    loads_models: bool = True


def jobs_of(experiment: Experiment, cluster: Cluster) -> list[Job]:
    """An experiment's jobs, in the order in which they run."""
    stages, smoke = experiment.stages.values(), experiment.config.smoke
    jobs = [job for stage in stages for job in _of_stage(stage, cluster, smoke)]
    return [*jobs, _job(None, REPORT, Machines(), cluster)]


def _of_stage(stage: Stage, cluster: Cluster, smoke: bool) -> list[Job]:
    """A stage's one job, or its array of shards and their merge."""
    whole = _job(stage, stage.name, machines_for(stage, cluster), cluster)
    if (shards := _shards(stage, whole.resources.shards, smoke)) < 2:
        return [whole]
    array = replace(whole, label=f"{stage.name}.shards", shards=shards)
    if (hardware := stage.hardware) and fitted(hardware, cluster).url:
        # A rollout server holds one policy at a time.
        array = replace(array, resources=array.resources.model_copy(update={"at_once": 1}))
    merge = replace(whole, label=f"{stage.name}.merge")
    if isinstance(stage.work, PerJob):
        # It only reads what the shards stored. A merge of calls tries the failed ones again.
        resources = cluster.resources(merge.label, False)
        merge = replace(merge, machines=Machines(), resources=resources, loads_models=False)
    return [array, merge]


def _job(stage: Stage | None, name: str, machines: Machines, cluster: Cluster) -> Job:
    if (gpus := cluster.resources(name, True).gpus) is not None:
        machines = replace(machines, gpus=gpus)
    return Job(stage, name, machines, cluster.resources(name, machines.gpus > 0))


def _shards(stage: Stage, asked: int | None, smoke: bool) -> int:
    """A stage's number of shards. Each loads the models again, so by default only much work is
    split."""
    work = stage.work
    most = asked or min(_MOST_SHARDS, stage.cost.tokens // _TOKENS_PER_SHARD) or 1
    most = min(most, _SMOKE_SHARDS) if smoke else most
    if isinstance(work, PerJob):
        # The config alone decides the training runs. Other items come from tables yet to be made.
        return len(work.items()) if stage.hardware else most
    # A shard keeps nothing but its calls, so without a model the merge would do it all again.
    if isinstance(work, PerItem) and stage.models:
        return min(most, stage.cost.calls or most)
    return 1
