"""What `submit` writes in a run's slurm/ folder: sbatch scripts, and the settings they read."""

import math
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sotlab.cluster.config import Cluster, seconds
from sotlab.cluster.jobs import Job
from sotlab.cluster.ledger import DONE_LINE, run_tag, slurm_folder
from sotlab.cluster.machines import fitted
from sotlab.cluster.software import uses_torch
from sotlab.errors import UserError
from sotlab.plan.experiment import Experiment
from sotlab.runs.atomic import write_text
from sotlab.runs.bundled import bundled
from sotlab.runs.hashing import digest
from sotlab.training.config import Hardware

_SHARE_FOR_SAVING = 0.8  # Of the grace. The rest is for the requeue.


class Scripts:
    """Writes and names the sbatch scripts of one experiment's jobs."""

    def __init__(self, experiment: Experiment, cluster: Cluster, jobs: Sequence[Job]) -> None:
        self._cluster, self._out = cluster, experiment.run.path.absolute()
        self.folder = slurm_folder(experiment.run).absolute()
        self.logs = self.folder / "logs"
        if not str(self._out).isprintable() or "\\" in str(self._out):
            raise UserError(
                f"Slurm cannot write logs under {str(self._out)!r}. "
                "Give --out a path with no backslash or control character."
            )
        fitted_hardware = {
            key: fitted(value, cluster)
            for key, value in experiment.config
            if isinstance(value, Hardware)
        }
        self._config = experiment.run.settings(experiment.config)
        self._config |= {
            key: hardware.model_dump(mode="json") for key, hardware in fitted_hardware.items()
        }
        self._servers = cluster.model_dump(mode="json", include={"gpus_per_node", "servers"})
        plan = digest([self._config, [(job.label, job.shards) for job in jobs]])[:6]
        self.suffix = f".{plan}{run_tag(experiment.run)}"
        """The end of each job's name, shared by jobs with the same run, settings and shards."""
        self._numbers = {job.label: number for number, job in enumerate(jobs, 1)}

    def name(self, job: Job) -> str:
        return _plain(job.label) + self.suffix

    def log(self, job: Job, job_id: str) -> str:
        return f"{_plain(job.label)}-{job_id}.log"

    def write(self, job: Job, tasks: Sequence[int]) -> Path:
        """Write a job's script. `tasks` are the indices to queue, if it is an array."""
        cluster, stage = self._cluster, job.stage
        # A shell script: each value is quoted where it is used, and none is HTML.
        templates = Environment(
            loader=FileSystemLoader(bundled("slurm")),
            undefined=StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        templates.filters["quote"] = lambda value: shlex.quote(str(value))
        about = f"{job.label}: {stage.description if stage else 'the findings and the report'}"
        script = templates.get_template("job.sbatch.jinja").render(
            about="".join(char if char.isprintable() else " " for char in about),
            directives=self._directives(job, tasks),
            folder=Path.cwd(),
            setup=cluster.setup.strip(),
            offline=cluster.offline,
            checks_gpus=cluster.check_software and job.machines.gpus and uses_torch(stage, cluster),
            several_nodes=job.machines.nodes > 1,
            python=cluster.python or sys.executable,
            config=self._frozen("config", self._config),
            servers=job.machines.servers and self._frozen("servers", self._servers),
            out=self._out,
            stage=stage.name if stage else None,
            shards=job.shards,
            patience=math.ceil(_SHARE_FOR_SAVING * seconds(cluster.grace)),
            done_line=DONE_LINE,
            requeues=cluster.requeues,
        )
        path = self.folder / f"{self._numbers[job.label]:02}-{_plain(job.label)}.sbatch"
        write_text(path, script)
        return path

    def _frozen(self, kind: str, tree: object) -> Path:
        """A file of settings, named by its contents so that no later edit changes a waiting job."""
        path = self.folder / f"{kind}-{digest(tree)[:8]}.yaml"
        write_text(path, yaml.safe_dump(tree, sort_keys=False))
        return path

    def _directives(self, job: Job, tasks: Sequence[int]) -> list[str]:
        resources, gpus = job.resources, job.machines.gpus
        # The cluster file gives CPUs and memory for each GPU.
        minutes, shares = math.ceil(seconds(resources.time) / 60), max(gpus, 1)
        log = self.log(job, "%A_%a" if job.shards else "%j")
        array = gres = memory = None
        if job.shards:
            array = spans(tasks) + (f"%{resources.at_once}" if resources.at_once else "")
        if gpus:
            gres = ":".join(filter(None, ("gpu", resources.gpu_type, str(gpus))))
        if resources.memory:
            memory = f"{int(resources.memory[:-1]) * shares}{resources.memory[-1]}"
        options = {
            **resources.options,
            "job-name": self.name(job),
            "partition": resources.partition,
            "account": resources.account,
            "qos": resources.qos,
            "array": array,
            "nodes": job.machines.nodes,
            "ntasks-per-node": 1,
            "gres": gres,
            "cpus-per-task": resources.cpus * shares,
            "mem": memory,
            "time": f"{minutes // 60}:{minutes % 60:02}:00",
            "signal": f"B:USR1@{seconds(self._cluster.grace)}",
            "requeue": True,
            "kill-on-invalid-dep": "yes",  # Or the jobs after a failed one would wait for ever.
            "open-mode": "append",
            "output": f"{str(self.logs).replace('%', '%%')}/{log}",
        }
        return [
            f"--{name}" if value is True else f"--{name}={_directive_value(str(value))}"
            for name, value in options.items()
            if value is not None and value is not False
        ]


def spans(numbers: Sequence[int]) -> str:
    """Rising numbers as Slurm writes them: `0-2,5`."""
    starts = [number for number in numbers if number - 1 not in numbers]
    ends = [number for number in numbers if number + 1 not in numbers]
    return ",".join(
        f"{first}-{last}" if first < last else str(first)
        for first, last in zip(starts, ends, strict=True)
    )


def _plain(label: str) -> str:
    return re.sub(r"[^\w.-]", "_", label)


def _directive_value(text: str) -> str:
    """A value for an #SBATCH line, which has quoting of its own in which nothing expands."""
    return text if re.fullmatch(r"[\w%@:,./-]+", text) else '"' + text.replace('"', '\\"') + '"'
