"""The sbatch scripts, run by bash, with note-takers in place of Python and of Slurm."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from sotlab.cluster.ledger import DONE_LINE
from sotlab.cluster.scripts import spans

ODD = "a b'c\"d $(touch ran) `touch ran`; touch ran #%j"


def program(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/usr/bin/env bash\n{body}\n")
    path.chmod(0o755)
    return str(path)


def directives(script):
    return [line[8:] for line in script.read_text().splitlines() if line.startswith("#SBATCH ")]


def test_a_job_asks_for_what_its_stage_needs(lab):
    lab.experiment(speakers={"one": {"model": {"name": "first", "engine": {"tensor_parallel": 2}}}})
    lab.cluster(
        partition="gpu",
        account="lab",
        time="90m",
        cpus=4,
        memory="30G",
        gpu_type="h100",
        at_once=2,
        options={"exclusive": True, "comment": 'say "hi"'},
        cpu_jobs={"partition": "cpu", "options": {"exclusive": False}},
    )
    lab.submit("--dry-run")
    array, score = (
        set(directives(lab.folder / "run/slurm" / name))
        for name in ("01-play.shards.sbatch", "03-score.sbatch")
    )
    both = {"--account=lab", "--time=1:30:00", "--signal=B:USR1@300", "--kill-on-invalid-dep=yes"}
    assert both | {'--comment="say \\"hi\\""', "--requeue"} <= array & score
    on_gpus = {"--gres=gpu:h100:2", "--cpus-per-task=8", "--mem=60G", "--partition=gpu"}
    assert on_gpus | {"--array=0-2%2", "--exclusive"} <= array - score
    assert {"--cpus-per-task=4", "--mem=30G", "--partition=cpu"} <= score - array
    assert not any("gres" in own for own in score)


def test_text_stays_text(lab, monkeypatch):
    here = lab.folder / f"{ODD}\ntouch ran"
    here.mkdir()
    monkeypatch.chdir(here)
    python = program(lab.folder / ODD / "python", 'printf "%s\\0" "$PWD" "$HF_HUB_OFFLINE" "$@"')
    lab.cluster(python=python, offline=True, account=ODD, check_software=False)
    out, name = lab.folder / f"run {ODD}", f"/{ODD}\ntouch ran\n#SBATCH --uid=1"
    model = f"speakers.one.model={json.dumps({'name': name, 'engine': {'url': None}})}"
    options = ["--cluster", lab.folder / "c.yaml", "--dry-run", "--out"]
    assert lab.cli("submit", lab.folder / "e.yaml", model, *options, out)[0] == 0
    script = out / "slurm/01-play.shards.sbatch"
    ran = subprocess.run(
        ["bash", script], capture_output=True, env=os.environ | {"SLURM_ARRAY_TASK_ID": "1"}
    )
    (config,) = out.glob("slurm/config-*.yaml")
    shard = ["--stage", "play", "--shard", "1/3"]
    expected = [here, "1", "-m", "sotlab", "run", config, "--out", out, *shard, f"{DONE_LINE}\n"]
    assert (ran.stdout.decode().split("\0"), ran.stderr) == (list(map(str, expected)), b"")
    assert list(lab.folder.rglob("ran")) == []
    assert not any("uid" in own for own in directives(script))
    for unfit in ("two\nlines", "back\\slash"):
        code, _, errors = lab.cli("submit", lab.folder / "e.yaml", *options, lab.folder / unfit)
        assert (code, "Give --out a path with no" in errors) == (2, True)


SAVES = "trap 'touch saved; exit 143' TERM; touch began; while :; do sleep 0.05; done"
HANGS = "trap '' TERM; touch began; while :; do sleep 0.05; done"


@pytest.mark.parametrize(
    ("work", "sent", "state", "restarts", "status", "is_requeued"),
    [
        (SAVES, signal.SIGUSR1, "RUNNING", 0, 143, True),  # The time limit.
        (SAVES, "to the steps", "RUNNING", 0, 143, True),  # Preemption, with a grace time.
        (SAVES, signal.SIGTERM, "COMPLETING", 0, 143, False),  # scancel.
        (SAVES, signal.SIGUSR1, "RUNNING", 20, 143, False),
        (HANGS, signal.SIGUSR1, "RUNNING", 0, 137, True),
        (SAVES.replace("143", "0"), signal.SIGUSR1, "RUNNING", 0, 0, False),
        ("exit 143", None, "RUNNING", 0, 143, True),
        ("exit 2", None, "RUNNING", 0, 2, False),
    ],
    ids=["limit", "preempted", "cancelled", "too often", "hung", "just done", "TERM", "failed"],
)
def test_a_job_that_is_told_to_stop_saves_and_is_requeued(
    lab, work, sent, state, restarts, status, is_requeued
):
    tools = lab.folder / "bin"
    step = "until [[ -e began ]]; do sleep 0.05; done; exit 143"
    program(tools / "srun", step if sent == "to the steps" else "exit 1")
    program(tools / "squeue", f"echo {state}")
    program(tools / "scontrol", 'echo "$@" > asked')
    lab.cluster(python=program(tools / "python", work), grace="2s" if work == HANGS else "5m")
    lab.submit("--dry-run")
    task = {"SLURM_JOB_ID": "7", "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "2"}
    own = {"PATH": f"{tools}:{os.environ['PATH']}", "SLURM_RESTART_COUNT": str(restarts), **task}
    with subprocess.Popen(["bash", "run/slurm/01-play.shards.sbatch"], env=own) as job:
        if isinstance(sent, int):
            lab.until(Path("began").exists, "the work began")
            job.send_signal(sent)
    assert job.returncode == status
    assert Path("saved").exists() == ("saved" in work)
    asked = Path("asked").read_text() if Path("asked").exists() else None
    assert asked == ("requeue 7_2\n" if is_requeued else None)


def test_a_controller_that_times_out_is_asked_again(lab):
    tools, once = lab.folder / "bin", "[[ -e $0.tried ]] || { touch $0.tried; exit 1; }"
    program(tools / "srun", "exit 1")
    program(tools / "sleep", "")
    program(tools / "squeue", f"{once}; echo RUNNING")
    program(tools / "scontrol", f'{once}; echo "$@" >> asked')
    lab.cluster(python=program(tools / "python", "exit 143"))
    lab.submit("--dry-run")
    own = {"PATH": f"{tools}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    subprocess.run(["bash", "run/slurm/03-score.sbatch"], env=own)
    assert Path("asked").read_text() == "requeue 7\n"


def test_a_setup_that_fails_ends_the_job(lab):
    lab.cluster(python=program(lab.folder / "bin/python", "touch began"), setup="false\ntrue")
    lab.submit("--dry-run")
    assert subprocess.run(["bash", "run/slurm/03-score.sbatch"]).returncode == 1
    assert not Path("began").exists()


def test_spans():
    assert spans([0, 1, 2, 5, 7, 8]) == "0-2,5,7-8"
