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
    def __init__(self, experiment: Experiment, cluster: Cluster, jobs: Sequence[Job]) -> None:
        self._cluster, self._out = cluster, experiment.run.path.absolute()
        self.folder = slurm_folder(experiment.run).absolute()
        self.logs = self.folder / "logs"
        if not str(self._out).isprintable() or "\\" in str(self._out):
            raise UserError(
                f"Slurm cannot write logs under {str(self._out)!r}. "
                "Give --out a path with no backslash or control character."
            )
        own = {k: fitted(v, cluster) for k, v in experiment.config if isinstance(v, Hardware)}
        self._config = experiment.run.settings(experiment.config)
        self._config |= {key: hardware.model_dump(mode="json") for key, hardware in own.items()}
        self._servers = cluster.model_dump(mode="json", include={"gpus_per_node", "servers"})
        plan = digest([self._config, [(job.label, job.shards) for job in jobs]])[:6]
        self.suffix = f".{plan}{run_tag(experiment.run)}"
        """Ends each job's name. Jobs share it if they share their run, settings and shards."""
        self._numbers = {job.label: number for number, job in enumerate(jobs, 1)}

    def name(self, job: Job) -> str:
        return _plain(job.label) + self.suffix

    def log(self, job: Job, job_id: str) -> str:
        return f"{_plain(job.label)}-{job_id}.log"

    def write(self, job: Job, tasks: Sequence[int]) -> Path:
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
            about="".join(own if own.isprintable() else " " for own in about),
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
            stage=stage and stage.name,
            shards=job.shards,
            patience=math.ceil(_SHARE_FOR_SAVING * seconds(cluster.grace)),
            done_line=DONE_LINE,
            requeues=cluster.requeues,
        )
        path = self.folder / f"{self._numbers[job.label]:02}-{_plain(job.label)}.sbatch"
        write_text(path, script)
        return path

    def _frozen(self, kind: str, tree: object) -> Path:
        """Named by its contents, so that no later edit or submission changes a waiting job."""
        path = self.folder / f"{kind}-{digest(tree)[:8]}.yaml"
        write_text(path, yaml.safe_dump(tree, sort_keys=False))
        return path

    def _directives(self, job: Job, tasks: Sequence[int]) -> list[str]:
        own, gpus = job.resources, job.machines.gpus
        minutes, shares = math.ceil(seconds(own.time) / 60), max(gpus, 1)
        log = self.log(job, "%A_%a" if job.shards else "%j")
        options = {
            **own.options,
            "job-name": self.name(job),
            "partition": own.partition,
            "account": own.account,
            "qos": own.qos,
            "array": job.shards and spans(tasks) + (f"%{own.at_once}" if own.at_once else ""),
            "nodes": job.machines.nodes,
            "ntasks-per-node": 1,
            "gres": gpus > 0 and ":".join(filter(None, ("gpu", own.gpu_type, str(gpus)))),
            "cpus-per-task": own.cpus * shares,
            "mem": own.memory and f"{int(own.memory[:-1]) * shares}{own.memory[-1]}",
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
    starts = [n for n in numbers if n - 1 not in numbers]
    ends = [n for n in numbers if n + 1 not in numbers]
    return ",".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(starts, ends, strict=True))


def _plain(label: str) -> str:
    return re.sub(r"[^\w.-]", "_", label)


def _directive_value(text: str) -> str:
    """sbatch has quoting of its own, in which nothing expands."""
    return text if re.fullmatch(r"[\w%@:,./-]+", text) else '"' + text.replace('"', '\\"') + '"'
