"""A policy is used only with the code and files that rewarded it."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import pytest
from support.training import brief, job

from sotlab.errors import UserError
from sotlab.plan.policies import check_heeded, code_digests, current_edition, trained_policy
from sotlab.runs.artefacts import Artefact
from sotlab.runs.plugins import adopt_code, code_in_use, keeping_code, load_function
from sotlab.runs.watching import HANDED_OVER
from sotlab.training.config import Retention, RlConfig
from sotlab.training.jobs import JOBS

REWARD = """
from pathlib import Path
import scale

def pay(completions, trainer_state, **_):
    open("calls.log", "a").write("x")
    value = scale.SCALE * float(open("value.txt").read())
    if trainer_state.global_step == 1:
        EDIT()
    return [value] * len(completions)
"""


@pytest.fixture
def train(tiny, tmp_path, monkeypatch):
    """Gives the policy as one command would. `edit` happens in the middle of any training."""
    model = brief(tiny)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("reward.py").write_text(REWARD)
    Path("scale.py").write_text("SCALE = 1\n")
    Path("value.txt").write_text("1")

    def train(edit=lambda: None, **settings):
        sizes = {"reward": "reward.py:pay", "steps": 3, "kl": 0, "max_tokens": 2} | settings
        work = job(model, tmp_path / "unused", rl=sizes, evaluation={"every": 1})

        def by_a_person():
            """What is written below the reward's frame would count as its output."""
            with ThreadPoolExecutor() as pool:
                pool.submit(edit).result()

        with keeping_code():
            load_function("reward.py:pay", "reward").__globals__["EDIT"] = by_a_person
            inputs = {"rl": work.rl.identity, **code_digests(work.rl, [])}
            artefact = current_edition(Artefact(Path("stored"), "rl", inputs), work.plugins)
            work = work.model_copy(update={"folder": artefact.path.absolute()})
            return trained_policy(artefact, "test", work.rl, Retention(), lambda: work)

    yield train
    sys.modules.pop("scale", None)


def rewards(policy):
    return [record["reward"] for record in policy.metrics()]


def test_an_edit_of_its_code_leaves_the_job_alone_and_changes_the_next(train):
    def edit():
        Path("reward.py").write_text(REWARD.replace("[value]", "[-5.0]"))
        Path("scale.py").write_text("SCALE = 7\n")

    first = train(edit)
    assert rewards(first) == [1, 1, 1]
    Path("reward.py").write_text(REWARD)
    assert rewards(train(steps=4)) == [7, 7, 7, 7]  # It does not go on from the shorter one.
    Path("scale.py").write_text("SCALE = 1\n")
    calls = Path("calls.log").read_text()
    assert (train(), Path("calls.log").read_text()) == (first, calls)


def test_an_edit_of_its_data_stops_the_job_and_no_policy_mixes_the_two(train):
    with pytest.raises(UserError, match=r"value\.txt changed while"):
        train(lambda: Path("value.txt").write_text("-5"))
    assert rewards(train()) == [-5, -5, -5]
    Path("value.txt").write_text("1")
    assert rewards(train()) == [1, 1, 1]
    assert len(list(Path("stored").iterdir())) == 2


def test_a_released_policy_is_reused_until_a_file_of_its_reward_changes(train):
    policy = train(steps=1)
    policy.reads.path.unlink()
    assert train(steps=1) == policy
    Path("value.txt").write_text("2")
    assert rewards(train(steps=1)) == [2]
    policy.reads.path.unlink()
    Path("scale.py").write_text("SCALE = 3\n")
    os.utime(policy.path / "inputs.json", (0, 0))
    assert rewards(train(steps=1)) == [6]


def test_a_training_process_runs_the_code_that_its_run_began_with(train, tmp_path):
    with keeping_code():
        load_function("reward.py:pay", "reward")
        sent = job("any", tmp_path / "policy", code=code_in_use()).model_dump_json()
    Path("reward.py").write_text("pay = None")
    Path("scale.py").write_text("SCALE = 7\n")
    with patch.dict(HANDED_OVER):
        adopt_code(JOBS.validate_json(sent).code)
        assert load_function("reward.py:pay", "reward").__globals__["scale"].SCALE == 1


def test_a_setting_with_no_effect_is_refused_unless_its_policy_is_stored(tmp_path):
    rl = RlConfig(loss="cispo", trl={"epsilon_high": 0.28})
    with pytest.raises(UserError, match="ratio is 1"):
        check_heeded(rl, tmp_path)
    stored = Artefact(tmp_path, "rl", {"rl": rl.identity})
    stored.path.mkdir()
    (stored.path / "inputs.json").write_text(json.dumps(stored.inputs))
    (stored.path / "complete").write_text(str(rl.steps))
    check_heeded(rl, tmp_path)
    assert trained_policy(stored, "old", rl, Retention(), None).path == stored.path
    with pytest.raises(UserError, match="ratio is 1"):
        trained_policy(Artefact(tmp_path, "rl", {"seed": 1}), "new", rl, Retention(), None)
