"""The cluster file."""

import re
import subprocess
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from sotlab.errors import UserError, suggest
from sotlab.runs.bundled import bundled
from sotlab.runs.config import merge, read_config, validate
from sotlab.runs.settings import Settings

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
# sbatch options that the lab sets itself, and the key to use instead.
_RESERVED = {
    **dict.fromkeys(("partition", "account", "qos", "time"), "the key of that name"),
    **dict.fromkeys(("cpus-per-task", "cpus-per-gpu"), "the key cpus"),
    **dict.fromkeys(("mem", "mem-per-cpu", "mem-per-gpu"), "the key memory"),
    **dict.fromkeys(("gres", "gpus", "gpus-per-node", "gpus-per-task"), "gpus or gpu_type"),
    "signal": "the key grace",
}
_SET_BY_THE_LAB = """array chdir clusters dependency error job-name kill-on-invalid-dep no-requeue
nodes ntasks ntasks-per-node open-mode output requeue test-only wait wrap"""


def seconds(text: str) -> int:
    """The seconds in `90m`, `12h` or `2d`, or in Slurm's `12:00:00` or `2-00:00:00`."""
    if short := re.fullmatch(r"(\d{1,7}) ?([smhd])", text):
        return int(short[1]) * _UNITS[short[2]]
    if clock := re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,5}):([0-5]\d):([0-5]\d)", text):
        return sum(
            int(amount or 0) * _UNITS[unit]
            for amount, unit in zip(clock.groups(), "dhms", strict=True)
        )
    raise ValueError('write a time with its unit, as 90m, 12h or 2d, or in quotes, as "12:00:00"')


def _duration(value: Any) -> str:
    # YAML reads 12:00:00 as 43200, which cannot be told from that many minutes.
    if not seconds(text := value if isinstance(value, str) else ""):
        raise ValueError("a time must be above zero")
    return text


def _size(value: Any) -> str:
    if not (size := re.fullmatch(r"([1-9]\d{0,8}) ?([MGT])(?:i?B)?", str(value), re.IGNORECASE)):
        raise ValueError("write a whole amount with its unit, as 500M or 64G")
    return size[1] + size[2].upper()


def _bytes(size: str | None) -> int | None:
    # A unit's place in the string is its power of 1024.
    return int(size[:-1]) * 1024 ** "..MGT".index(size[-1]) if size else None


