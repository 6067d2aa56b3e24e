import asyncio

import numpy as np
import pytest
import torch
from support.models import WIDTH
from transformers import AutoModelForCausalLM, DynamicCache

from sotlab import Chance, Journal, Model, Probe, Sampling, Speaker, Steering
from sotlab.engines.chat import Chat, Rendered
from sotlab.engines.transformers_engine import decoding, prefixes

HISTORIES = ["We talked of the weather, and of rain. " * count for count in (3, 6)] + ["Hi."]
A, B = np.random.default_rng(0).normal(size=(2, WIDTH))
TOOL = [40, 41, 42]


@pytest.fixture
def read(monkeypatch):
    """How many prompt tokens go through the model."""
    counts, forward = [], decoding._forward

    def counting(model, ids, mask, cache):
        counts.append(int(mask[:, -ids.shape[1] :].sum()) if ids.shape[1] > 1 else 0)
        return forward(model, ids, mask, cache)

    monkeypatch.setattr(decoding, "_forward", counting)
    return counts


async def turns(folder, journal, *rounds):
    async with Model(folder) as model:
        for prompts, steering in rounds:
            speaker = Speaker(model, journal, Sampling(temperature=0, max_tokens=5), steering)
            replies = await asyncio.gather(
                *(speaker.reply(p, draw=0, logprobs=True) for p in prompts)
            )
    return replies


@pytest.mark.parametrize("architecture", ["llama", "qwen3"])
async def test_a_conversation_s_history_is_read_once_and_the_reply_is_the_same(
    tiny, tmp_path, read, architecture
):
    later = [f"{own} And then? {'So. ' * n}" for n, own in enumerate(HISTORIES)]
    fresh = await turns(tiny(architecture), Journal(tmp_path / "a"), (later, None))
    whole = sum(read)
    read.clear()
    resumed = await turns(
        tiny(architecture), Journal(tmp_path / "b"), (HISTORIES, None), (later, None)
    )
    assert sum(read) < 1.1 * whole
    for ours, theirs in zip(resumed, fresh, strict=True):
        assert ours.token_ids == theirs.token_ids
        assert ours.logprobs == pytest.approx(theirs.logprobs, abs=1e-4)


async def test_a_prompt_read_under_steering_serves_no_other(tiny, tmp_path):
    push = Steering(1, np.ones(WIDTH), 3, tokens="all")
    (fresh,) = await turns(tiny(), Journal(tmp_path / "a"), (HISTORIES[:1], None))
    (after,) = await turns(
        tiny(), Journal(tmp_path / "b"), (HISTORIES[:1], push), (HISTORIES[:1], None)
    )
    assert after.logprobs == pytest.approx(fresh.logprobs, abs=1e-4)


async def test_what_is_kept_stays_within_its_memory(tiny, journal, read, monkeypatch):
    monkeypatch.setattr(prefixes, "_MOST_BYTES", 1000)
    *_, last = await turns(tiny(), journal, (HISTORIES[:1], None), (HISTORIES[1:2], None))
    assert read[-5] == last.prompt_tokens


@pytest.fixture
def as_ids(monkeypatch):
    """A prompt is its ids, since a random model's reply is seldom tokenised back to its own."""

    def render(_chat, request, _context):
        # The steering check sends words.
        return Rendered([int(w) if w.isdecimal() else 7 for w in request.prompt.split()], False)

    monkeypatch.setattr(Chat, "render", render)


async def talk(model, journal, prompts, steering, lengths):
    def speaker(tokens):
        return Speaker(model, journal, Sampling(max_tokens=tokens, ignore_eos=True), steering)

    return await asyncio.gather(
        *(
            speaker(tokens).reply(" ".join(map(str, ids)), draw=draw, logprobs=True)
            for draw, (ids, tokens) in enumerate(zip(prompts, lengths, strict=True))
        )
    )


@pytest.mark.usefixtures("as_ids")
@pytest.mark.parametrize("rows_join_late", [True, False], ids=["as on a CPU", "as on a GPU"])
@pytest.mark.parametrize(
    ("first", "second", "is_reused"),
    [
        (None, None, True),
        (*[Steering(0, A, tokens="all")] * 2, True),
        (*[Steering(0, A, tokens="all", when=Probe(0, B))] * 2, True),
        (None, Steering(0, A), True),
        (*[Steering(0, A)] * 2, False),  # Quoted in a prompt, the reply is not steered.
        (*[Steering(0, A, tokens="all", when=Chance(0.5))] * 2, False),
        (Steering(0, A, tokens="all"), Steering(0, B, tokens="all"), False),
    ],
)
async def test_a_quoted_reply_is_not_read_again_unless_it_is_steered_otherwise(
    tiny, tmp_path, read, monkeypatch, rows_join_late, first, second, is_reused
):
    if not rows_join_late:
        monkeypatch.setattr(decoding, "plain_cache", lambda m, *_: DynamicCache(config=m.config))
    long, short = list(range(100, 140)), list(range(200, 210))
    prompts = [long, long, long, short]
    async with Model(tiny()) as model:
        said = await talk(model, Journal(tmp_path / "a"), prompts, first, [30, 45, 20, 40])
        later = [ids + reply.token_ids + TOOL for ids, reply in zip(prompts, said, strict=True)]
        later[2][-6] += 1  # A reply that is quoted with a change.
        read.clear()
        resumed = await talk(model, Journal(tmp_path / "a"), later, second, [4] * 4)
    tokens_read = sum(read)
    async with Model(tiny()) as model:
        fresh = await talk(model, Journal(tmp_path / "b"), later, second, [4] * 4)
    assert (tokens_read < 80) == is_reused
    for ours, theirs in zip(resumed, fresh, strict=True):
        assert (ours.token_ids, ours.steered_spans) == (theirs.token_ids, theirs.steered_spans)
        assert ours.logprobs == pytest.approx(theirs.logprobs, abs=1e-4)


@pytest.mark.usefixtures("as_ids")
async def test_uneven_prompts_are_read_with_little_padding_and_as_if_alone(
    tiny, tmp_path, monkeypatch
):
    sizes, forward = [], decoding._forward

    def counting(model, ids, mask, cache):
        sizes.append(ids.numel() if mask.shape[1] <= 100 else 0)
        return forward(model, ids, mask, cache)

    monkeypatch.setattr(decoding, "_forward", counting)
    prompts = [list(range(n, 2 * n)) for n in (40, 100, 45, 70, 42)]
    async with Model(tiny()) as model:
        replies = await talk(model, Journal(tmp_path / "a"), prompts, None, [20] * 5)
    assert sum(map(len, prompts)) <= sum(sizes) < 1.15 * sum(map(len, prompts))
    plain = AutoModelForCausalLM.from_pretrained(tiny())
    for ids, reply in zip(prompts, replies, strict=True):
        logits = plain(torch.tensor([ids + reply.token_ids])).logits[0, len(ids) - 1 : -1]
        expected = logits.log_softmax(-1)[range(20), reply.token_ids]
        assert reply.logprobs == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.usefixtures("as_ids")
async def test_replies_crowd_out_no_prompt(tiny, journal, read, monkeypatch):
    monkeypatch.setattr(prefixes, "_MOST_ENTRIES", 2)
    prompt = list(range(100, 140))
    async with Model(tiny()) as model:
        await talk(model, journal, [prompt] * 4, None, [5, 6, 7, 8])
        assert len(model._engine._prefixes._replies) == 1
        read.clear()
        await talk(model, journal, [prompt + TOOL], None, [1])
    assert read == [len(TOOL)]
