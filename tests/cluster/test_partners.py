"""Training beside a partner on a server, with a queue that the test holds."""

import json
import os

import pytest

from sotlab.runs.folder import Run
from sotlab.training.beside import Server, running


@pytest.fixture(autouse=True)
def _no_page(monkeypatch):
    """Drawing it would take most of the time."""
    monkeypatch.setattr("sotlab.plan.experiment.write_report", lambda _run: None)


def test_only_the_jobs_of_rl_need_the_server_and_not_priming_or_the_merge(lab, queue, tiny):
    monologue = "<think>One and two make three.</think><answer>1 + 2</answer>"
    row = {"numbers": [1, 2], "target": 3, "monologue": monologue, "dialogue": monologue}
    (lab.folder / "pairs.jsonl").write_text(json.dumps(row))
    priming = {"pairs": ["pairs.jsonl"], "validation": 0, "epochs": 1, "batch": 1, "keep": "all"}
    lab.training(tiny(), arms=["none", "monologue"], priming=priming)
    lab.submit()
    for job in list(queue.jobs):
        os.environ["CUDA_VISIBLE_DEVICES"] = "0,1"  # As Slurm sets it for each job.
        assert queue.run(job) == [0], queue.errors
    assert len(lab.servers()) == 2  # One for each training run.
    traces = Run(lab.folder / "run").table("traces")
    assert (set(traces["arm"]), traces["failed"].any()) == ({"none", "monologue"}, False)


def test_no_policy_is_stored_under_the_weights_that_a_server_ran_earlier(lab, tiny):
    def run(*overrides):
        with running([Server("first", [*lab.serve, "first"])], os.environ, 300) as (url,):
            address = f"rl.partners.critic.model.engine.url={url}/v1"
            return lab.cli("run", "e.yaml", "--out", "run", address, *overrides)

    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    lab.training(tiny(), arms=["none"])
    assert run()[0] == 0
    (lab.folder / "first/config.json").write_text('{"name": "changed"}')
    code, _, errors = run("seeds=2")
    assert (code, "serves other weights" in errors) == (2, True), errors
    assert len(list(lab.folder.glob("checkpoints/rl-*/step-2"))) == 1
