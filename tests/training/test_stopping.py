import json
import signal

import pytest
import torch
from support.training import brief, job, said, weights

from sotlab.errors import EngineError
from sotlab.training import sft
from sotlab.training.jobs import SftJob
from sotlab.training.launch import run_job
from sotlab.training.policy import Policy


def test_sigterm_loses_no_step_and_changes_no_result(tiny, tmp_path, monkeypatch):
    settings = {"rl": {"steps": 6, "schedule": "linear"}, "keep": {"last": 3}}
    whole, broken = Policy(tmp_path / "whole"), Policy(tmp_path / "broken")
    run_job(job(brief(tiny), whole.path, **settings))
    add, delivered = Policy.add_metrics, []

    def add_and_signal(policy, record):
        add(policy, record)
        if record["step"] == 2:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Policy, "add_metrics", add_and_signal)
    usual = signal.signal(signal.SIGTERM, lambda *_: delivered.append(broken.complete_step))
    try:
        with pytest.raises(EngineError, match="was stopped"):
            run_job(job(brief(tiny), broken.path, **settings))
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert (delivered, broken.checkpoints()) == ([3], [2])  # Step 3 is between two tests.

    run_job(job(brief(tiny), broken.path, **settings))
    assert broken.checkpoints() == whole.checkpoints() == [2, 4, 6]
    for key in ("reward", "loss", "num_tokens", "held_out_accuracy"):
        assert [m.get(key) for m in broken.metrics()] == [m.get(key) for m in whole.metrics()]
    assert [said(broken, n) for n in (4, 6)] == [said(whole, n) for n in (4, 6)]
    ours, theirs = weights(broken.checkpoint(6)), weights(whole.checkpoint(6))
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs)


def test_priming_that_is_stopped_goes_on_to_the_same_weights(tiny, tmp_path, monkeypatch):
    def primed(name):
        (folder := tmp_path / name).mkdir()
        examples = [(f"Say {n}.", f"It is {n}.") for n in range(4)]
        sizes = {"epochs": 2, "batch": 2, "learning_rate": 1e-2}
        run_job(SftJob(name="own", model=tiny(), folder=folder, sft=sizes, train=examples))
        return json.loads((folder / "priming.json").read_text()), weights(folder)

    whole, steps = primed("whole"), []
    monkeypatch.setattr(sft, "must_stop", lambda _: steps.append(1) or len(steps) > 1)
    for moment in ("after an epoch", "within one", "after the last step"):
        with pytest.raises(EngineError, match="was stopped"):
            primed(moment)
    resumed = primed("resumed")
    assert (len(steps), resumed[0]) == (4, whole[0])
    assert all(torch.equal(resumed[1][name], own) for name, own in whole[1].items())
    assert not list(tmp_path.glob("paused-*"))
