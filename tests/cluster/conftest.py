import json
import os
import re
import shlex
import sys
import time
from pathlib import Path

import psutil
import pytest
import yaml

from sotlab.cluster import slurm

PROTOCOL = """
import os
from sotlab import user

async def ask(speaker, problem, critic):
    said = await speaker.reply([user(problem.question)], draw=0)
    heard = await critic.reply([user(said.text)], draw=0)
    return {"reward": len(heard.text), "gpus": os.environ["CUDA_VISIBLE_DEVICES"]}
"""


class Lab:
    """A working folder with an experiment, e.yaml, and a cluster, c.yaml, to serve its models."""

    def __init__(self, cli, folder):
        self.cli, self.folder, self.notes = cli, folder, folder / "notes"
        self.notes.mkdir()
        for name in ("first", "second"):
            (folder / name).mkdir()
            (folder / name / "config.json").write_text(json.dumps({"name": name}))
        self.serve = [
            sys.executable,
            str(Path(__file__).with_name("fake_serve.py")),
            str(self.notes),
        ]
        self.experiment()
        self.cluster()

    def speaker(self, name, port=1, **engine):
        return {"model": {"name": name, "engine": {"url": f"http://127.0.0.1:{port}/v1", **engine}}}

    def experiment(self, **changes):
        """By default `play` in shards, its merge, `score` and the report."""
        usual = {"study": "collaboration-gap", "speakers": {"one": self.speaker("first")}}
        usual |= {"mazes": {"count": 6, "side": 3}, "turns": 8, "moves": "machine", "controls": []}
        (self.folder / "e.yaml").write_text(yaml.safe_dump(usual | changes))
        return usual

    def training(self, policy, **changes):
        """RL in which the policy's reward is the length of what a served critic says to it."""
        (self.folder / "p.py").write_text(PROTOCOL)
        rl = {"steps": 2, "problems_per_step": 2, "rollouts": 2, "max_tokens": 4, "kl": 0}
        rl |= {"protocol": "p.py:ask", "partners": {"critic": self.speaker("first")}}
        usual = {"study": "emergence", "models": {"m": policy}, "seeds": 1, "rl": rl}
        usual |= {"task": {"name": "sums", "train": 6, "test": 2}}
        usual |= {"hardware": {"rollouts": "transformers"}}
        (self.folder / "e.yaml").write_text(yaml.safe_dump(usual | changes))
        self.cluster(check_software=False)  # The GPUs are only names.

    def cluster(self, **changes):
        usual = {"gpus_per_node": 2, "cpus": 1, "shards": 3, "servers": {"command": self.serve}}
        (self.folder / "c.yaml").write_text(yaml.safe_dump(usual | changes))

    def submit(self, *more, out="run", file="e.yaml"):
        code, printed, errors = self.cli("submit", file, "--cluster", "c.yaml", "--out", out, *more)
        assert code == 0, errors
        return printed

    def status(self, out="run"):
        code, printed, errors = self.cli("status", out, "--json")
        assert code == 0, errors
        found = json.loads(printed)
        return found | {"stages": {stage["name"]: stage for stage in found["stages"]}}

    def states(self, out="run"):
        return {name: stage["state"] for name, stage in self.status(out)["stages"].items()}

    def servers(self):
        return [json.loads(path.read_text()) for path in self.notes.glob("*.json")]

    def living_servers(self):
        found = psutil.process_iter(["cmdline"])
        return [own for own in found if str(self.notes) in " ".join(own.info["cmdline"] or ())]

    def journalled(self, out="run"):
        """The key of every whole line that holds a result."""
        files = (self.folder / out).glob("journal/*.jsonl")
        lines = [line for file in files for line in file.read_text().splitlines(keepends=True)]
        rows = [json.loads(line) for line in lines if line.endswith("\n")]
        return [row["key"] for row in rows if "result" in row]

    @staticmethod
    def until(condition, what, seconds=300):
        """The limit only keeps a broken test from hanging."""
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < deadline, f"gave up waiting until {what}"
            time.sleep(0.1)
        return found


@pytest.fixture
def lab(cli, tmp_path, monkeypatch):
    before = dict(os.environ)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    yield Lab(cli, tmp_path)
    os.environ.clear()  # A job changes its own environment.
    os.environ.update(before)


class FakeSlurm:
    """Holds a queue, and runs a job's command in this process when a test says so."""

    def __init__(self, cli):
        self.cli, self.jobs, self.sent = cli, {}, []

    def call(self, command, *arguments):
        if command == "squeue":
            return "".join(
                f"{n}|{j['state']}|1:00|Dependency|{j['name']}\n" for n, j in self.jobs.items()
            )
        if command == "scancel":
            self.jobs = {n: j for n, j in self.jobs.items() if n.split("_")[0] not in arguments}
            return ""
        options = dict(own.split("=", 1) for own in arguments[:-1] if "=" in own)
        script, number = Path(arguments[-1]).read_text(), str(len(self.sent) + 1)
        job = {"name": options["--job-name"], "script": script, "state": "PENDING"}
        job["options"] = options
        job["after"] = options.get("--dependency", "").split(":")[1:]
        array = re.search(r"--array=([\d,-]+)", script)
        ends = [own.split("-") for own in array[1].split(",")] if array else []
        tasks = [n for own in ends for n in range(int(own[0]), int(own[-1]) + 1)]
        self.jobs |= {f"{number}_{n}": job.copy() for n in tasks} or {number: job}
        self.sent.append((job["name"].rpartition(".")[0], tasks, job["after"]))
        return f"{number};local\n"

    def run(self, *ids):
        """Their exit codes."""
        codes = []
        for job_id in ids or list(self.jobs):
            line = re.search(r"exec .*? -m sotlab (.*?)\n}", self.jobs[job_id]["script"], re.S)[1]
            line = line.replace("\\\n", "").replace("$SLURM_ARRAY_TASK_ID", job_id.split("_")[-1])
            code, _, self.errors = self.cli(*shlex.split(line))
            codes.append(code)
            del self.jobs[job_id]
        return codes

    def since(self, count):
        return [(label, tasks) for label, tasks, _ in self.sent[count:]]


@pytest.fixture
def queue(cli, monkeypatch):
    fake = FakeSlurm(cli)
    monkeypatch.setattr(slurm, "call", fake.call)
    monkeypatch.setattr(slurm, "require", lambda _: None)
    return fake
