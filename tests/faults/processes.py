"""Real sotlab processes, forked from a warm one so that each starts at once."""

import json
import multiprocessing
import os
import pickle
import random
import signal
import sys
import time
import uuid
from pathlib import Path

from support.server import chat_answer

PATIENCE = 300  # Only so that a hang fails its test.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        *("sotlab.cli.app", "sotlab.plan.experiment", "sotlab.engines.server_engine.engine"),
        *("openai.resources.chat", "pyarrow.parquet", "pyfixest", "matplotlib.figure", "pytest"),
        "http.server",
    ]
)


class Child:
    def __init__(self, folder, target, *arguments):
        self._output = folder / f"output-{uuid.uuid4().hex}.txt"
        work = pickle.dumps((target, arguments))
        self._process = _FORKS.Process(
            target=_enter, args=(folder, self._output, dict(os.environ), work)
        )
        self._process.start()
        self.pid = self._process.pid

    def send(self, number):
        os.kill(self.pid, number)

    def wait(self):
        """Its exit code, and all that it wrote."""
        self._process.join(PATIENCE)
        if self._process.is_alive():
            self._process.kill()
            raise AssertionError(f"It hangs:\n{self._output.read_text()}")
        return self._process.exitcode, self._output.read_text()

    def stop(self):
        self._process.kill()
        self._process.join()


def _enter(folder, output, environment, work):
    os.chdir(folder)
    os.environ.update(environment)
    with output.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # As on a terminal.
    sys.path.append(str(Path(__file__).parents[2]))  # pytest calls a module `tests.faults.x`.
    target, arguments = pickle.loads(work)
    target(*arguments)


def command(arguments, prepare=None):
    from sotlab.cli.app import main

    if prepare:
        prepare()
    sys.argv = ["sotlab", *map(str, arguments)]
    main()


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def reply_to(body):
    """It depends on the request alone, as a deterministic engine's does."""
    rng = random.Random(body["seed"])
    doubts = "Is it so? No, that's wrong. " * rng.randint(0, 3)
    return chat_answer(f"{doubts}Seed {body['seed']}. <answer>1 + 2</answer>")


def journalled(run):
    """The seed of each whole line that holds a result."""
    files = run.glob("journal/*.jsonl")
    lines = [line for path in files for line in path.read_bytes().split(b"\n")[:-1]]
    results = [entry["result"] for entry in map(json.loads, lines) if "result" in entry]
    return [int(result["text"].partition("Seed ")[2].partition(".")[0]) for result in results]
