"""What every engine must do. A test module imports these and supplies a `model` fixture.

The model is a tiny one with `HABITS`: its template writes the date and opens a think block, and
its tokenizer is longer than its vocabulary, as Gemma 3's is.
"""

import asyncio
import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from sotlab import Probe, Sampling, Speaker, Steering, UserError
from sotlab.engines.calls import Request
from sotlab.engines.chat import Chat
from sotlab.engines.controls import opening_rate
from sotlab.engines.interventions.gates import spans_of
from sotlab.engines.reference import reference, reference_logprobs
from sotlab.engines.steering import Chance
from sotlab.engines.transformers_engine.loading import load_model
from sotlab.errors import ContextOverflow
from sotlab.features.readers import Bridge
from support.models import EOS, WIDTH

MANY_EOS = (2, *range(660, 700))  # So many that a random model soon stops.
HABITS = {"template": "dated", "extra_eos": MANY_EOS, "unembedded_tokens": 40}
LAYER = 1
QUESTION = [{"role": "user", "content": "How many pears are in the basket?"}]
FIXED_LENGTH = Sampling(temperature=1, max_tokens=12, ignore_eos=True)


def vector(seed):
    return np.random.default_rng(seed).normal(size=WIDTH).astype(np.float32)


def expected_logprobs(model, reply, steering, prompt=QUESTION, prefill=""):
    ids = Chat(model.files).render(Request(prompt, FIXED_LENGTH, prefill=prefill), None).ids
    assert reply.prompt_tokens == len(ids)
    return reference_logprobs(load_model(model.files), ids, reply.token_ids, steering)


async def test_eight_draws_differ_and_replay(model, journal):
    speaker = Speaker(model, journal, FIXED_LENGTH)
    first = await asyncio.gather(*(speaker.reply(QUESTION, draw=i) for i in range(8)))
    again = [await speaker.reply(QUESTION, draw=i) for i in range(8)]
    # The model's own generation config asks for top_k=1, which would make them all alike.
    assert len({tuple(reply.token_ids) for reply in first}) == 8
    assert again == first
    assert journal.counts == {"made": 8, "replayed": 8}


async def test_a_cut_off_reply_is_all_reasoning(model, journal):
    reply = await Speaker(model, journal, FIXED_LENGTH).reply(QUESTION, draw=0)
    assert (reply.finish_reason, reply.completion_tokens, len(reply.token_ids)) == (
        "length",
        12,
        12,
    )
    assert reply.reasoning
    assert reply.answer == ""


async def test_any_eos_id_ends_a_reply(model, journal):
    speaker = Speaker(model, journal, Sampling(temperature=2, max_tokens=300))
    replies = await asyncio.gather(*(speaker.reply(QUESTION, draw=i) for i in range(6)))
    assert {reply.finish_reason for reply in replies} == {"stop"}
    endings = {reply.token_ids[-1] for reply in replies}
    assert len(endings) > 1
    assert endings <= {EOS, *MANY_EOS}
    decode = Chat(model.files).tokenizer.decode
    for reply in replies:
        # A server holds back the bytes of a character that the random model never finished.
        assert reply.text.rstrip("\ufffd") == decode(reply.token_ids[:-1]).rstrip("\ufffd")


