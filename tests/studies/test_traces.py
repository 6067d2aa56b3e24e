import json
import random
from pathlib import Path

import pytest
from support.benchmarks import write_benchmark
from support.judge import asked, careful

from sotlab.runs.config import read_config
from sotlab.runs.folder import Run

EXPERIMENTS = Path(__file__).parents[2] / "experiments" / "traces"
PROBLEMS = 30


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def study(cli, tmp_path):
    """Two imported models: one asks itself questions, and the other lists sums."""
    rng = random.Random(0)

    def rows(line, close):
        for n in range(PROBLEMS):
            text = line * rng.randint(0, 3) + "It goes on. " * rng.randint(1, 30) + close
            answer = f"\\boxed{{{n + (rng.random() < 0.3)}}}"
            yield {"question": f"What is {n}{'!' * n}", "answer": n, "response": text + answer}

    write(tmp_path / "thinker.jsonl", rows("Is it odd? It is. ", "</think>"))
    write(tmp_path / "lister.jsonl", list(rows("Then 3 + 4 = 7. ", ""))[::-1])

    def run(*options, **settings):
        config = {
            "study": "traces",
            "imported": {
                n: {"path": f"{n}.jsonl", "grader": "math"} for n in ("thinker", "lister")
            },
            "pairs": {"p": {"arm": "thinker", "control": "lister"}},
        }
        (tmp_path / "e.yaml").write_text(json.dumps(config | settings))
        return cli("run", "e.yaml", "--out", "run", *options)

    return run


def findings(folder):
    return {f["name"]: f for f in json.loads((folder / "summary.json").read_text())["findings"]}


def test_two_wordings_a_vote_and_failures_reach_the_report(study, server, tmp_path):
    server.answer = lambda b: 500 if asked(b)[2].endswith("\\boxed{29}") else careful(b)
    model = {"name": "served", "engine": {"url": server.url, "retries": 0}}
    llm = {"model": model, "embedder": None, "instruments": ["conversational"]}
    judges = {
        "paper": llm | {"wording": "paper"},
        "strict": llm,
        "cues": {"instruments": ["conversational", "cognitive"]},
        "all": {"voters": ["paper", "strict", "cues"]},
    }
    code, out, err = study("pairs.p.published.conflict=0.293", judges=judges)
    assert code == 0, err
    found = findings(tmp_path / "run")
    for judge in judges:
        assert found[f"{judge}.p.prevalence.question_answering"]["low"] > 0.3
    assert found["paper.p.prevalence.conflict"]["high"] < -0.3
    assert found["paper.p.prevalence.conflict"]["published"] == 0.293
    assert found["strict.p.prevalence.conflict"]["estimate"] == 0
    assert found["all.p.prevalence.conflict"]["estimate"] == 0
    assert found["strict-minus-paper.p.prevalence.conflict"]["low"] > 0.3
    assert found["strict.p.personas"]["estimate"] > 0
    assert found["strict.p.rate.conflict"]["counts"]["unjudged"] >= 1
    assert found["cues.p.mediation.total"]["low"] is not None
    assert "strict.difficulty.complexity.thinker.conflict" in found
    assert all(f["q"] is None or f["q"] >= f["p"] for f in found.values())
    report = (tmp_path / "run" / "report.html").read_text()
    assert report.count("The judge on texts of known nature") == len(judges)
    for words in ("failed its controls for conflict", "lexical proxy", "missing, not zero"):
        assert words in report
        assert words in out


def test_reasoning_that_lost_both_its_tags_is_not_graded_as_an_answer(study, tmp_path):
    with (tmp_path / "thinker.jsonl").open("a") as file:
        print(json.dumps({"question": "?", "answer": 1, "response": "\\boxed{1}, or"}), file=file)
        print(json.dumps({"question": "!", "answer": "", "response": "a</think>b"}), file=file)
    assert study("--stage", "grade")[0] == 0
    cut, unscored = Run(tmp_path / "run").table("traces").iloc[PROBLEMS : PROBLEMS + 2].itertuples()
    assert (cut.correct, cut.truncated, cut.unparseable) == (0, True, True)
    assert unscored.correct != unscored.correct


