import json
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.judge import asked, careful, profile, verdict
from support.server import chat_answer

from sotlab import Model
from sotlab.engines.embedder import Embedder
from sotlab.judging.codebook import load_codebook
from sotlab.judging.config import JudgeConfig
from sotlab.judging.llm.quotes import locate
from sotlab.judging.llm.windows import Window, halves, windows
from sotlab.judging.panel import seat
from sotlab.judging.personality import expertise_diversity, traits

TEXT = "Is it nine? I think so. No, that's wrong. Is it ten? Yes."
LONG = " ".join(f"Is it {n}? It may be {n}." for n in range(200))


@pytest.fixture
def judge(server, journal):
    server.answer = careful

    async def run(text, model=None, **settings):
        served = {"name": "served", "engine": {"url": server.url, "retries": 0}}
        config = JudgeConfig(**{"model": model or served, "embedder": None} | settings)
        seated = seat(config, load_codebook("default"), journal)
        async with seated.models[0]:
            return await seated.judge(text)

    return run


def quoted(text, found, label):
    return [text[span.start : span.end] for span in found.spans if span.label == label]


async def test_counts_rest_on_quotes_and_the_answer_block_is_not_shown(judge, server):
    text = f"<think>{TEXT}</think>Is it ten? It is."
    found = await judge(text)
    assert quoted(text, found, "question_answering") == ["Is it nine?", "Is it ten?"]
    assert (found.counts["conflict"], found.counts["tension"], found.discarded) == (1, 0, 0)
    assert {asked(body)[2] for body in server.requests} == {TEXT}


async def test_a_quote_that_is_not_in_the_trace_is_discarded_and_counted(judge, server):
    said = ["that's wrong", "that's wrong", "I beg to differ", "..."]
    server.answer = lambda body: verdict({n: said * (n == "conflict") for n in asked(body)[0]})
    found = await judge(TEXT, personas=False)
    assert (found.counts["conflict"], found.discarded) == (1, 3)


@pytest.mark.parametrize(
    "answer",
    [500, chat_answer("I see two."), verdict({"conflict": 2}), chat_answer('{"question', "length")],
)
async def test_a_failed_instrument_is_missing_and_the_others_stand(judge, server, answer):
    server.answer = lambda body: answer if "conflict" in asked(body)[0] else careful(body)
    found = await judge(TEXT)
    assert (found.counts["conflict"], found.counts["question_answering"]) == (None, None)
    assert (found.counts["verification"], found.voices, found.spans) == (0, 2, [])
    assert [failure.split(":")[0] for failure in found.failures] == ["conversational"]


async def test_one_failed_window_makes_the_count_missing_and_not_smaller(judge, server):
    server.answer = lambda body: 500 if "150" in asked(body)[2] else careful(body)
    found = await judge(LONG, window=1000)
    assert (set(found.counts.values()), found.voices) == ({None}, None)


async def test_windows_count_each_event_once_and_a_voice_once(judge):
    found = await judge(LONG, window=500, instruments=["conversational"])
    assert quoted(LONG, found, "question_answering") == [f"Is it {n}?" for n in range(200)]
    assert (found.discarded, found.failures) == (0, [])
    assert found.voices == 2


async def test_a_trace_past_the_context_is_halved_until_it_fits(judge, server):
    too_long = (400, "This model's maximum context length is 9 tokens.")
    server.answer = lambda body: too_long if len(asked(body)[2]) > 700 else careful(body)
    found = await judge(LONG, instruments=["conversational"], personas=False)
    assert (found.counts["question_answering"], found.failures) == (200, [])


async def test_a_real_engine_windows_a_trace_past_its_context(judge, tiny, journal):
    model = {"name": tiny(), "engine": {"max_context": 800}}
    settings = {"instruments": ["conversational"], "personas": False}
    found = await judge(LONG[:1500], model, sampling={"max_tokens": 4}, **settings)
    assert journal.counts["failed"] and journal.counts["made"]
    assert "cut off" in found.failures[0]


