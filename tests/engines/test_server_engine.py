import asyncio
import json
import time

import pytest
from support.server import FakeServer, chat_answer

from sotlab import (
    CallFailed,
    EngineError,
    Model,
    ModelConfig,
    Sampling,
    Speaker,
    Steering,
    UserError,
)
from sotlab.engines.identity import SERVER_HEADER
from sotlab.engines.schemas import spaced

QUESTION = [{"role": "user", "content": "Why?"}]
STEERING = Steering(0, [1.0, 0.0])


def declared(weights="abc", **options):
    served = {"weights": weights, "options": options, "steer_layers": [0], "width": 2}
    served |= {"template_variables": ["enable_thinking"], "is_float16": True}
    return {SERVER_HEADER: json.dumps(served)}


def model_at(server, **engine):
    return Model(ModelConfig(name="served", engine={"url": server.url, "retries": 0} | engine))


async def ask(server, journal, steering=None, engine=None, **options):
    async with model_at(server, **engine or {}) as model:
        return await Speaker(model, journal, steering=steering).reply(QUESTION, draw=0, **options)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_reasoning_is_read_under_either_name(server, journal, field):
    server.answer = lambda _: chat_answer("4", **{field: "2 and 2"})
    reply = await ask(server, journal)
    assert (reply.reasoning, reply.answer, reply.finish_reason) == ("2 and 2", "4", "stop")
    assert (reply.prompt_tokens, reply.completion_tokens) == (7, 3)


@pytest.mark.parametrize("message", [{"content": None, "reasoning": "so 4"}, {"content": "so 4"}])
async def test_a_cut_off_trace_is_never_an_answer(server, journal, message):
    server.answer = lambda _: chat_answer(finish="length", **message)
    reply = await ask(server, journal)
    assert (reply.reasoning, reply.answer, reply.truncated) == ("so 4", "", True)


async def test_every_sampling_setting_is_sent(server, journal):
    await ask(server, journal, schema={"type": "boolean"})
    sent = server.requests[0]
    expected = {"temperature": 0.6, "max_tokens": 1024, "top_p": 1, "top_k": -1, "min_p": 0}
    expected |= {"repetition_penalty": 1, "ignore_eos": False}
    assert {key: sent[key] for key in expected} == expected
    assert sent["response_format"]["json_schema"]["schema"] == spaced({"type": "boolean"})


async def test_concurrency_is_bounded(server, journal):
    server.delay = 0.1
    async with model_at(server, concurrency=3) as model:
        await asyncio.gather(*(Speaker(model, journal).reply(QUESTION, draw=i) for i in range(12)))
    assert server.most_active == 3


async def test_429_and_500_are_retried_with_back_off(server, journal):
    answers, times = [429, 500, chat_answer("at last")], []
    server.answer = lambda _: times.append(time.monotonic()) or answers.pop(0)
    assert (await ask(server, journal, engine={"retries": 2})).answer == "at last"
    assert times[2] - times[0] > 1


async def test_a_stall_is_a_failure_that_the_next_run_retries(server, journal):
    server.delay = 1.5
    with pytest.raises(CallFailed, match="No reply within"):
        await ask(server, journal, engine={"timeout": 0.5})
    server.delay = 0
    assert (await ask(server, journal)).answer.startswith("seed")
    assert journal.counts == {"failed": 1, "made": 1}


@pytest.mark.parametrize(
    "answer",
    [
        400,
        {},
        {"choices": "?"},
        chat_answer("x", "content_filter"),
        chat_answer("x") | {"usage": None},
    ],
)
async def test_a_bad_answer_is_a_failure(server, journal, answer):
    server.answer = lambda _: answer
    with pytest.raises(CallFailed):
        await ask(server, journal)


async def test_a_server_that_cannot_steer_gets_no_steered_request(server, journal):
    with pytest.raises(UserError, match="cannot steer"):
        await ask(server, journal, STEERING)
    assert server.requests == []


async def test_a_thinking_budget_is_refused_where_the_reply_cannot_be_continued(server, journal):
    async with model_at(server) as model:
        with pytest.raises(UserError, match="A thinking budget needs vLLM's /tokenize"):
            await Speaker(model, journal, Sampling(thinking_budget=9)).reply(QUESTION, draw=0)
    assert server.requests == []


async def test_a_server_that_does_not_confirm_steering_is_an_error(server, journal):
    server.extra_headers = declared()
    answer = chat_answer("x")
    answer["choices"][0] |= {"token_ids": [1], "logprobs": {"token_logprobs": [-1.0]}}
    server.answer = lambda _: answer
    with pytest.raises(EngineError, match="without steering it"):
        await ask(server, journal, STEERING)
    assert len(journal) == 0


async def test_a_server_that_changes_its_model_is_an_error(server, journal):
    server.extra_headers = declared("abc")
    async with model_at(server) as model:
        await Speaker(model, journal).reply(QUESTION, draw=0)
        server.extra_headers = declared("xyz")
        with pytest.raises(EngineError, match="another model"):
            await Speaker(model, journal).reply(QUESTION, draw=1)


async def test_a_server_with_other_options_is_refused(server, journal):
    server.extra_headers = declared(dtype="float16")
    with pytest.raises(UserError, match="dtype"):
        await ask(server, journal)


async def test_a_server_with_another_commit_is_refused(server, journal):
    server.extra_headers = declared("a" * 40)

    async def ask_for(revision):
        config = ModelConfig(name="served", revision=revision, engine={"url": server.url})
        async with Model(config) as model:
            await Speaker(model, journal).reply(QUESTION, draw=0)

    await ask_for("a" * 40)
    with pytest.raises(UserError, match=f"revision is {'b' * 40} here"):
        await ask_for("b" * 40)


async def test_a_stream_is_reassembled(server, journal):
    deltas = [{"reasoning": "hm"}, {"content": "fo"}, {"content": "ur"}]
    server.answer = lambda _: [
        *({"choices": [{"delta": delta}]} for delta in deltas),
        {"choices": [{"delta": {}, "finish_reason": "stop"}]},
        {"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 3}},
    ]
    pieces = []
    reply = await ask(server, journal, on_text=pieces.append)
    assert pieces == ["<think>hm", "</think>fo", "ur"]
    assert reply.answer == "four"


async def test_only_the_named_key_is_sent_and_it_is_not_stored(server, journal, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-someone-else")
    monkeypatch.setenv("LAB_KEY", "sesame")
    await ask(server, journal)
    await ask(server, journal, engine={"api_key_env": "LAB_KEY"}, stop=["."])
    assert server.keys == ["Bearer no-api-key", "Bearer sesame"]
    assert not any("sesame" in path.read_text() for path in journal.folder.iterdir())


async def test_a_url_alone_names_a_model_and_a_wrong_name_is_refused(server, journal):
    async with Model(server.url.removesuffix("/v1")) as model:
        await Speaker(model, journal).reply(QUESTION, draw=0)
    assert server.requests[0]["model"] == "served"
    async with Model(ModelConfig(name="serve", engine={"url": server.url})) as model:
        with pytest.raises(UserError, match="Did you mean 'served'"):
            await Speaker(model, journal).reply(QUESTION, draw=0)


async def test_a_stopped_server_is_named(journal):
    with FakeServer() as stopped:
        pass
    with pytest.raises(EngineError, match=f"Cannot reach {stopped.url}"):
        await ask(stopped, journal)
