"""vLLM's processes: one that dies, one that cannot start, and one whose owner is killed."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from faults.processes import until
from support.models import EAGER
from support.studies import TWO_PROMPTS

from sotlab import EngineError, Model, ModelConfig
from sotlab.engines.vllm_engine.engine import VllmEngine

OWNER = """import subprocess, sys
from sotlab.engines.vllm_engine.owner import name_owner
name_owner()
subprocess.run([sys.executable, "-c", sys.argv[1]])
"""
WORKER = """import os, sys, time
from sotlab.engines.vllm_engine import owner
owner._POLL_SECONDS = 0.01
if not {late}: owner.end_with_owner()
print(os.getpid(), flush=True)
sys.stdin.read()
if {late}: owner.end_with_owner()
time.sleep(600)
"""


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("late", [False, True], ids=["while it runs", "while it starts"])
def test_a_worker_ends_when_its_owner_is_killed(late):
    command = [sys.executable, "-c", OWNER, WORKER.format(late=late)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        worker = psutil.Process(int(owner.stdout.readline()))
        assert is_running(worker)
        owner.kill()
        owner.wait()
    until(lambda: not is_running(worker))


@pytest.mark.vllm
def test_an_engine_that_dies_stops_the_run_and_leaves_no_score_and_no_process(tiny, tmp_path):
    """SIGKILL is how the kernel ends a process that is out of memory."""
    engine = {"kind": "vllm", "eager": EAGER, "gpu_memory": 0.3, "vllm": {"max_num_seqs": 2}}
    (tmp_path / "two_prompts.py").write_text(TWO_PROMPTS)
    study = {"study": "two_prompts.py", "model": {"name": tiny(), "engine": engine}}
    study |= {"problems": {"countdown": {"count": 200}}}
    study |= {"sampling": {"max_tokens": 64, "ignore_eos": True}}
    (tmp_path / "e.yaml").write_text(json.dumps(study))
    command = [sys.executable, "-m", "sotlab", "run", "e.yaml", "--out=run", "--stage=generate"]

    def entries():
        files = tmp_path.glob("run/journal/*")
        return [json.loads(line) for own in files for line in own.read_text().split("\n")[:-1]]

    with (tmp_path / "err").open("w") as err:
        run = subprocess.Popen(command, cwd=tmp_path, stderr=err)
    try:
        until(lambda: run.poll() is not None or len(entries()) > 3)
        assert run.poll() is None, (tmp_path / "err").read_text()
        children, kept = psutil.Process(run.pid).children(recursive=True), entries()
        os.kill(next(own.pid for own in children if "EngineCor" in own.name()), signal.SIGKILL)
        until(lambda: run.poll() is not None)
    finally:
        run.kill()
    said = [line for line in (tmp_path / "err").read_text().splitlines() if "sotlab: " in line]
    assert (run.wait(), len(said)) == (1, 1)
    assert "The vLLM engine died" in said[0]
    assert "out of memory" in said[0]
    until(lambda: not any(map(is_running, children)))
    assert entries()[: len(kept)] == kept
    assert all(len(entry["result"]["token_ids"]) == 64 for entry in entries())
    assert list(tmp_path.glob("run/tables/traces*")) == []


@pytest.mark.vllm
def test_a_start_that_fails_names_the_settings_for_memory_and_was_asked_to_trust_nothing(
    tiny, monkeypatch
):
    from vllm.v1.engine.async_llm import AsyncLLM

    asked = []

    def no_room(config, **_):
        asked.append((config.load_config.load_format, config.model_config.trust_remote_code))
        raise RuntimeError("Engine core initialization failed.")

    monkeypatch.setattr(AsyncLLM, "from_vllm_config", no_room)
    with pytest.raises(EngineError, match=r"did not start.*engine\.max_context"):
        VllmEngine(Model(ModelConfig(name=tiny())).files, [])
    assert asked == [("safetensors", False)]
