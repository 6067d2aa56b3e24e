"""The cues judge on some files, on ten copies of them, and on traces ten times as long.

The manual's figures are for one process, on the traces of jinulee-v/reasoningflow.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from sotlab.runs.manifest import hardware
from sotlab.text.reasoning import without_tags
from sotlab.text.traces import read_traces


def classify(path: Path) -> dict[str, float]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "sotlab", "classify", str(path), "--json"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return {"seconds": round(time.perf_counter() - started, 1), "peak_mb": usage.ru_maxrss // 1024}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    files = parser.parse_args().files
    print(json.dumps(hardware()))
    cases = {"once": (1, 1), "ten times the traces": (10, 1), "ten times as long": (1, 10)}
    with TemporaryDirectory() as folder:
        path = Path(folder, "traces.jsonl")
        for name, (copies, length) in cases.items():
            with path.open("w") as file:
                for trace in (trace for source in files * copies for trace in read_traces(source)):
                    print(json.dumps({"text": without_tags(trace.text) * length}), file=file)
            print(json.dumps({"case": name, **classify(path)}), flush=True)


if __name__ == "__main__":
    main()
