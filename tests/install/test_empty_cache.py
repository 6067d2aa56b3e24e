"""A new user's first commands, on the demo's real model, which comes from the hub or its mirror."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.system


def test_the_demo_downloads_what_the_doctor_promised_and_then_runs_offline(tmp_path):
    def sotlab(*arguments, **variables):
        empty = {"HF_HUB_CACHE": str(tmp_path / "cache")}
        command = [sys.executable, "-m", "sotlab", *arguments]
        done = subprocess.run(
            command,
            cwd=tmp_path,
            env=os.environ | empty | variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    check = ("doctor", "--model", "HuggingFaceTB/SmolLM2-135M-Instruct")
    sotlab(*check)
    assert not list(tmp_path.rglob("*.safetensors"))
    assert "Report: runs/demo-smoke/report.html" in sotlab("demo", "--smoke")
    assert list((tmp_path / "cache").rglob("*.safetensors"))
    sotlab(*check, HF_HUB_OFFLINE="1")
