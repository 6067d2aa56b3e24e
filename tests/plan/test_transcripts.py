"""What the viewer is given of a table of replies."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.models import WIDTH
from support.scripted import behave
from support.viewers import viewers

import sotlab
from sotlab import CallFailed, Plan, Probe, Reader, StudyConfig, user
from sotlab.plan.core import Shared
from sotlab.plan.tokens import token_edges
from sotlab.plan.transcripts import STEERED
from sotlab.runs.folder import Run

SAID = " Wait, 12 × 3 is 36 🙂. So it is."


@pytest.fixture
def tokenizer(tiny):
    return Reader(tiny()).chat.tokenizer


def replies(*rows):
    usual = {"problem": "p", "arm": "a", "question": "Why?", "text": "abcd", "reason": ""}
    return pd.DataFrame([usual | {"failed": False, "truncated": False} | row for row in rows])


def viewer_of(rows):
    """So few replies are all in the page, and nothing is written."""
    return Plan(StudyConfig(study="s.py"), Shared(Run(Path("unused")))).viewer("t", rows)


def only_reply(**row):
    (entry,) = viewer_of(replies(row)).entries
    return entry.transcripts[0].messages[-1]


@pytest.mark.parametrize("prefill", ["", "Given."])
@pytest.mark.parametrize("ends", [False, True])
def test_tokens_are_placed_after_a_prefill_and_before_the_end_token(tokenizer, prefill, ends):
    ids = tokenizer.encode(SAID, add_special_tokens=False)
    edges = token_edges(tokenizer, [*ids, tokenizer.eos_token_id] if ends else ids, prefill + SAID)
    assert (edges[0], len(edges)) == (len(prefill), len(ids) + ends + 1)
    pieces = [(prefill + SAID)[start:end] for start, end in pairwise(edges)]
    assert "".join(pieces) == SAID
    alone = tokenizer.batch_decode([[token] for token in ids])
    assert all(a == b for a, b in zip(pieces, alone, strict=False) if "\ufffd" not in b)


def test_tokens_past_a_stop_string_are_empty_and_another_text_s_are_not_placed(tokenizer):
    ids = tokenizer.encode(SAID, add_special_tokens=False)
    edges = token_edges(tokenizer, ids, " Wait, 12")
    assert edges[-5:] == [9] * 5
    assert token_edges(tokenizer, ids, "Some other text.") is None


def test_the_steered_tokens_and_both_kinds_of_probe_colour_their_own_characters(study, tiny):
    body = f"""
    from dataclasses import replace
    probe = Probe(1, [1.0] * {WIDTH})
    plain = replace(plain, probes=[probe])
    pushed = plan.steered(plain, Steering(1, [1.0] * {WIDTH}, 0.1, window=(2, 5)))
    async def keep(speaker, problem):
        reply = await ask(speaker, problem)
        return grade(problem, reply) | {{"ids": reply.token_ids}}
    traces = plan.generate("traces", keep, config.problems, {{"plain": plain, "pushed": pushed}})
    read = plan.activations(traces, config.model, {{"again": probe}})
    plan.compare("Push", read, ["tokens"], "pushed", ["plain"])
    """
    settings = {
        "sampling": {"max_tokens": 8, "ignore_eos": True},
        "problems": {"sums": {"count": 6}},
    }
    code, _, err = study(body=body, model={"name": tiny()}, **settings)
    assert code == 0, err
    view = viewers(Path("run"))["Push: the replies"]
    assert (view.sides, list(view.probes)) == (["pushed", "plain"], ["probe 0", "again"])
    rows = sotlab.open_run("run").table("traces").set_index(["problem", "arm"])
    checked = 0
    with Reader(tiny()) as reader:
        for entry in view.entries:
            plain, pushed = (own.messages[-1] for own in entry.transcripts)
            row, prompt = rows.loc[entry.id, "pushed"], [user(entry.prompt)]
            assert (plain.spans, pushed.note) == ([], "steered 3 of 8 tokens")
            assert pushed.readings["probe 0"].values == row["readings"][0].tolist()
            before, steered = (reader.chat.tokenizer.decode(row["ids"][:n]) for n in (2, 5))
            if "\ufffd" not in before[-1] + steered[-1]:
                assert pushed.spans == [(len(before), len(steered), STEERED)]
                checked += 1
            stream = reader.stream(prompt, pushed.text, layers=[1])[1][len(reader.tokens(prompt)) :]
            expected = stream @ Probe(1, np.ones(WIDTH)).vector
            assert pushed.readings["again"].values == pytest.approx(expected, rel=1e-3, abs=1e-4)
    assert checked


def test_every_reply_is_there_with_its_whole_chat_and_a_failure_is_a_notice(study):
    def answer(call):
        if call.steering and call.rng.random() < 0.3:
            raise CallFailed("Out of memory.")
        return "The answer is (A)."

    behave(answer)
    body = """
    async def twice(speaker, problem):
        chat = [user(problem.question), assistant("(B)"), user("Sure?")]
        return await speaker.reply(chat, draw=problem.id)
    arms = {"plain": plain, "pushed": plan.steered(plain, Steering(1, [1.0, 0.0], 1))}
    traces = plan.generate("traces", twice, config.problems, arms, samples=2)
    plan.compare("Push", plan.judge(traces), ["tokens"], "pushed", ["plain"])
    """
    assert study(body=body)[0] == 0
    view = viewers(Path("run"))["Push: the replies"]
    assert len({entry.id for entry in view.entries}) == 24
    assert view.entries[1].id.endswith(", sample 1")
    for entry in view.entries:
        texts = [message.text for message in entry.transcripts[0].messages]
        assert texts == [entry.prompt, "(B)", "Sure?", "The answer is (A)."]
    last = {own.kind: own for own in (entry.transcripts[1].messages[-1] for entry in view.entries)}
    assert last["notice"].text == "Out of memory."
    assert "its tokens are not coloured" in last["said"].note
    assert list(last["said"].judged) == view.judges != []


def test_a_token_that_ends_inside_a_character_colours_that_character():
    steered = {"token_steered": [False, True, False, False], "prompt_tokens_steered": 7}
    reply = only_reply(token_edges=[0, 1, 1, 2, 4], **steered)
    assert reply.spans == [(1, 2, STEERED)]
    assert reply.note == "steered 1 of 4 tokens, and 7 of the prompt"


def test_tokens_are_not_laid_over_a_text_that_a_later_stage_changed():
    reply = only_reply(token_edges=[0, 1, 3], readings=[[0.5, 1.0]])
    assert reply.readings == {}
    assert "not coloured" in reply.note


@pytest.mark.parametrize("chat", ["the second", "3", None, float("nan")])
def test_a_user_s_own_column_called_chat_is_not_taken_for_a_prompt(chat):
    (entry,) = viewer_of(replies({"chat": chat})).entries
    assert entry.texts() == ["Why?", "abcd"]


def test_an_arm_with_two_rows_of_a_problem_loses_neither():
    view = viewer_of(replies({"text": "one"}, {"text": "two", "correct": 0.5}))
    assert [(own.id, own.texts()[1:]) for own in view.entries] == [
        ("p", ["one"]),
        ("p (2)", ["two"]),
    ]
    partly = view.entries[1].transcripts[0]
    assert (partly.correct, partly.note) == (None, "score 0.5")
