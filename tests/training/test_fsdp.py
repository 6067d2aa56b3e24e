"""SFT and RL under FSDP 2, started by the real launch command, with two processes on the CPU."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
from support.training import brief, job, weights

from sotlab.training.jobs import SftJob
from sotlab.training.launch import command_for
from sotlab.training.policy import Policy

pytestmark = pytest.mark.learning

SHARDED = {"processes": 2, "fsdp": True, "rollouts": "transformers"}


def run_sharded(work, tmp_path):
    (tmp_path / "job.json").write_text(work.model_dump_json())
    # A user's own accelerate config, which must play no part.
    (tmp_path / "accelerate").mkdir(exist_ok=True)
    (tmp_path / "accelerate" / "default_config.yaml").write_text("not: a config")
    environment = {"PYTHONPATH": str(Path(__file__).parent), "HF_HOME": str(tmp_path)}
    command = [*command_for(work.hardware), "fsdp_worker", tmp_path / "job.json"]
    subprocess.run(command, env=os.environ | environment, check=True, timeout=600)


def test_priming_and_rl_run_sharded_and_go_on_as_an_unbroken_run_does(tiny, tmp_path):
    (primed := tmp_path / "primed").mkdir()
    examples = [(f"Say {n}.", "Here we are.") for n in range(8)]
    sizes = {"epochs": 1, "batch": 4, "learning_rate": 1e-4}
    priming = {
        "name": "sft",
        "model": brief(tiny),
        "folder": primed,
        "sft": sizes,
        "train": examples,
    }
    run_sharded(SftJob(**priming, hardware=SHARDED), tmp_path)
    assert len(json.loads((primed / "priming.json").read_text())["losses"]) == 2
    assert weights(primed).keys() == weights(brief(tiny)).keys()

    short, longer, whole = (Policy(tmp_path / name) for name in ("short", "longer", "whole"))
    for policy, steps in ((short, 2), (longer, 4), (whole, 4)):
        work = job(str(primed), policy.path, rl={"steps": steps}, hardware=SHARDED)
        if policy is longer:
            longer.go_on_from(short, every=2)
        run_sharded(work, tmp_path)
    assert (whole.state(4) / "pytorch_model_fsdp.bin").exists()
    assert max(step["grad_norm"] for step in whole.metrics()) > 0
    assert [len(whole.rollouts(step)) for step in (1, 4)] == [8, 8]
    ours, theirs = weights(longer.checkpoint(4)), weights(whole.checkpoint(4))
    torch.testing.assert_close(ours, theirs)
