"""A stage of calls under kills, failures and shards."""

import json
import signal
import subprocess
import sys
import threading

import pandas as pd
import pytest
from support.server import chat_answer
from support.studies import TWO_PROMPTS

from sotlab import Journal
from sotlab.runs.folder import Run


@pytest.fixture
def generate(server, tmp_path):
    (tmp_path / "two_prompts.py").write_text(TWO_PROMPTS)
    config = {
        "study": "two_prompts.py",
        "model": {"name": "served", "engine": {"url": server.url, "retries": 0}},
    }
    (tmp_path / "e.yaml").write_text(json.dumps(config))
    return ["run", str(tmp_path / "e.yaml"), "--out", str(tmp_path / "run"), "--stage", "generate"]


def test_sigkill_loses_only_the_calls_in_flight(cli, server, generate, tmp_path):
    answer, stalled, killed = server.answer, threading.Event(), threading.Event()
    places = threading.Semaphore(20)

    def stall_after_twenty(body):
        if not places.acquire(blocking=False):
            if len(server.requests) == 24:
                stalled.set()
            killed.wait(60)
        return answer(body)

    server.answer = stall_after_twenty
    process = subprocess.Popen(
        [sys.executable, "-m", "sotlab", *generate, "model.engine.concurrency=4"]
    )
    assert stalled.wait(60)
    process.send_signal(signal.SIGKILL)
    process.wait()
    killed.set()
    journal = tmp_path / "run" / "journal"
    assert len(Journal(journal)) == 20
    with next(journal.iterdir()).open("a") as file:
        file.write('{"key":"half a li')

    server.answer = answer
    assert cli(*generate)[0] == 0
    assert len(server.requests) == 48 + 4
    assert cli(*generate, "--out", "unbroken")[0] == 0
    pd.testing.assert_frame_equal(
        *(Run(tmp_path / name).table("traces") for name in ("run", "unbroken"))
    )


def test_a_failed_call_has_no_score_and_is_tried_again(cli, server, generate, tmp_path):
    server.answer = lambda body: 500 if "Ada" in str(body) else chat_answer("1 + 1")
    assert cli(*generate)[0] == 0
    traces = Run(tmp_path / "run").table("traces")
    assert traces["failed"].sum() == traces["correct"].isna().sum() == 24
    server.answer = lambda _: chat_answer("1 + 1")
    assert cli(*generate)[0] == 0
    assert len(server.requests) == 48 + 24


def test_a_stage_in_which_every_call_fails_stops_the_run(cli, server, generate):
    server.answer = lambda _: 500
    # One bad problem could be a whole shard, so only the merge may conclude that nothing works.
    assert cli(*generate, "--shard", "0/24")[0] == 0
    code, _, err = cli(*generate)
    assert (code, "All 48 calls of 'generate' failed" in err) == (1, True)


def test_shards_keep_a_problem_s_arms_together_and_merge_with_the_server_gone(
    cli, server, generate
):
    assert cli(*generate, "--shard", "0/2")[0] == 0
    questions = [body["messages"][0]["content"].split("\n")[0] for body in server.requests]
    assert (len(questions), len(set(questions))) == (24, 12)
    assert cli(*generate, "--shard", "1/2")[0] == 0
    server.__exit__()
    assert cli(*generate)[0] == 0
