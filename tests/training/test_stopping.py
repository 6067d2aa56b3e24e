import signal

import pytest
import torch
from support.training import brief, job, said, weights

from sotlab.errors import EngineError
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
        with pytest.raises(EngineError, match="stopped after step 3"):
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
