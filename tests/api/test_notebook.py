"""The API inside a running event loop, as in a notebook."""

import asyncio
import json
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

import sotlab

ROOT = Path(__file__).parents[2]
FIXTURE = ROOT / "tests" / "fixtures" / "format-1"
PATIENCE = 120


async def test_an_experiment_runs_and_its_results_open(server, tmp_path):
    settings = {f"speakers.{name}.model.engine.url": server.url for name in ("aloud", "plain")}
    settings |= {"problems.countdown.count": np.int64(3), "checkpoints": tmp_path}
    assert asyncio.get_running_loop().is_running()
    run = sotlab.run_experiment(FIXTURE / "config.yaml", tmp_path / "run", settings)
    assert (len(server.requests), len(run.table("traces"))) == (6, 6)
    assert run.findings.loc["accuracy.p", ["n", "control", "count_replies"]].tolist() == [
        *(3, "plain", 6)
    ]
    assert (run.path / "report.html").exists()


def test_opening_writes_nothing_and_a_mistake_is_named(tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "run")
    before = sorted(folder.rglob("*"))
    run = sotlab.open_run(str(folder))
    assert (run.findings["published"].dtype, "traces" in run.tables) == (float, True)
    assert sorted(folder.rglob("*")) == before
    with pytest.raises(sotlab.UserError, match="Did you mean 'traces'"):
        run.table("trace")
    with pytest.raises(sotlab.UserError, match="not a run folder"):
        sotlab.open_run(tmp_path)
    with pytest.raises(sotlab.UserError, match="Give numbers, text"):
        sotlab.run_experiment("e.yaml", tmp_path, {"seed": object()})


async def test_classify_gives_what_the_command_gives(cli, tmp_path):
    texts = ["🙂 Wait, no.\u2028 Is it 7? It is.", "", '{"text": "x"}']
    found = sotlab.classify(iter(texts))
    (tmp_path / "t.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    out = (await asyncio.to_thread(lambda: cli("classify", "t.jsonl", "--json")))[1]
    rows = [json.loads(line) for line in out.splitlines()]
    assert found == [{k: row[k] for k in ("words", "counts", "voices", "spans")} for row in rows]
    assert [row["counts"]["question_answering"] for row in found] == [1, None, 0]


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ("one text", {}, "a list"),
        (["a", float("nan")], {}, "Text 1 is nan"),
        (["a"], {"judge": "cue"}, "^Unknown judge 'cue'"),
    ],
)
def test_a_mistake_in_classify_is_a_user_error(texts, options, message):
    with pytest.raises(sotlab.UserError, match=message):
        sotlab.classify(texts, **options)


@pytest.fixture
def stalled_judge(server, tmp_path, monkeypatch):
    """A judge's file, and an event that is set once its server has a call to sit on."""
    monkeypatch.chdir(tmp_path)
    asked, over = threading.Event(), threading.Event()
    server.answer = lambda body: (asked.set(), over.wait(PATIENCE), 500)[-1]
    judge = {"model": {"name": "served", "engine": {"url": server.url}}, "embedder": None}
    (tmp_path / "judge.yaml").write_text(json.dumps(judge))
    yield "judge.yaml", asked
    over.set()


def workers(parent):
    return [own for own in parent.children(recursive=True) if "sotlab.api.child" in own.cmdline()]


def test_an_interrupt_stops_the_work_though_the_loop_has_taken_over_sigint(stalled_judge):
    judge, asked = stalled_judge
    started = []

    def interrupt():
        if asked.wait(PATIENCE):
            started.extend(workers(psutil.Process()))
            # Any thread may be given a process's signal, and the hard case is not the main one.
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)

    async def cell():
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, lambda: None)
        before = signal.getsignal(signal.SIGINT)
        threading.Thread(target=interrupt, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            sotlab.classify(["Is it odd? It is."], judge=judge)
        assert signal.getsignal(signal.SIGINT) is before

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(cell())
    assert [own.is_running() for own in started] == [False]


@pytest.mark.system
def test_the_work_ends_with_a_notebook_that_is_killed(stalled_judge):
    judge, asked = stalled_judge
    code = f"import sotlab; sotlab.classify(['Is it odd? It is.'], judge={judge!r})"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as notebook:
        assert asked.wait(PATIENCE)
        (worker,) = workers(psutil.Process(notebook.pid))
        notebook.kill()
    for _ in range(PATIENCE * 10):
        if has_ended(worker):
            break
        threading.Event().wait(0.1)
    assert has_ended(worker)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_every_public_name_is_documented():
    documented = set(re.findall(r"`(\w+)", (ROOT / "docs" / "api.md").read_text()))
    assert set(sotlab.__all__) <= documented