def test_the_harness_s_filters_are_not_samples_and_a_failed_request_is_no_score(study, tmp_path):
    doc = {"question": "What is 0", "answer": 0}
    rows = [doc | {"resps": [["\\boxed{0}"]], "filter": name} for name in ("strict", "loose")]
    write(tmp_path / "lister.jsonl", [*rows, doc | {"response": None, "error": "timed out"}])
    assert study("--stage", "grade")[0] == 0
    listed = Run(tmp_path / "run").table("traces").query("arm == 'lister'")
    assert (listed["failed"].tolist(), listed["correct"].count()) == ([False, True], 1)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (None, ["pairs.p.control=listr"], "Did you mean 'lister'"),
        (None, ["pairs.p.published.conflct=1"], "Did you mean 'conflict'"),
        (None, ["judges.v.voters=[a,b]"], "not an earlier judge"),
        (None, ["judges.j.kind=llm"], "needs a model"),
        (None, ["judges.j.instruments=[bale]"], "Did you mean 'bales'"),
        (None, ["imported.lister.answer_column=gold"], "line 1: no 'gold' field"),
        ([{"text": "a"}], [], "line 1: nothing says which problem"),
        ([{"text": "a", "id": "reply-1"}], [], "share no problem"),
        ([{"text": "a", "doc_id": 0, "question": q} for q in "xy"], [], "is another question"),
    ],
)
def test_a_mistake_is_named(study, tmp_path, rows, options, message):
    if rows:
        write(tmp_path / "lister.jsonl", rows)
    code, _, err = study(*options)
    assert code == 2
    assert message in err


def test_the_paper_s_corpus_goes_through_a_smoke_run(cli, tiny, tmp_path):
    config = read_config(EXPERIMENTS / "paper.yaml")
    counts = [own["count"] for name, own in config["problems"].items() if name != "mmlu_pro"]
    assert sum(n if isinstance(n, int) else sum(n.values()) for n in counts) == 8262 - 432
    put_in = [
        *(f"speakers.{name}.model={tiny(layers=1)}" for name in config["speakers"]),
        f"speakers.qwq.model={tiny('qwen2', template='think', layers=1)}",
        *(
            f"judges.{n}.{key}={tiny(layers=1)}"
            for n in ("paper", "strict")
            for key in ("model", "embedder")
        ),
        *(f"problems.{n}.source={write_benchmark(tmp_path, n)}" for n in config["problems"]),
    ]
    code, out, err = cli("run", EXPERIMENTS / "paper.yaml", "--smoke", "--out", "run", *put_in)
    assert code == 0, err
    traces = Run(tmp_path / "run").table("traces")
    assert set(traces["benchmark"]) == set(config["problems"])
    assert set(traces["arm"]) == set(config["speakers"])
    assert findings(tmp_path / "run")["paper.qwq-qwen.diversity.neuroticism"]["published"] == 0.825
    assert "smoke run" in out


def test_a_question_of_the_user_s_leaves_out_the_paper_and_what_has_no_data(study, tmp_path):
    (tmp_path / "m.py").write_text("def words(row, response): return len(row['text'].split())")
    asked = {
        "imported": {name: {"path": f"{name}.jsonl"} for name in ("thinker", "lister")},
        "metrics": {"words": "m.py:words"},
        "question": "Which is wordier?",
    }
    code, out, err = study(**asked, outcomes=["words"])
    assert (code, "Which is wordier?" in out, "Kim" in out) == (0, True, False), err
    means = Run(tmp_path / "run").table("traces").groupby("arm")["words"].mean()
    (finding,) = findings(tmp_path / "run").values()
    assert (finding["name"], finding["planned"]) == ("words.p", True)
    assert finding["estimate"] == pytest.approx(means["thinker"] - means["lister"])

    judges = {"cues": {"instruments": ["conversational"]}}
    assert study(**asked, judges=judges, outcomes=["question_answering", "words"])[0] == 0
    found = findings(tmp_path / "run")
    planned = [name for name, finding in found.items() if finding["planned"]]
    assert planned == list(found)[:2] == ["cues.p.prevalence.question_answering", "words.p"]
    assert all(finding["estimate"] is not None for finding in found.values())
