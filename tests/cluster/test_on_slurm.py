"""Real Slurm, from slurm/local.sh: two nodes on this machine, each with two GPUs in name only."""

import json
import os
import re
import shutil
import subprocess
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pytest

from sotlab.cluster.health import slurm_checks
from sotlab.runs.bundled import bundled
from sotlab.runs.folder import Run
from sotlab.training.beside import Server, running
from sotlab.training.policy import Policy

pytestmark = pytest.mark.system
SCRIPT = """
def talk(call):
    opening = "" if call.prefill else "We add. No, that is wrong. We add again."
    return f"{opening} The answer is ({call.rng.choice('ABCD')})."
"""


@pytest.fixture(scope="module", autouse=True)
def cluster():
    script = bundled("slurm") / "local.sh"
    with TemporaryDirectory(prefix="slurm-") as folder, pytest.MonkeyPatch.context() as patch:
        started = subprocess.run(["bash", script, "start", folder, "2", "2"], capture_output=True)
        if started.returncode:
            pytest.fail(f"These tests need Slurm. {started.stderr.decode()}", pytrace=False)
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        patch.setenv("OMP_NUM_THREADS", "1")
        try:
            yield
        finally:
            subprocess.run(["bash", script, "stop", folder], check=True)


@pytest.fixture(autouse=True)
def empty_queue():
    yield
    ask("scancel", "--partition=main")


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def part(lab, stage, index, out="run"):
    return lab.status(out)["stages"][stage]["parts"][index]


def wait_for_the_end(lab):
    lab.until(lambda: not ask("squeue", "--noheader"), "the queue emptied")
    assert lab.living_servers() == []


def hurry(lab, job):
    """Slurm holds a requeued job back for two minutes, and fails one restarted within a second."""
    lab.until(lambda: ask("squeue", "-h", "-j", job, "-o", "%T") == "PENDING", "it was requeued")
    ask("scontrol", "update", f"JobId={job}", "StartTime=now+3")


def test_the_doctor_finds_it():
    assert [(name, ok) for name, ok, _ in slurm_checks()] == [
        (f"Slurm {what}", True) for what in ("commands", "controller", "partitions")
    ]


def test_a_run_with_a_task_requeued_midway_has_each_item_once_and_a_local_run_s_findings(lab):
    speakers = {"one": lab.speaker("first"), "two": lab.speaker("second")}
    pairs = {"both": {"arm": "one", "control": "two"}}
    study = {"study": "traces", "speakers": speakers, "pairs": pairs}
    (lab.folder / "e.yaml").write_text(json.dumps(study | {"problems": {"sums": {"count": 24}}}))
    odd = "a 'b' \"c\" $(touch ran) #%j"
    lab.cluster(stages={"generate-two": {"shards": 1}}, options={"comment": odd})
    (lab.notes / "stall-1").write_text("3")
    lab.submit(out=odd)
    task = part(lab, "generate-one", 1, odd)["job"]
    assert ask("squeue", "-h", "-j", task, "-o", "%k") == odd
    lab.until(lambda: len(lab.journalled(odd)) == 8 + 3 + 8, "shard 1 was midway")
    assert "queued already" in lab.submit(out=odd)
    keys = {own["key"] for own in lab.servers()}
    lines = [" ".join(own.info["cmdline"] or ()) for own in psutil.process_iter(["cmdline"])]
    assert not any(key in "".join(lines) + ask("scontrol", "show", "job") for key in keys)
    ask("scontrol", "requeue", task)
    hurry(lab, task)
    (lab.notes / "stall-1").unlink()
    wait_for_the_end(lab)

    assert lab.status(odd)["state"] == "done"
    assert len(set(lab.journalled(odd))) == len(lab.journalled(odd)) == 48
    log = (lab.folder / part(lab, "generate-one", 1, odd)["log"]).read_text()
    assert sorted(re.findall(r"(\d+) calls (\w+)", log)) == [("3", "replayed"), ("5", "made")]
    files = [own for own in (lab.folder / odd).rglob("*") if own.is_file()]
    assert not any(key.encode() in own.read_bytes() for own in files for key in keys)
    assert not (lab.folder / "ran").exists()

    servers = [Server(name, [*lab.serve, name]) for name in ("first", "second")]
    with running(servers, os.environ, 300) as urls:
        at = [f"speakers.{n}.model.engine.url={u}" for n, u in zip(speakers, urls, strict=True)]
        assert lab.cli("run", "e.yaml", *at, "--out", "local")[0] == 0
    queued, local = Run(lab.folder / odd), Run(lab.folder / "local")
    traces = queued.table("traces")
    assert len(traces) == len(traces.drop_duplicates(["arm", "problem"])) == 48
    assert traces.equals(local.table("traces"))
    findings = json.loads(queued.summary_path.read_text())["findings"]
    assert findings == json.loads(local.summary_path.read_text())["findings"]
    assert len({own["estimate"] for own in findings}) > 3


