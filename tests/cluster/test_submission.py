"""What is queued, and queued again, with a queue that the test holds."""

import json

from sotlab.runs.folder import Run

SUBMIT = ("submit", "e.yaml", "--cluster", "c.yaml", "--out")
LATER = [("score", []), ("report", [])]


def test_the_chain_runs_through_and_then_nothing_is_missing(lab, queue):
    lab.submit()
    assert queue.sent == [
        ("play.shards", [0, 1, 2], []),
        ("play.merge", [], ["1"]),
        ("score", [], ["2"]),
        ("report", [], ["3"]),
    ]
    assert set(lab.states().values()) == {"queued"}
    lab.experiment(study="norms")  # Waiting jobs read a copy.
    assert set(queue.run()) == {0}, queue.errors
    assert len(lab.servers()) == 3  # One for each shard. The merge only replays.
    assert lab.living_servers() == []
    assert len(set(lab.journalled())) == len(lab.journalled()) > 0
    assert lab.status()["state"] == "done"
    lab.experiment()
    assert "Nothing is missing" in lab.submit()

    lab.submit("mazes.count=7")
    assert queue.since(4) == queue.since(0)[:4]
    run = Run(lab.folder / "run")
    assert "count: 7" not in run.config_path.read_text()
    assert run.summary_path.exists()
    assert set(lab.states().values()) == {"queued"}
    assert set(queue.run()) == {0}, queue.errors
    assert "count: 7" in run.config_path.read_text()
    assert "Nothing is missing" in lab.submit("mazes.count=7")


def test_submitting_again_never_doubles_a_job(lab, queue):
    lab.submit()
    queue.run("1_0")
    (lab.folder / "run/slurm/jobs.json").unlink()  # The queue itself is what counts.
    assert "queued already" in lab.submit()
    assert len(queue.sent) == 4
    for change in ("seed=1", "speakers.one.model.engine.concurrency=2"):
        code, _, errors = lab.cli(*SUBMIT, "run", change)
        assert (code, "scancel 1 2 3 4" in errors) == (2, True)
    lab.submit(out="another")
    assert len(queue.sent) == 8


def test_a_failed_shard_is_queued_again_beside_those_that_still_run(lab, queue):
    lab.submit()
    queue.run("1_0")
    (lab.notes / "die-none").touch()
    assert queue.run("1_1") == [1]
    queue.jobs["1_2"]["state"] = "RUNNING"
    stage = lab.status()["stages"]["play"]
    assert [part["state"] for part in stage["parts"]] == ["done", "failed", "running", "queued"]
    assert "shard 1: The server of first ended as it started" in lab.cli("status", "run")[1]

    lab.submit()
    assert queue.sent[4:6] == [("play.shards", [1], []), ("play.merge", [], ["1_2", "5"])]
    assert queue.since(6) == LATER
    assert list(queue.jobs) == ["1_2", "5_1", "6", "7", "8"]


def test_failed_calls_are_tried_again_and_all_that_read_them_is_made_anew(lab, queue):
    lab.cluster(shards=1)
    (lab.notes / "refuse").touch()
    lab.submit()
    queue.run("1", "2")
    assert lab.status()["stages"]["play"]["failed_calls"] > 0
    assert "queued already" in lab.submit()  # Not while later stages are under way.
    queue.jobs.clear()

    (lab.notes / "refuse").unlink()
    lab.submit()
    assert queue.since(3) == [("play", []), *LATER]
    queue.run("4")
    queue.jobs.clear()
    assert lab.status()["stages"]["play"]["failed_calls"] == 0
    # The old scores are still there, and must not pass for those of the new games.
    assert Run(lab.folder / "run").table_path("scores").exists()
    assert lab.states() == {"play": "done", "score": "cancelled", "report": "cancelled"}
    code, _, errors = lab.cli("run", "e.yaml", "--out", "run", "--analyse")
    assert (code, "'score' is not finished" in errors) == (2, True)
    lab.submit()
    assert queue.since(6) == LATER


def test_an_experiment_that_is_needed_is_queued_first(lab, queue):
    needs = f"needs={json.dumps({'earlier': lab.experiment()})}"
    lab.cluster(shards=1)
    assert "First, earlier is built:" in lab.cli("run", "e.yaml", needs, "--dry-run")[1]
    lab.submit(needs)
    assert queue.since(0) == 2 * [("play", []), *LATER]
    assert [after for *_, after in queue.sent] == [[], *([str(n)] for n in range(1, 6))]
    assert "queued already" in lab.submit(needs)
    assert set(queue.run("1", "2", "3", "4")) == {0}, queue.errors
    assert lab.status("earlier")["state"] == "done"
    assert lab.states() == {"play": "done", "score": "queued", "report": "queued"}
    assert "queued already" in lab.submit(needs)


def test_a_needed_experiment_that_is_under_way_is_left_to_run(lab, queue):
    lab.cluster(shards=1)
    lab.submit(out="busy")
    queue.run("1")
    queue.jobs["2"]["state"] = "RUNNING"
    lab.submit(f"needs={json.dumps(dict.fromkeys(('new', 'busy'), lab.experiment()))}")
    assert queue.since(3) == 2 * [("play", []), *LATER]
    assert queue.sent[6] == ("play", [], ["6", "3"])
    assert lab.states("busy") == {"play": "done", "score": "running", "report": "queued"}


def test_the_cluster_file_is_repeated_where_no_variable_can_replace_it(lab, queue):
    lab.cluster(shards=1, account='a "b" $c', setup="#SBATCH --uid=1")
    lab.submit()
    options = queue.jobs["1"]["options"]
    assert (options["--account"], options["--time"]) == ('a "b" $c', "12:00:00")
    assert "--uid" not in options


def test_a_change_that_the_run_refuses_is_refused_before_any_job(lab, queue):
    lab.submit()
    queue.run("1_0")
    queue.jobs.clear()
    code, _, errors = lab.cli(*SUBMIT, "run", "seed=1")
    assert (code, "seed (0 then, 1 now)" in errors, queue.jobs) == (2, True, {})


def test_without_slurm_only_a_dry_run_works(lab, monkeypatch):
    monkeypatch.setenv("PATH", str(lab.notes))
    code, _, errors = lab.cli(*SUBMIT, "run")
    assert (code, "sbatch is not found" in errors) == (2, True)
    assert not (lab.folder / "run").exists()
    assert "run/slurm/04-report.sbatch" in lab.submit("--dry-run")
    assert [own.name for own in (lab.folder / "run").iterdir()] == ["slurm"]
    code, _, errors = lab.cli(*SUBMIT, ".", "--dry-run")
    assert (code, "is not a run folder" in errors) == (2, True)
