"""The study `emergence` on runs that were trained elsewhere."""

import json
import random

import pandas as pd
import pytest
from support.studies import cast, run_study

from sotlab.text.trials import trial_spans

MISS = "1. 2 + 3 = 5, is that 6? No.\n"


def rollouts(step):
    """Later steps list more failed trials and are more often right. They never talk more."""
    rng = random.Random(step)
    for number in range(8):
        is_right = rng.random() < step / 20
        answer = "2 * 3" if is_right else "2 + 3"
        talk = "Where to start? With a sum.\n" * rng.randrange(2)
        text = f"{talk}{MISS * (step // 4)}</think> <answer>{answer}</answer>"
        yield f"Puzzle {step}.{number // 2}", text, is_right


def as_verl(folder):
    for step in range(1, 21):
        rows = (
            {"input": prompt, "output": text, "gts": {"numbers": [2, 3], "target": 6}, "score": 0.1}
            for prompt, text, _ in rollouts(step)
        )
        (folder / f"{step}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return {"grader": "countdown"}


def as_trl(folder):
    for step in range(1, 21):
        table = pd.DataFrame(rollouts(step), columns=["prompt", "completion", "accuracy_reward"])
        table = table.astype({"accuracy_reward": float}).assign(step=step, advantage=0.0)
        table.to_parquet(folder / f"completions_{step:05}.parquet")
    return {}


@pytest.mark.parametrize("write", [as_verl, as_trl])
def test_a_log_shows_trials_growing_and_dialogue_not(cli, tmp_path, write):
    (tmp_path / "log").mkdir()
    run = {"rollouts": "log", "stretches": 4} | write(tmp_path / "log")
    found, _, _ = run_study(cli, tmp_path, {"study": "emergence", "imported": {"ppo": run}})
    change = {name.removeprefix("ppo.").partition(":")[0]: each for name, each in found.items()}
    right = [
        sum(r for step in steps for *_, r in rollouts(step)) / 40
        for steps in (range(16, 21), range(1, 6))
    ]
    assert [change["correct"]["level"], change["correct"]["control_level"]] == pytest.approx(right)
    assert (change["correct"]["control"], change["correct"]["n"]) == ("steps 1 to 5", 40)
    assert change["count_failed_trials"]["estimate"] == pytest.approx(4.2 - 0.4)
    assert change["count_question_answering"]["low"] > 2
    assert change["count_dialogue"]["low"] < 0 < change["count_dialogue"]["high"]
    assert all("one training seed" in each["caveat"] for each in found.values())


def test_checkpoints_answer_the_same_problems(cli, tmp_path):
    speakers = cast(early=lambda *_: "<answer>no</answer>", late=lambda *_: "<answer>(A)</answer>")
    checkpoints = {0: speakers["early"]["model"], 50: speakers["late"]["model"]}
    tree = {"study": "emergence", "task": {"name": "sums", "train": 1, "test": 24}}
    found, _, _ = run_study(
        cli, tmp_path, tree | {"imported": {"mine": {"checkpoints": checkpoints}}}
    )
    gain = found["mine.correct: last - first"]
    assert (gain["n"], gain["control"], gain["control_level"], gain["level"] > 0) == (
        24,
        "step 0",
        0,
        True,
    )


def test_a_log_answers_on_the_outcomes_that_are_asked_and_stores_each_metric(cli, tmp_path):
    (tmp_path / "log").mkdir()
    as_trl(tmp_path / "log")
    (tmp_path / "m.py").write_text("def misses(row, _):\n    return row['text'].count('No.')")
    tree = {"study": "emergence", "imported": {"ppo": {"rollouts": "log", "stretches": 4}}}
    tree["metrics"] = {"misses": "m.py:misses"}
    tree["outcomes"] = ["misses", "failed_trials", "accuracy_reward"]
    findings, run, _ = run_study(cli, tmp_path, tree)
    assert [(name, finding["planned"]) for name, finding in findings.items()] == [
        (f"ppo.{name}: last - first", True)
        for name in ("misses", "rate_failed_trials", "accuracy_reward")
    ]
    assert findings["ppo.misses: last - first"]["estimate"] == pytest.approx(4.2 - 0.4)
    assert run.table("traces").eval("misses == step // 4").all()


def test_a_log_without_steps_is_refused(cli, tmp_path):
    (tmp_path / "log.jsonl").write_text(json.dumps({"response": "Hm."}))
    (tmp_path / "e.yaml").write_text("{study: emergence, imported: {a: {rollouts: log.jsonl}}}")
    code, _, err = cli("run", "e.yaml")
    assert (code, "line 1: no step" in err) == (2, True)


@pytest.mark.parametrize(
    ("text", "misses"),
    [
        (
            "2. 48 + 16 - 1 = 63 (close, but not 65)\n3. 48 + 16 + 1 = 65 (this works)",
            [True, False],
        ),
        ("Try 7 * 9 - 4 = 59. This does not work. Then 4 * 7 - 9 = 19.", [True, False]),
        ("We do not know x. So x = 3, and 1.5 + 2 = 3.5 follows.", [False]),
        ("Is 91 prime? No.", []),
    ],
)
def test_a_trial_is_a_worked_sum_with_its_verdict(text, misses):
    assert [missed for _, missed in trial_spans(text, (0, len(text)))] == misses
