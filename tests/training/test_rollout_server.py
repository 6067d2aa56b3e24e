"""Weights reach a rollout server by NCCL, so no test without GPUs can train with one."""

import json
import sys
from pathlib import Path

import psutil
import pytest
from support.training import job

from sotlab.errors import EngineError
from sotlab.training import rl, rollout_server

STAND_IN = """
import http.server, json, os, sys
json.dump({"pid": os.getpid(), **os.environ}, open(sys.argv[1], "w"))
os.chdir(os.path.dirname(sys.argv[1]))
open("health", "w")
address = (sys.argv[3], int(sys.argv[5]))
http.server.HTTPServer(address, http.server.SimpleHTTPRequestHandler).serve_forever()
"""
SERVED = {"rollouts": "server", "server_gpus": 1, "eager": True}


def test_it_runs_on_the_gpus_after_the_trainer_s_and_ends_with_training(
    tiny, tmp_path, monkeypatch
):
    notes, given = tmp_path / "notes.json", []

    def train(_job, args, *_):
        given.append((args.vllm_mode, args.vllm_server_base_url.rpartition(":")[0]))
        raise EngineError("scripted")

    monkeypatch.setattr(rl, "_train", train)
    monkeypatch.setattr(
        rollout_server, "command", lambda *_: [sys.executable, "-c", STAND_IN, str(notes)]
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    monkeypatch.setenv("TORCHELASTIC_USE_AGENT_STORE", "True")
    with pytest.raises(EngineError, match="scripted"):
        rl.reinforce(job(tiny(), tmp_path / "rl", hardware=SERVED | {"server_gpus": 2}))
    assert given == [("server", "http://127.0.0.1")]
    seen = json.loads(notes.read_text())
    assert (seen["CUDA_VISIBLE_DEVICES"], seen["VLLM_SERVER_DEV_MODE"]) == ("5,6", "1")
    assert "TORCHELASTIC_USE_AGENT_STORE" not in seen
    assert not psutil.pid_exists(seen["pid"])


@pytest.mark.vllm
def test_vllm_takes_its_command_line(tiny, tmp_path):
    from vllm.entrypoints.launchers.cli_args import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    served = job(tiny(), tmp_path, hardware=SERVED)
    command = rollout_server.command(served, served.files(), "tokens", 64)
    given = make_arg_parser(FlexibleArgumentParser()).parse_args(command[4:])
    assert (Path(given.model_tag), given.max_model_len) == (Path(tiny()), 64)
    assert (given.weight_transfer_config.backend, given.generation_config) == ("nccl", "vllm")
