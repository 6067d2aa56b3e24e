"""Replies and logs as other tools write them. Each case in inputs/ stands for its kind."""

import bz2
import gzip
import io
import json
import random
from pathlib import Path

import openpyxl
import pyarrow
import pytest
from support.models import WIDTH
from support.public import public

from sotlab import Model, Sampling, Speaker, Steering, UserError, set_think_marks
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig, load_problems
from sotlab.tasks.graders import grade, grade_file
from sotlab.text.damage import is_degenerate, stops_short
from sotlab.text.reasoning import split_reasoning
from sotlab.text.rows import Row
from sotlab.text.traces import read_traces

INPUTS = Path(__file__).parent / "inputs"
CASES = [json.loads(line) for line in (INPUTS / "cases.jsonl").read_text().splitlines()]
THOUGHT, ANSWER = "Is it seven? Let me check that again.", "It is 7."


def cases(kind):
    own = [case for case in CASES if case["kind"] == kind]
    return pytest.mark.parametrize("case", own, ids=[case["name"] for case in own])


@pytest.fixture(autouse=True)
def no_own_marks(monkeypatch):
    monkeypatch.setenv("SOTLAB_THINK_MARKS", "[]")


@cases("grade")
def test_a_reply_gets_its_right_score(case):
    verdict = grade(case["task"], Row(case["row"], "here"), case["row"]["response"])
    assert verdict.score == case["want"], verdict.reason


@cases("classify")
def test_a_log_s_reasoning_is_what_is_judged(cli, case):
    code, out, err = cli("classify", INPUTS / case["file"], "--json")
    rows, want = [json.loads(line) for line in out.splitlines()], case["want"]
    assert (code, len(rows)) == (0, want["rows"]), err
    assert min(row["words"] for row in rows) >= want["min_words"]
    if want["label"]:
        assert (rows[0]["counts"][want["label"]] > 0, err) == (True, "")
    else:
        assert (set(rows[0]["counts"].values()), "not English" in err) == ({None}, True)


@pytest.mark.parametrize(
    ("task", "name", "score"),
    [("math", "other-think-marks", 0), ("choice", "special-tokens", 1), ("math", "dollars", 1)],
)
def test_every_row_of_a_file_gets_its_right_score(task, name, score):
    assert {own.score for own in grade_file(task, INPUTS / f"{name}.jsonl")} == {score}


@pytest.mark.parametrize(
    ("task", "answer", "response", "score"),
    [
        ("math", "45", "So there are **45** valid ways to fill in the 2x3 grid.", 1),
        ("math", "12", "**Step 2** of the sum gives 12.", 1),
        ("math", "12", "**Answer:** 8 cups will cost **\\$12.00**.", 1),
        ("math", "3125", "So she stacks **3\u202f125 tiles**.", 1),
        ("math", "41", "\\boxed{\\text{The ferry takes } 41 \\text{ cars in all.}}", 1),
        ("math", "8", "The answer is 2**3.", 1),
        ("math", "2", "The answer is 2*log(5).", 0),
        ("math", "1", "(" * 2000 + "1", 0),
        ("math", "5", "#### 2. Solve\nThe answer is 5.\n#### 3. Check it", 1),
        ("exact", "8.0", "8", 1),
        ("exact", "café", "cafe\u0301", 1),
        ("exact", "Paris", "The answer is Paris. It lies on the Seine.<|im_end|>", 1),
        ("exact", "St. Louis", "The answer is St. Louis.", 1),
    ],
)
def test_other_ways_to_state_an_answer(task, answer, response, score):
    assert grade(task, Row({"answer": answer}, "here"), response).score == score


def test_a_key_with_a_decimal_comma_is_refused():
    with pytest.raises(UserError, match=r"line 2.*write 1250\.5"):
        list(grade_file("math", INPUTS / "decimal-comma.csv"))


@pytest.mark.parametrize(
    ("text", "reasoning", "answer"),
    [
        ("<think>a <reasoning>b</reasoning> c</think>d", "a <reasoning>b</reasoning> c", "d"),
        ("<mm:think>a</mm:think>b<|im_end|>\n<|endoftext|>", "a", "b"),
        ("<|channel|>final<|message|>b<|return|>", "", "b"),
        ("Analysis shows <s>two</s>", "", "Analysis shows <s>two</s>"),
        ("<think>`x`</think>`y`", "`x`", "`y`"),
    ],
)
def test_marks_act_only_where_they_are_meant(text, reasoning, answer):
    split = split_reasoning(text)
    assert (split.reasoning, split.answer) == (reasoning, answer)


