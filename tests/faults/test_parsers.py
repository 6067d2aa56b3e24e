"""Every reader of a model's words, on text built from the marks that it looks for."""

import asyncio
import json
import math
import random
from collections import Counter
from contextlib import contextmanager, suppress
from functools import cache

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sotlab import CallFailed, Reply, Sampling
from sotlab.api import asking
from sotlab.engines.calls import Request
from sotlab.engines.server_engine.responses import Received
from sotlab.engines.structured import checked_json, object_of
from sotlab.judging.chat.cues import ChatCuesJudge
from sotlab.judging.chat.llm import ChatLlmJudge
from sotlab.judging.codebook import load_codebook
from sotlab.judging.config import JudgeConfig
from sotlab.judging.cues import CuesJudge
from sotlab.judging.judgement import Scene
from sotlab.judging.llm import features
from sotlab.judging.llm.judge import LlmJudge
from sotlab.plan import labels
from sotlab.societies import maze_game
from sotlab.societies.challenges import FreeForm, Optimisation
from sotlab.studies.collaboration_gap import scoring
from sotlab.tasks import graders
from sotlab.tasks.grade import unless_cut_off
from sotlab.tasks.mazes.routes import Named, read_moves
from sotlab.tasks.norms import load_norms
from sotlab.tasks.optimisation import catalogue
from sotlab.text import damage, markers, reasoning, shapes
from sotlab.text.rows import Row
from sotlab.text.sentences import passages
from sotlab.text.words import count_words
from sotlab.training import forms

PIECES = [
    *("<think>", "</think>", "<answer>", "</answer>", "<persona1>", "</persona1>", "<think_2>"),
    *("<conversation>", "</conversation>", "\\boxed{", "\\frac{", "\\text{", "answer is ", "$"),
    *("Wait, ", "No, that's wrong. ", "Is it? ", "Oh! ", "Ann: ", "Bo: ", "@Bo ", "P.S. ", "**"),
    *("MOVE: up", "down", "(0, 1)", "->", '"subset": ', "[0, 1]", "NaN", "1e999", "9" * 30),
    *"12A()[]{}+-*/=^,.\"'<> \n\t",
    *("\x00", "\x1b[2J", "\u202e", "²", "٣", "İ", "ß", "😀", "\u2028", "\xa0"),
    *(" rıght ", " up twıce ", " ſouth "),  # Matches of `i` and `s`, where case is ignored.
]
TEXT = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=25).map("".join)
WAYS = ("up", "down", "left", "right")
INSTANCES = {
    "countdown": {"nums": [1, 2], "target": 3},
    "math": {"answer": "2"},
    "choice": {"answer": "A", "options": ["up", "down"]},
    "exact": {"answer": "down"},
    "rule": {"rule": "detectable_format:json_format"},
    "maze": {"grid": ["@.", "#*"]},
}
KEYS = "choices message delta content text reasoning role type finish_reason logprobs token_ids "
KEYS += "token_logprobs logprob usage prompt_tokens completion_tokens outputs body thinking"
JSON = st.recursive(
    st.sampled_from([None, True, 1, -1, 2.0, math.nan, "", "a", "\ud83d", "stop", "assistant"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3)
    ),
    max_leaves=8,
)
few = settings(max_examples=60)
codebook, norms = cache(load_codebook), cache(load_norms)


@cache
def cues(name):
    return (ChatCuesJudge if name == "roles" else CuesJudge)(codebook(name))


def said(text):
    return Reply(text, "stop", 1, 1, None, None, False, "scripted")


def check_judgement(found, text):
    assert all(0 <= span.start < span.end <= len(text) for span in found.spans)
    assert Counter(span.label for span in found.spans) == {
        label: count for label, count in found.counts.items() if count
    }
    assert labels.from_row(labels.to_row(text, found)).counts == found.counts


@given(TEXT, st.booleans())
def test_the_split_gives_each_word_to_one_side(text, opened):
    split = reasoning.split_reasoning(text, opened=opened)
    pieces = [text[a:b] for a, b in sorted([*split.reasoning_spans, *split.answer_spans])]
    assert " ".join(pieces).split() == reasoning.without_tags(text).split()


