import json
import re
import shutil

import pytest
from support.benchmarks import ROWS, write_benchmark
from support.public import public

from sotlab import UserError
from sotlab.tasks.benchmarks.formats import FORMATS
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig, load_problems, most_problems


def load(name, source, count=ROWS, seed=0):
    return load_problems(name, BenchmarkConfig(source=source and str(source), count=count), seed)


def solution(problem):
    number = re.search(r"\d+", problem.question)[0]
    return {
        "bbh": "The answer is (B)",
        "gpqa": "The answer is None",
        "math_hard": f"\\boxed{{{number}/7}}",
        "mmlu_pro": f"The answer is option {number}",
        "musr": "The answer is the cook's cat.",
        "ifeval": "A pear.",
        "gsm8k": f"\\boxed{{100{number}}}",
        "claims": f"The answer is ({'AAABCC'[int(number) % 6]})",
        "sums": f"The answer is option {number}",
        "own": f"\\boxed{{{number}/2}}",
        "countdown": " + ".join(map(str, json.loads(problem.instance).get("nums", []))),
    }[problem.benchmark]


@pytest.mark.parametrize("name", FORMATS)
def test_each_benchmark_loads_from_a_file_in_its_own_schema_and_grades(tmp_path, name):
    problems = load(name, write_benchmark(tmp_path, name))
    assert len({problem.id for problem in problems}) == ROWS
    assert {problem.subtask for problem in problems} <= set(FORMATS[name].subtasks)
    assert [problem.grade(solution(problem)).score for problem in problems] == [1] * ROWS
    assert not any(problem.grade("No, sorry.").score for problem in problems)


def test_the_sample_is_seeded_per_subtask_and_grows_without_changing(tmp_path):
    path = write_benchmark(tmp_path, "mmlu_pro")
    small = load("mmlu_pro", path, 1)
    assert sorted(problem.subtask for problem in small) == ["computer_science", "law"]
    assert set(small) < set(load("mmlu_pro", path, 2))
    assert len({tuple(load("mmlu_pro", path, 1, seed)) for seed in range(5)}) > 1
    assert [p.subtask for p in load("mmlu_pro", path, {"law": 2})] == ["law"] * 2
    with pytest.raises(UserError, match="Did you mean 'law'"):
        load("mmlu_pro", path, {"laws": 2})


def test_gpqa_shuffles_its_options_and_asks_a_nested_question_once(tmp_path, caplog):
    shutil.copy(write_benchmark(tmp_path, "gpqa"), tmp_path / "gpqa_main.csv")
    problems = load("gpqa", tmp_path, 4)
    assert [problem.subtask for problem in problems] == ["gpqa_diamond"] * 4 + ["gpqa_main"] * 2
    assert len({json.loads(problem.instance)["answer"] for problem in problems}) > 1
    assert "2 distinct problems, not 4" in caplog.text


@pytest.mark.parametrize(
    ("target", "grader"),
    [("No", "choice"), ("invalid", "choice"), ("-8", "math"), ("ant bee", "exact")],
)
def test_bbh_keeps_the_tasks_that_have_no_letters(tmp_path, target, grader):
    (tmp_path / "task.jsonl").write_text(json.dumps({"input": "Well?", "target": target}))
    (problem,) = load("bbh", tmp_path / "task.jsonl", 1)
    assert (problem.grader, problem.grade(f"The answer is {target}.").score) == (grader, 1)


@pytest.mark.parametrize(
    ("name", "count", "asked"),
    [
        ("bbh", {"snarks": 1}, ("SaylorTwift/bbh", "snarks", "test")),
        ("musr", {"team_allocation": 1}, ("TAUR-Lab/MuSR", None, "team_allocation")),
        ("gsm8k", 1, ("openai/gsm8k", "main", "test")),
    ],
)
def test_a_hub_dataset_is_asked_for_by_config_and_split(monkeypatch, name, count, asked):
    calls = []

    def refuse(path, name, split, revision):
        calls.append((path, name, split))
        raise ConnectionError("it is gated")

    monkeypatch.setattr("datasets.load_dataset", refuse)
    with pytest.raises(UserError, match=r"it is gated.*hf auth login"):
        load(name, None, count)
    assert calls == [asked]


def test_countdown_needs_no_file():
    assert len(load("countdown", None, 5)) == most_problems({"countdown": BenchmarkConfig(count=5)})


def test_more_generated_problems_come_after_the_earlier_ones():
    assert load("countdown", None, 20)[:5] == load("countdown", None, 5)


def test_a_missing_file_or_column_is_named(tmp_path):
    with pytest.raises(UserError, match=r"gone\.jsonl: no"):
        load("gsm8k", tmp_path / "gone.jsonl")
    with pytest.raises(UserError, match=r"math\.jsonl, line 1: no 'answer' field"):
        load("gsm8k", write_benchmark(tmp_path, "math_hard"))


@pytest.mark.parametrize(
    ("name", "pattern", "size"),
    [
        ("bbh", "bbh_*.json", 4 * 240),
        ("gsm8k", "gsm8k_test.jsonl", 240),
        ("ifeval", "ifeval.jsonl", 240),
        ("mmlu_pro", "mmlu_pro_with_replies.jsonl", 402),
    ],
)
def test_the_public_files_load(name, pattern, size):
    assert len(load(name, public("benchmarks") / pattern, 240)) == size