def test_the_time_limit_requeues_one_task_and_a_failed_one_is_submitted_again(lab):
    lab.cluster(grace="4m", time="1h")
    # Slurm gives the last task the whole array's id.
    (lab.notes / "stall-2").write_text("2")
    (lab.notes / "die-1").touch()
    lab.submit()
    task, first = part(lab, "play", 2)["job"], part(lab, "play", 0)["job"]
    lab.until((lab.notes / "stalled").exists, "shard 2 was midway")
    ask("scontrol", "update", f"JobId={task}", "TimeLimit=4")  # The warning is now due.
    lab.until(lambda: part(lab, "play", 2)["state"] == "queued", "shard 2 was requeued")
    lab.until(lambda: part(lab, "play", 1)["state"] == "failed", "shard 1 failed")
    lab.until(lambda: part(lab, "play", 0)["state"] == "done", "shard 0 was done")
    log = (lab.folder / part(lab, "play", 2)["log"]).read_text()
    assert re.search(r"told to stop.*stopped by SIGTERM.*requeueing", log, re.S)
    assert "Restarts=0" in ask("scontrol", "show", "job", first)

    for name in ("stall-2", "die-1"):
        (lab.notes / name).unlink()
    assert re.search(r"play\.shards +1 of 3", lab.submit())
    lab.until(lambda: part(lab, "play", 1)["state"] == "done", "shard 1 was done")
    assert part(lab, "play", 3)["slurm"] == "Dependency"  # The merge still waits for shard 2.
    ask("scontrol", "update", f"JobId={task}", "TimeLimit=60")
    hurry(lab, task)
    wait_for_the_end(lab)
    assert lab.status()["state"] == "done"
    assert len(set(lab.journalled())) == len(lab.journalled())
    assert "Nothing is missing" in lab.submit()


def test_the_jobs_after_a_failed_one_leave_the_queue(lab):
    lab.cluster(setup="module load nothing-of-the-kind-is-here", partition="none")
    code, _, errors = lab.cli("submit", "e.yaml", "--cluster", "c.yaml", "--out", "run")
    assert (code, "invalid partition" in errors) == (2, True)
    lab.cluster(setup="echo 'no such module'; false")
    lab.submit()
    wait_for_the_end(lab)
    assert lab.states() == {"play": "failed", "score": "cancelled", "report": "cancelled"}
    assert part(lab, "play", 0)["error"] == "Its log ends: no such module"


def test_servers_spread_over_two_nodes_and_end_when_the_job_is_preempted_or_cancelled(lab):
    speakers = {"a": lab.speaker("first", 1, tensor_parallel=2), "b": lab.speaker("second", 2)}
    lab.experiment(speakers=speakers)
    lab.cluster(shards=1)
    (lab.notes / "stall-none").write_text("2")
    lab.submit()
    lab.until(lambda: len(lab.journalled()) == 4, "both servers had answered")
    placed = {own["model"]: (own["node"], own["gpus"]) for own in lab.servers()}
    assert placed == {"first": ("node1", "0,1"), "second": ("node2", "0")}
    (key,) = {own["key"] for own in lab.servers()}
    assert key
    assert not any(key in " ".join(own.info["cmdline"]) for own in lab.living_servers())

    job = part(lab, "play", 0)["job"]
    ask("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true")
    lab.until(lambda: lab.states()["play"] == "queued", "it gave way and was requeued")
    lab.until(lambda: not lab.living_servers(), "its servers ended")
    hurry(lab, job)
    lab.until(lambda: len(lab.journalled()) == 8, "it had gone on")
    ask("scancel", job)
    wait_for_the_end(lab)
    assert lab.states()["play"] == "stopped"


