"""What a study of a user's own gets with no more code."""

import json
import traceback
from pathlib import Path

import numpy as np
import pytest
from support.models import WIDTH
from support.scripted import behave

import sotlab
from sotlab import CallFailed, Probe, Reader, user
from sotlab.cli.experiments import experiment_in
from sotlab.cluster.downloads import downloads_of


def wordy_when_steered(call):
    extra = range(int(call.steering.scale) + call.rng.randint(0, 1) if call.steering else 0)
    return " ".join(["The answer is (A).", *(f"w{n}" for n in extra)])


def test_it_finds_an_effect_and_then_resumes_with_no_call(study):
    behave(wordy_when_steered)
    code, out, err = study("dose=3")
    assert code == 0, err
    found = sotlab.open_run("run").findings
    assert 3 <= found.loc["tokens: pushed - plain", "low"] < 4
    assert found["planned"].tolist() == [True, False]
    assert "replies are scripted" in Path("run/report.html").read_text()
    behave(None)
    assert study("dose=3")[:2] == (0, out)


def test_cost_downloads_and_hooked_layers_are_derived(study):
    named = {"model": "some/model", "problems": {"gsm8k": {"count": 50}}}
    code, out, _ = study("--dry-run", **named)
    assert (code, "In all: 100 calls and 2,000 tokens" in out) == (0, True)
    assert "In all: 8 calls and 64 tokens" in study("--dry-run", "--smoke", **named)[1]
    experiment = experiment_in(Path("e.yaml"), [], Path("run"), False)
    assert [each.name for each in downloads_of(experiment)] == ["some/model", "openai/gsm8k"]
    study("--dry-run")
    stage = experiment_in(Path("e.yaml"), [], Path("run"), False).stages["traces"]
    stage.work.items()
    assert stage.models[0].steered_layers == [1]


def test_a_failed_or_cut_off_call_anywhere_in_a_protocol_is_counted(study):
    def flaky(call):
        if call.steering and len(call.messages) > 1 and call.rng.random() < 0.5:
            raise CallFailed("down")
        return "The answer is (A)." if call.messages[1:] else "on and " * 20

    behave(flaky)
    body = """
    async def twice(speaker, problem):
        first = await ask(speaker, problem)
        chat = [user(problem.question), assistant(first.answer), user("Well?")]
        return await speaker.reply(chat, draw=problem.id)

    arms = {"plain": plain, "pushed": plan.steered(plain, Steering(1, [1.0]))}
    traces = plan.generate("traces", twice, config.problems, arms, calls=2, samples=2)
    plan.compare("Push", plan.judge(traces), ["correct"], "pushed", ["plain"])
    """
    assert study(body=body)[0] == 0
    (finding,) = json.loads(Path("run/summary.json").read_text())["findings"]
    counts = finding["counts_by_arm"]
    assert (counts["plain"]["failed"], counts["plain"]["truncated"]) == (0, 24)
    assert 5 < counts["pushed"]["failed"] < 19
    assert "failed" in finding["caveat"]


def test_random_controls_differ_by_problem_and_samples_by_seed(study):
    calls = []
    behave(lambda call: calls.append(call) or str(call.rng.random()))
    body = """
    arms = {"random": plan.steered(plain, Steering(1, [3.0, 4.0]), random=True)}
    plan.generate("traces", ask, config.problems, arms, samples=2)
    """
    assert study(body=body)[0] == 0
    vectors = {tuple(call.steering.vector) for call in calls}
    assert np.linalg.norm(list(vectors), axis=1) == pytest.approx([5] * 12)
    assert sotlab.open_run("run").table("traces")["text"].nunique() == 24


