import asyncio

import numpy as np
import pytest
from support.models import WIDTH

from sotlab import Journal, Model, Sampling, Speaker, Steering
from sotlab.engines.transformers_engine import decoding, prefixes

HISTORIES = ["We talked of the weather, and of rain. " * count for count in (3, 6)] + ["Hi."]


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