def test_a_job_trains_beside_a_partner_s_server_and_resumes_with_a_new_one(lab, tiny):
    lab.training(tiny(), evaluation={"every": 1})
    # A held-out test makes 2 calls and a step 4, so it stalls within the second step.
    (lab.notes / "stall-none").write_text("10")
    lab.submit()
    lab.until(lambda: (lab.notes / "stalled").exists() or not ask("squeue", "-h"), "it stalled")
    job = part(lab, "train", 0)["job"]
    ask("scontrol", "requeue", job)  # As in a preemption, the server is ended with the trainer.
    hurry(lab, job)
    (lab.notes / "stall-none").unlink()
    wait_for_the_end(lab)

    assert lab.status()["state"] == "done"
    servers = lab.servers()
    assert [(server["model"], server["gpus"]) for server in servers] == [("first", "1")] * 2
    policy = Policy(next(lab.folder.glob("checkpoints/rl-*")))
    assert [step["failed"] for step in policy.metrics()] == [0, 0]
    assert policy.metrics()[1]["grad_norm"] > 0
    for episode in policy.rollouts(1) + policy.rollouts(2):
        said, heard = episode["calls"]
        assert (heard["speaker"], heard["prompt"][0]["content"]) == ("critic", said["text"])
        assert episode["row"] == {"reward": len(heard["text"]), "gpus": "0"}
    log = (lab.folder / part(lab, "train", 0)["log"]).read_text()
    assert "resuming after step 1" in log
    files = [file for name in ("run", "checkpoints") for file in (lab.folder / name).rglob("*")]
    stored = b"".join(file.read_bytes() for file in files if file.is_file())
    assert not any(server["key"].encode() in stored for server in servers)


def test_run_sbatch_runs_an_experiment_as_one_job(lab):
    (lab.folder / ".venv/bin").mkdir(parents=True)
    (lab.folder / ".venv/bin/sotlab").write_text('#!/bin/sh\necho "$@" > ran')
    (lab.folder / ".venv/bin/sotlab").chmod(0o755)
    ask("sbatch", "--cpus-per-task=1", bundled("slurm") / "run.sbatch", "e.yaml", "seed=1")
    wait_for_the_end(lab)
    assert (lab.folder / "ran").read_text() == "run e.yaml seed=1\n"


@pytest.mark.parametrize("example", ["pushback", "resampling"])
def test_an_example_and_its_sweep_give_a_local_run_s_findings(lab, example):
    shutil.copy(bundled("experiments") / "examples" / f"{example}.py", lab.folder)
    (lab.folder / "fake.py").write_text(SCRIPT)
    np.save(lab.folder / "v.npy", np.ones(8))
    tree = {"study": f"{example}.py", "model": "fake.py:talk", "problems": {"sums": {"count": 6}}}
    if example == "pushback":
        tree |= {"feature": {"vector": "v.npy", "layer": 1}, "sweep": {"feature.dose": [1, 2]}}
    (lab.folder / "e.yaml").write_text(json.dumps(tree))
    lab.cluster(shards=2)
    lab.submit()
    wait_for_the_end(lab)
    assert lab.status()["state"] == "done"
    assert len(set(lab.journalled())) == len(lab.journalled())
    assert lab.cli("run", "e.yaml", "--out", "local")[0] == 0
    queued, local = (
        json.loads((lab.folder / out / "summary.json").read_text()) for out in ("run", "local")
    )
    assert queued == local
    assert queued["findings"]
