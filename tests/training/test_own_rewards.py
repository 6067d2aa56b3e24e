"""A user's rewards and data, going on for more steps, and the interventions, on a tiny model."""

import json
from pathlib import Path

import pytest
import torch
from support.studies import run_study
from support.training import brief, job, weights
from support.viewers import viewers

from sotlab.errors import UserError
from sotlab.plan.penalties import count_label
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.training import rl
from sotlab.training.config import RlConfig
from sotlab.training.launch import run_job
from sotlab.training.policy import Policy
from sotlab.training.reward import Rewards, Rollout

REWARDS = """
def letters(completions, letter, log_extra, **_):
    log_extra("seen", [chat[0]["content"] for chat in completions])
    return [chat[0]["content"].count(each) for chat, each in zip(completions, letter)]

async def length(completion_ids, **_):
    return [len(ids) for ids in completion_ids]

def picky(level, **_):
    return [None if each == 1 else 1 / (each - 2) for each in level]

def endless(level, **_):
    return [float("inf") if each == 2 else 0 for each in level]
"""


@pytest.fixture
def study(tiny, tmp_path):
    (tmp_path / "mine.py").write_text(REWARDS)
    system = {"role": "system", "content": "Be brief."}
    rows = [
        {"prompt": [system, {"role": "user", "content": f"Say {n}."}], "letter": "e"}
        for n in range(9)
    ]
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    sizes = {
        "steps": 3,
        "problems_per_step": 2,
        "rollouts": 4,
        "max_tokens": 6,
        "learning_rate": 1e-3,
    }
    return {
        "study": "emergence",
        "models": {"tiny": brief(tiny)},
        "task": {"name": "own", "source": "data.jsonl", "test": 3},
        "rl": sizes | {"reward": ["mine.py:letters", "mine.py:length", "format"]},
        "evaluation": {"every": 2},
        "seeds": 1,
    }


def policy_of(run):
    return Policy(Path(run.table("policies")["folder"].iloc[0]))


def test_chats_with_no_grader_train_on_weighted_rewards_that_are_stored(cli, tmp_path, study):
    found, run, _ = run_study(cli, tmp_path, study, "rl.reward_weights=[1, -0.5, 0]")
    policy = policy_of(run)
    for step, logged in enumerate(policy.metrics(), 1):
        rollouts = policy.rollouts(step)
        assert len(rollouts) == 8
        assert all(
            r["reward"] == r["rewards"]["letters"] - r["rewards"]["length"] / 2 for r in rollouts
        )
        for r in rollouts:  # As in TRL, it sees a stop token that is not special, as these are.
            assert r["rewards"]["letters"] == r["extra"]["seen"].count("e")
            assert r["extra"]["seen"].startswith(r["response"].partition("<|")[0])
        assert logged["reward"] == pytest.approx(
            logged["rewards/letters"] - logged["rewards/length"] / 2
        )
    assert found["tiny.reward: none - step 0"]["planned"]
    assert not [name for name in found if "correct" in name]
    assert "GRPO with the DAPO loss" in run.report_path.read_text()
    last_group = viewers(run.path)["tiny: training rollouts"].entries[-1]
    assert [(own.name, own.messages[0].text) for own in last_group.transcripts] == [
        (f"reward {r['reward']:.3g}", r["response"]) for r in rollouts[-4:]
    ]
    code, out, _ = cli("classify", policy.rollouts_folder, "--json")
    assert (code, len(out.splitlines())) == (0, 24)

    (tmp_path / "mine.py").write_text(REWARDS.replace("len(ids)", "2 * len(ids)"))
    assert policy_of(run_study(cli, tmp_path, study, "rl.reward_weights=[1, -0.5, 0]")[1]) != policy
    code, _, err = cli("run", "e.yaml", "rl.reward=correct")
    assert (code, "needs a grader" in err) == (2, True)


def test_more_steps_go_on_to_the_very_curve_and_weights_of_an_unbroken_run(cli, tmp_path, study):
    short = policy_of(run_study(cli, tmp_path, study)[1])
    before = short.metrics()
    code, _, err = cli("run", "e.yaml", "--out", "run", "rl.steps=6")
    assert (code, "Going on from step 3" in err) == (0, True), err
    longer = policy_of(run_study(cli, tmp_path, study, "rl.steps=6")[1])
    whole = policy_of(run_study(cli, tmp_path, study, "rl.steps=6", "checkpoints=elsewhere")[1])

    def curve(policy):
        return [
            (m["reward"], m["loss"], m["kl"], m.get("held_out_reward")) for m in policy.metrics()
        ]

    assert curve(longer) == curve(whole)
    assert [longer.rollouts(n) for n in range(1, 7)] == [whole.rollouts(n) for n in range(1, 7)]
    ours, theirs = weights(longer.checkpoint(6)), weights(whole.checkpoint(6))
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs)
    assert (short.metrics(), short.checkpoints(), short.can_go_on) == (before, [3], True)


