"""Out of memory on the transformers engine, and the memory that it holds."""

import asyncio

import pytest
import torch

from sotlab import EngineError, Journal, Model, Sampling, Speaker
from sotlab.cli import app
from sotlab.engines.transformers_engine import decoding

SAMPLING = Sampling(temperature=1, max_tokens=6, ignore_eos=True)
PROMPTS = [f"{'The cook counted seven pears. ' * 4}{n}" for n in range(4)]


def on_a_cpu():
    torch.empty(2**60, dtype=torch.uint8)


def on_a_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


def fits(monkeypatch, rows, exhaust):
    """Larger batches fail at their third token, when their samplers have already drawn."""
    forward, steps = decoding._forward, []

    def limited(model, ids, mask, cache):
        steps[:] = [*steps, None] if ids.shape[1] == 1 else []
        if len(ids) > rows and len(steps) == 2:
            exhaust()
        return forward(model, ids, mask, cache)

    monkeypatch.setattr(decoding, "_forward", limited)


async def replies(folder, journal, prompts=PROMPTS):
    async with Model(folder) as model:
        speaker = Speaker(model, journal, SAMPLING)
        calls = (speaker.reply(prompt, draw=0) for prompt in prompts)
        return await asyncio.gather(*calls, return_exceptions=True)


@pytest.mark.parametrize("exhaust", [on_a_cpu, on_a_gpu])
async def test_a_batch_that_does_not_fit_is_halved_and_gives_the_same_replies(
    tiny, journal, tmp_path, monkeypatch, caplog, exhaust
):
    with Journal(tmp_path / "other") as other:
        expected = await replies(tiny(), other)
    fits(monkeypatch, 3, exhaust)
    assert await replies(tiny(), journal) == expected
    assert "Going on with 2" in caplog.text


async def test_a_single_prompt_that_does_not_fit_stops_the_run(tiny, journal, monkeypatch):
    fits(monkeypatch, 0, on_a_gpu)
    errors = await replies(tiny(), journal, PROMPTS[:1])
    assert all(isinstance(e, EngineError) and "single prompt" in str(e) for e in errors)
    assert not journal.counts


async def test_weights_that_do_not_fit_are_named(tiny, journal, monkeypatch):
    folder = tiny()
    loader = "transformers.AutoModelForCausalLM.from_pretrained"
    monkeypatch.setattr(loader, lambda *_, **__: on_a_gpu())
    assert all("does not fit in memory" in str(error) for error in await replies(folder, journal))


@pytest.mark.parametrize("exhaust", [on_a_cpu, on_a_gpu, lambda: bytes(2**60)])
def test_anywhere_else_it_is_one_message(cli, monkeypatch, exhaust):
    monkeypatch.setattr(app, "app", lambda **_: exhaust())
    code, _, err = cli()
    assert (code, err.startswith("sotlab: Out of memory"), err.count("\n")) == (1, True, 1)


async def test_the_cache_is_written_in_place(tiny, journal, monkeypatch):
    forward, places = decoding._forward, []

    def watched(*arguments):
        logits, cache = forward(*arguments)
        places.append(cache.layers[0].keys.data_ptr())
        return logits, cache

    monkeypatch.setattr(decoding, "_forward", watched)
    await replies(tiny(), journal)
    assert (len(places), len(set(places))) == (SAMPLING.max_tokens, 1)


async def test_closing_does_not_wait_for_long_prompts_to_be_read(tiny, journal, monkeypatch):
    loop, forward, chunks = asyncio.get_running_loop(), decoding._forward, []

    async def interrupt():
        asking.cancel()
        for _ in range(20):  # For the cancellation to reach the engine.
            await asyncio.sleep(0)

    def interrupted(*arguments):
        chunks.append(asyncio.run_coroutine_threadsafe(interrupt(), loop).result())
        return forward(*arguments)

    monkeypatch.setattr(decoding, "_PREFILL_TOKENS", 2)
    monkeypatch.setattr(decoding, "_forward", interrupted)
    async with Model(tiny()) as model:
        asking = asyncio.create_task(Speaker(model, journal, SAMPLING).reply(PROMPTS[0], draw=0))
        await asyncio.wait([asking])
        await asyncio.wait([model._engine._pump])
    assert len(chunks) == 1
