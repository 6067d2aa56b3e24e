"""A hosted judge that keeps to no bounds, answers with nothing, or is retired."""

import json
from pathlib import Path

import pytest
from support.judge import asked, verdict
from support.server import chat_answer

from sotlab.engines.calls import Reply
from sotlab.engines.structured import BadVerdict, checked_json

LONG = f"Let me check {' and '.join(f'the sum of row {n}' for n in range(15))} once more."
TRACE = f"The total is 12. {LONG} It holds."


def quoting(*quotes):
    return lambda body: verdict(dict.fromkeys(asked(body)[0], ()) | {"verification": quotes})


@pytest.fixture
def classify(cli, server):
    model = {"name": "served", "engine": {"url": server.url, "retries": 0}}
    judge = {"model": model, "instruments": ["cognitive"], "personas": False}
    Path("judge.yaml").write_text(json.dumps(judge))
    Path("t.jsonl").write_text(json.dumps({"text": TRACE}))

    def count():
        before = len(server.requests)
        _, out, _ = cli("classify", "t.jsonl", "--judge", "judge.yaml", "--out", "labels", "--json")
        return json.loads(out)["counts"]["verification"], len(server.requests) - before

    return count


@pytest.mark.parametrize("quotes", [[LONG], ["", LONG], ["Let me check"] * 9])
def test_a_verdict_is_cut_to_its_bounds(classify, server, quotes):
    server.answer = quoting(*quotes)
    assert classify() == (1, 1)


def test_a_list_of_a_set_length_is_not_cut():
    reply = Reply("[1, 2, 3]", "stop", 1, 1, None, None, False, "server")
    with pytest.raises(BadVerdict):
        checked_json(reply, {"type": "array", "minItems": 2, "maxItems": 2})


@pytest.mark.parametrize("content", ["", None, "Sorry.", "{}"])
def test_a_bad_verdict_is_asked_for_again_and_the_good_one_is_kept(classify, server, content):
    good = quoting("Let me check")
    server.answer = lambda body: chat_answer(content) if len(server.requests) == 1 else good(body)
    assert [classify(), classify()] == [(1, 2), (1, 0)]


def test_a_rerun_goes_past_the_bad_verdicts_in_its_journal(classify, server):
    server.answer = lambda body: chat_answer("")
    assert classify() == (None, 3)
    server.answer = quoting("Let me check")
    assert classify() == (1, 1)


def test_a_listed_model_that_is_retired_stops_the_command(cli, classify, server):
    server.answer = lambda body: (404, "This model is no longer available.")
    code, out, err = cli("classify", "t.jsonl", "--judge", "judge.yaml")
    assert (code, out, "does not serve 'served'" in err) == (2, "", True)


def test_a_template_argument_that_a_server_ignores_is_refused(cli, classify, server):
    server.routes = {"/tokenize": {"tokens": [1]}, "/detokenize": {"prompt": "User: Hello"}}
    judge = json.loads(Path("judge.yaml").read_text())
    judge["model"]["template_args"] = {"enable_thinkng": False}
    Path("judge.yaml").write_text(json.dumps(judge))
    code, _, err = cli("classify", "t.jsonl", "--judge", "judge.yaml")
    assert (code, "template_args.enable_thinkng makes no difference" in err) == (2, True)