@given(TEXT)
def test_markers_and_measures_of_repetition_stay_in_bounds(text):
    for start, end in markers.marker_spans(text):
        assert text[start:end].lower().startswith(markers.SURPRISE_MARKERS)
    assert 0 <= damage.repetition(text) < 1
    assert damage.is_degenerate(f"{text} " + "again " * (5 * len(text) + 4))
    assert all(len(piece) <= 16 for piece in passages(text, 16))


@pytest.mark.parametrize("task", INSTANCES)
@few
@given(text=TEXT)
def test_a_grader_gives_a_verdict_and_no_score_for_unfinished_reasoning(task, text):
    instance = Row(INSTANCES[task], "test")
    verdict = graders.grade(task, instance, text)
    assert 0 <= verdict.score <= 1 or task == "maze"
    assert unless_cut_off(verdict, text, True).score in (0, verdict.score)
    json.dumps(verdict.as_json(), allow_nan=False)
    unfinished = graders.grade(task, instance, f"<think>{text.replace('</', '')}")
    assert (unfinished.valid, unfinished.score) == (False, 0)


@given(TEXT)
def test_a_solution_in_free_text_is_scored_only_if_valid(text):
    task = catalogue.load_task("knapsack-8", 0)
    text = text.replace('"subset"', json.dumps(task.key))
    assessed = Optimisation(task).assess(text, False)
    assert assessed.valid == (assessed.score is not None) == catalogue.grade(task, text).valid


@few
@given(TEXT)
def test_every_norm_gives_a_verdict_and_none_is_kept_by_silence(text):
    assert all(norm.kept_by(text) in (False, bool(text.strip())) for norm in norms().values())


@given(TEXT)
def test_the_cues_judges_count_only_what_they_can_point_at(text):
    found = cues("default")(text)
    check_judgement(found, text)
    assert found.voices is None or found.voices >= 1
    check_judgement(asyncio.run(cues("roles")(text, Scene())), text)


@given(TEXT)
def test_the_forms_of_a_trace_keep_its_answer_and_add_no_persona(text):
    assert forms.count_personas(forms.as_reasoning(text)) == forms.count_personas(text)
    assert count_words(forms.for_judges(text)) <= count_words(text) + 1
    for rewritten in (forms.merged_turns(text), forms.format_only(text)):
        assert rewritten.startswith("<think>")
        assert rewritten.endswith("</answer>")
    assert not forms.is_well_formed(f"{text}<think>")


@given(st.lists(TEXT, min_size=1, max_size=4))
@example(["MOVE: rıght"] * 2)
def test_a_move_needs_two_messages_that_name_it(messages):
    for index, step in maze_game.agreed_moves(messages):
        assert step in WAYS
        assert all(step in text.lower() for text in messages[index - 1 : index + 1])
    assert len(maze_game.agreed_moves([messages[-1], maze_game.Rulebook().mute(messages)])) <= 1
    assert all(step in WAYS or isinstance(step, Named) for step in read_moves(messages[0]))


@given(TEXT)
def test_agreement_among_voices_is_a_share(text):
    found = asking._among_voices(FreeForm("?"), text, ["Ann: bold", "Bo: wary"])
    assert all(0 <= share <= 1 for share in found.values())


@given(JSON)
def test_a_logged_record_gives_text_or_nothing(record):
    with suppress(shapes.Ambiguous):
        assert isinstance(shapes.reply_text(record), str | None)
    assert isinstance(shapes.question_text(record), str | None)
    assert shapes.was_cut_off(record) in (True, False, None)