def test_a_falling_schedule_says_that_it_starts_anew(cli, tmp_path, study):
    run_study(cli, tmp_path, study, "rl.schedule=linear", "rl.steps=1")
    code, _, err = cli("run", "e.yaml", "--out", "run", "rl.schedule=linear", "rl.steps=2")
    assert (code, "Training starts anew" in err) == (0, True)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("rl.trl.beta=1", "Use rl.kl"),
        ("rl.trl.top_p=0.9", "sets top_p itself"),
        ("rl.trl.epsilon_hi=0.3", "Did you mean 'epsilon_high'"),
        ("rl.trl.epsilon_high=0.28", "no effect: each batch of rollouts makes one update"),
        ("rl.loss=cispo", "only rescale the gradient of dapo"),
        ("rl.trl.warmup_steps=5", "has no warm-up"),
        ("rl.trl.entropy_target=0.5", "use_adaptive_entropy is not on"),
        ("rl.reward_weights=[1]", "one for each of the 3"),
        ("interventions.x.penalise=conflicts", "Did you mean 'conflict'"),
        ("interventions.x={}", "give penalise, ban or steering"),
    ],
)
def test_bad_settings_show_in_a_dry_run(cli, tmp_path, study, setting, message):
    (tmp_path / "e.yaml").write_text(json.dumps(study))
    code, _, err = cli("run", "e.yaml", "--dry-run", setting)
    assert (code, message in err) == (2, True), err


def test_the_loss_and_trl_s_other_settings_reach_the_trainer(tiny, tmp_path):
    settings = {"loss": "dr_grpo", "trl": {"scale_rewards": "none"}}
    arguments = rl._arguments(job(tiny(), tmp_path, rl=settings), Policy(tmp_path), 64)
    assert (arguments.loss_type, arguments.scale_rewards) == ("dr_grpo", "none")


@pytest.mark.parametrize(
    ("name", "levels", "message"),
    [
        ("picky", [3, 2], r"ZeroDivisionError.* line 10, for the row 'Row 2' \{'level': 2\}"),
        ("endless", [3, 2], "gave inf for the row 'Row 2'"),
    ],
)
def test_a_reward_that_fails_names_its_row(tmp_path, study, name, levels, message):
    rows = [{"prompt": f"Row {level}", "level": level} for level in levels]
    problems = [Problem("p", "own", "all", row["prompt"], "", json.dumps(row)) for row in rows]
    rollouts = [Rollout.marked(problem, "A reply.", False) for problem in problems]
    with pytest.raises(UserError, match=message):
        Rewards(RlConfig(reward=f"{tmp_path / 'mine.py'}:{name}"), problems)(rollouts)


def test_banned_tokens_are_never_drawn_in_rollouts_but_are_in_tests(tiny, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def lowest(completion_ids, **_): return [min(ids) for ids in completion_ids]"
    )
    settings = {"reward": f"{tmp_path / 'mine.py'}:lowest", "steps": 2}
    run_job(job(brief(tiny), tmp_path / "policy", rl=settings, banned=list(range(400))))
    policy = Policy(tmp_path / "policy")
    assert min(rollout["reward"] for step in (1, 2) for rollout in policy.rollouts(step)) >= 400
    assert min(trace["reward"] for trace in policy.traces(2)) < 400


def test_a_judge_s_label_is_penalised_and_named_as_an_intervention(cli, tmp_path, study):
    codebook = {
        "labels": {"vowel": {"group": "mine", "definition": ".", "cues": [{"has": r"\w*e\w*"}]}}
    }
    (tmp_path / "book.yaml").write_text(json.dumps(codebook))
    study |= {
        "codebook": "book.yaml",
        "interventions": {"hush": {"penalise": "vowel", "weight": 2}},
    }
    found, run, _ = run_study(cli, tmp_path, study, "rl.reward=format", "rl.steps=2")
    rollouts = Policy(Path(run.table("policies")["folder"].iloc[1])).rollouts(1)
    counts = count_label([r["response"] for r in rollouts], "vowel", {}, "book.yaml", "journal")
    assert {0, 1} <= set(counts)
    assert all(
        r["reward"] == -2 * n for r, n in zip(rollouts, counts, strict=True) if n is not None
    )
    assert {"tiny.step_2: hush - none", "tiny.count_vowel: hush - none"} <= found.keys()
    assert "These arms are not reward-only" in run.report_path.read_text()


def test_a_state_saved_under_fsdp_says_how_it_resumes(tmp_path):
    policy = Policy(tmp_path)
    policy.state(2).mkdir(parents=True)
    (policy.state(2) / "pytorch_model_fsdp.bin").touch()
    (tmp_path / "complete").write_text("2")
    policy.check_sharding(fsdp=True)
    with pytest.raises(UserError, match=r"saved with hardware\.fsdp true"):
        policy.check_sharding(fsdp=False)
