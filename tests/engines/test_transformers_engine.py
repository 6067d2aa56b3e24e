import asyncio
import gc
import shutil
import weakref

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.contract import *  # noqa: F403
from support.contract import FIXED_LENGTH, HABITS, QUESTION, expected_logprobs, vector
from transformers import TopPLogitsWarper

from sotlab import EngineError, Model, ModelConfig, Sampling, Speaker, Steering, UserError
from sotlab.engines.calls import Request
from sotlab.engines.model import engine_kind
from sotlab.engines.transformers_engine import decoding, engine
from sotlab.engines.transformers_engine.sampler import Sampler, _TopP


@pytest.fixture(scope="module")
def model(tiny, runner):
    model = Model(tiny(**HABITS))
    yield model
    runner.run(model.close())


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-3), ("bfloat16", 0.15)])
async def test_architectures_steer_in_a_padded_batch(tiny, journal, architecture, dtype, tolerance):
    prompts = ["Oh", "The cook counted seven pears, then nine plums.", "Wait, no, that is"]
    steering = Steering(1, vector(0), 2, tokens="all")
    async with Model(ModelConfig(name=tiny(architecture, dtype=dtype), dtype=dtype)) as model:
        speaker = Speaker(model, journal, FIXED_LENGTH, steering)
        replies = await asyncio.gather(*(speaker.reply(p, draw=0, logprobs=True) for p in prompts))
    for prompt, reply in zip(prompts, replies, strict=True):
        expected = expected_logprobs(model, reply, steering, prompt)
        assert reply.logprobs == pytest.approx(expected, abs=tolerance)


async def test_a_reply_does_not_depend_on_its_batch_or_on_chunking(model, monkeypatch):
    def request(prompt, tokens):
        return Request(prompt, Sampling(temperature=1, max_tokens=tokens, ignore_eos=True), seed=5)

    alone = await model.generate(request("The cat", 20))
    monkeypatch.setattr(decoding, "_PREFILL_TOKENS", 8)
    others = [
        request("A much longer prompt than that one", 3),
        request("The cat", 20),
        request("Oh", 7),
    ]
    assert (await asyncio.gather(*map(model.generate, others)))[1] == alone


async def test_the_steering_check_shares_no_batch_with_other_calls(tiny, journal, monkeypatch):
    batches = []

    def recording(model, rows, prefixes):
        batches.append([row.max_tokens for row in rows])
        decoding.decode(model, rows, prefixes)

    monkeypatch.setattr(engine, "decode", recording)
    async with Model(tiny()) as model:
        steerings = (None, Steering(1, vector(0), 2))
        speakers = [Speaker(model, journal, Sampling(max_tokens=9), s) for s in steerings]
        await asyncio.gather(*(speaker.reply("The cat", draw=0) for speaker in speakers))
    assert [batch for batch in batches if 5 in batch] == [[5], [5, 5, 5]]


async def test_batches_hold_prompts_of_similar_length(tiny, monkeypatch):
    batches = []

    def recording(model, rows, prefixes):
        batches.append([len(row.prompt_ids) for row in rows])
        decoding.decode(model, rows, prefixes)

    monkeypatch.setattr(engine, "decode", recording)
    async with Model(tiny()) as model:
        prompts = ["Oh", "pear " * 50, "Ah", "plum " * 50]
        await asyncio.gather(*(model.generate(Request(p, Sampling(max_tokens=2))) for p in prompts))
    assert [[length > 50 for length in batch] for batch in batches] == [[False] * 2, [True] * 2]
    # For longer replies, padding costs less than decoding a second batch.
    async with Model(tiny()) as model:
        await asyncio.gather(
            *(model.generate(Request(p, Sampling(max_tokens=40))) for p in prompts)
        )
    assert list(map(len, batches[2:])) == [4]


async def test_streaming_arrives_in_pieces(model, journal):
    pieces = []
    reply = await Speaker(model, journal, FIXED_LENGTH).reply("Oh", draw=0, on_text=pieces.append)
    assert len(pieces) > 3
    assert "".join(pieces) == reply.text


async def test_closing_frees_the_weights_and_a_call_loads_them_again(tiny):
    model, request = Model(tiny()), Request(QUESTION, FIXED_LENGTH)
    first = await model.generate(request)
    weights = weakref.ref(model._engine._model)
    await model.close()
    gc.collect()
    assert weights() is None
    async with model:
        assert await model.generate(request) == first


async def test_a_failed_batch_is_an_error_for_every_caller(tiny, monkeypatch):
    def out_of_memory(*_):
        raise torch.OutOfMemoryError("no room")

    monkeypatch.setattr(engine, "decode", out_of_memory)
    async with Model(tiny()) as model:
        calls = [model.generate(Request(p, FIXED_LENGTH)) for p in ("a", "b")]
        errors = await asyncio.gather(*calls, return_exceptions=True)
    assert all(isinstance(e, EngineError) and "batch_size" in str(e) for e in errors)


async def test_missing_weights_are_refused_not_made_up(tiny, tmp_path):
    folder = shutil.copytree(tiny(), tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    del weights["lm_head.weight"]
    save_file(weights, folder / "model.safetensors")
    async with Model(str(folder)) as model:
        with pytest.raises(UserError, match="lacks 1 weights"):
            await model.generate(Request("Oh", FIXED_LENGTH))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.5, 0.3, 0.15, 0.05]),
        ({"top_k": 2}, [0.625, 0.375, 0, 0]),
        ({"top_p": 0.9}, [0.526, 0.316, 0.158, 0]),
        ({"min_p": 0.5}, [0.625, 0.375, 0, 0]),
        ({"temperature": 0.5}, [0.685, 0.247, 0.062, 0.007]),
        ({"temperature": 0}, [1, 0, 0, 0]),
    ],
)
def test_the_sampler_draws_from_the_stated_distribution(settings, expected):
    sampler = Sampler(Request("", Sampling(**{"temperature": 1} | settings)), [0], None)
    for _ in range(3000):
        sampler.step(torch.tensor([0.5, 0.3, 0.15, 0.05]).log())
    assert [sampler.ids.count(i) / 3000 for i in range(4)] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(
    ("installed", "gpu", "kind"),
    [(True, True, "vllm"), (True, False, "transformers"), (False, True, "transformers")],
)
def test_vllm_is_chosen_where_it_and_a_gpu_are_there(monkeypatch, installed, gpu, kind):
    monkeypatch.setattr("sotlab.engines.model.find_spec", lambda _: installed or None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu)
    assert engine_kind(ModelConfig(name="a/b")) == kind
    assert engine_kind(ModelConfig(name="http://127.0.0.1:1")) == "server"


@pytest.mark.parametrize("top_p", [1e-6, 0.3, 0.95, 0.999])
@pytest.mark.parametrize("spread", [0.1, 3, 30])
def test_top_p_keeps_the_tokens_that_transformers_keeps(top_p, spread):
    scores = spread * torch.randn(1, 2000, generator=torch.Generator().manual_seed(0))
    assert torch.equal(_TopP(top_p)(None, scores), TopPLogitsWarper(top_p)(None, scores))
