"""Runs whose number would look right, and be wrong: by a server, an edit, or an uneven loss."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.server import FakeServer, chat_answer

from sotlab import CallFailed, EngineError, Model, Speaker
from sotlab.stats.best_of import against_best
from sotlab.stats.bootstrap import bootstrap_by_group
from sotlab.stats.finding import Summary

QUESTION = [{"role": "user", "content": "Well?"}]
PAIR = {"study": "traces", "pairs": {"p": {"reasoning": "a", "instruct": "b"}}}
DOUBTS = "Is it 7? Yes, it is. The answer is 7."


def run(cli, config, *options):
    Path("e.yaml").write_text(json.dumps(PAIR | config))
    return cli("run", "e.yaml", "--out=run", *options)


def summary():
    stored = Summary.model_validate_json(Path("run/summary.json").read_text())
    return {finding.name: finding for finding in stored.findings}, stored.warnings


def served(a, b, **more):
    models = {"a": {"engine": {"url": a}}, "b": {"engine": {"url": b}}}
    models["b"] |= {
        key: own | models["b"][key] if key == "engine" else own for key, own in more.items()
    }
    speakers = {name: {"model": {"name": "served", **own}} for name, own in models.items()}
    return {"speakers": speakers, "problems": {"sums": {"count": 3}}}


@pytest.fixture
def other():
    with FakeServer() as second:
        yield second


def test_two_servers_of_one_name_are_refused_until_they_are_told_apart(cli, server, other):
    code, _, err = run(cli, served(server.url, other.url))
    assert (code, "serve one name" in err) == (2, True)
    assert run(cli, served(server.url, other.url, label="tuned"))[0] == 0
    assert (len(server.requests), len(other.requests)) == (3, 3)
    with FakeServer() as moved:
        assert run(cli, served(moved.url, other.url, label="tuned"))[0] == 0
        assert not moved.requests


def test_replicas_share_their_replies(cli, server, other):
    assert run(cli, served(server.url, other.url, engine={"replica": True}))[0] == 0
    assert (len(server.requests), len(other.requests)) == (3, 0)


async def test_outside_a_run_a_second_server_of_one_name_is_asked_anew(server, other, journal):
    other.answer = lambda _: chat_answer("the other")
    texts = []
    for own in (server, other, server, other):
        async with Model(own.url) as model:
            texts.append((await Speaker(model, journal).reply(QUESTION, draw=0)).text)
    assert texts[0] == texts[2] != texts[1] == texts[3] == "the other"
    assert journal.counts == {"made": 2, "replayed": 2}


async def test_null_content_fails_and_a_change_of_model_stops(server, journal):
    answers = [
        chat_answer(None),
        chat_answer("") | {"model": "big"},
        chat_answer("a") | {"model": "small"},
    ]
    server.answer = lambda _: answers.pop(0)
    async with Model(server.url) as model:
        speaker = Speaker(model, journal)
        with pytest.raises(CallFailed, match="null"):
            await speaker.reply(QUESTION, draw=0)
        assert (await speaker.reply(QUESTION, draw=0)).text == ""
        with pytest.raises(EngineError, match="as 'big', and now as 'small'"):
            await speaker.reply(QUESTION, draw=1)


def imported(a, b, **fields):
    for name, texts in {"a": a, "b": b}.items():
        rows = [{"problem_id": n, "answer": 7, "text": text} for n, text in enumerate(texts)]
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row | fields) + "\n" for row in rows))
    return {"imported": {name: {"path": f"{name}.jsonl", "grader": "math"} for name in "ab"}}


def test_after_an_edit_no_old_figure_is_given_out(cli):
    name, plain = "cues.p.prevalence.question_answering", ["The answer is 7."] * 8
    config = imported([DOUBTS] * 8, plain)
    cluster = Path(__file__).parents[2] / "configs" / "clusters" / "local.yaml"
    submit = "submit", "e.yaml", "--out=run", f"--cluster={cluster}", "--dry-run"
    assert (run(cli, config)[0], summary()[0][name].level) == (0, 1)
    assert "Nothing is missing" in cli(*submit)[1]
    imported(plain, plain)
    assert "Nothing was submitted" in cli(*submit)[1]
    code, _, err = run(cli, config, "--analyse")
    assert (code, "a.jsonl has changed" in err, summary()[0][name].level) == (2, True, 1)
    assert (run(cli, config)[0], summary()[0][name].level) == (0, 0)
    assert "Nothing is missing" in cli(*submit)[1]


def test_a_bad_input_is_caught_before_finished_results_are_removed(cli, tiny):
    config = imported([DOUBTS] * 2, [DOUBTS] * 2)
    assert run(cli, config)[0] == 0
    np.save("v.npy", np.ones(7))
    Path("own.jsonl").write_text('{"question": "Why?", "grader": "maths", "answer": 1}')
    steered = {"steering": {"vector": "v.npy", "layer": 1, "dose": 1}}
    for speaker, source, message in [
        ({}, "gone.jsonl", "gone.jsonl: no"),
        ({}, "own.jsonl", "own.jsonl, line 1: Unknown task"),
        (steered, "own.jsonl", "v.npy has 7 numbers"),
    ]:
        more = {
            "speakers": {"c": {"model": tiny()} | speaker},
            "problems": {"own": {"source": source, "count": 1}},
        }
        for options in (["--dry-run"], []):
            code, _, err = run(cli, config | more, *options)
            assert (code, message in err, Path("run/report.html").exists()) == (2, True, True), err


def test_one_stray_closing_tag_cuts_off_nothing_and_its_notice_is_kept(cli):
    assert run(cli, imported([DOUBTS] * 9, [DOUBTS] * 8 + [f"So.</think>{DOUBTS}"]))[0] == 0
    findings, warnings = summary()
    assert (findings["accuracy.p"].level, findings["accuracy.p"].control_level) == (1, 1)
    for text in (
        " ".join(warnings),
        *(Path("run", n).read_text() for n in ("log.txt", "report.html")),
    ):
        assert "and 8 have no tag" in text


def test_an_arm_that_was_cut_off_is_no_clear_loss(cli):
    assert run(cli, imported([f"<think>{DOUBTS}"] * 30, [DOUBTS] * 30))[0] == 0
    found = summary()[0]["accuracy.p"]
    assert (found.excludes_zero, found.is_clear) == (True, False)
    assert "30 truncated (30 vs 0)" in found.counts_text
    assert found.caveat == "100% vs 0% were cut off"


def test_a_judge_that_fails_its_controls_has_no_clear_finding(cli):
    cues = [{"has": "e.*|.*"}]
    labels = {"question_answering": {"cues": [{"has": "yes"}]}, "conflict": {"cues": cues}}
    Path("book.yaml").write_text(json.dumps({"extends": "default", "labels": labels}))
    config = imported([DOUBTS] * 30, ["The answer is 7."] * 30) | {"codebook": "book.yaml"}
    assert run(cli, config)[0] == 0
    judged = [own for name, own in summary()[0].items() if name.startswith("cues.")]
    assert judged
    assert all("failed the controls" in own.caveat and not own.is_clear for own in judged)


@pytest.mark.parametrize(
    ("instances", "shift", "least", "most"),
    [(3, 0, 0, 4), (20, 0, 0, 4), (20, -0.5, 38, 40), (20, 0.7, 38, 40)],
)
def test_against_the_best_of_equal_controls_only_a_true_difference_shows(
    instances, shift, least, most
):
    random, excluded = np.random.default_rng(0), 0
    for _ in range(40):
        groups = list(random.normal(size=(11, instances, 4)) + np.array([shift, 0, 0, 0]))
        plain = bootstrap_by_group(groups, lambda m: (m[..., 0] - m[..., 1:].max(-1)).mean(-1))
        found = against_best(groups, 1, plain)
        assert found.estimate == plain.estimate
        excluded += not found.low <= 0 <= found.high
    assert least <= excluded <= most


def test_a_vote_on_your_own_question_counts_answers_and_not_wordings(cli, server):
    said = ["It is 41."] * 3 + ["Six sevens make 42.", "The answer is 42.", r"I get \boxed{42}"]
    said += ["That comes to 42", "Perhaps 48."]
    server.answer = lambda _: [chat_answer(said.pop())]
    options = "--protocol=vote", f"--model={server.url}", "--save=out.json"
    code, _, err = cli("ask", "What is 6 times 7?", *options)
    assert code == 0, err
    assert "42" in json.loads(Path("out.json").read_text())["answer"]
