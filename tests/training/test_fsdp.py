"""SFT and RL under FSDP 2, started by the real launch command, with two processes on the CPU."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
from support.models import WIDTH
from support.training import brief, job, weights

from sotlab import Steering
from sotlab.training.health import GAP
from sotlab.training.jobs import SftJob
from sotlab.training.launch import command_for, run_job
from sotlab.training.policy import Policy

pytestmark = pytest.mark.learning

SHARDED = {"processes": 2, "fsdp": True, "rollouts": "transformers"}
MOVING_REFERENCE = {"sync_ref_model": True, "ref_model_sync_steps": 2}
UNEVEN = """
async def talk(speaker, problem):
    text = problem.question
    for turn in range(1 + int(problem.id[1:])):
        reply = await speaker.reply(f"{turn} {text}", draw=turn)
    return reply.token_ids[0] % 3
"""


def run_sharded(work, tmp_path):
    (tmp_path / "job.json").write_text(work.model_dump_json())
    # A user's own accelerate config, which must play no part.
    (tmp_path / "accelerate").mkdir(exist_ok=True)
    (tmp_path / "accelerate" / "default_config.yaml").write_text("not: a config")
    paths = [str(Path(__file__).parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    environment = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "HF_HOME": str(tmp_path)}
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
        settings = {"steps": steps, "kl": 0.5, "trl": MOVING_REFERENCE}
        work = job(str(primed), policy.path, settings, SHARDED)
        if policy is longer:
            longer.go_on_from(short, every=2)
        run_sharded(work, tmp_path)
    assert (whole.state(4) / "pytorch_model_fsdp.bin").exists()
    assert max(step["grad_norm"] for step in whole.metrics()) > 0
    assert [len(whole.rollouts(step)) for step in (1, 4)] == [8, 8]
    ours, theirs = weights(longer.checkpoint(4)), weights(whole.checkpoint(4))
    torch.testing.assert_close(ours, theirs)


def test_processes_with_unequal_numbers_of_turns_make_the_update_of_one(tiny, tmp_path):
    """Each process has one problem, and so its own number of calls and of passes."""
    (tmp_path / "uneven.py").write_text(UNEVEN)
    settings = {"protocol": f"{tmp_path}/uneven.py:talk", "steps": 2, "lora": {"rank": 4}}
    steering = [Steering(0, torch.ones(WIDTH), 0.3).to_fields()]
    alone, sharded = Policy(tmp_path / "alone"), Policy(tmp_path / "sharded")
    small = {"micro_batch_tokens": 8}
    run_job(job(brief(tiny), alone.path, settings, small, steering=steering))
    run_sharded(
        job(brief(tiny), sharded.path, settings, SHARDED | small, steering=steering), tmp_path
    )
    assert len({len(episode["calls"]) for episode in sharded.rollouts(1)}) == 2
    for ours, expected in zip(sharded.metrics(), alone.metrics(), strict=True):
        assert ours[GAP] < 1e-4
        for name in ("reward", "grad_norm", "kl", "held_out_reward"):
            assert ours.get(name, 0) == pytest.approx(expected.get(name, 0), rel=1e-3, abs=1e-7)
