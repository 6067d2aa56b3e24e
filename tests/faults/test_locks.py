"""Several processes on one folder, on file systems whose own locks work and do not."""

import errno
import fcntl
import os
import signal
import threading
import time
from pathlib import Path
from typing import Annotated

import pytest
from faults.processes import PATIENCE, journalled, reply_to, until

from sotlab import UserError
from sotlab.runs import leases
from sotlab.runs.folder import Run
from sotlab.runs.locks import in_use, locked
from sotlab.runs.settings import Role, Settings

SHARDS = 8


class Config(Settings):
    seed: Annotated[int, Role.FIXED] = 0
    problems: int = 5


def unsupported(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")


def mount(kind, patch=setattr):
    """`node-local`: this process is alone on its node, so its flock always succeeds."""
    if kind == "unsupported":
        patch(fcntl, "flock", unsupported)
    if kind == "node-local":
        patch(fcntl, "flock", lambda *_: None)
        patch(leases, "this_kernel", lambda: f"node{os.getpid()}")


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(leases, "HEARTBEAT_SECONDS", 0.02)
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 0.2)


def hold(kind, shared=False):
    mount(kind)
    leases.HEARTBEAT_SECONDS = 0.02
    with Run(Path("run")).opened(Config(), shared=shared):
        Path("held").touch()
        time.sleep(2 * PATIENCE)


def test_a_second_run_is_refused_and_the_first_is_undisturbed(sotlab, generate, server, tmp_path):
    released = threading.Event()
    server.answer = lambda body: released.wait(PATIENCE) and reply_to(body)
    first = sotlab(*generate)
    until(lambda: server.requests)
    manifest = (tmp_path / "run/manifest.json").read_text()
    for options in (["samples=9"], [*generate, "--shard", "0/2"]):
        code, output = sotlab(*options).wait()
        assert (code, f"in use by process {first.pid} on" in output) == (2, True)
    assert (tmp_path / "run/manifest.json").read_text() == manifest
    released.set()
    assert first.wait()[0] == 0
    assert len(journalled(tmp_path / "run")) == len(server.requests) == 40


@pytest.mark.parametrize("kind", ["local", "node-local", "unsupported"])
def test_a_living_holder_is_respected_and_a_killed_one_is_not(spawn, tmp_path, monkeypatch, kind):
    child, run = spawn(hold, kind), Run(tmp_path / "run")
    until((tmp_path / "held").exists)
    mount(kind, monkeypatch.setattr)
    monkeypatch.setattr(leases, "HEARTBEAT_SECONDS", 0.02)
    with pytest.raises(UserError, match=f"in use by process {child.pid}"), run.opened(Config()):
        pass
    assert len(in_use(run.path)) == 1
    child.stop()
    if kind != "local":  # A holder on this machine is known to be dead with no wait.
        monkeypatch.setattr(leases, "EXPIRY_SECONDS", 0.2)
    with run.opened(Config()):
        assert [f"-{os.getpid()}-" in own.name for own in run.path.glob(".lock*")] == [True]
    assert list(run.path.glob(".lock*")) == []


@pytest.mark.parametrize("clock_error", [-86_400, 86_400])
@pytest.mark.parametrize("kind", ["alone", "shared", "turn"])
def test_a_dead_node_s_lease_runs_out_though_its_flock_stays(tmp_path, quick, kind, clock_error):
    lease = tmp_path / f".lock-{kind}-otherkernel-7-abc@node17"
    with lease.open("w") as stale, (tmp_path / ".lock").open("w") as of_an_old_release:
        for file in (stale, of_an_old_release):
            fcntl.flock(file, fcntl.LOCK_EX)
        os.utime(lease, (0, time.time() + clock_error))
        with Run(tmp_path).opened(Config()):
            assert not lease.exists()


def test_a_suspended_holder_on_this_machine_keeps_the_folder(spawn, tmp_path, quick):
    child = spawn(hold, "local")
    until((tmp_path / "held").exists)
    child.send(signal.SIGSTOP)
    os.utime(next(tmp_path.glob("run/.lock-*")), (0, 0))
    with pytest.raises(UserError, match="in use"), locked(tmp_path / "run", shared=True):
        pass


def test_a_holder_that_was_taken_for_dead_writes_no_table(tmp_path):
    run = Run(tmp_path)
    with run.opened(Config()):
        next(tmp_path.glob(".lock-*")).unlink()
        with pytest.raises(OSError, match="another took over"):
            run.write_table("t", [{"a": 1}])
    assert not run.table_path("t").exists()


def shard(kind, index):
    mount(kind)
    run = Run(Path("run"))
    Path(f"ready-{index}").touch()
    until(Path("go").exists)
    with run.opened(Config(problems=6), shared=True):
        run.write_table(f"of-{index}", [{"a": 1}])
        run.pin_model(f"model-{index}", "weights")
        Path(f"open-{index}").touch()
        until(lambda: len(list(Path().glob("open-*"))) == SHARDS)


@pytest.mark.parametrize("kind", ["local", "node-local", "unsupported"])
def test_shards_that_start_at_once_lose_no_update_and_begin_one_draft(spawn, tmp_path, kind):
    run = Run(tmp_path / "run")
    with run.opened(Config()):
        run.write_table("outdated", [{"a": 1}])
    children = [spawn(shard, kind, index) for index in range(SHARDS)]
    until(lambda: len(list(tmp_path.glob("ready-*"))) == SHARDS)
    (tmp_path / "go").touch()
    assert [child.wait() for child in children] == [(0, "")] * SHARDS
    draft = run.latest().results
    assert set(draft.manifest().models) == {f"model-{index}" for index in range(SHARDS)}
    assert len(draft.manifest().environments) == 1 + SHARDS
    assert set(draft.table_names()) == {f"of-{n}" for n in range(SHARDS)}
    assert run.results.table_names() == ["outdated"]


def test_a_shard_with_other_settings_or_weights_is_refused_before_any_call(tmp_path):
    first, second = Run(tmp_path), Run(tmp_path)
    with first.opened(Config(), shared=True):
        first.write_table("input", [{"a": 1}])
        first.pin_model("m", "one")
        for config in (Config(problems=6), Config(seed=1)):
            with (
                pytest.raises(UserError, match="other settings"),
                second.opened(config, shared=True),
            ):
                pass
        with second.opened(Config(), shared=True), pytest.raises(UserError, match="m has changed"):
            second.pin_model("m", "two")
        assert first.table_path("input").exists()


def test_of_writers_that_come_at_once_exactly_one_gets_in(tmp_path):
    start, end, outcomes = threading.Barrier(6), threading.Barrier(6), []

    def write():
        start.wait()
        try:
            with locked(tmp_path, shared=False):
                outcomes.append("in")
                end.wait(PATIENCE)
        except UserError:
            outcomes.append("refused")
            end.wait(PATIENCE)

    threads = [threading.Thread(target=write) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(outcomes) == ["in", *["refused"] * 5]
