"""`make gpu-check`: its handling of parts on stand-ins, and each real part at a tiny size."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
HANGS = """
import subprocess, sys, time
engine = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
open("engine.pid", "w").write(str(engine.pid))
time.sleep(600)
"""
MEETS = """
import pathlib, sys, time
pathlib.Path(sys.argv[1]).touch()
while not pathlib.Path(sys.argv[2]).exists():
    time.sleep(0.01)
"""
# What each real part must have printed. A new part adds its line.
PRINTED = {
    "doctor": {" passed ": 30},
    "rl": {"passed  ": 3},
    "rl-steered": {"passed  ": 7},
    "rl-speed": {"one turn against trl: ": 1, "two turns against one turn: ": 1},
    "steering": {"against unsteered: ": 2, "against vllm-lens: ": 1, "with no probe: ": 1},
    "sae": {"against sparsify: ": 2, "against truncated: ": 1, "against full: ": 1},
    "diff": {"against two bare passes: ": 1},
    "main-job": {"passed  vLLM started": 1},
    "main-job-rl": {"passed  vLLM started": 1},
}


@pytest.fixture
def gpu_check(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(BENCHMARKS)
    yield importlib.import_module("gpu_check")
    for name in ("gpu_check", "gpu_report"):
        del sys.modules[name]


@pytest.fixture
def check(gpu_check, monkeypatch, tmp_path):
    """Runs the command on parts that are given as source. Returns its status and its file."""
    monkeypatch.setattr(gpu_check, "has_gpu", lambda: True)

    def run(sources, *arguments, is_timed=True):
        parts = {}
        for name, (source, *words) in sources.items():
            (tmp_path / f"{name}.py").write_text(source)
            script = " ".join([str(tmp_path / f"{name}.py"), *words])
            parts[name] = gpu_check.Part((script,), is_timed)
        monkeypatch.setattr(gpu_check, "PARTS", parts)
        monkeypatch.setattr("sys.argv", ["gpu_check", *arguments])
        with pytest.raises(SystemExit) as stopped:
            gpu_check.main()
        return stopped.value.code, (tmp_path / "runs" / "gpu-check.md").read_text()

    return run


def printing(**record):
    return [f"print({json.dumps({'against': 'peer'} | record)!r})"]


def test_a_part_that_fails_or_hangs_stops_no_other_and_leaves_no_engine(check, tmp_path):
    sources = {"fails": ["raise OSError('no driver')"], "hangs": [HANGS], "last": ["print('fine')"]}
    status, result = check(sources, "--limit=3")
    assert status == 1
    for text in ("ended with status 1", "OSError: no driver", "ran out of time", "    fine"):
        assert text in result
    assert "| last | passed |" in result
    pid = int((tmp_path / "engine.pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_parts_that_time_nothing_run_together(check):
    sources = {"a": [MEETS, "a", "b"], "b": [MEETS, "b", "a"]}
    assert check(sources, "--limit=60", is_timed=False)[0] == 0


def test_chosen_parts_add_up_in_one_file_and_are_held_to_their_targets(check):
    sources = {
        "quick": printing(ratio=0.98, gpu_target=0.97, tokens_per_second=[[9800, 10000]]),
        "slow": printing(ratio=0.96, gpu_target=0.97),
        "alone": printing(not_run="it is not installed"),
    }
    status, result = check(sources, "quick", "alone")
    assert (status, "| slow | not run |" in result) == (0, True)
    status, result = check(sources, "slow")
    assert (status, "| slow | MISSED a target |" in result) == (1, True)
    assert "| alone | passed without a peer |" in result
    assert "against peer: 0.980x, target 0.97x (9,800 and 10,000 tokens/s)" in result


def test_the_file_holds_no_key_and_no_home_folder(check, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_" + "k" * 34)
    source = "import os, pathlib; exit(f\"{os.environ['HF_TOKEN']} {pathlib.Path.home()}/model\")"
    result = check({"leaks": [source]})[1]
    assert ("kkkk" in result, " ~/model" in result) == (False, True)


def test_every_part_is_tested(gpu_check):
    assert list(gpu_check.PARTS) == list(PRINTED)


@pytest.mark.vllm
@pytest.mark.usefixtures("worker_in_the_engine")
@pytest.mark.parametrize("part", PRINTED)
def test_a_part_passes_at_a_tiny_size(tmp_path, part):
    command = [sys.executable, BENCHMARKS / "gpu_check.py", "--tiny", part]
    done = subprocess.run(command, cwd=tmp_path, check=False)
    result = (tmp_path / "runs" / "gpu-check-tiny.md").read_text()
    assert (done.returncode, f"| {part} | passed |" in result) == (0, True), result
    printed = result.partition(f"## {part}\n")[2]
    assert {text: printed.count(text) for text in PRINTED[part]} == PRINTED[part]
