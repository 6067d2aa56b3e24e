"""SIGKILL, SIGTERM and Ctrl-C, each sent to a real process."""

import asyncio
import itertools
import os
import random
import signal
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from faults.processes import PATIENCE, command, journalled, reply_to, until

from sotlab.runs import signals
from sotlab.runs.folder import Run

IN_FLIGHT = 4


def at_file_step(out, last):
    """Dies just before its `last` opening, renaming or removal in the run folder."""
    steps, tally = (
        itertools.count(1),
        os.open(f"{out}.steps", os.O_CREAT | os.O_WRONLY | os.O_TRUNC),
    )

    def audit(event, arguments):
        if threading.current_thread() is not threading.main_thread():
            return  # Heartbeats come by the clock, and would move the seeded points.
        if event in ("open", "os.rename", "os.remove") and str(arguments[0]).startswith(f"{out}/"):
            os.write(tally, b".")
            if next(steps) == last:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(audit)


def test_twenty_kills_lose_no_finished_call_repeat_none_and_change_no_finding(
    sotlab, server, tmp_path
):
    rng, run, unbroken = random.Random(0), tmp_path / "run", tmp_path / "unbroken"
    counting = partial(at_file_step, "unbroken", 0)
    for _ in range(2):  # The second only replays, so no run takes fewer steps.
        (unbroken / "summary.json").unlink(missing_ok=True)
        code, output = sotlab("--out", "unbroken", prepare=counting).wait()
        assert code == 0, output
    steps, seeds = (tmp_path / "unbroken.steps").stat().st_size, sorted(journalled(unbroken))
    # First amid calls, and then anywhere from taking the lock to writing the report.
    points = [("request", rng.randint(1, 9)) for _ in range(10)]
    points += [("file", step) for step in sorted(rng.sample(range(1, steps * 9 // 10), 10))]
    for kind, number in points:
        kept, asked, started = set(journalled(run)), [], threading.Event()

        def answer(body, asked=asked, started=started, fatal=number * (kind == "request")):
            with server.lock:
                asked.append(body["seed"])
                if len(asked) == fatal:
                    started.wait()
                    started.child.send(signal.SIGKILL)
            return reply_to(body)

        server.answer = answer
        started.child = sotlab(prepare=partial(at_file_step, "run", number * (kind == "file")))
        started.set()
        assert started.child.wait()[0] == -signal.SIGKILL
        until(lambda: not server.active)
        assert kept <= set(journalled(run))
        assert not kept & set(asked)
        assert len(set(asked) - set(journalled(run))) <= IN_FLIGHT
        assert all(len(pd.read_parquet(table).columns) for table in run.glob("tables/traces*"))
    server.answer = reply_to
    assert sotlab().wait()[0] == 0
    assert sorted(journalled(run)) == seeds
    assert (run / "summary.json").read_text() == (unbroken / "summary.json").read_text()
    pd.testing.assert_frame_equal(Run(run).table("traces"), Run(unbroken).table("traces"))
    assert [*run.glob(".*.partial"), *run.glob("tables/.*"), *run.glob(".lock-*")] == []


def note_clean_up():
    from sotlab.engines.server_engine.engine import ServerEngine

    sync, close = os.fsync, ServerEngine.close

    def noted_sync(descriptor):
        sync(descriptor)
        for path in Path("run/journal").glob("*"):
            if os.path.sameopenfile(descriptor, os.open(path, os.O_RDONLY)):
                Path("synced").write_text(str(path.stat().st_size))

    async def noted_close(self):
        await close(self)
        Path("closed").touch()

    os.fsync, ServerEngine.close = noted_sync, noted_close


def as_in_sbatch():
    note_clean_up()
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@pytest.mark.parametrize(
    ("sent", "prepare", "code", "name"),
    [
        ([signal.SIGINT], note_clean_up, 130, "Ctrl-C"),
        ([signal.SIGTERM], note_clean_up, 143, "SIGTERM"),
        ([signal.SIGINT, signal.SIGTERM, signal.SIGTERM], as_in_sbatch, 143, "SIGTERM"),
    ],
)
def test_a_signal_stops_a_run_that_waits_on_its_server(
    sotlab, generate, server, tmp_path, sent, prepare, code, name
):
    run, released, turns = tmp_path / "run", threading.Event(), itertools.count()
    server.answer = lambda body: (next(turns) < 10 or released.wait(PATIENCE)) and reply_to(body)
    child = sotlab(*generate, prepare=prepare)
    until(lambda: len(server.requests) == 10 + IN_FLIGHT and len(journalled(run)) == 10)
    for number in sent:
        child.send(number)
    status, output = child.wait()
    released.set()
    assert status == code
    assert output.splitlines()[-1].startswith(f"sotlab: stopped by {name}.")
    assert (output.count("sotlab: "), "Traceback" in output) == (1, False)
    assert (tmp_path / "closed").exists()
    assert int((tmp_path / "synced").read_text()) == next(run.glob("journal/*")).stat().st_size
    assert "Stopped by a signal" in (run / "log.txt").read_text()
    assert list(run.glob(".lock*")) == []
    assert sotlab(*generate).wait()[0] == 0
    assert len(server.requests) == 40 + IN_FLIGHT


def test_a_signal_stops_a_judge_of_files_too(spawn, server, tmp_path):
    released = threading.Event()
    server.answer = lambda _: released.wait(PATIENCE) and None
    (tmp_path / "t.txt").write_text("Is it so? It is.")
    child = spawn(
        command, ["classify", "t.txt", "--judge", server.url, "--out", "out"], note_clean_up
    )
    until(lambda: server.requests)
    child.send(signal.SIGINT)
    status, output = child.wait()
    released.set()
    assert (status, output.count("Starting"), "Traceback" in output) == (130, 1, False)
    assert (tmp_path / "closed").exists()
    assert list((tmp_path / "out").iterdir()) == []


def busy(where, clean_up_seconds):
    """Work that never yields, as when a model loads, and then a clean-up that may never end."""

    def work():
        try:
            Path("working").touch()
            time.sleep(PATIENCE * 2)
        finally:
            Path("cleaning").touch()
            time.sleep(PATIENCE * 2 * (where == "for ever"))

    async def in_loop():
        work()

    signals._CLEAN_UP_SECONDS, signals._BUSY_LOOP_SECONDS = clean_up_seconds, 0.05
    with signals.StopSignals():
        asyncio.run(in_loop()) if where == "in a loop" else work()


@pytest.mark.parametrize(
    ("where", "deadline", "again"),
    [
        ("outside a loop", 2 * PATIENCE, None),
        ("in a loop", 2 * PATIENCE, None),
        ("for ever", 0.2, None),
        ("for ever", 2 * PATIENCE, signal.SIGINT),
    ],
)
def test_neither_busy_work_nor_a_stuck_clean_up_outlasts_a_signal(
    spawn, tmp_path, where, deadline, again
):
    child = spawn(busy, where, deadline)
    until((tmp_path / "working").exists)
    child.send(signal.SIGTERM)
    if again:
        until((tmp_path / "cleaning").exists)
        child.send(again)
    status, output = child.wait()
    assert (status, output.count("\n")) == (143, 1)
