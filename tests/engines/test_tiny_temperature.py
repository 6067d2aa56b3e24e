"""A temperature too small to divide by is greedy decoding, on every engine."""

import pytest

from sotlab import Model, Sampling, Speaker

TINY = [1e-6, 1e-40, 5e-324]


async def test_transformers_gives_the_greedy_reply(tiny, journal):
    async with Model(tiny()) as model:
        greedy, *cold = [
            await Speaker(
                model, journal, Sampling(temperature=value, max_tokens=5, top_p=0.9)
            ).reply("Count", draw=0)
            for value in (0, *TINY)
        ]
    assert [reply.token_ids for reply in cold] == [greedy.token_ids] * len(TINY)


async def test_a_server_is_sent_zero(server, journal):
    sent, answer = [], server.answer
    server.answer = lambda body: sent.append(body["temperature"]) or answer(body)
    async with Model(server.url) as model:
        for value in (*TINY, 0.001):
            speaker = Speaker(model, journal, Sampling(temperature=value))
            await speaker.reply([{"role": "user", "content": "Count"}], draw=0)
    assert sent == [0, 0, 0, 0.001]


@pytest.mark.parametrize("value", TINY)
def test_vllm_is_given_zero_since_it_would_raise_a_tiny_one(value):
    assert Sampling(temperature=value).for_vllm()["temperature"] == 0
