"""Inside a job: a stage's servers, started at its first new call and stopped when it ends."""

import json
import logging
import os
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from sotlab.cluster import slurm
from sotlab.cluster.config import Cluster, seconds
from sotlab.cluster.machines import Machines, Placed, machines_for
from sotlab.errors import UserError
from sotlab.runs.stages import Stage
from sotlab.training.beside import LOOPBACK, Server, running, visible_gpus

log = logging.getLogger(__name__)

KEY_VARIABLE = "SOTLAB_SERVER_KEY"


@contextmanager
def serving(stage: Stage, cluster: Cluster) -> Iterator[None]:
    """Start a stage's servers when any of their models first loads. A mere replay starts none."""
    machines, environment = machines_for(stage, cluster), dict(os.environ)
    if machines.stage_gpus and machines.servers:
        os.environ["CUDA_VISIBLE_DEVICES"] = visible_gpus(range(machines.stage_gpus))
    failures: list[Exception] = []
    started = False
    with ExitStack() as beside:

        def start(then: Callable[[], None]) -> None:
            nonlocal started
            if not started:
                started = True
                try:
                    _start(machines, cluster, environment, beside)
                except Exception as error:
                    failures.append(error)
            if failures:  # For every model, or the next would call the address in the config.
                raise failures[0]
            then()

        for placed in machines.servers:
            for model in placed.models:
                model.before_loading = partial(start, model.before_loading)
        yield


def _start(
    machines: Machines, cluster: Cluster, environment: dict[str, str], beside: ExitStack
) -> None:
    """Start every server, and point its models at it."""
    # Made here and passed on by the environment alone, so no file or command line ever holds it.
    os.environ[KEY_VARIABLE] = environment[KEY_VARIABLE] = secrets.token_urlsafe(32)
    nodes = _other_nodes(machines.nodes - 1)
    servers = [_server(placed, cluster, nodes) for placed in machines.servers]
    log.info("Starting servers for %s", ", ".join(server.name for server in servers))
    for name in ("no_proxy", "NO_PROXY"):  # A site's proxy could not reach them, and gets no key.
        usual = os.environ.get(name) or os.environ.get(name.swapcase())
        os.environ[name] = ",".join(filter(None, (usual, *(server.host for server in servers))))
    urls = beside.enter_context(running(servers, environment, seconds(cluster.servers.patience)))
    for placed, url in zip(machines.servers, urls, strict=True):
        log.info("%s is served at %s", placed.models[0].name, url)
        for model in placed.models:
            address = {"url": f"{url}/v1", "api_key_env": KEY_VARIABLE}
            engine = model.config.engine.model_copy(update=address)
            model.config = model.config.model_copy(update={"engine": engine})


def _server(placed: Placed, cluster: Cluster, others: list[tuple[str, str]]) -> Server:
    """The command that serves a model, on this node or through srun on one of the `others`."""
    model = placed.models[0]
    # Template arguments go with each request, so models that differ in them can share a server.
    settings = model.config.model_dump(
        mode="json", exclude={"name", "template_args"}, exclude_defaults=True
    )
    # A hub model is pinned to the commit that this process resolved.
    if not (commit := model.files.fingerprint).startswith("sha256:"):
        settings["revision"] = commit
    layers = sorted({layer for caller in placed.models for layer in caller.steered_layers})
    engine = {"kind": "auto", "url": None, "api_key_env": KEY_VARIABLE, "steer_layers": layers}
    settings["engine"] = settings.get("engine", {}) | engine
    command = [
        *(cluster.servers.command or (sys.executable, "-m", "sotlab", "serve")),
        model.name,
        *(f"{key}={json.dumps(value)}" for key, value in settings.items()),
    ]
    if placed.node == 0:
        return Server(model.name, command, placed.gpus, LOOPBACK)
    node, address = others[placed.node - 1]
    srun = ("srun", "--overlap", "--nodes=1", "--ntasks=1", "--export=ALL", f"--nodelist={node}")
    return Server(model.name, command, placed.gpus, address, srun)


def _other_nodes(count: int) -> list[tuple[str, str]]:
    """The job's nodes beside this one, each with its address."""
    listed, here = os.environ.get("SLURM_JOB_NODELIST"), os.environ.get("SLURMD_NODENAME")
    nodes = slurm.node_addresses(listed) if count and listed else {}
    others = [pair for pair in nodes.items() if pair[0] != here]
    if len(others) < count:
        raise UserError(
            f"These servers need a Slurm job of {count + 1} nodes. Use `sotlab submit`."
        )
    return others