async def test_json_obeys_its_schema_and_is_the_answer(model, journal):
    properties = {"mood": {"enum": ["calm", "cross"]}, "sure": {"type": "boolean"}}
    schema = {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
    speaker = Speaker(model, journal, Sampling(temperature=1, max_tokens=60))
    for draw in range(3):
        reply = await speaker.reply(QUESTION, draw=draw, schema=schema)
        found = json.loads(reply.answer)
        assert reply.finish_reason == "stop"
        assert list(found) == ["mood", "sure"]
        assert found["mood"] in ("calm", "cross")


async def test_a_stop_string_cuts_the_reply_and_its_stream(model, journal):
    speaker = Speaker(model, journal, Sampling(temperature=1, max_tokens=40, ignore_eos=True))
    whole = (await speaker.reply("Once", draw=0)).text
    stop = next(whole[i : i + 4] for i in range(15, len(whole)) if whole[i : i + 4].isalpha())
    pieces = []
    cut = await speaker.reply("Once", draw=0, stop=[stop], on_text=pieces.append)
    assert (cut.text, cut.finish_reason) == (whole[: whole.index(stop)], "stop")
    assert "".join(pieces) == cut.text


async def test_any_number_of_stop_strings_is_taken(model, journal):
    stops = [f"never said {number}" for number in range(9)]
    reply = await Speaker(model, journal, FIXED_LENGTH).reply("Once", draw=0, stop=stops)
    assert reply.completion_tokens == 12


@pytest.mark.parametrize("tokens", [None, "generated", "all"])
async def test_at_its_thinking_budget_a_reply_is_made_to_answer(model, journal, tokens):
    steering, pieces = tokens and Steering(LAYER, vector(7), 2, tokens=tokens), []
    sampling = Sampling(temperature=0, max_tokens=60, thinking_budget=40, ignore_eos=True)
    speaker = Speaker(model, journal, sampling, steering)
    reply = await speaker.reply(QUESTION, draw=0, logprobs=True, on_text=pieces.append)
    tokenizer = Chat(model.files).tokenizer
    closing = tokenizer.encode("\n</think>\n\n", add_special_tokens=False)
    forced = slice(40, 40 + len(closing))
    assert (reply.forced, reply.completion_tokens, reply.truncated) == (True, 60, True)
    assert (reply.token_ids[forced], len(reply.token_ids)) == (closing, 60)
    assert reply.answer == tokenizer.decode(reply.token_ids[forced.stop :]).strip() != ""
    assert "".join(pieces) == reply.text
    # The answer follows from the same tokens, steered in the same places, as in one pass.
    expected = expected_logprobs(model, reply, steering)
    expected[forced] = [0.0] * len(closing)
    assert reply.logprobs == pytest.approx(expected, abs=2e-3)
    assert (await speaker.reply(QUESTION, draw=0, logprobs=True)).forced


async def test_a_forced_answer_begins_with_its_lead(model, journal):
    sampling = Sampling(temperature=0, max_tokens=40, thinking_budget=8, ignore_eos=True)
    led = sampling.model_copy(update={"answer_lead": "It is \\boxed{"})
    plain, reply = [
        await Speaker(model, journal, s).reply(QUESTION, draw=0) for s in (sampling, led)
    ]
    assert reply.answer.startswith("It is \\boxed{")
    assert not plain.answer.startswith("It is")
    assert (reply.reasoning, reply.completion_tokens) == (plain.reasoning, 40)


async def test_a_thinking_budget_leaves_alone_a_reply_that_is_not_thinking(model, journal):
    free = Sampling(temperature=0, max_tokens=20, ignore_eos=True)
    limited = Sampling(temperature=0, max_tokens=20, thinking_budget=6, ignore_eos=True)
    replies = [
        await Speaker(model, journal, sampling).reply(QUESTION, draw=0, prefill="So.</think>")
        for sampling in (free, limited)
    ]
    assert replies[0].token_ids == replies[1].token_ids
    assert (replies[1].text[:11], replies[1].forced) == ("So.</think>", False)


async def test_a_reply_that_ends_within_its_thinking_budget_is_not_forced(model, journal):
    speaker = Speaker(model, journal, Sampling(temperature=2, max_tokens=400, thinking_budget=300))
    reply = await speaker.reply(QUESTION, draw=0)
    assert (reply.finish_reason, reply.forced) == ("stop", False)


async def test_a_thinking_budget_with_no_room_to_answer_is_refused(model, journal):
    sampling = Sampling(temperature=0, max_tokens=6, thinking_budget=5, ignore_eos=True)
    with pytest.raises(UserError, match="Raise max_tokens"):
        await Speaker(model, journal, sampling).reply(QUESTION, draw=0)


async def test_a_prefill_continues_the_template(model, journal):
    speaker = Speaker(model, journal, FIXED_LENGTH)
    reply = await speaker.reply(QUESTION, draw=0, prefill="Wait,", logprobs=True)
    assert reply.reasoning.startswith("Wait,")
    expected = expected_logprobs(model, reply, None, prefill="Wait,")
    assert reply.logprobs == pytest.approx(expected, abs=2e-3)


async def test_raw_text_gets_one_bos_whether_or_not_it_brings_its_own(model, journal):
    speaker = Speaker(model, journal, FIXED_LENGTH)
    bare, own = [await speaker.reply(text, draw=0) for text in ("Once", "<s>Once")]
    assert bare.prompt_tokens == own.prompt_tokens


async def test_each_request_in_a_batch_follows_its_own_steering(model, journal):
    steerings = [
        None,
        Steering(LAYER, vector(1), 0),
        Steering(LAYER, vector(2), 2),
        Steering(LAYER, vector(3), -2, tokens="all"),
        Steering(LAYER, vector(4), mode="ablate"),
        Steering(LAYER, vector(5), mode="ablate", tokens="all"),
    ]
    speakers = [Speaker(model, journal, FIXED_LENGTH, steering) for steering in steerings]
    replies = await asyncio.gather(*(s.reply(QUESTION, draw=0, logprobs=True) for s in speakers))
    for steering, reply in zip(steerings, replies, strict=True):
        assert reply.logprobs == pytest.approx(expected_logprobs(model, reply, steering), abs=2e-3)
    for reply in replies[2:]:
        assert reply.logprobs != pytest.approx(expected_logprobs(model, reply, None), abs=0.02)
    assert replies[0].token_ids == replies[1].token_ids


def assert_follows_the_reference(model, reply, steering, probes, prompt=QUESTION, prefill=""):
    chat = Chat(model.files)
    rendered = chat.render(Request(prompt, FIXED_LENGTH, prefill=prefill), None)
    context = probes, chat.tokenizer, rendered.in_reasoning
    expected = reference(load_model(model.files), rendered.ids, reply.token_ids, steering, *context)
    sampled = [n for n, own in enumerate(reply.logprobs) if own or not reply.forced]
    assert np.take(reply.logprobs, sampled) == pytest.approx(
        np.take(expected.logprobs, sampled), abs=2e-3
    )
    assert np.array(reply.readings or []) == pytest.approx(np.array(expected.readings), abs=0.01)
    assert reply.steered == expected.steered
    steered = np.array(expected.steered_in_prompt + expected.steered)
    assert (reply.steered_spans or []) == spans_of(steered)


EVEN = range(0, 600, 2)
PROBES = [Probe(LAYER, vector(20) / 11), Probe(LAYER + 1, vector(21) / 11, bias=1, threshold=0.5)]
INTERVENTIONS = {
    "probes alone": None,
    "cap": Steering(LAYER, vector(1), -15, "cap"),
    "clamp": Steering(LAYER, vector(2), 20, "clamp", "all"),
    "clamp a feature": Steering(LAYER + 1, vector(3), 2, "clamp", encoder=PROBES[1]),
    "add, then cap": [Steering(LAYER, vector(4), 3), Steering(LAYER, vector(4), 10, "cap")],
    "two layers": [Steering(LAYER + 1, vector(5), 2), Steering(LAYER, vector(6), 2, tokens="all")],
    "a span, under two gates": [
        Steering(LAYER, vector(7), 3),
        Steering(LAYER, vector(7) + vector(8), mode="ablate", only_at=EVEN),
        Steering(LAYER, vector(8), mode="ablate"),
    ],
    "the prompt's end": Steering(LAYER, vector(9), 4, tokens="prompt", window=(-3, None)),
    "a window": Steering(LAYER, vector(10), 2, window=(3, 7)),
    "token ids": Steering(LAYER, vector(11), 2, only_at=EVEN),
    "sentence ends": Steering(LAYER, vector(12), 4, tokens="all", only_at="sentence_ends"),
    "the reasoning": Steering(LAYER, vector(13), 2, tokens="reasoning"),
}


async def test_every_operation_gate_and_probe_follows_the_reference_in_one_batch(model, journal):
    speakers = [Speaker(model, journal, FIXED_LENGTH, own) for own in INTERVENTIONS.values()]
    asked = (own.reply(QUESTION, draw=0, logprobs=True, probes=PROBES) for own in speakers)
    plain = Speaker(model, journal, FIXED_LENGTH).reply(QUESTION, draw=0, logprobs=True)
    mate, *replies = await asyncio.gather(plain, *asked)
    assert_follows_the_reference(model, mate, None, [])
    for steering, reply in zip(INTERVENTIONS.values(), replies, strict=True):
        assert_follows_the_reference(model, reply, steering, PROBES)
    assert replies[0].token_ids == mate.token_ids
    assert len({tuple(np.round(reply.logprobs, 2)) for reply in replies}) == len(replies)


TRIGGER = Probe(LAYER, vector(30))
CONDITIONAL = {
    "at its own layer": Steering(LAYER, vector(1), 2, when=TRIGGER),
    "from an earlier layer": Steering(LAYER + 1, vector(2), 2, when=TRIGGER),
    "in the prompt too": Steering(LAYER + 1, vector(3), 2, tokens="all", when=TRIGGER),
    "with another gate": Steering(LAYER, vector(4), 2, tokens="all", only_at=EVEN, when=TRIGGER),
    "a feature": Steering(LAYER + 1, vector(5), 2, when=PROBES[1]),
    "read before steering": [
        Steering(LAYER, -TRIGGER.vector, 3, when=TRIGGER),
        Steering(LAYER, vector(6), 2, when=TRIGGER),
    ],
    "at random": Steering(LAYER, vector(7), 2, when=Chance(0.5)),
    "at random, with another gate": Steering(
        LAYER, vector(8), 2, tokens="all", only_at=EVEN, when=Chance(0.7, seed=1)
    ),
}


async def test_a_probe_or_a_chance_opens_a_gate_as_in_the_reference(model, journal):
    sampling = Sampling(temperature=1, max_tokens=24, ignore_eos=True)
    speakers = [Speaker(model, journal, sampling, steering) for steering in CONDITIONAL.values()]
    replies = await asyncio.gather(*(s.reply(QUESTION, draw=0, logprobs=True) for s in speakers))
    for speaker, reply in zip(speakers, replies, strict=True):
        assert_follows_the_reference(model, reply, speaker.steering, [])
        assert 0 < sum(reply.steered) < 23
        assert await speaker.reply(QUESTION, draw=0, logprobs=True) == reply
    assert opening_rate(model, speakers[0].steering[0], [(QUESTION, replies[0])]) == (
        sum(replies[0].steered) / 23
    )


@pytest.mark.parametrize("when", [TRIGGER, Chance(0.5)], ids=["probe", "chance"])
async def test_a_prompt_from_the_prefix_cache_still_says_where_it_was_steered(model, journal, when):
    steering = Steering(LAYER + 1, vector(1), 2, tokens="all", when=when)
    other = replace(steering, when=Probe(LAYER, vector(31)))
    history = "We talked of the weather, and of rain. " * 15
    turns = [
        (steering, history),
        (steering, history),
        (steering, f"{history}So?"),
        (other, history),
    ]
    for draw, (push, prompt) in enumerate(turns):
        speaker = Speaker(model, journal, FIXED_LENGTH, push)
        reply = await speaker.reply(prompt, draw=draw, logprobs=True)
        assert_follows_the_reference(model, reply, push, [], prompt)
        assert len(reply.steered_spans) > 10


async def test_a_probe_s_gate_crosses_a_thinking_budget(model, journal):
    steering = [Steering(LAYER + 1, vector(1), 2, when=TRIGGER)]
    steering.append(Steering(LAYER, vector(2), tokens="all", when=Chance(0.2)))
    sampling = Sampling(temperature=0, max_tokens=150, thinking_budget=130, ignore_eos=True)
    # The second finds the whole of the first in the prefix cache.
    for probes in ([], PROBES):
        speaker = Speaker(model, journal, sampling, steering, probes=probes)
        reply = await speaker.reply(QUESTION, draw=0, logprobs=True)
        assert reply.forced
        assert_follows_the_reference(model, reply, steering, probes)


async def test_gates_and_probes_cross_the_end_of_the_reasoning(model, journal):
    parts = {"reasoning": vector(1), "answer": vector(2)}
    steering = [Steering(LAYER, own, 2, tokens=part) for part, own in parts.items()]
    steering.append(Steering(LAYER, vector(3), 3, only_at="paragraph_ends"))
    sampling = Sampling(temperature=0, max_tokens=60, thinking_budget=40, ignore_eos=True)
    # The second finds the whole of the first in the prefix cache, and must still be read.
    for probes in (PROBES, PROBES[::-1]):
        pieces, speaker = [], Speaker(model, journal, sampling, steering, probes=probes)
        reply = await speaker.reply(QUESTION, draw=0, logprobs=True, on_text=pieces.append)
        assert (reply.forced, "".join(pieces)) == (True, reply.text)
        assert_follows_the_reference(model, reply, steering, probes)


async def test_the_token_that_ends_a_reply_is_read_and_readings_are_replayed(model, journal):
    speaker = Speaker(model, journal, Sampling(temperature=2, max_tokens=300), probes=PROBES)
    reply = await speaker.reply(QUESTION, draw=0, logprobs=True)
    assert reply.finish_reason == "stop"
    assert_follows_the_reference(model, reply, None, PROBES)
    assert await speaker.reply(QUESTION, draw=0, logprobs=True) == reply
    assert journal.counts == {"made": 1, "replayed": 1}


async def test_a_call_that_steers_no_token_warns(model, journal, caplog):
    steering = Steering(LAYER, vector(1), 2, tokens="reasoning")
    speaker = Speaker(model, journal, FIXED_LENGTH, steering)
    reply = await speaker.reply(QUESTION, draw=0, prefill="So.</think>")
    assert (any(reply.steered), reply.steered_spans) == (False, [])
    await replace(speaker).reply(QUESTION, draw=1, prefill="So.</think>")
    assert caplog.text.count("steered no token") == 1


async def test_token_ids_of_another_tokenizer_are_refused(model, journal):
    speaker = Speaker(model, journal, FIXED_LENGTH, Steering(LAYER, vector(1), only_at=[9000]))
    with pytest.raises(UserError, match="names token 9000"):
        await speaker.reply(QUESTION, draw=0)


async def test_the_steered_layer_is_the_stream_that_transformer_lens_names(model, journal):
    speaker = Speaker(model, journal, FIXED_LENGTH, Steering(LAYER, vector(6), 2, tokens="all"))
    reply = await speaker.reply("Once upon", draw=0, logprobs=True)
    ids = torch.tensor([Chat(model.files).tokenizer.encode("Once upon") + reply.token_ids])
    bridge = Bridge(model.files, f"blocks.{LAYER}.hook_resid_post")
    logits = bridge.logits(ids, bridge.read(ids).cpu() + 2 * torch.tensor(vector(6))).cpu()
    expected = logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[-12:, 0]
    assert reply.logprobs == pytest.approx(expected.tolist(), abs=2e-3)


async def test_a_vector_for_another_model_is_refused_and_the_engine_lives(model, journal):
    wrong = Speaker(model, journal, FIXED_LENGTH, Steering(LAYER, np.ones(7)))
    with pytest.raises(UserError, match="has 7 numbers"):
        await wrong.reply(QUESTION, draw=0)
    assert (await Speaker(model, journal, FIXED_LENGTH).reply(QUESTION, draw=0)).token_ids


async def test_a_prompt_past_the_context_fails_and_is_not_cut(model, journal):
    with pytest.raises(ContextOverflow):
        await Speaker(model, journal, FIXED_LENGTH).reply("pear " * 2000, draw=0)
    assert journal.counts == {"failed": 1}
