"""The lab's main job on the organism, through `sotlab run`, with its engines on default settings.

`steer` generates on vLLM, trains an SAE, finds the feature of doubt, steers with it and judges the
replies. `rl` trains the organism with colocated vLLM. Each must raise held-out accuracy.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gpu_report import conclude
from models import has_gpu

from sotlab import open_run
from sotlab.runs.bundled import bundled
from sotlab.runs.config import merge, read_config
from sotlab.training import searches
from sotlab.training.config import PretrainingConfig
from sotlab.training.stored_organism import Organism, organism_problems

SEED, CORPUS_TEXTS, HELD_OUT = 0, 2000, 300
ENGINE_START = re.compile(r"vLLM took (\d+) s to start")


def steering_experiment(folder: Path, tiny: bool) -> dict[str, Any]:
    """The calibration, with the organism given as a user's model, so that it runs on vLLM."""
    experiment = read_config(bundled("experiments") / "steering" / "organism.yaml")
    pretraining = PretrainingConfig(steps=4) if tiny else PretrainingConfig()
    organism = Organism(pretraining, SEED, folder / "checkpoints").ensure()
    (folder / "raw.jinja").write_text("{{ messages[-1].content }}")
    count = HELD_OUT + experiment["selection"]["problems"]
    write_problems(folder / "problems.jsonl", count)
    write_corpus(folder / "corpus.jsonl", pretraining.doubt)
    model = {"name": str(organism), "chat_template": str(folder / "raw.jinja")}
    if not has_gpu():
        model["engine"] = {"kind": "vllm", "eager": True}
    return experiment | {
        "organism": None,
        "model": model,
        "problems": {"own": {"source": str(folder / "problems.jsonl"), "count": count}},
        # Its own replies as the corpus, and a recheck, would each start one more engine.
        "own_problems": 0,
        "corpus": str(folder / "corpus.jsonl"),
        "selection": experiment["selection"] | {"recheck": False},
    }


def write_problems(path: Path, count: int) -> None:
    rows = [
        {"question": problem.question, "grader": problem.grader}
        | {name: problem.fields[name] for name in ("nums", "target")}
        for problem in organism_problems(SEED, held_out=True)[:count]
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_corpus(path: Path, doubt: float) -> None:
    """Text of the kind on which the organism was pretrained."""
    rng, (pool, _) = random.Random(SEED), searches.split_numbers(SEED)
    puzzles = [searches.draw_puzzle(pool, rng) for _ in range(CORPUS_TEXTS)]
    texts = [searches.prompt(puzzle) + searches.search(puzzle, doubt, rng) for puzzle in puzzles]
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))


def rl_experiment() -> dict[str, Any]:
    experiment = read_config(bundled("experiments") / "emergence" / "small.yaml")
    hardware = {"rollouts": "auto"} if has_gpu() else {"rollouts": "vllm", "eager": True}
    return merge(experiment, {"arms": ["none"], "seeds": 1, "hardware": hardware})


def run(experiment: dict[str, Any], folder: Path, tiny: bool) -> list[int]:
    """Run it into `folder`/run, and return the seconds that each vLLM engine took to start."""
    (folder / "experiment.yaml").write_text(json.dumps(experiment))
    command = [sys.executable, "-m", "sotlab", "run", "experiment.yaml", "--out", "run"]
    if tiny:
        command.append("--smoke")
    starts = []
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout:
            print(line, end="", file=sys.stderr, flush=True)
            starts += map(int, ENGINE_START.findall(line))
    if process.returncode:
        sys.exit(process.returncode)
    return starts


def accuracy_gain(half: str, folder: Path) -> tuple[str, bool]:
    """The gain in words, and whether it is the planted one."""
    results = open_run(folder)
    if half == "rl":
        gain = results.findings.loc["organism.correct: none - step 0"]
        return f"RL changed accuracy by {gain.estimate:+.2f}", gain.estimate > 0.08
    dose = f"{results.table('feature')['dose'].item():g} residual"
    gain = results.findings.loc[f"accuracy: feature at {dose} - random at {dose}"]
    interval = f"{gain.estimate:+.2f} [{gain.low:+.2f}, {gain.high:+.2f}]"
    return f"against a random direction, the feature changed accuracy by {interval}", gain.low > 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("half", choices=["steer", "rl"])
    parser.add_argument("--tiny", action="store_true", help="Only show that it runs.")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder, tiny = Path(scratch), options.tiny
        is_rl = options.half == "rl"
        experiment = rl_experiment() if is_rl else steering_experiment(folder, tiny)
        started = time.monotonic()
        starts = run(experiment, folder, tiny)
        seconds = time.monotonic() - started
        gain, is_planted = accuracy_gain(options.half, folder / "run")
    print(f"It took {seconds:.0f} s, of which {sum(starts)} s went on starting engines.")
    checks = {f"vLLM started, in {', '.join(map(str, starts)) or 'no'} s": bool(starts)}
    if not tiny:
        checks[gain] = is_planted
    conclude(checks)


if __name__ == "__main__":
    main()
