"""Servers that live only as long as their client, even one that is killed.

Each runs under a keeper, which is this module as a program. The keeper ends the server when its
own input closes, and that holds across `srun` too.
"""

import http.client
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from sotlab.errors import EngineError

LOOPBACK = "127.0.0.1"
_POLL_SECONDS = 0.2
_ENDING_SECONDS = 10.0


@dataclass(frozen=True)
class Server:
    """A server to start."""

    name: str
    command: Sequence[str]
    """It is given `--host` and `--port`, and must answer at /health once it is ready."""
    gpus: Sequence[int] = ()
    """Places among the GPUs that its keeper can see."""
    host: str = LOOPBACK
    launcher: Sequence[str] = ()
    """A command that runs its arguments on the server's machine."""


@contextmanager
def running(
    servers: Sequence[Server], environment: Mapping[str, str], patience: float
) -> Iterator[list[str]]:
    """Start them side by side, and yield their URLs once all are ready."""
    keepers: list[subprocess.Popen[bytes]] = []
    deadline = time.monotonic() + patience
    try:
        for server in servers:
            order = json.dumps([server.host, list(server.gpus), *server.command])
            command = [*server.launcher, sys.executable, "-m", __name__, order]
            pipe = subprocess.PIPE
            keepers.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment))
        yield [_ready(*pair, deadline) for pair in zip(servers, keepers, strict=True)]
    finally:
        for keeper in keepers:
            assert keeper.stdin
            assert keeper.stdout
            keeper.stdin.close()  # That tells it to end its server.
            keeper.stdout.close()
        for keeper in keepers:
            try:
                keeper.wait(_ENDING_SECONDS + 5)
            except subprocess.TimeoutExpired:
                keeper.terminate()


def free_port(host: str = LOOPBACK) -> int:
    """A port that nothing listens on at the moment."""
    with socket.create_server((host, 0)) as probe:
        return probe.getsockname()[1]


def visible_gpus(places: Sequence[int]) -> str:
    """The value of CUDA_VISIBLE_DEVICES that keeps these places of its present one."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return ",".join(map(str, places))
    names = visible.split(",") if visible else []
    if max(places, default=-1) >= len(names):
        raise EngineError(f"{max(places) + 1} GPUs are needed here, and {len(names)} are visible.")
    return ",".join(names[place] for place in places)


def _ready(server: Server, keeper: "subprocess.Popen[bytes]", deadline: float) -> str:
    """The server's URL, once it answers there."""
    assert keeper.stdout
    url = ""
    while keeper.poll() is None:
        if not url and select.select([keeper.stdout], [], [], 0)[0]:
            url = keeper.stdout.readline().decode().strip()
        if url and _is_healthy(url):
            return url
        if time.monotonic() > deadline:
            raise EngineError(f"The server of {server.name} did not become ready in time.")
        time.sleep(_POLL_SECONDS)
    raise EngineError(f"The server of {server.name} ended as it started. Its output is above.")


def _is_healthy(url: str) -> bool:
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=5)
    with closing(connection), suppress(OSError, http.client.HTTPException):
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def _keep(host: str, gpus: list[int], *command: str) -> None:
    """The keeper: run the server until it ends, a signal comes, or this process's input closes."""
    stops: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: stops.append(received))
    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = visible_gpus(gpus)
    port = free_port(host)
    print(f"http://{host}:{port}", flush=True)
    server = subprocess.Popen(
        [*command, "--host", host, "--port", str(port)],
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        process_group=0,
    )
    while server.poll() is None and not stops:
        if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            break
    server.terminate()
    with suppress(subprocess.TimeoutExpired):
        server.wait(_ENDING_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(server.pid, signal.SIGKILL)  # Its workers too, which hold the GPUs.
    server.wait()


if __name__ == "__main__":
    try:
        _keep(*json.loads(sys.argv[1]))
    except (EngineError, OSError) as error:
        sys.exit(f"sotlab: {error}")
