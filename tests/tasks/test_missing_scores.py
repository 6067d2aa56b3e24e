"""A user's grader that has no score for a reply."""

import json

import pytest
from support.scripted import behave, scripted
from support.studies import run_study

GRADERS = """
import numpy as np
from sotlab import Grade

def none(row, response): return None if response == "?" else response == "yes"
def nan(row, response): return np.float32("nan") if response == "?" else response == "yes"
def verdict(row, response): return Grade(True, float(nan(row, response)), "")
"""


@pytest.mark.parametrize("grader", ["none", "nan", "verdict"])
def test_the_command_gives_null_and_grades_the_other_rows(cli, tmp_path, grader):
    (tmp_path / "mine.py").write_text(GRADERS)
    (tmp_path / "replies.csv").write_text("response\nyes\n?\nno\n")
    code, out, err = cli("grade", f"mine.py:{grader}", "replies.csv")
    assert code == 0, err
    assert [json.loads(line)["score"] for line in out.splitlines()] == [1, None, 0]


def test_a_study_counts_it_as_missing_in_its_arm_and_not_as_zero(cli, tmp_path):
    (tmp_path / "mine.py").write_text(GRADERS)
    questions = [f"{kind} question {n}" for kind in ("Odd", "Plain") for n in range(4)]
    (tmp_path / "q.csv").write_text("\n".join(["question", *questions]))
    behave(lambda call: "?" if "Odd" in str(call.prompt) else "yes", "a")
    behave(lambda _: "yes", "b")
    tree = {
        "study": "traces",
        "speakers": {name: {"model": scripted(name)} for name in "ab"},
        "problems": {"own": {"source": "q.csv", "count": 8, "grader": "mine.py:none"}},
        "pairs": {"p": {"arm": "a", "control": "b"}},
    }
    accuracy = run_study(cli, tmp_path, tree)[0]["accuracy.p"]
    assert (accuracy["estimate"], accuracy["level"], accuracy["n"]) == (0, 1, 4)
    assert [accuracy["counts_by_arm"][arm].get("missing", 0) for arm in "ab"] == [4, 0]