def test_any_function_is_a_stage_or_a_view(study):
    body = """
    squares = plan.stage("squares", lambda n: {"n": n, "square": n * n}, range(3))
    total = plan.stage("total", lambda: squares.read().sum().to_frame().T)
    plan.view("<b>Sums</b>", total.read)
    """
    assert study(body=body)[0] == 0
    assert sotlab.open_run("run").table("total").to_dict("records") == [{"n": 3, "square": 5}]
    assert "&lt;b&gt;Sums" in Path("run/report.html").read_text()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("plan.stage('s', lambda p: ask(plain, p), [1])", "returned <coroutine"),
        ("plan.stage('s', list); plan.stage('s', list)", "Two stages are called 's'"),
        ("plan.stage('s', lambda: [{'n': 1}, {'n': 'one'}])", "column n"),
        ("plan.compare('', plan.stage('s', list), [lambda *_: 1], 'a', ['b'])", "a lambda"),
        ("plan.stage('../s', list)", "names a file"),
        ("plan.stage('s', list).read()", "only a later stage or a view can read it"),
        ("plan.generate('t', list, config.problems, {'a': plain})", "is an `async def`"),
        (
            "t = plan.generate('t', ask, config.problems, {'ab': plain})\n"
            "plan.compare('', t, ['x'], 'a', ['ab'])",
            "mean 'ab'",
        ),
        (
            "t = plan.generate('t', ask, config.problems, {'a': plain})\n"
            "plan.compare('', t, ['corect'], 'a', ['a'])",
            "mean 'correct'",
        ),
        (
            "async def f(p):\n  await ask(plain, p)\n"
            "plan.stage('s', f, plan.problems(config.problems))",
            "Name it in its `speakers`",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:coroutine")
def test_a_misuse_is_named(study, body, message):
    behave(lambda _: "So.")
    code, _, err = study(body=body)
    assert (code, message in err) == (2, True), err


@pytest.mark.parametrize(
    "body",
    [
        "1 / 0",
        "plan.stage('s', lambda: open('gone'))",
        "async def f(s, p): return {}['x']\nplan.generate('t', f, config.problems, {'a': plain})",
        "def broken(:",
    ],
)
def test_a_bug_gives_a_traceback_to_its_line(study, body):
    with pytest.raises((ZeroDivisionError, OSError, KeyError, SyntaxError)) as raised:
        study(body=body)
    assert 'mine.py", line 17' in "".join(traceback.format_exception(raised.value))


def test_a_study_is_found_beside_its_experiment_and_an_edit_is_noticed(study, cli, monkeypatch):
    behave(wordy_when_steered)
    assert study()[0] == 0
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    command = "run", "../e.yaml", "--out=../run"
    assert cli(*command)[0] == 0
    Path("../mine.py").write_text(Path("../mine.py").read_text().replace('"tokens", ', ""))
    assert "mine.py has changed" in cli(*command, "--analyse")[2]
    assert cli(*command)[0] == 0
    assert len(sotlab.open_run("../run").findings) == 1


def test_activations_are_those_of_the_reader(study, tiny):
    behave(lambda _: "Oh, so it is.")
    body = f"""
    traces = plan.generate("traces", ask, config.problems, {{"a": plain}})
    read = plan.activations(traces, {tiny()!r}, {{"p": Probe(1, [1.0] * {WIDTH})}})
    plan.stage("joined", read.read)
    """
    code, _, err = study(body=body)
    assert code == 0, err
    row, probe = sotlab.open_run("run").table("joined").iloc[0], Probe(1, np.ones(WIDTH))
    with Reader(tiny()) as reader:
        prompt = [user(row["question"])]
        stream = reader.stream(prompt, row["text"], layers=[1])[1][len(reader.tokens(prompt)) :]
    values = stream @ probe.vector
    assert (row["p_mean"], row["p_peak"]) == pytest.approx((values.mean(), values.max()))


def test_a_model_is_trained_on_a_user_s_reward_and_again_when_that_is_edited(study, tiny):
    reward = "def f(prompts, completions, answer, **_):\n    return [{}] * len(answer)"
    body = """
    test, train = plan.problems(config.problems).split(2)
    trained = plan.train("rl", config.model, train, test, config.rl)
    arms = {"before": plain, "after": plan.speaker(trained, config.sampling)}
    plan.compare("RL", plan.generate("traces", ask, test, arms), ["tokens"], "after", ["before"])
    """

    def rewards(value):
        Path("r.py").write_text(reward.format(value))
        code, _, err = study("--smoke", body=body, model=tiny(), rl={"reward": "r.py:f", "kl": 0})
        return err if code else sotlab.open_run("run").table("rl")["reward"].tolist()

    assert (rewards(0.5), rewards(0.25)) == ([0.5] * 2, [0.25] * 2)
    assert sotlab.open_run("run").findings["n"].tolist() == [2]
    assert "gave inf for the row 'What is" in rewards("float('inf')")


def test_a_second_speaker_belongs_to_the_episode(study):
    behave(lambda call: f"{call.rng.random()} " * (30 if call.model == "critic" else 1))
    body = """
    critic = plan.speaker(config.model.model_copy(update={"name": "critic"}), config.sampling)

    async def criticised(speaker, problem):
        said = await ask(critic, problem)
        return grade(problem, await ask(speaker, problem)) | {"said": said.text}

    plan.generate("t", criticised, config.problems, {"a": plain}, samples=3, speakers=[critic])
    """
    assert study(body=body)[0] == 0
    rows = sotlab.open_run("run").table("t")
    assert (rows["said"].nunique(), rows["truncated"].all()) == (36, True)


def test_a_row_that_only_says_that_it_failed_is_counted(study):
    behave(lambda _: "The answer is (A).")
    body = """
    async def both(problem):
        keys = {"problem": problem.id, "sample": 0}
        good = {"arm": "a", "question": "?"} | grade(problem, await ask(plain, problem))
        return [keys | good, keys | {"arm": "b", "failed": True}]

    rows = plan.stage("t", both, plan.problems(config.problems), speakers=[plain])
    plan.compare("", plan.judge(rows), ["correct"], "a", ["b"])
    """
    assert study(body=body)[0] == 0
    assert sotlab.open_run("run").findings["count_failed"].tolist() == [12]
