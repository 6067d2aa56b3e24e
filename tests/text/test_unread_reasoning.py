"""Reasoning that could be taken for an answer: under new or unknown marks, or under none."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.scripted import behave, scripted
from support.studies import run_study
from transformers.utils.chat_template_utils import render_jinja_template

from sotlab.errors import UserError
from sotlab.tasks.graders import grade_file
from sotlab.text.reasoning import closes_unopened, open_mark, opens_reasoning, split_reasoning
from sotlab.text.traces import Columns, read_traces
from sotlab.text.unknown_marks import unknown_mark_notice

TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
THOUGHT, ANSWER = "Perhaps it is 41, so let me add again.", "The answer is 42."
CLOSED, CUT = f"{THOUGHT}</think>{ANSWER}", "So the answer is 42, unless I have miscounted the"


@pytest.mark.parametrize("name", ["muse_glimmer", "muse_glimmer_v2", "muse_spark_v3", "inkling"])
def test_a_reply_is_split_as_its_template_writes_it(name):
    def rendered(*messages, **options):
        template = (TEMPLATES / f"{name}.jinja").read_text()
        chat = [{"role": "user", "content": "What is 6 times 7?"}, *messages]
        return render_jinja_template([chat], chat_template=template, **options)[0][0]

    prompt = rendered(add_generation_prompt=True)
    said = {"role": "assistant", "content": ANSWER}
    reply = rendered(said | {"reasoning_content": THOUGHT}).removeprefix(prompt)
    split = split_reasoning(reply)
    assert (split.reasoning, split.answer, opens_reasoning(prompt)) == (THOUGHT, ANSWER, False)
    cut = reply[: reply.index(THOUGHT) + len(THOUGHT)]
    assert split_reasoning(cut).answer == ""
    assert reply.startswith(cut + open_mark(cut).closing + ANSWER)
    direct = rendered(said).removeprefix(prompt)
    assert (split_reasoning(direct).answer, closes_unopened(direct)) == (ANSWER, False)


def test_muse_s_recipients_are_read_without_special_tokens():
    split = split_reasoning(f" to=self{THOUGHT}assistant to=user{ANSWER}")
    assert (split.reasoning, split.answer) == (THOUGHT, ANSWER)
    assert split_reasoning("Call send(to=self) first.").answer == "Call send(to=self) first."


@pytest.mark.parametrize(
    ("text", "is_marked"),
    [
        ("<scratchpad>It is 41", True),
        ("It is 41.</inner_monologue>42", True),
        ("Sure. <|begin_thinking|>It is 41", True),
        ("[REASONING]41[/REASONING]42", True),
        ("Return a List<Reason> of 42.", False),
        ("```xml\n<reason>42</reason>\n```", False),
        ("<think>\n<analysis>41</analysis></think>42", False),
        ("<think1>41</think1><think2>42</think2>", False),
    ],
)
def test_only_an_unknown_mark_that_acts_is_refused(text, is_marked):
    assert bool(unknown_mark_notice(text)) == is_marked


def test_a_reply_with_an_unknown_mark_is_lost_until_the_mark_is_added(cli, tmp_path):
    calls = []
    behave(lambda call: calls.append(call) or "<scratchpad>\\boxed{42}</scratchpad>It is 41.")
    Path("p.jsonl").write_text(json.dumps({"question": "6 * 7?", "grader": "math", "answer": 42}))
    config = {
        "study": "traces",
        "speakers": {name: {"model": scripted(name)} for name in "ab"},
        "control": "b",
        "problems": {"own": {"source": "p.jsonl", "count": 1}},
    }
    Path("e.yaml").write_text(json.dumps(config))
    code, _, err = cli("run", "e.yaml", "--out", "run")
    assert (code, "think_marks" in err) == (2, True)
    marks = {"think_marks": [["<scratchpad>", "</scratchpad>"]]}
    traces = run_study(cli, tmp_path, config | marks)[1].table("traces")
    assert (list(traces["answer"]), len(calls)) == (["41", "41"], 2)


def written(tmp_path, rows):
    rows = (row if isinstance(row, dict) else {"response": row} for row in rows)
    path = tmp_path / "replies.jsonl"
    path.write_text("".join(json.dumps({"answer": "42"} | row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize(
    ("rows", "scores"),
    [
        ([CUT, CLOSED], [0, 1]),
        ([CUT] * 7 + [CLOSED] * 3, [0] * 7 + [1] * 3),
        ([{"prompt": "Assistant: <think>\n", "response": CUT}], [0]),
        ([{"response": "It may be 42", "finish_reason": "length"}], [0]),
        ([{"response": ANSWER, "finish_reason": "stop"}, CLOSED], [1, 1]),
        ([{"response": ANSWER, "model": "a"}, {"response": CLOSED, "model": "b"}], [1, 1]),
        ([ANSWER] * 8 + [CLOSED], [1] * 9),
    ],
)
def test_cut_off_reasoning_is_never_graded(tmp_path, rows, scores):
    assert [each.score for each in grade_file("math", written(tmp_path, rows))] == scores


@pytest.mark.parametrize("rows", [[ANSWER] * 7 + [CLOSED] * 3, [CUT] * 9 + [CLOSED]])
def test_replies_that_may_be_either_are_refused(tmp_path, rows):
    with pytest.raises(UserError, match="answers or cut-off reasoning"):
        list(grade_file("math", written(tmp_path, rows)))


def test_a_model_whose_traces_are_mostly_cut_off_gets_its_true_accuracy(cli, tmp_path):
    replies = {"a": [CUT] * 7 + [CLOSED] * 3, "b": [ANSWER] * 10}
    rows = [
        {"model": model, "problem_id": number, "response": text}
        for model, texts in replies.items()
        for number, text in enumerate(texts)
    ]
    source = {"path": str(written(tmp_path, rows)), "grader": "math"}
    config = {"study": "traces", "imported": {"all": source}, "control": "b"}
    (found,) = (f for n, f in run_study(cli, tmp_path, config)[0].items() if "accuracy." in n)
    assert (found["level"], found["counts"]["truncated"]) == (pytest.approx(0.3), 7)


def test_a_field_that_may_be_reasoning_is_refused_until_the_text_is_named(tmp_path):
    path = written(tmp_path, [{"response": ANSWER, "chain_of_thought": THOUGHT}])
    with pytest.raises(UserError, match="seems to hold reasoning"):
        list(read_traces(path))
    assert [trace.text for trace in read_traces(path, Columns("response"))] == [ANSWER]