@given(st.lists(st.integers(0, 7), max_size=2), JSON)
def test_a_server_s_answer_is_a_sound_reply_or_is_refused(places, junk):
    message, usage = {"content": "a", "reasoning": "b"}, {"prompt_tokens": 1}
    logprobs = {"token_logprobs": [-1.0]}
    choice = {"message": message, "finish_reason": "stop", "logprobs": logprobs, "token_ids": [4]}
    usage["completion_tokens"] = 1
    fields = [(own, key) for own in (message, usage, logprobs, choice) for key in own]
    for owner, key in (fields[place] for place in places):
        owner[key] = junk
    received = Received()
    try:
        received.add({"choices": [choice], "usage": usage})
        reply = received.reply(Request("", Sampling(), logprobs=True), False)
    except (CallFailed, TypeError, AttributeError, LookupError):  # The engine's `CallFailed` too.
        assert places
        return
    assert reply.text.encode().decode() == reply.text
    assert all(type(n) is int for n in [reply.prompt_tokens, *(reply.token_ids or [])])
    assert all(math.isfinite(number) for number in reply.logprobs)


VERDICT = object_of({"n": {"type": "integer", "minimum": 0}, "s": {"type": "string"}})


def verdict_with(value):
    return json.dumps({"n": value, "s": "\ud83d"})


def is_count(value):
    return type(value) in (int, float) and value >= 0 and value % 1 == 0


@given(st.integers(0, 10**9), st.sampled_from([int, float]))
def test_a_verdict_that_obeys_its_schema_is_read(count, spelling):
    verdict = checked_json(said(verdict_with(spelling(count))), VERDICT)
    assert (verdict, type(verdict["n"])) == ({"n": count, "s": "\ufffd"}, int)


@given(TEXT | JSON.filter(lambda value: not is_count(value)).map(verdict_with))
def test_any_other_verdict_is_a_failure(text):
    with pytest.raises(CallFailed):
        checked_json(said(text), VERDICT)


class Improviser:
    """Says anything that a schema allows, with quotes from the text or not, and at times junk."""

    sampling = Sampling(temperature=1)

    def __init__(self, text, seed):
        self._text, self._rng, self.junk = text, random.Random(seed), 0

    async def reply(self, _prompt, *, draw, schema, on_new):
        value = json.dumps(self._value(schema))
        is_junk = self._rng.random() < 0.1
        self.junk += is_junk
        on_new(reply := said(value[:-1] if is_junk else value))
        return reply

    def _value(self, schema):
        rng = self._rng
        if "enum" in schema:
            return rng.choice(schema["enum"])
        match schema["type"]:
            case "object":
                return {name: self._value(own) for name, own in schema["properties"].items()}
            case "array":
                least = schema.get("minItems", 0)
                count = rng.randint(least, min(schema.get("maxItems", 3), least + 3))
                return [self._value(schema["items"]) for _ in range(count)]
            case "integer":
                return rng.choice([int, float])(rng.randint(schema["minimum"], schema["maximum"]))
            case "boolean":
                return rng.random() < 0.5
        start = rng.randint(0, len(self._text))
        return rng.choice([self._text[start : start + 12], rng.choice(PIECES), "\ud83d"]) or "up"


@contextmanager
def only_failing_on_junk(speaker):
    speaker.junk = 0
    try:
        yield
    except CallFailed as error:
        assert speaker.junk or "no cell or direction" in str(error)


@few
@given(TEXT, st.integers(0, 99))
def test_an_llm_judge_counts_only_what_it_can_point_at_whatever_it_is_told(text, seed):
    config, speaker = JudgeConfig(model="a/b"), Improviser(text, seed)
    for kind, name in ((LlmJudge, "default"), (ChatLlmJudge, "roles")):
        speaker.junk = 0
        found = asyncio.run(kind(speaker, codebook(name), config)(text))
        check_judgement(found, text)
        assert found.failures or None not in found.counts.values()
        assert speaker.junk or None not in found.counts.values()


@few
@given(TEXT, st.integers(0, 99))
def test_ratings_and_extracted_moves_are_in_range_or_are_failures(text, seed):
    speaker = Improviser(text, seed)

    async def ask():
        with only_failing_on_junk(speaker):
            assert 0 <= await features.conversation_ratio(speaker, [text]) <= 1
            assert 0 <= await features.detection_score(speaker, "", [text], ["b"]) <= 1
            assert (await features.explain(speaker, [text])).explanation.encode()
        with only_failing_on_junk(speaker):
            moves = await scoring.extracted_moves([text, text], speaker)
            assert all(type(index) is int and index in (0, 1) for index, _ in moves)

    asyncio.run(ask())
