"""The nodes and GPUs that a stage needs, and where among them its servers go."""

import ipaddress
import math
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from urllib.parse import urlsplit

from sotlab.cluster.config import Cluster
from sotlab.engines.config import ModelConfig
from sotlab.engines.model import Model
from sotlab.errors import UserError
from sotlab.runs.stages import PerItem, PerJob, Stage, StageModel
from sotlab.training.config import Hardware

_ON_EACH_NODE = ("srun", "--overlap", "--ntasks-per-node=1", "--export=ALL", "--kill-on-bad-exit=1")


@dataclass(frozen=True)
class Placed:
    """One server, with the models that call it."""

    models: tuple[Model, ...]
    node: int
    gpus: range


@dataclass(frozen=True)
class Machines:
    """The nodes and GPUs of one job, and the servers on them."""

    nodes: int = 1
    gpus: int = 0
    """The GPUs on each node."""
    stage_gpus: int = 0
    """How many of the first node's are for models that run in the stage's own process."""
    servers: tuple[Placed, ...] = ()


def machines_for(stage: Stage, cluster: Cluster) -> Machines:
    """What a stage needs: its training's hardware, or else room for its models and their
    servers."""
    if stage.hardware:
        return _for_training(stage, cluster)
    stage_gpus = min(1, cluster.gpus_per_node) if isinstance(stage.work, PerJob) else 0
    for model in stage.models:
        if stage.reads_weights:  # On transformers, which takes one GPU.
            stage_gpus = min(1, cluster.gpus_per_node)
        elif not is_called_by_url(model, stage):
            stage_gpus = max(stage_gpus, _gpus(model, cluster))
    called = [model for model in stage.models if is_called_by_url(model, stage)]
    return _with_servers(stage_gpus, called, cluster)


def _for_training(stage: Stage, cluster: Cluster) -> Machines:
    """The trainer's machines, with further GPUs for the partners whose servers the job starts."""
    hardware = fitted(stage.hardware, cluster)
    gpus = hardware.gpus_per_machine if cluster.gpus_per_node else 0
    machines = _with_servers(gpus, stage.partners, cluster)
    if not machines.servers:
        return Machines(hardware.machines, gpus)
    if hardware.machines > 1:
        raise UserError(
            f"The stage {stage.name} trains on {hardware.machines} nodes, and a job starts a "
            "partner's server only beside a trainer on one. Give the address of a server that you "
            "run, or remove the partner's URL to load it in each training process."
        )
    return machines


def _with_servers(stage_gpus: int, models: Iterable[StageModel], cluster: Cluster) -> Machines:
    """Room for the stage's own GPUs, and for each server of those models that a job starts."""
    served: dict[tuple[str | None, str], list[Model]] = {}
    for model in models:
        if isinstance(model, Model) and is_started(model.config, cluster):
            # Two revisions of one model may name the same address, which a job replaces anyway.
            loaded = model.config.model_dump_json(exclude={"engine", "template_args"})
            served.setdefault((model.config.url, loaded), []).append(model)
    # First fit, largest first. `loads` holds the GPUs that are taken on each node.
    loads, servers = [stage_gpus], []
    for callers in sorted(served.values(), key=lambda group: -_gpus(group[0], cluster)):
        size = _gpus(callers[0], cluster)
        if all(load + size > cluster.gpus_per_node for load in loads):
            loads.append(0)
        node = next(
            index for index, load in enumerate(loads) if load + size <= cluster.gpus_per_node
        )
        servers.append(Placed(tuple(callers), node, range(loads[node], loads[node] + size)))
        loads[node] += size
    return Machines(len(loads), max(loads), stage_gpus, tuple(servers))


def fitted(hardware: Hardware, cluster: Cluster) -> Hardware:
    """The hardware with a rollout server of its own for a loopback URL, on as many nodes as it
    takes."""
    if hardware.url and cluster.servers.start and is_loopback(hardware.url):
        hardware = hardware.model_copy(update={"url": None, "server_gpus": 1})
    if not cluster.gpus_per_node or hardware.gpus_per_machine <= cluster.gpus_per_node:
        return hardware
    room = cluster.gpus_per_node - (hardware.server_gpus or 0)
    if room < 1 or hardware.launcher:
        raise UserError(
            f"`hardware` needs {hardware.gpus_per_machine} GPUs on each machine, and gpus_per_node "
            f"is {cluster.gpus_per_node}. Raise hardware.machines, or lower hardware.server_gpus."
        )
    nodes = min(
        count for count in range(1, hardware.processes + 1) if _divides(hardware, count, room)
    )
    automatic = "vllm" if find_spec("vllm") else "transformers"
    rollouts = automatic if hardware.rollouts == "auto" else hardware.rollouts
    changes = {"machines": nodes, "launcher": _ON_EACH_NODE, "rollouts": rollouts}
    return hardware.model_copy(update=changes)


def is_called_by_url(model: StageModel, stage: Stage) -> bool:
    """Whether a stage calls a model's server. One such as a scan loads the weights whatever the
    URL."""
    makes_calls = isinstance(stage.work, PerItem) and not stage.reads_weights
    is_called = makes_calls or model in stage.partners
    return isinstance(model, Model) and bool(model.config.url) and is_called


def loaded_models(stage: Stage) -> list[Model]:
    """The models whose weights a stage's job loads, itself or in a server that it starts."""
    models = [
        model
        for model in (*stage.models, *stage.partners)
        if isinstance(model, Model) and not model.config.script
    ]
    return [
        model
        for model in models
        if not is_called_by_url(model, stage) or is_loopback(model.config.url or "")
    ]


def is_started(config: ModelConfig, cluster: Cluster) -> bool:
    """Whether a job starts this model's server. On a compute node, a loopback one can be no
    other's."""
    if not (config.url and cluster.servers.start and is_loopback(config.url)):
        return False
    if config.name == config.url:
        raise UserError(
            f"A job starts the server at {config.url}, and must know its model. Put the hub id or "
            "folder in `name` and the URL in engine.url, or set servers.start to false."
        )
    return True


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _divides(hardware: Hardware, nodes: int, room: int) -> bool:
    """Whether the training processes spread evenly over these nodes, with `room` GPUs on each."""
    return hardware.processes % nodes == 0 and hardware.processes // nodes <= room


def _gpus(model: StageModel, cluster: Cluster) -> int:
    """The GPUs that one model takes."""
    if not cluster.gpus_per_node or not isinstance(model, Model):
        return min(1, cluster.gpus_per_node)
    if model.config.script:
        return 0
    engine = model.config.engine
    further = (engine.vllm.get(f"{kind}_parallel_size", 1) for kind in ("data", "pipeline"))
    if (gpus := engine.tensor_parallel * math.prod(further)) > cluster.gpus_per_node:
        raise UserError(
            f"{model.name} asks for {gpus} GPUs, and gpus_per_node is {cluster.gpus_per_node}. "
            "One model cannot span nodes: lower its engine.tensor_parallel."
        )
    return gpus
