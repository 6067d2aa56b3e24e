"""Several pairs, dose curves, `read`, and an experiment's own question."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import false_discovery_control
from support.scripted import behave

import sotlab
from sotlab import CallFailed, Reader, user
from sotlab.cli.experiments import experiment_in

METRICS = """
def sorry(row, response): return "Sorry" in response
def long(row, response): return len(response)
"""
DOSES = """
arms = {"plain": plain}
arms |= {f"at {dose}": plan.steered(plain, Steering(1, [1.0], dose)) for dose in (1, 3)}
traces = plan.generate("traces", ask, config.problems, arms)
plan.compare(
    "Doses",
    plan.judge(traces),
    ["correct", "tokens"],
    pairs=[("at 1", "plain"), ("at 3", "plain")],
    curves={"push": {3: "at 3", 0: "plain", 1: "at 1"}},
)
"""


def dose_of(call):
    return int(call.steering.scale) if call.steering else 0


def sorry_when_pushed(call):
    words = " ".join(f"w{n}" for n in range(dose_of(call) + call.rng.randint(0, 1)))
    return f"{'Sorry' if dose_of(call) > 1 else 'Well'} {words} so."


def page():
    return json.loads(Path("run/views.json").read_text())


@pytest.fixture(autouse=True)
def metrics(tmp_path):
    (tmp_path / "m.py").write_text(METRICS)
    behave(sorry_when_pushed)


def test_several_pairs_give_findings_and_a_dose_curve_with_bands(study):
    code, _, err = study(body=DOSES, metrics={"sorry": "m.py:sorry"})
    assert code == 0, err
    run = sotlab.open_run("run")
    traces = run.table("traces")
    assert traces.groupby("arm")["sorry"].mean().to_dict() == {"plain": 0, "at 1": 0, "at 3": 1}
    assert run.findings.loc["sorry: at 3 - plain", "estimate"] == 1
    assert list(run.findings.query("planned").index) == ["correct: at 1 - plain"]
    (curve,) = [view for view in page()["sections"][0]["views"] if view["title"] == "Tokens"]
    (line,) = curve["series"]
    means = traces.groupby("arm")["tokens"].mean()[["plain", "at 1", "at 3"]]
    assert (curve["y_label"], line["x"]) == ("Tokens", [0, 1, 3])
    assert line["y"] == pytest.approx(means.tolist())
    assert np.all(np.diff([line["low"], line["y"], line["high"]], axis=0) > 0)


def test_outcomes_are_planned_come_first_and_are_one_family(study):
    asked = {"question": "Does it apologise?", "outcomes": ["sorry", "conflict", "tokens"]}
    metrics = {"sorry": "m.py:sorry", "long": "m.py:long"}
    code, out, err = study(body=DOSES, metrics=metrics, **asked)
    assert (code, "Does it apologise?" in out) == (0, True), err
    findings, first = sotlab.open_run("run").findings, page()["sections"][0]
    names = [f"{o}: at {d} - plain" for o in ("sorry", "rate_conflict", "tokens") for d in (1, 3)]
    assert (first["findings"], list(findings.query("planned").index)) == (names, names)
    for family in (findings.query("planned"), findings.query("not planned")):
        tested = family.dropna(subset="p")
        assert tested["q"].tolist() == pytest.approx(false_discovery_control(tested["p"]))


def test_a_question_is_about_the_metrics_and_needs_no_new_run(study):
    metrics = {"sorry": "m.py:sorry"}
    assert study(body=DOSES, metrics=metrics)[0] == 0
    behave(None)
    assert study("--analyse", body=DOSES, metrics=metrics, question="Sorry?")[0] == 0
    planned = sotlab.open_run("run").findings.query("planned")
    assert (page()["title"], planned["estimate"].tolist()) == ("Sorry?", [0, 1])


def test_an_unknown_outcome_is_refused_before_any_call(study):
    behave(None)
    code, _, err = study(body=DOSES, metrics={"sorry": "m.py:sorry"}, outcomes=["sory"])
    assert (code, "Did you mean 'sorry'?" in err, "tokens" in err) == (2, True, True)


def test_there_is_no_accuracy_where_nothing_is_graded(study):
    Path("q.jsonl").write_text("".join(f'{{"question": "Why {n}?"}}\n' for n in range(4)))
    problems = {"own": {"source": "q.jsonl", "count": 4}}
    assert study(body=DOSES, problems=problems)[0] == 0
    findings = sotlab.open_run("run").findings
    assert findings["planned"].to_dict() == {
        "tokens: at 1 - plain": True,
        "tokens: at 3 - plain": False,
    }
    assert study(body=DOSES, problems=problems, outcomes=["accuracy", "tokens"])[0] == 0
    assert "has a value for 'accuracy'" in page()["sections"][0]["warnings"][0]


def test_a_study_s_own_field_called_question_stays_its_own(cli):
    Path("s.py").write_text(
        '"""The title."""\nfrom sotlab import *\n'
        'class Config(StudyConfig):\n    question: str = "A prompt."\n'
        "def study(config, plan): plan.view('Prompt', lambda: config.question)\n"
    )
    Path("e.yaml").write_text("study: s.py")
    assert cli("run", "e.yaml", "--out=run")[0] == 0
    assert (page()["title"], page()["sections"][0]["text"]) == ("The title.", "A prompt.")


def test_a_metric_among_the_outcomes_is_stored(study):
    body = """
    def letters(row, response):
        return len(response)

    traces = plan.generate("traces", ask, config.problems, {"a": plain, "b": plain})
    plan.compare("", traces, [letters], "a", ["b"])
    """
    assert study(body=body)[0] == 0
    traces = sotlab.open_run("run").table("traces")
    assert traces["letters"].tolist() == traces["text"].str.len().tolist()


def test_an_earlier_stage_may_choose_the_arms(study):
    def down_at_two(call):
        if dose_of(call) == 2:
            raise CallFailed("down")
        return str(call.rng.random())

    behave(down_at_two)
    body = """
    chosen = plan.stage("chosen", lambda: [{"dose": 1}, {"dose": 2}])

    def arms():
        doses = chosen.read()["dose"]
        return {f"at {dose}": plan.steered(plain, Steering(3, [1.0], dose)) for dose in doses}

    async def named(speaker, problem, arm, sample):
        reply = await speaker.reply([user("So?")], draw=(problem, sample))
        return grade(problem, reply) | {"heard": f"{arm}/{sample}"}

    plan.generate(
        "t", named, range(3), arms, samples=2, speakers=[plain], most_arms=2, reseed=False,
        columns=lambda problem, arm, sample: {"dose": int(arm[-1])},
    )
    """
    assert "In all: 12 calls" in study("--dry-run", body=body)[1]
    code, _, err = study(body=body)
    assert code == 0, err
    rows = sotlab.open_run("run").table("t")
    assert rows.groupby("dose")["failed"].sum().to_dict() == {1: 0, 2: 6}
    assert (set(rows["heard"].dropna()), rows["text"].nunique()) == ({"at 1/0", "at 1/1"}, 7)
    stage = experiment_in(Path("e.yaml"), [], Path("run"), False).stages["t"]
    stage.work.items()
    assert stage.models[0].steered_layers == [3]


def test_a_reading_is_journalled_until_a_file_that_it_opens_is_edited(study, tiny):
    behave(lambda _: "Oh, so it is.")
    body = f"""
    def loss(reader, row):
        with open("calls.txt", "a") as calls:
            calls.write(".")
        with open(f"weight.{{'txt'}}") as file:
            weight = float(file.read())
        return {{"loss": -weight * sum(reader.logprobs(row["chat"], row["reply"]))}}

    traces = plan.generate("traces", ask, config.problems, {{"a": plain}})
    plan.stage("joined", plan.read(traces, {tiny()!r}, loss).read)
    """

    def losses():
        code, _, err = study(body=body, problems={"sums": {"count": 2}})
        assert code == 0, err
        return sotlab.open_run("run").table("joined"), len(Path("calls.txt").read_text())

    Path("weight.txt").write_text("1")
    rows, calls = losses()
    with Reader(tiny()) as reader:
        expected = [-sum(reader.logprobs([user(q)], "Oh, so it is.")) for q in rows["question"]]
    assert (rows["loss"].tolist(), calls, losses()[1]) == (pytest.approx(expected), 2, 2)
    Path("weight.txt").write_text("2")
    rows, calls = losses()
    assert (rows["loss"].tolist(), calls) == (pytest.approx([2 * x for x in expected]), 4)
    assert experiment_in(Path("e.yaml"), [], Path("run"), False).stages["read"].reads_weights


def test_two_comparisons_may_each_have_a_metric_of_one_name(study):
    body = """
    traces = plan.generate("traces", ask, config.problems, {"a": plain, "b": plain})
    for size in (1, 2):
        def constant(row, response, size=size):
            return size

        plan.compare("", traces, [constant], "a", ["b"], prefix=f"{size}.")
    """
    assert study(body=body)[0] == 0
    assert sotlab.open_run("run").findings["level"].tolist() == [1, 2]
