"""A user's rows as problems, in RL and in the studies that ask one question."""

import json

import pandas as pd
import pytest

from sotlab import UserError
from sotlab.runs.hashing import digest
from sotlab.studies.emergence import problems
from sotlab.studies.emergence.config import EmergenceConfig, TaskConfig
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig, every_problem, load_problems


def chat(*texts, system=None):
    turns = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
    return [{"role": "system", "content": system}, *turns] if system else turns


@pytest.fixture
def saved(tmp_path):
    def save(rows, name="rows.jsonl"):
        text = rows if isinstance(rows, str) else "\n".join(map(json.dumps, rows))
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return save


def split(source, test=1, **task):
    return problems.split(TaskConfig(name="own", source=source, test=test, **task), 0)


def asked(source, name="own"):
    return load_problems(name, BenchmarkConfig(source=source, count=99), 0)


@pytest.mark.parametrize("grader", [None, "math"])
def test_a_prompt_wins_over_a_question(saved, grader):
    rows = [
        {"question": f"{n} + 1?", "prompt": chat(f"{n} + 1?", system="Digits."), "answer": n + 1}
        for n in range(4)
    ]
    train, test = split(saved(rows), grader=grader)
    config = EmergenceConfig(study="emergence", models={"m": "m"})
    assert len(train) == 3
    for problem in train + test:
        assert problem.trl_prompt == chat(problem.fields["question"], system="Digits.")
        assert problems.instructed(problem, config) == problem


def test_a_study_of_single_questions_asks_the_prompt_and_keeps_stored_ids(saved):
    rows = [
        {"question": "Bare?", "prompt": "Be brief. Bare?"},
        {"question": "Same?", "prompt": "Same?"},
        {"question": "No prompt?", "prompt": None},
        {"question": "For a chat?", "prompt": chat("Hi", "Hello", "Well?")},
    ]
    ids = {problem.question: problem.id for problem in asked(saved(rows))}
    assert ids.pop("Be brief. Bare?")
    assert ids == {q: f"own/{digest(q)[:12]}" for q in ("Same?", "No prompt?", "For a chat?")}


@pytest.mark.parametrize(
    "row",
    [
        lambda n: {"prompt": chat(f"{n} + 1?", "9", "Sure?")},
        lambda n: {"prompt": chat("Sum it up.", system=f"Story {n}")},
        lambda n: {"prompt": chat(f"{n} + 1?", "9", "Sure?"), "question": "Sure?"},
    ],
)
def test_chats_that_end_alike_are_all_used(saved, row):
    train, test = split(saved(map(row, range(8))))
    assert (len(train), len(test)) == (7, 1)


@pytest.mark.parametrize(
    "row",
    [
        lambda n, k: {"prompt": chat(f"Q{n}", system=f"Style {k}")},
        lambda n, k: {"prompt": f"Q{n}", "variant": k},
        lambda n, k: {"question": f"Q{n}", "variant": k},
    ],
)
def test_rows_that_ask_the_same_stay_on_one_side_and_none_is_lost(saved, row):
    train, test = split(saved(row(n, k) for n in range(5) for k in range(3)), test=6)
    assert (len(train), len(test)) == (9, 6)
    assert not {p.question for p in train} & {p.question for p in test}


def test_one_prompt_in_every_row_is_refused_for_that(saved):
    with pytest.raises(UserError, match="all ask the same"):
        split(saved({"prompt": "Write.", "words": n} for n in range(4)))


def test_only_rows_that_are_equal_are_one_problem(saved):
    rows = [{"question": "How many?", "grader": "math", "answer": n % 3, "k": n} for n in range(6)]
    found = asked(saved(rows + rows))
    assert sorted(problem.fields["k"] for problem in found) == list(range(6))
    assert {p.fields["k"]: p.id for p in found}[0] == f"own/{digest('How many?')[:12]}"
    sums = [{"question": "How many?", "answer": f"#### {n}"} for n in (1, 2, 2)]
    assert len(asked(saved(sums), "gsm8k")) == 2


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("grader", "truth", "reply"),
    [("math", "6", "6"), ("countdown", {"numbers": [2, 3], "target": 6}, "2 * 3")],
)
def test_verl_s_rows_keep_their_objects_and_are_graded(tmp_path, suffix, grader, truth, reply):
    row = {"data_source": "toy", "prompt": chat("Six?"), "extra_info": {"index": 0}}
    row["reward_model"] = {"style": "rule", "ground_truth": truth}
    getattr(pd.DataFrame([row]), f"to_{suffix}")(path := tmp_path / f"t.{suffix}", index=False)
    (problem,) = every_problem("own", BenchmarkConfig(source=str(path), grader=grader), 0)
    assert problem.fields.items() >= row.items()
    assert [problem.grade(f"<answer>{text}</answer>").score for text in (reply, "5")] == [1, 0]


@pytest.mark.parametrize(
    "text",
    [
        'prompt, city, n\n"France, then?", Paris, 2\nPeru?, "Lima, Peru", 3\n',
        'prompt,city,n\n"France, then?", Paris ,2\nPeru?,"Lima, Peru",3\n',
        'prompt,city,n\n"France, then?",Paris,2\nPeru?,"Lima, Peru",3\n\nTotal,,5\n',
        'prompt,city,n\n"France, then?",Paris,2\nPeru?,"Lima, Peru",3\nGrand total:\n',
        '```csv\nprompt,city,n,\n"France, then?",Paris,2,\n Peru? ,"Lima, Peru",3,\n```\n',
    ],
)
def test_a_csv_s_padding_and_totals_are_not_data(saved, text):
    assert sorted(tuple(p.fields.values()) for p in asked(saved(text, "rows.csv"))) == [
        ("France, then?", "Paris", "2"),
        ("Peru?", "Lima, Peru", "3"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prompt,letters\napple,5\npear,4\ntotal,5\n", "line 4: 'total' may be data"),
        ("prompt\n\"[{'role': 'system'}\n {'role': 'user'}]\"\n", "looks like messages"),
        ("version https://git-lfs.github.com/spec/v1\nsize 9\n", "git lfs pull"),
        (f'prompt\n"{[{"role": "System", "content": "Be brief."}, *chat("Hi")]}"\n', "lower case"),
    ],
)
def test_an_ambiguous_csv_is_refused(saved, text, cause):
    with pytest.raises(UserError, match=cause):
        asked(saved(text, "rows.csv"))


def test_a_cell_that_excel_cut_short_is_refused(tmp_path):
    pd.DataFrame({"prompt": ["a" * 32_767]}).to_excel(tmp_path / "rows.xlsx", index=False)
    with pytest.raises(UserError, match="cell A2: is as long as Excel allows"):
        asked(str(tmp_path / "rows.xlsx"))


@pytest.mark.parametrize("lost", ["Correct Answer", "Incorrect Answer 2"])
def test_a_gpqa_option_that_was_read_as_missing_is_none(saved, lost):
    row = {"Question": "Which?", "Correct Answer": "One"}
    row |= {f"Incorrect Answer {n}": f"Wrong {n}" for n in (1, 2, 3)}
    as_written = asked(saved([row | {lost: "None"}]), "gpqa")
    assert asked(saved([row | {lost: None}]), "gpqa") == as_written != []