def _line(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("expected text. Put it in quotes")
    if not value or not value.isprintable() or "\\" in value:
        raise ValueError("expected one line of text, with no backslash")
    return value


def _not_a_truth(value: Any) -> Any:
    if isinstance(value, bool):  # It would pass for 1 or 0.
        raise ValueError("expected a whole number")
    return value


Whole = Annotated[int, Field(ge=0), BeforeValidator(_not_a_truth)]
Duration = Annotated[str, BeforeValidator(_duration)]
Line = Annotated[str, BeforeValidator(_line)]
Count = Annotated[int, Field(ge=1, le=1000), BeforeValidator(_not_a_truth)]


class Resources(Settings):
    """What a job asks for."""

    partition: Line | None = None
    """The partition, as sbatch takes it."""
    account: Line | None = None
    """The account, as sbatch takes it."""
    qos: Line | None = None
    """The quality of service, as sbatch takes it."""
    time: Duration = "12h"
    """The time limit of one job, as `90m`, `12h`, `2d`, or `"12:00:00"` in quotes."""
    cpus: Count = 8
    """The number of CPUs for each GPU, or for a whole job that has no GPU."""
    memory: Annotated[str, BeforeValidator(_size)] | None = None
    """The memory per GPU, or for a whole job with no GPU, such as `64G`."""
    gpus: Whole | None = None
    """The number of GPUs on each node, in place of what the stage needs. It goes only under
    `stages`."""
    gpu_type: Annotated[Line, Field(pattern=r"^[\w.-]+$")] | None = None
    """The type of GPU, such as `h100` in `--gres=gpu:h100:8`."""
    gpu_memory: Annotated[str, BeforeValidator(_size)] | None = None
    """The memory of one GPU, such as `80G`. Without it, no model is checked for fit."""
    shards: Count | None = None
    """The number of tasks in a stage's job array. Each loads the models, so by default there is one
    for every 200 million tokens that the stage may write, up to 8."""
    at_once: Count | None = None
    """The maximum number of an array's tasks that run at the same time."""
    options: dict[str, Any] = {}
    """Other sbatch options by their long names, as `{constraint: h100, exclusive: true}`."""

    @property
    def gpu_bytes(self) -> int | None:
        return _bytes(self.gpu_memory)

    @property
    def memory_bytes(self) -> int | None:
        return _bytes(self.memory)

    @field_validator("options")
    @classmethod
    def _plain_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        for name, value in options.items():
            if not re.fullmatch(r"[a-z][a-z-]+", name):
                raise ValueError(f"{name!r}: give sbatch's long name, with no dashes before it")
            if name in _RESERVED or name in _SET_BY_THE_LAB.split():
                fix = f"Use {_RESERVED[name]}" if name in _RESERVED else "Remove it"
                raise ValueError(f"sotlab sets {name} itself. {fix}")
            if not isinstance(value, int | None):
                _line(value)
        return options


class Servers(Settings):
    """How a job starts the servers that its models call, and how long it waits for them."""

    start: bool = True
    """Whether a job starts a server for a model whose URL is a loopback address."""
    command: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """A command that takes the arguments of `sotlab serve`, such as one in a container."""
    patience: Duration = "30m"
    """How long the servers may take to start."""


class Cluster(Resources):
    """A cluster file: what a node has, and what each kind of job asks for."""

    gpus_per_node: Whole
    """The number of GPUs on a node. With 0, no job asks for a GPU."""
    cpu_jobs: Resources = Resources()
    """What jobs that need no GPU ask for instead."""
    stages: dict[str, Resources] = {}
    """What some stages ask for instead, by name or pattern, as in `{train: {time: 2d}, "judge-*":
    {shards: 2}}`. The last job is `report`, and a merge without GPUs has a name like
    `train.merge`."""
    setup: str = Field("", pattern=r"^[^\x00\r]*$")
    """Shell lines that each job runs first, such as `module load cuda`. They are copied into the
    scripts, so keep keys out of them."""
    python: Line | None = None
    """The jobs' Python interpreter, by default the one that submits."""
    offline: bool = False
    """Set `HF_HUB_OFFLINE=1` and `WANDB_MODE=offline` in the jobs."""
    check_software: bool = True
    """Refuse jobs whose Python could not use their GPUs."""
    grace: Duration = "5m"
    """How long before its time limit a job is told to save. A training step and its checkpoint must
    end within 80% of it."""
    requeues: Whole = 20
    """A job stops requeuing itself after this many restarts."""
    servers: Servers = Servers()
    """How a job starts the servers that its models call."""

    def resources(self, stage: str, on_gpus: bool) -> Resources:
        """What a stage's job asks for: the top level, then `cpu_jobs`, then each match in
        `stages`."""
        tree = self.model_dump(include=set(Resources.model_fields))
        layers = [
            section for pattern, section in self.stages.items() if fnmatchcase(stage, pattern)
        ]
        for layer in layers if on_gpus else [self.cpu_jobs, *layers]:
            tree = merge(tree, layer.model_dump(exclude_unset=True))
        return Resources.model_validate(tree)

    @field_validator("setup")
    @classmethod
    def _is_bash(cls, setup: str) -> str:
        if setup.strip():
            parsed = subprocess.run(
                ["bash", "-n"], input=setup, capture_output=True, text=True, check=False
            )
            if problem := parsed.stderr.partition("\n")[0].removeprefix("bash: "):
                raise ValueError(f"bash cannot read it: {problem}")
        return setup

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.gpus is not None or self.cpu_jobs.gpus is not None:
            raise ValueError("gpus goes under `stages`. For the size of a node, set gpus_per_node")
        if seconds(self.grace) > 65_535:
            raise ValueError("grace: Slurm takes at most 18h")
        sections: list[Resources] = [self, self.cpu_jobs, *self.stages.values()]
        for section in sections:
            # Slurm may warn a minute early, and a job that is warned as it starts does nothing.
            is_set = section is self or "time" in section.model_fields_set
            if is_set and seconds(section.time) < seconds(self.grace) + 60:
                raise ValueError(
                    f"time ({section.time}) must exceed grace ({self.grace}) by a minute"
                )
            if (section.gpus or 0) > self.gpus_per_node:
                raise ValueError(f"stages: {section.gpus} GPUs are more than gpus_per_node")
        return self


def load_cluster(name: str) -> Cluster:
    """Read a cluster file, by its path or its name in configs/clusters, here or among sotlab's."""
    path = Path(name)
    if re.fullmatch(r"[\w-]+", name) and not path.is_file():
        folders = (bundled("configs") / "clusters", Path("configs/clusters"))
        known = {file.stem: file for folder in folders for file in folder.glob("*.yaml")}
        if name not in known:
            raise UserError(f"--cluster: {name!r} is no file or known name. {suggest(name, known)}")
        path = known[name]
    return validate(Cluster, read_config(path), str(path))
