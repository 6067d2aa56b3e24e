"""Servers beside a stage, with a scripted one in place of vLLM."""

import os
import subprocess
import sys

import pytest

from sotlab.cli.models import model_config
from sotlab.cluster.servers import KEY_VARIABLE
from sotlab.errors import EngineError
from sotlab.training.beside import Server, running

PLAY = ("run", "e.yaml", "--out", "run", "--stage", "play", "--servers", "c.yaml")


@pytest.fixture
def pair(lab):
    speakers = {
        "a": lab.speaker("first", 1, tensor_parallel=2, max_context=99, steer_layers=[3]),
        "b": lab.speaker("second", 2),
    }
    lab.experiment(speakers=speakers, mazes={"count": 1, "side": 3})
    lab.cluster(gpus_per_node=4)
    return lab


def test_each_gets_its_own_gpus_and_a_key_that_is_stored_nowhere(pair):
    os.environ["CUDA_VISIBLE_DEVICES"] = "4,5,6,7"
    os.environ["http_proxy"] = "http://127.0.0.1:1"  # Nothing would get through it.
    code, printed, errors = pair.cli(*PLAY)
    assert code == 0, errors
    first, second = sorted(pair.servers(), key=lambda own: own["model"])
    assert [(own["gpus"], own["host"]) for own in (first, second)] == [
        ("4,5", "127.0.0.1"),
        ("6", "127.0.0.1"),
    ]
    engine = model_config("first", first["settings"]).engine
    assert (engine.tensor_parallel, engine.max_context, engine.steer_layers) == (2, 99, (3,))
    assert (engine.url, engine.api_key_env) == (None, KEY_VARIABLE)
    assert len(key := first["key"]) >= 32
    stored = b"".join(own.read_bytes() for own in (pair.folder / "run").rglob("*") if own.is_file())
    assert key not in f"{printed}{errors}{first['settings']}{stored}"
    assert pair.journalled()
    assert pair.living_servers() == []


def test_servers_that_need_two_nodes_are_refused_outside_such_a_job(pair):
    pair.cluster(gpus_per_node=2)
    code, _, errors = pair.cli(*PLAY)
    assert (code, "a Slurm job of 2 nodes" in errors, pair.servers()) == (2, True, [])


def test_a_server_ends_with_a_client_that_is_killed(lab):
    client = (
        "import os, sys, time\nfrom sotlab.training.beside import Server, running\n"
        "with running([Server('own', sys.argv[1:])], os.environ, 300):\n"
        "    print('ready', flush=True)\n    time.sleep(300)"
    )
    command = [sys.executable, "-c", client, *lab.serve, "first"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        assert len(lab.living_servers()) == 3  # The client, the keeper and the server.
        process.kill()
    lab.until(lambda: not lab.living_servers(), "the server ended")


def test_a_server_that_never_answers_is_given_up_and_ended_with_its_workers(lab):
    worker = f"(exec -a {lab.notes} sleep 300) & wait"
    silent = running([Server("silent", ["bash", "-c", worker, "bash"])], os.environ, 1)
    with pytest.raises(EngineError, match="silent did not become ready"), silent:
        pass
    lab.until(lambda: not lab.living_servers(), "its worker ended")