def written(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_an_unknown_mark_is_refused_until_it_is_added(cli, tmp_path):
    row = {"gold": 19, "completion": "<my_thoughts>\\boxed{17}</my_thoughts>It is 19."}
    command = "grade", "math", written(tmp_path / "a.jsonl", row), "--answer-column=gold"
    code, out, err = cli(*command)
    assert (code, out, "<my_thoughts> looks like a mark" in err) == (2, "", True)
    _, out, err = cli(*command, "--think-marks", "<my_thoughts>", "</my_thoughts>")
    assert (json.loads(out)["score"], err) == (1, "")


def turn(*parts, **fields):
    return {"messages": [{"role": "assistant", "content": list(parts) or ANSWER, **fields}]}


SAID = {"type": "text", "text": ANSWER}
BLOCKS = {"role": "assistant", "content": [{"type": "thinking", "thinking": THOUGHT}, SAID]}
DUMPED = {"content": ANSWER, "additional_kwargs": {"reasoning_content": THOUGHT}}


@pytest.mark.parametrize(
    "row",
    [
        {"response": ANSWER, "reasoning_content": THOUGHT},
        {"role": "assistant", "content": ANSWER, "reasoning": THOUGHT},
        {"custom_id": "a", "result": {"type": "succeeded", "message": BLOCKS}},
        {"messages": [{"type": "ai", "data": DUMPED}]},
        {"output": {"lc": 1, "id": ["langchain", "AIMessage"], "kwargs": DUMPED}},
        turn(
            {"type": "reasoning", "reasoning": "QUJD", "redacted": True, "summary": THOUGHT}, SAID
        ),
        turn(thinking_blocks=[{"type": "thinking", "thinking": THOUGHT}]),
    ],
)
def test_reasoning_is_found_wherever_it_is_kept(tmp_path, row):
    [trace] = read_traces(written(tmp_path / "a.jsonl", row))
    assert trace.text == f"<think>{THOUGHT}</think>{ANSWER}"


@pytest.mark.parametrize(
    ("row", "warning"),
    [
        (turn({"type": "redacted_thinking", "data": "QUJD"}, SAID), "encrypted"),
        (turn({"type": "reasoning", "reasoning": "QUJD", "redacted": True}, SAID), "encrypted"),
        (turn(reasoning_details=[{"type": "reasoning.encrypted", "data": "QUJD"}]), "encrypted"),
    ],
)
def test_reasoning_that_is_not_read_is_never_judged_nor_passed_over(tmp_path, caplog, row, warning):
    [trace] = read_traces(written(tmp_path / "a.jsonl", row))
    assert (trace.text, warning in caplog.text) == (ANSWER, True)


@pytest.mark.parametrize(
    "said", [{"stop_reason": "max_tokens"}, {"done_reason": "length"}, {"stopReason": "max_tokens"}]
)
def test_each_service_s_word_for_a_cut_off_reply_is_read(tmp_path, said):
    [trace] = read_traces(written(tmp_path / "a.jsonl", BLOCKS | said))
    assert trace.cut_off


def test_compressed_files_workbooks_folders_and_stdin_read_alike(tmp_path, monkeypatch):
    texts, lines = ["Oh,\nwait.", "007"], b'{"text": "Oh,\\nwait."}\n{"text": "007"}\n'
    (folder := tmp_path / "logs").mkdir()
    (folder / "README.md").write_text("About these.")
    (folder / "a.jsonl.gz").write_bytes(gzip.compress(lines))
    (folder / "b.jsonl.zst").write_bytes(pyarrow.compress(lines, "zstd", asbytes=True))
    (folder / "c.csv.bz2").write_bytes(bz2.compress('text\n"Oh,\nwait."\n007\n'.encode("utf-16")))
    book = openpyxl.Workbook()
    for row in (["My traces"], [], ["id", "Text"], [1, texts[0]], [2, texts[1]]):
        book.active.append(row)
    book.save(folder / "d.xlsx")
    found = [(trace.model, trace.text) for trace in read_traces(folder)]
    assert found == [(model, text) for model in "abcd" for text in texts]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(lines)))
    assert [trace.text for trace in read_traces(Path("-"))] == texts

    book.active.append([3, "=2+2 is 4"])
    book.save(folder / "d.xlsx")
    (folder / "a.jsonl.gz").write_bytes(gzip.compress(lines)[:-12])
    (folder / "e.eval").write_bytes((INPUTS / "inspect-log.eval").read_bytes()[:-30])
    for name, cause in {"d.xlsx": "formula", "a.jsonl.gz": "be read", "e.eval": "whole"}.items():
        with pytest.raises(UserError, match=f"{name}.*{cause}"):
            list(read_traces(folder / name))


