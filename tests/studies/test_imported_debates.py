import json
from pathlib import Path

import pandas as pd
import pytest
from support.abstracts import (
    HIGHER,
    LOWER,
    answer_of,
)
from support.manual import DOCS, follow, section

import sotlab
from sotlab.errors import UserError
from sotlab.text.debates import read_debates
from sotlab.text.traces import read_traces

# For each question, whose answer is 4, what three agents say in two rounds.
SAID = {
    "Mended?": [["4", "4"], ["5", "4"], ["5", "4"]],
    "Spoilt?": [["4", "5"], ["4", "5"], ["5", "5.0"]],
    "Tied?": [["4", "4"], ["5", "4.00"], ["", "4"]],
    "Lacking?": [["4", None], ["4", "4"], ["4", "4"]],
}


def reply(number):
    return f"It is \\boxed{{{number}}}." if number else "I cannot tell."


def chat(numbers):
    turns = []
    for number in numbers:
        turns.append({"role": "user", "content": "Well?"})
        if number is not None:
            turns.append({"role": "assistant", "content": reply(number)})
    return turns


DU = {question: [list(map(chat, said)), "2 + 2 = 4\n#### 4"] for question, said in SAID.items()}
ROWS = [
    {"problem": question, "agent": agent, "round": n + 1, "text": reply(number), "answer": 4}
    for question, said in SAID.items()
    for agent, numbers in enumerate(said)
    for n, number in enumerate(numbers)
    if number is not None
]


def write(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def run(cli, *paths, grader="math", **settings):
    logs = {name: {"path": path, "grader": grader} for name, path in zip("ab", paths, strict=False)}
    write("e.yaml", [{"study": "interaction-tax", "imported": logs, **settings}])
    code, _, err = cli("run", "e.yaml", "--out", "run")
    assert code == 0, err
    summary = json.loads(Path("run/summary.json").read_text())
    return {finding["name"]: finding for finding in summary["findings"]}, summary["warnings"]


def levels(finding):
    return finding["control_level"], finding["level"]


@pytest.mark.parametrize("name", ["du.json", "rows.jsonl", "rows.csv"])
def test_every_form_gives_the_figures_counted_by_hand(cli, name):
    Path("du.json").write_text(json.dumps(DU, indent=2))
    write("rows.jsonl", ROWS[::-1])
    pd.DataFrame(ROWS).to_csv("rows.csv", index=False)
    findings, warnings = run(cli, name)
    vote = findings["vote: a, final - first"]
    assert levels(vote) == (2.5 / 4, 3 / 4)
    assert (vote["n"], vote["unit"], vote["planned"]) == (4, "question", True)
    assert (vote["counts"]["failed"], vote["counts"]["unparseable"]) == (1, 1)
    assert levels(findings["accuracy: a, final - first"]) == pytest.approx((7 / 12, 3 / 4))
    assert levels(findings["diversity: a, final - first"]) == pytest.approx((7 / 12, 0))
    assert levels(findings["flips: a"]) == pytest.approx((2 / 3 / 4, (2 / 3 + 1 / 2) / 4))
    assert any("no arm in which agents revise alone" in warning for warning in warnings)
    assert "I cannot tell." in Path("run/report.html").read_text()
    assert "who disagreed went from 58% to 0%" in answer_of("run").text
    assert answer_of("run", LOWER).text == (
        "The vote got worse. Diversity fell. In the log, debate made the majority vote worse: it "
        "was right 20% of the time, against 40% for the first answers. The answers grew alike: the "
        "share of pairs of agents who disagreed fell from 40% to 20%."
    )
    assert answer_of("run", HIGHER).headline == "The vote got better. Diversity rose."


def test_logs_on_the_same_questions_are_clustered_and_a_question_leads(cli):
    write("du.json", [DU])
    write("rows.jsonl", ROWS)
    findings, _ = run(cli, "du.json", "rows.jsonl", question="Who flips?", outcomes=["flips"])
    assert [name for name in findings if findings[name]["planned"]] == ["flips: all logs"]
    assert findings["vote: all logs, final - first"]["n"] == 4
    assert json.loads(Path("run/views.json").read_text())["title"] == "Who flips?"


def test_a_metric_is_compared_and_an_agent_s_name_may_vary_in_case(cli):
    Path("m.py").write_text("def unsure(row, answer):\n    return 'cannot' in answer")
    names = {1: "Ann {}", 2: "ann {}."}
    write("rows.jsonl", [row | {"agent": names[row["round"]].format(row["agent"])} for row in ROWS])
    findings, _ = run(cli, "rows.jsonl", metrics={"unsure": "m.py:unsure"}, outcomes=["unsure"])
    assert levels(findings["unsure: a, final - first"]) == pytest.approx((1 / 12, 0))
    assert findings["vote: a, final - first"]["counts"]["failed"] == 1


def test_options_are_read_from_the_question_and_a_null_reply_is_missing(cli):
    chats = [
        [{"role": "assistant", "content": text} for text in texts]
        for texts in (["It is (A).", "It is blue."], ["It is (B).", None])
    ]
    write("du.json", [{"The sky is: A) red, B) blue, C) green, D) grey": [chats, "B"]}])
    findings, _ = run(cli, "du.json", grader="choice")
    assert levels(findings["accuracy: a, final - first"]) == (0.5, 1)
    assert findings["accuracy: a, final - first"]["counts"]["failed"] == 1


def test_the_last_number_of_a_reply_that_was_cut_off_is_no_answer(cli):
    write("rows.jsonl", [row | {"text": "Try 4", "finish_reason": "length"} for row in ROWS])
    assert levels(run(cli, "rows.jsonl")[0]["vote: a, final - first"]) == (0, 0)


def test_a_chat_of_named_agents_is_a_debate_but_no_single_trace(cli):
    turns = [{"role": "assistant", "name": name, "content": name * 2} for name in "abab"]
    write("chat.jsonl", [{"messages": [{"role": "user", "content": "Why?"}, *turns]}])
    [debate] = read_debates(Path("chat.jsonl"))
    said = [(turn.agent, turn.round, turn.trace.text) for turn in debate.turns]
    assert said == [("a", 0, "aa"), ("b", 0, "bb"), ("a", 1, "aa"), ("b", 1, "bb")]
    assert debate.question == "Why?"
    with pytest.raises(UserError, match="4 turns by several speakers"):
        list(read_traces(Path("chat.jsonl")))


def test_classify_labels_every_turn_of_du_s_form(cli):
    write("du.json", [DU])
    ids = [json.loads(line)["id"] for line in cli("classify", "du.json", "--json")[1].splitlines()]
    assert (len(set(ids)), ids[:3]) == (23, ["0/0/0", "0/0/1", "0/1/0"])


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([*ROWS, ROWS[0]], "already has a turn in round 1"),
        ([ROWS[0], ROWS[1] | {"answer": 5}], "must be the problem's"),
        ([{"problem": 1, "text": "4"}], "no 'agent'"),
        ([DU | {"Odd?": 4}], "question 5: 4 is not the agents' chats"),
    ],
)
def test_an_ambiguous_log_is_refused(cli, rows, cause):
    write("log.jsonl", rows)
    with pytest.raises(UserError, match=cause):
        read_debates(Path("log.jsonl"))


def test_the_manual_s_example(cli):
    follow(section(DOCS / "teams.md", "Imported debates"), cli)
    vote = sotlab.open_run("runs/debates").findings.loc["vote: mine, final - first"]
    assert (vote["control_level"], vote["level"]) == (0.5, 1)
