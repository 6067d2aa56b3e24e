"""A reward gets what TRL or verl would give it, and may give back what they would take."""

import json
from statistics import fmean

import pytest
from support.studies import run_study
from support.training import brief, job

from sotlab.engines.calls import Request
from sotlab.engines.config import Sampling
from sotlab.errors import UserError
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.training.config import RlConfig
from sotlab.training.encoding import Encoding
from sotlab.training.episodes import Played, Turn
from sotlab.training.launch import run_job
from sotlab.training.policy import Policy
from sotlab.training.reward import Rewards, Rollout, check_rewards
from sotlab.training.reward_calls import Sample
from sotlab.training.rewarding import Scorer

REWARDS = """
import asyncio, numpy, torch

SLOTS = asyncio.Semaphore(1)

async def limited(completions, **_):
    async def score(text):
        async with SLOTS:
            await asyncio.sleep(0)
            return len(text)
    return await asyncio.gather(*map(score, completions))

class Scaled:
    def __init__(self, by):
        self.by = by
    async def __call__(self, completions, **_):
        return [self.by * len(text) for text in completions]

def lazily(completions, **_):
    return map(len, completions)

def tensor(completions, **_):
    return torch.tensor([len(text) for text in completions])

def by_spelling(completions, Level, **_):
    return numpy.array(Level)

def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    right = data_source == "sums" and solution_str == ground_truth
    return {"score": right + extra_info["bonus"], "acc": right, "pred": solution_str}

async def brief_score(solution_str, ground_truth, worth=1):
    return worth * (solution_str == ground_truth)

def batch_score(solution_strs, ground_truths, **_):
    return [{"score": a == b} for a, b in zip(solution_strs, ground_truths)]

def if_checkable(completions, gold, log_metric, **_):
    log_metric("format", 9)
    return [
        {"": None, "?": float("nan")}.get(each, 10 + number % 2)
        for number, each in enumerate(gold)
    ]
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.py").write_text(REWARDS)
    return tmp_path / "mine.py"


def problem(prompt="Say.", **columns):
    return Problem(str(columns), "own", "all", "Say.", "", json.dumps({"prompt": prompt} | columns))


def rollouts(row, *texts):
    return [Rollout.marked(row, text, False, Sample(row, [0] * len(text), text)) for text in texts]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("limited", [1, 2]),
        ("Scaled(by=3)", [3, 6]),
        ("batch_score", [0, 1]),
        ("lazily", [1, 2]),
        ("tensor", [1, 2]),
        ("by_spelling", [4, 4]),
        ("compute_score", [0.5, 1.5]),
        ("brief_score(worth=2)", [0, 2]),
    ],
)
def test_each_form_scores_call_after_call(mine, name, expected):
    verl = {"data_source": "sums", "reward_model": {"ground_truth": "12"}}
    row = problem(level=4, extra_info={"bonus": 0.5}, **verl)
    for _ in range(2):
        rewards = Rewards(RlConfig(reward=f"{mine}:{name}"), [row])
        assert rewards(rollouts(row, "7", "12"))[0] == expected


def test_a_verl_reward_with_no_ground_truth_is_refused(mine):
    with pytest.raises(UserError, match="takes a ground truth"):
        check_rewards(RlConfig(reward=f"{mine}:compute_score"), [problem()])


def test_a_column_that_only_other_rows_have_is_none(mine):
    rewards = Rewards(RlConfig(reward=f"{mine}:by_spelling"), [problem(), problem(level=1)])
    assert rewards(rollouts(problem(), "a"))[0] == [None]


def test_trl_s_rewards_work_by_name(monkeypatch):
    from trl.rewards import accuracy_rewards

    # Its grading process would take seconds to start.
    monkeypatch.setattr(accuracy_rewards._grader, "grade", accuracy_rewards._grade)
    chat = [{"role": "user", "content": "Halve 1."}]
    rows = [problem(chat, solution=solution) for solution in (r"$\frac{1}{2}$", "Yes")]
    given = rollouts(rows[0], r"\boxed{0.5}", r"\boxed{2}") + rollouts(rows[1], "Yes")
    assert Rewards(RlConfig(reward="trl.rewards:accuracy_reward"), rows)(given)[0] == [1, 0, None]
    made = "trl.rewards:get_soft_overlong_punishment(max_completion_len=11, soft_punish_cache=4)"
    assert Rewards(RlConfig(reward=made), rows)(given)[0] == [-1, -0.5, 0]


@pytest.mark.parametrize("prompt", ["Say. <think>", [{"role": "user", "content": "Say."}]], ids=str)
def test_a_completion_is_only_the_generated_text(tiny, tmp_path, prompt):
    (tmp_path / "opens.jinja").write_text("{{ messages[0].content }} <think>")
    row = problem(prompt)
    work = job({"name": tiny(), "chat_template": str(tmp_path / "opens.jinja")}, tmp_path)
    encoding = Encoding(work.files(), False)
    tokenizer = encoding.chat.tokenizer
    ids = [*tokenizer.encode("so 2", add_special_tokens=False), tokenizer.eos_token_id]
    prompt_ids = encoding.problem(row)
    reply = encoding.chat.reply(Request("", Sampling()), prompt_ids, ids, None, "any")
    rollout = Scorer(work, encoding).rollout(Played(row, [Turn(prompt_ids, reply)], result=reply))
    as_chat = [{"role": "assistant", "content": "so 2"}]
    assert rollout.sample.completion == ("so 2" if isinstance(prompt, str) else as_chat)
    assert rollout.text == "<think>so 2"


@pytest.mark.parametrize("algorithm", ["grpo", "rloo"])
def test_rollouts_with_no_reward_are_counted_and_left_out(tiny, tmp_path, mine, algorithm):
    rows = [problem(gold=gold) for gold in ("a", "", "b", "?")]
    rl = {"reward": f"{mine}:if_checkable", "algorithm": algorithm}
    rl |= {"steps": 2, "problems_per_step": 4}
    run_job(job(brief(tiny), tmp_path / "policy", rl=rl, train=rows, test=rows))
    policy = Policy(tmp_path / "policy")
    last = policy.metrics()[-1]
    assert (last["unscored"], last["reward"], last["held_out_reward"]) == (0.5, 10.5, 10)
    assert (last["format"], last["logged/format"]) == (0, 9)
    assert last["grad_norm"] > 0
    assert [trace["reward"] for trace in policy.traces(2)] == [10, None, 10, None]
    assert fmean(rollout["reward"] is None for rollout in policy.rollouts(2)) == 0.5


def test_a_run_reports_the_held_out_reward_of_the_scored_rows(cli, tiny, tmp_path, mine):
    rows = [{"prompt": f"Say {n}.", "gold": "a" if n % 2 else ""} for n in range(12)]
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    rl = {"reward": "mine.py:if_checkable", "steps": 1, "problems_per_step": 5, "max_tokens": 2}
    task = {"name": "own", "source": "data.jsonl", "test": 7}
    study = {"study": "emergence", "models": {"m": brief(tiny)}, "task": task, "rl": rl, "seeds": 1}
    found, run, _ = run_study(cli, tmp_path, study)
    rewards = run.table("traces").query("step == 1")["reward"]
    assert 0 < rewards.isna().sum() < 7
    assert 10 <= found["m.reward: none - step 0"]["level"] == pytest.approx(rewards.mean())
    assert "No reward gave a number for" in run.summary_path.read_text()
