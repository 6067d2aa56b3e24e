"""Resuming a long run: indexing its journal, and replaying every call through a stage.

python benchmarks/journal_resume.py [--calls N] [--tokens N] [--folder DIR]

The journal is written first, about 4 GB by default. A `--folder` keeps it for the next time.

It has 16 shards, prompts of 1,000 characters, and replies of 100 to 300 tokens with their ids. A
new process checks every line, and replays every call through `Speaker.reply`, without parsing the
ids. Time grows with the journal's size, and memory only with its number of calls. The manual's
figures are from two runs on one idle core. Another such machine took up to 60 s.
"""

import argparse
import json
import multiprocessing
import random
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sotlab import Model, Reply, Sampling, Speaker
from sotlab.engines.calls import Request, user_turn
from sotlab.runs.folder import Run
from sotlab.runs.manifest import hardware
from sotlab.runs.settings import Settings
from sotlab.runs.stages import PerItem, Rows, Shard, Stage, run_stage

WRITERS = 16
SAMPLES = 50  # Calls for each problem.
PROMPT_CHARS = 1000
CHARS_PER_TOKEN = 4
VOCABULARY = 128_256
WORDS = ["so", "the", "sum", "is", "12", "+", "7", "wait,", "check", "that", "again.\n", "x²"]


class Config(Settings):
    calls: int
    tokens: int


def text_of(rng: random.Random, chars: int) -> str:
    return " ".join(rng.choices(WORDS, k=chars // 2))[:chars]


class Scripted(Model):
    def __init__(self, folder: Path, tokens: int) -> None:
        super().__init__(str(folder))
        rng = random.Random(0)
        self._replies = [
            Reply(
                text_of(rng, length * CHARS_PER_TOKEN),
                *("stop", PROMPT_CHARS // CHARS_PER_TOKEN, length),
                *(rng.choices(range(VOCABULARY), k=length), None, False, "vllm"),
            )
            for length in range(tokens // 2, tokens * 3 // 2 + 1)
        ]

    async def generate(self, request: Request) -> Reply:
        return self._replies[request.seed % len(self._replies)]


def stage_of(run: Run, config: Config) -> Stage:
    model = Scripted(run.path.with_name("model"), config.tokens)
    speaker = Speaker(model, run.journal, Sampling(max_tokens=4096))
    question = text_of(random.Random(1), PROMPT_CHARS)

    async def work(problem: int) -> Rows:
        prompt, tokens = user_turn(f"{problem}. {question}"), 0
        for sample in range(SAMPLES):
            tokens += (await speaker.reply(prompt, draw=(problem, sample))).completion_tokens
        return {"problems": [{"problem": problem, "tokens": tokens}]}

    return Stage("calls", "", PerItem(lambda: range(config.calls // SAMPLES), work), ("problems",))


def write(folder: Path, config: Config) -> None:
    (folder / "model").mkdir(parents=True, exist_ok=True)
    (folder / "model" / "config.json").write_text("{}")
    run = Run(folder / "run")
    for index in range(WRITERS):
        with run.opened(config, shared=True):
            run_stage(stage_of(run, config), run, Shard(index, WRITERS))


def resume(folder: Path, config: Config) -> None:
    figures: dict[str, dict[str, float]] = {}

    @contextmanager
    def timed(name: str) -> Iterator[None]:
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        figures[name] = {"wall_s": round(wall, 1), "cpu_s": round(cpu, 1)}

    run = Run(folder / "run")
    with timed("total"), run.opened(config):
        with timed("index"):
            indexed = len(run.journal)
        with timed("replay"):
            run_stage(stage_of(run, config), run)
    assert run.journal.counts == {"replayed": indexed}, run.journal.counts
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    sizes = {
        "calls": indexed,
        "journal_gb": round(
            sum(segment.stat().st_size for segment in folder.glob("run/journal/*")) / 1e9, 2
        ),
        "peak_gb": round(peak * (1 if sys.platform == "darwin" else 1024) / 1e9, 2),
    }
    print(json.dumps(sizes | figures | hardware()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--tokens", type=int, default=200, help="in a reply, on average")
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    config = Config(calls=options.calls, tokens=options.tokens)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)) / f"{config.calls}-of-{config.tokens}"
        for step in (write, resume)[(folder / "written").exists() :]:
            # In a new process, whose peak memory is its own.
            process = multiprocessing.get_context("spawn").Process(
                target=step, args=(folder, config)
            )
            process.start()
            process.join()
            if process.exitcode:
                sys.exit(process.exitcode)
            (folder / "written").touch()


if __name__ == "__main__":
    main()
