"""What is read from the rollouts that TRL and verl log, and scores that are missing."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.studies import run_study

from sotlab import UserError
from sotlab.studies.emergence.config import ImportedRun
from sotlab.studies.emergence.curves import REWARD, Curves, points
from sotlab.studies.emergence.logs import read_rollouts
from sotlab.text.reasoning import split_reasoning

WHOLE, CUT = "I multiply.</think>\\boxed{12}", "It may be 12. Let me redo it, since I had 12"


def turn(role, content, **fields):
    return {"role": role, "content": content, **fields}


@pytest.fixture
def read(tmp_path):
    def rollouts(rows, **settings):
        path = tmp_path / "log.jsonl"
        path.write_text("\n".join(json.dumps({"step": 1} | row) for row in rows))
        return pd.DataFrame(read_rollouts(ImportedRun(rollouts=path, **settings)))

    return rollouts


@pytest.mark.parametrize(
    ("prompt", "outputs"),
    [
        ("user\n4 x 3?\nassistant\n<think>\n", [CUT]),
        ("User: 4 x 3?\nAssistant: Step by step.\n<think>", [CUT]),
        ([turn("user", "4 x 3?"), turn("assistant", "<think>")], [CUT]),
        ([turn("user", "4 x 3?")], [WHOLE, CUT]),
        (None, [WHOLE, WHOLE, CUT, CUT, CUT]),
        ("4 x 3?", [f"<think>One.</think>Wait.<think>{CUT}"]),
        ("user\n4 x 3?\nassistant\n", ["Let me try once more. " * 30 + CUT]),
    ],
)
def test_a_cut_off_rollout_is_no_answer(read, prompt, outputs):
    rows = read([{"input": prompt, "output": text, "gts": "12"} for text in outputs], grader="math")
    assert list(rows["correct"]) == [float(text == WHOLE) for text in outputs]
    assert list(rows["truncated"]) == [text != WHOLE for text in outputs]


@pytest.mark.parametrize(
    ("prompt", "bare"),
    [("user\nUse <think> tags.\nassistant\n", ["It is 12."]), ("4 x 3?", ["\\boxed{12}"] * 20)],
)
def test_a_stray_closing_tag_does_not_make_answers_cut_off(read, prompt, bare):
    rows = [{"input": prompt, "output": text, "gts": "12"} for text in [WHOLE, *bare]]
    assert read(rows, grader="math")["correct"].all()


SHORT, STOPPED = "I take four threes and get 12.", "I take four threes and so far have 12"


@pytest.mark.parametrize(
    "rows",
    [
        [(SHORT + "<|im_end|>", {}, False), ("So 12<|im_end|>", {}, False), (STOPPED, {}, True)],
        [
            ("So it makes a total of 12", {"response_length": 9}, False),
            (STOPPED, {"response_length": 16}, True),
            (SHORT, {"response_length": 16}, True),
        ],
        [("So 12", {"completion_ids": [1] * 2}, False)]
        + [(STOPPED, {"completion_ids": [1] * 9}, True)] * 2,
        [
            ("I get 12 or else 13, which is one of the", {}, True),
            (STOPPED, {}, True),
            (SHORT, {}, False),
            ("So it must be 12", {}, False),
        ],
        # Nothing shows a limit: a reply may well end with no full stop.
        [(STOPPED, {}, False), (SHORT, {}, False)],
        [("12", {"tokens": 2}, False)] * 3,
        [
            ("I make that 12, and", {}, False),
            (STOPPED, {}, False),
            ("Hm. " * 30 + SHORT, {}, False),
        ],
    ],
)
def test_a_short_rollout_is_cut_off_where_the_log_shows_a_limit(read, rows):
    log = [{"output": text, "gts": "12", **fields} for text, fields, _ in rows]
    rollouts = read(log, grader="math")
    assert list(rollouts["truncated"]) == [is_cut for *_, is_cut in rows]
    assert list(rollouts["correct"]) == [not is_cut for *_, is_cut in rows]


@pytest.mark.parametrize("field", ["completion", "messages"])
def test_every_turn_of_the_model_is_read_and_no_tool_s(read, field):
    earlier = [turn("user", "Hi"), turn("assistant", "Hello"), turn("user", "4 x 3?")]
    turns = [
        turn("assistant", "", reasoning_content="I look.", tool_calls=[{}]),
        turn("tool", "Wait, 99."),
        turn("assistant", "Once more."),
        turn("user", [{"type": "tool_result", "content": "Hmm, 98."}]),
        turn("assistant", "It is 12."),
    ]
    row = {field: earlier + turns if field == "messages" else turns, "answer": 12}
    (found,) = read([row], grader="math").itertuples()
    split = split_reasoning(found.text)
    assert (split.reasoning, split.answer) == ("I look.", "Once more.\nIt is 12.")
    assert (found.correct, found.truncated) == (1, False)


@pytest.mark.parametrize(
    ("output", "correct", "is_cut"),
    [
        ("\\boxed{11}\nuser\nWrong.\nassistant\nIt is 12.", 1, False),
        ("<search>12</search><information>12</information>I found nothing.", 0, False),
        ("<search>12</search><information>\\boxed{12}", 0, True),
        ("<think><code>4*3</code><output>12</output>So 12", 0, True),
        ("<think><code>4*3</code><output>11</output>Not 11.</think>12", 1, False),
    ],
)
def test_only_the_last_turn_answers(read, output, correct, is_cut):
    (row,) = read([{"output": output, "gts": "12"}], grader="math").itertuples()
    assert (row.correct, row.truncated) == (correct, is_cut)


def test_messages_that_trl_stored_as_json_are_decoded(tmp_path):
    replies = [turn("assistant", "12", reasoning_content="A\nB"), turn("assistant", "13")]
    messages = pa.array(map(json.dumps, replies), pa.json_())
    table = pa.table({"completion": pa.ListArray.from_arrays([0, 1, 2], messages)})
    pq.write_table(table, tmp_path / "completions_00001.parquet")
    texts = [row["text"] for row in read_rollouts(ImportedRun(rollouts=tmp_path))]
    assert texts == ["<think>A\nB</think>12", "13"]


@pytest.mark.parametrize(
    "naming",
    [
        lambda n, k: {"problem_id": n},
        lambda n, k: {"uid": f"group-{n}"},
        lambda n, k: {"problem_id": n, "prompt": f"Wording {k} of {n}"},
        lambda n, k: {"id": f"{n}.{k}", "prompt": f"Question {n}"},
        lambda n, k: {
            "prompt": [turn("user", f"{n}?"), turn("assistant", "1"), turn("user", "No")]
        },
    ],
)
def test_the_rollouts_of_a_problem_are_one_cluster(read, naming):
    rows = read({"completion": "Hm.", **naming(n, k)} for n in range(3) for k in range(4))
    assert list(rows.groupby("problem", sort=False).indices.values())[1].tolist() == [4, 5, 6, 7]
    assert rows["problem"].nunique() == 3


def test_each_column_of_rewards_is_read_and_no_gap_is_filled(read):
    row = {"output": "Hm.", "gts": 4, "advantage": 0.3, "problem_id": 1, "rewards": {"Tidy": 0.5}}
    rows = read([row | {"reward": 1, "score": 2, "acc": True}, row | {"reward": None, "score": 3}])
    scores = rows.filter(regex="^(logged|reward|correct)").fillna(-1).to_dict("list")
    assert scores == {
        "correct": [1, -1],
        "reward": [1, -1],
        "logged_score": [2, 3],
        "logged_rewards.tidy": [0.5, 0.5],
    }
    with pytest.raises(UserError, match="line 2: format_reward is 'high'"):
        read([row | {"format_reward": 1}, row | {"format_reward": "high"}])


@pytest.mark.parametrize("cell", ["(0.5)", "0.5-", "0,5", "1 200.5", "#DIV/0!"])
def test_a_reward_that_a_spreadsheet_wrote_its_own_way_is_refused(tmp_path, cell):
    (tmp_path / "log.csv").write_text(f'step,output,brevity\n1,Hm.,0.5\n1,Hm.,"{cell}"\n')
    with pytest.raises(UserError, match="line 3: brevity is"):
        read_rollouts(ImportedRun(rollouts=tmp_path / "log.csv"))


def test_a_report_has_each_reward_and_counts_the_unscored(cli, tmp_path):
    def rollout(step, n):
        is_right = n % 2
        scores = {"correctness_reward": float(n < 8 * step), "words": 1.0}
        correct = None if step == 2 and not is_right else is_right
        return {"step": step, "problem_id": n, "completion": "Hm.", "correct": correct} | scores

    rows = [rollout(step, n) for step in (1, 2) for n in range(16)]
    pd.DataFrame(rows).to_csv(tmp_path / "named.csv")
    pd.DataFrame(rows).drop(columns="problem_id").to_csv(tmp_path / "bare.csv")
    runs = {name: {"rollouts": f"{name}.csv"} for name in ("named", "bare")}
    found, _, _ = run_study(cli, tmp_path, {"study": "emergence", "imported": runs})
    gain = found["named.correctness_reward: last - first"]
    assert (gain["estimate"], gain["n"], gain["low"] > 0) == (0.5, 16, True)
    assert found["named.logged_words: last - first"]["level"] == 1
    accuracy = found["named.correct: last - first"]
    assert [arm.get("missing") for arm in accuracy["counts_by_arm"].values()] == [8, None]
    assert "have no value" in accuracy["caveat"]
    bare = found["bare.correctness_reward: last - first"]
    assert (bare["estimate"], bare["unit"], bare["low"]) == (0.5, "step", None)


def test_held_out_rollouts_with_no_reward_are_counted_and_left_out():
    """The reward is as before, but at the last step the low ones give None."""
    traces = pd.DataFrame(
        {"arm": "none", "seed": seed, "step": step, "problem": n, "correct": None}
        | {"reward": None if step and n < 4 + seed else float(n >= 4 + seed), "unjudged": False}
        for seed in range(3)
        for step in (0, 2)
        for n in range(10)
    )
    steps = traces[["arm", "seed", "step"]].drop_duplicates()
    steps["completions/mean_length"] = 1
    found = Curves("m", ["none"], points(traces, steps, 1), traces).change(REWARD, "none")
    assert (found.level, found.control_level) == (1, pytest.approx(0.5))
    assert found.counts_by_arm == {
        "none, step 2": {"traces": 30, "missing": 15},
        "none, step 0": {"traces": 30},
    }
    assert ("15 in “none, step 2”" in found.caveat, found.is_clear) == (True, False)
