"""A user's grader that has no score for a reply."""

import json

import pytest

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
