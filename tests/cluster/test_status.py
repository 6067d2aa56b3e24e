import json
import os
import shutil
import subprocess

import pytest

from sotlab.cluster.ledger import DONE_LINE
from sotlab.plan.config import StudyConfig
from sotlab.runs import progress
from sotlab.runs.folder import Run
from sotlab.runs.progress import announce, counted, recorded, seconds_left


@pytest.fixture
def run(lab):
    opened = Run(lab.folder / "run")
    with opened.opened(StudyConfig(study="own")):
        announce(opened, ["first", "second"])
        yield opened


def test_a_local_run_shows_its_items_failures_and_time_left(lab, run, monkeypatch):
    monkeypatch.setattr(progress, "BEAT_SECONDS", 0.01)
    monkeypatch.setenv("PATH", "")  # Slurm is not asked.
    with recorded(run, "first", None), counted(4) as jobs, counted(10**6) as steps:
        jobs.done = 1
        run.journal.counts["failed"] += 2

        def estimated():
            steps.done += 1
            return (stage := lab.status()["stages"]["first"])["seconds_left"] and stage

        stage = lab.until(estimated, "there was an estimate")
        assert [stage[key] for key in ("state", "done", "total", "failed_calls")] == [
            "running",
            1,
            4,
            2,
        ]
        printed = lab.cli("status", "run")[1]
    assert printed.splitlines()[1].split()[:4] == ["first", "running", "1/4", "2"]
    assert lab.states() == {"first": "done", "second": "waiting", "report": "waiting"}


def test_time_left_ignores_the_replays_at_the_start():
    assert seconds_left([(0, 0), (10, 0.5), (20, 0.6), (30, 0.7)]) == 30
    assert seconds_left([(0, 0.5), (10, 0.5), (20, 0.5)]) is None


def test_an_error_is_shown_as_text_and_without_a_key(lab, run, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "made-for-this-test")
    with pytest.raises(ValueError, match="bad"), recorded(run, "first", (1, 2)):
        raise ValueError("\x1b[2Jbad made-for-this-test")
    with pytest.raises(KeyboardInterrupt), recorded(run, "second", None):
        raise KeyboardInterrupt
    assert lab.states() == {"first": "failed", "second": "stopped", "report": "waiting"}
    assert "first, shard 1: \\x1b[2Jbad [key]" in lab.cli("status", "run")[1]


def test_a_killed_process_is_not_taken_for_a_running_one(lab, run):
    with recorded(run, "first", None):
        record = run.path / "progress/stage-first/whole.json"
        running = json.loads(record.read_text())
    with subprocess.Popen(["true"]) as ended:
        pass
    record.write_text(json.dumps(running | {"pid": ended.pid}))
    assert lab.states()["first"] == "failed"
    record.write_text(json.dumps(running | {"host": "another"}))
    assert lab.states()["first"] == "running"
    os.utime(record, (0, 0))
    assert "first: Its process on another was killed." in lab.cli("status", "run")[1]
    record.write_text("{")
    assert lab.states()["first"] == "waiting"


def test_a_submitted_run_can_be_read_where_there_is_no_slurm(lab, queue, monkeypatch):
    lab.submit()
    monkeypatch.undo()
    monkeypatch.chdir(lab.folder)
    monkeypatch.setenv("PATH", "")
    found = lab.status()
    assert (found["state"], "squeue is not found" in found["notes"][0]) == ("submitted", True)


def test_a_job_that_left_no_record_is_judged_by_its_log(lab, queue):
    lab.submit()
    queue.jobs.clear()
    (lab.folder / "run/slurm/logs/score-3.log").write_text(f"{DONE_LINE}\n")
    (lab.folder / "run/slurm/logs/report-4.log").write_text("loading\nKilled\n")
    assert lab.states() == {"play": "cancelled", "score": "waiting", "report": "failed"}
    assert "report: Its log ends: Killed\n  run/slurm/logs" in lab.cli("status", "run")[1]


def test_a_folder_without_records_is_judged_by_its_report(lab, run):
    shutil.rmtree(run.path / "progress")
    assert lab.states() == {"report": "waiting"}
    run.summary_path.touch()
    run.report_path.touch()
    assert "Done. Report: run/report.html" in lab.cli("status", "run")[1]
    code, _, errors = lab.cli("status", "notes")
    assert (code, "is not a run folder" in errors) == (2, True)