async def test_personas_have_text_traits_and_diversity(judge, server):
    voices = [profile("sums"), profile("checks", outgoing="strongly agree"), profile("a ghost")]
    turns = [("No, that's wrong", 2), ("Is it ten", 1), ("Boo", 3)]
    answers = {
        "new_voices": voices,
        "turns": [{"first_words": words, "voice": voice} for words, voice in turns],
    }
    server.answer = lambda body: verdict({n: answers.get(n, []) for n in asked(body)[0]})
    found = await judge(TEXT)
    assert [[TEXT[slice(*span)] for span in persona.spans] for persona in found.personas] == [
        ["Is it nine? I think so. ", "Is it ten? Yes."],
        ["No, that's wrong. "],
    ]
    assert (found.voices, found.discarded) == (2, 2)
    assert (found.diversity["extraversion"], found.diversity["openness"]) == (0.5, 0)
    json.dumps(found.as_json())


async def test_one_voice_scores_zero_diversity_and_is_not_dropped(judge, tiny):
    alone = await judge("It is nine.", embedder=tiny())
    assert (alone.voices, set(alone.diversity.values())) == (1, {0})
    assert (await judge(TEXT, embedder=tiny())).diversity["expertise"] > 0


async def test_the_wordings_differ(judge):
    paper, strict = [await judge("4 + 7 = 11, not 12.", wording=w) for w in ("paper", "strict")]
    assert (paper.counts["conflict"], strict.counts["conflict"]) == (1, 0)


async def test_an_empty_trace_needs_no_call(judge, server):
    found = await judge(" ")
    assert (found.words, found.voices, server.requests) == (0, None, [])


def test_the_bfi_key():
    assert traits([1, 5, 1, 1, 1, 5, 1, 5, 5, 5]) == dict.fromkeys(traits([3] * 10), 5)
    assert traits([5, 3, 3, 3, 3, 5, 3, 3, 3, 3])["extraversion"] == 3


def test_expertise_diversity_is_the_mean_cosine_distance_from_the_centroid(tiny):
    rows = Embedder(Model(tiny()))(["algebra", "law", "law and order"])
    centroid = rows.mean(0)
    distances = 1 - rows @ centroid / np.linalg.norm(centroid)
    assert expertise_diversity(rows) == pytest.approx(distances.mean())


@pytest.mark.parametrize(
    ("quote", "found"),
    [
        ("it's  WRONG", "It’s\nwrong"),
        ('"Take \frac{1}{2}..."', "Take \\frac{1}{2}"),
        ("It is wrong", None),
        ("ron", None),
    ],
)
def test_a_quote_may_differ_in_form_but_not_in_words(quote, found):
    text = "It’s\nwrong. Take \\frac{1}{2} of it."
    (span,) = locate(text, Window(0, 0, len(text)), [quote])
    assert (span and text[slice(*span)]) == found


@given(st.text("ab. \n", min_size=20, max_size=300), st.integers(5, 80))
def test_windows_hold_all_of_the_text_once(text, size):
    whole = windows(text, [(3, len(text))], size)
    for found in (whole, halves(text, Window(0, 3, len(text)))):
        assert (found[0].start, found[-1].end) == (3, len(text))
        assert all(a.end == b.start for a, b in pairwise(found))
        assert all(w.lead <= w.start < w.end for w in found)
    assert all(w.end - w.start <= size for w in whole)


@given(st.text("aB1 .\\(\n\f'", max_size=30), st.lists(st.text("aB1 .\\(\n\f'", max_size=5)))
def test_no_quote_is_an_error_and_no_text_is_used_twice(text, quotes):
    spans = sorted(filter(None, locate(text, Window(0, 0, len(text)), quotes)))
    assert all(a[1] <= b[0] for a, b in pairwise(spans))
