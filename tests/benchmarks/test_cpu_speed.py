import json
import subprocess
import sys
from pathlib import Path

import pytest

from sotlab.engines.transformers_engine.packing import why_unpackable

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "cpu_speed.py"


@pytest.mark.system
@pytest.mark.skipif(bool(why_unpackable()), reason="int8 needs AVX2")
def test_it_gives_a_ratio_and_a_divergence(tiny, tmp_path):
    traces = tmp_path / "traces.jsonl"
    traces.write_text(json.dumps({"question": "Why?", "text": "Because the river rose."}))
    sizes = ["--requests=2", "--prompt-tokens=4", "--new-tokens=4", "--rounds=1", "--dtypes=int8"]
    command = [sys.executable, BENCHMARK, "--model", tiny(), *sizes, "--traces", traces]
    *_, speed, divergence = map(json.loads, subprocess.check_output(command).splitlines())
    assert speed.keys() == {"dtype", "ratio", "ratio_with_loading", "peak_gb"}
    assert 0 < divergence["kl"] < 0.05
