"""A user's grader, metric and judge, in the commands and the built-in studies."""

import json
from pathlib import Path

import pytest
from support.scripted import behave, scripted
from support.studies import run_study

MINE = """
from sotlab import CallFailed, Grade
def same(row, response): return response == row["want"]
def half(row, response): return 0.5
def verdict(row, response): return Grade(False, 0, "no digits")
def nothing(row, response): pass
def worded(row, response): return response
def thought(row, response): return len(row["reasoning"].split())
def asks(sentences):
    if "Refuse." in sentences:
        raise CallFailed("refused")
    return [["conflict"] if "?" in sentence else None for sentence in sentences]
def typo(sentences): return ["conflcit"] * len(sentences)
def too_few(sentences): return []
"""


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    replies = ["<think>no</think>yes", "<think>yes</think>no", "<think>yes", "Why? So.", "Refuse."]
    rows = (json.dumps({"response": reply, "want": "yes"}) for reply in replies)
    (tmp_path / "r.jsonl").write_text("\n".join(rows))


def lines(cli, *command):
    code, out, err = cli(*command)
    assert code == 0, err
    return list(map(json.loads, out.splitlines()))


def test_a_grader_gets_the_answer_and_never_the_reasoning(cli):
    def grades(name):
        return [(g["valid"], g["score"]) for g in lines(cli, "grade", f"mine.py:{name}", "r.jsonl")]

    assert grades("same")[:3] == [(True, 1), (True, 0), (False, 0)]
    assert (grades("half")[0], grades("verdict")[0]) == ((True, 0.5), (False, 0))


def test_a_judge_labels_sentences_and_its_failure_is_no_zero(cli):
    *_, asking, refused = lines(cli, "classify", "r.jsonl", "--json", "--judge", "mine.py:asks")
    assert asking["spans"] == [{"start": 0, "end": 4, "label": "conflict"}]
    assert refused["counts"]["conflict"] is None


NORMS = Path(__file__).parents[2] / "experiments" / "norms" / "small.yaml"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("grade mine.py:worded r.jsonl", "r.jsonl, line 1: the grader mine.py:worded gave 'yes'"),
        ("grade mine.py:sane r.jsonl", "Did you mean 'same'"),
        ("grade mine.py r.jsonl", "names no function"),
        ("grade gone.py:f r.jsonl", "no file gone.py"),
        ("classify r.jsonl --judge mine.py:typo", "Did you mean 'conflict'"),
        ("classify r.jsonl --judge mine.py:too_few", "one entry for each"),
        (f"run {NORMS} --dry-run metrics.m=mine.py:thought", "compares no single replies"),
    ],
)
def test_a_mistake_is_named(cli, command, message):
    code, _, err = cli(*command.split())
    assert (code, message in err) == (2, True), err


def test_traces_takes_them_on_problems_with_no_answer(cli, tmp_path):
    behave(lambda call: f"<think>Why? {'So. ' * call.rng.randint(1, 2)}</think>Fine.", "a")
    behave(lambda _: "Fine.", "b")
    Path("q.csv").write_text("question\n" + "\n".join(f"Tell me of {n}." for n in range(8)))
    tree = {"study": "traces", "speakers": {name: {"model": scripted(name)} for name in "ab"}}
    tree |= {"problems": {"own": {"source": "q.csv", "count": 8}}, "judges": {"j": "mine.py:asks"}}
    tree |= {"pairs": {"p": {"arm": "a", "control": "b"}}}
    found, _, _ = run_study(cli, tmp_path, tree | {"metrics": {"thought": "mine.py:thought"}})
    assert "accuracy.p" not in found
    assert 2 <= found["thought.p"]["estimate"] <= 3
    assert found["j.p.prevalence.conflict"]["level"] == 1
    Path("q.csv").write_text("question,answer\nWhy?,7")
    assert "no 'grader' field" in cli("run", "e.yaml", "--dry-run")[2]