@pytest.mark.parametrize("name", ["mixed-numbers", "mixed-types", "dates", "big-int", "same-stem"])
def test_a_user_s_problems_keep_their_answer_keys(name):
    path = INPUTS / f"own-{name}.jsonl"
    keys = [json.loads(line)["answer"] for line in path.read_text().splitlines()]
    problems = load_problems("own", BenchmarkConfig(source=str(path), count=len(keys)), 0)
    found = [json.loads(problem.instance)["answer"] for problem in problems]
    assert sorted(map(repr, found)) == sorted(map(repr, keys))


@pytest.mark.parametrize(
    ("text", "is_read"),
    [
        ("", False),
        ("Attends, je ne suis pas sûr que le résultat est juste, donc je le vérifie.", False),
        ("Moment, das ist nicht richtig, aber ich prüfe die Summe noch einmal.", False),
        ("Подождите, это неверно: \\frac{a}{b} = 2.", False),
        ("\\alpha + β + γ = π, de Moivre, sin(x) = ab + cd", True),
        ("Wait, the word 等等 means wait, so let me check that again.", True),
    ],
)
def test_cues_give_no_count_for_what_they_cannot_read(cli, tmp_path, text, is_read):
    _, out, err = cli("classify", written(tmp_path / "a.jsonl", {"text": text}), "--json")
    assert (json.loads(out)["counts"]["conflict"] is not None, not err) == (is_read, is_read)


def test_a_cue_matches_with_capitals_or_a_curly_apostrophe(cli):
    own = INPUTS / "codebook-capitals"
    _, out, _ = cli("classify", f"{own}.jsonl", f"--codebook={own}.yaml", "--json")
    counts = json.loads(out.splitlines()[0])["counts"]
    assert counts["capital"] == counts["lower"] > 0
    assert counts["curly"] == counts["straight"] > 0


@pytest.mark.parametrize(
    ("text", "loops"),
    [
        ("Oh, the sum" + ". " * 40, True),
        ("The number is " + "1" * 60, True),
        ("It is 4" + "-3" * 30, True),
        ("| a | b |\n|----------------------|----------------------|\n| 1 | 2 |", False),
        ("One billion is 1000000000, and a third is 0.333333.", False),
    ],
)
def test_rows_of_dots_or_digits_are_degenerate(text, loops):
    assert is_degenerate(text) == loops


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("[THINK]", "[/THINK]"),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ],
)
async def test_a_thinking_budget_closes_a_block_with_its_own_mark(tiny, journal, opening, closing):
    sampling = Sampling(temperature=0, max_tokens=70, thinking_budget=4, ignore_eos=True)
    async with Model(tiny()) as model:
        reply = await Speaker(model, journal, sampling).reply("Why?", draw=0, prefill=opening)
    assert (reply.forced, closing in reply.text, bool(reply.answer)) == (True, True, True)


async def test_a_user_s_marks_reach_the_gates_and_the_journal(tiny, journal):
    steering = Steering(1, [1.0] * WIDTH, tokens="reasoning")
    async with Model(tiny()) as model:
        speaker = Speaker(model, journal, Sampling(max_tokens=4, ignore_eos=True), steering)
        before = await speaker.reply("Why?", draw=0, prefill="{{")
        set_think_marks([("{{", "}}")])
        after = await speaker.reply("Why?", draw=0, prefill="{{")
    assert (sum(before.steered), sum(after.steered)) == (0, 3)


def test_the_nine_traces_that_stop_short_are_flagged_and_no_whole_one():
    def flagged(model):
        traces = read_traces(public(f"traces/{model}.jsonl"))
        return sum(stops_short(t.text) and not split_reasoning(t.text).unclosed for t in traces)

    assert (flagged("DeepSeek-V3"), flagged("DeepSeek-R1")) == (9, 0)


def test_a_long_trace_loops_only_if_whole_passages_repeat():
    rng = random.Random(0)
    tries = [f"Let us try {rng.randint(1, 999)} now, and see if that is enough." for _ in range(99)]
    assert not is_degenerate(" ".join(tries))
    assert is_degenerate(" ".join(tries[:30] * 4))
