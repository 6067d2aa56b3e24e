"""Runs whose number would look right, and be wrong: by a server, an edit, or an uneven loss."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.server import FakeServer, chat_answer

from sotlab import CallFailed, EngineError, Model, Speaker
from sotlab.stats.best_of import against_best
from sotlab.stats.bootstrap import bootstrap_by_group, paired_difference
from sotlab.stats.contrasts import BY_LENGTH, Arms, Outcome
from sotlab.stats.finding import Summary

QUESTION = [{"role": "user", "content": "Well?"}]
PAIR = {"study": "traces", "pairs": {"p": {"arm": "a", "control": "b"}}}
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
    Path("sound.jsonl").write_text('{"question": "Why?", "grader": "math", "answer": 1}')
    steered = {"steering": {"vector": "v.npy", "layer": 1, "dose": 1}}
    for speaker, source, message in [
        ({}, "gone.jsonl", "gone.jsonl: no"),
        ({}, "own.jsonl", "own.jsonl, line 1: Unknown task"),
        (steered, "sound.jsonl", "v.npy has 7 numbers"),
    ]:
        more = {
            "speakers": {"c": {"model": tiny()} | speaker},
            "problems": {"own": {"source": source, "count": 1}},
        }
        for options in (["--dry-run"], []):
            code, _, err = run(cli, config | more, *options)
            assert (code, message in err, Path("run/report.html").exists()) == (2, True, True), err


def test_one_stray_closing_tag_cuts_off_nothing(cli):
    assert run(cli, imported([DOUBTS] * 9, [DOUBTS] * 8 + [f"So.</think>{DOUBTS}"]))[0] == 0
    findings, _ = summary()
    assert (findings["accuracy.p"].level, findings["accuracy.p"].control_level) == (1, 1)


def test_a_notice_from_the_import_is_kept(cli):
    closed = f"So.</think>{DOUBTS}"
    assert run(cli, imported([closed] * 9, [closed] * 7 + [DOUBTS] * 2))[0] == 0
    for text in (
        " ".join(summary()[1]),
        *(Path("run", n).read_text() for n in ("log.txt", "report.html")),
    ):
        assert "2 traces have no think tag" in text


def test_an_arm_that_was_cut_off_is_no_clear_loss(cli):
    assert run(cli, imported([f"<think>{DOUBTS}"] * 30, [DOUBTS] * 30))[0] == 0
    found = summary()[0]["accuracy.p"]
    assert (found.excludes_zero, found.is_clear) == (True, False)
    assert "30 truncated (30 vs 0)" in found.counts_text
    assert found.caveat.startswith("100% vs 0% were cut off (“")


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


def test_a_finding_that_rests_on_cut_off_traces_says_so(cli):
    steps = " ".join(f"Step {n} adds {3 * n} to the total." for n in range(20))
    whole, cut = f"{steps} The answer is 7.", f"Is it 7? Yes, it is. {steps} So we add the last"
    code, _, err = run(cli, imported([cut] * 14 + [whole] * 16, [whole] * 30))
    assert code == 0, err
    found, warnings = summary()
    rate = found["cues.p.rate.question_answering"]
    assert "cut off or loop" in found["cues.p.equal_length.question_answering"].caveat
    assert found["cues.intact.p.rate.question_answering"].level == 0 < rate.level
    assert "a: of 30 traces, 14 look cut off." in warnings
    assert "14 look cut off" in cli("classify", "a.jsonl")[2]


def test_classify_the_findings_and_the_grid_give_one_rate(cli):
    """Pooled, the long traces would outweigh the short ones."""
    long = " ".join(f"Step {n} adds {3 * n}." for n in range(50))
    assert run(cli, imported([DOUBTS, long] * 4, [long] * 8))[0] == 0
    rate = summary()[0]["cues.p.rate.question_answering"].level
    assert rate == 50
    assert "50% | 0.50 | 50.00" in Path("run/views.json").read_text()
    assert re.search(r"question_answering +50% +50.00", cli("classify", "a.jsonl")[1])


def test_an_edit_to_a_file_that_another_names_is_noticed(cli):
    label = {"group": "mine", "definition": "A yes.", "cues": [{"has": "yes"}]}
    Path("base.yaml").write_text(json.dumps({"labels": {"assent": label}}))
    Path("mine.yaml").write_text("extends: base.yaml")
    config = imported([DOUBTS] * 6, ["No."] * 6) | {"codebook": "mine.yaml"}
    assert run(cli, config)[0] == 0
    Path("base.yaml").write_text(Path("base.yaml").read_text().replace('"yes"', '"no"'))
    code, _, err = run(cli, config, "--analyse")
    assert (code, "base.yaml has changed" in err) == (2, True)


def test_a_read_only_folder_is_named(cli, monkeypatch):
    monkeypatch.setattr(
        "os.access", lambda _, mode, **__: mode != os.W_OK
    )  # Nothing is read-only to root.
    code, _, err = run(cli, imported([DOUBTS], [DOUBTS]))
    assert (code, "The folder run is read-only" in err) == (2, True)


@pytest.mark.parametrize(("words", "caveat"), [(400, BY_LENGTH), (100, "")])
def test_a_count_that_grows_only_with_length_is_doubted(words, caveat):
    counts = np.random.default_rng(0).poisson([8, 2], (40, 2))
    rows = [
        {"problem": problem, "arm": arm, "n": n, "words": size, "rate": n / size}
        for problem, pair in enumerate(counts)
        for arm, n, size in zip("ab", pair, (words, 100), strict=True)
    ]
    arms = Arms(pd.DataFrame(rows), "problem", "problem")
    found = arms.contrast("", Outcome("n", "", None, rate="rate"), "a", "b")
    assert (found.low > 0, found.caveat) == (True, caveat)


def test_heavy_tails_exclude_zero_no_more_than_they_should():
    draws = np.random.default_rng(0).lognormal(0, 1.5, (400, 2, 12))
    found = [paired_difference(a, range(12), b, range(12)).interval for a, b in draws]
    assert np.mean([not interval.low <= 0 <= interval.high for interval in found]) <= 0.05
