"""A server that stalls, refuses, dies or comes back."""

import asyncio
import itertools
import threading

import pytest
from faults.processes import PATIENCE, journalled, reply_to, until
from support.server import FakeServer, chat_answer

from sotlab import CallFailed, EngineError, Model, ModelConfig, Speaker
from sotlab.engines.calls import user_turn
from sotlab.engines.server_engine import health
from sotlab.runs.concurrency import together
from sotlab.runs.folder import Run


@pytest.fixture(autouse=True)
def short_back_off(monkeypatch):
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.001)
    monkeypatch.setattr("openai._base_client.MAX_RETRY_DELAY", 0.02)
    monkeypatch.setattr(health, "_USUAL_BACK_OFF", 0)


@pytest.fixture
def stall():
    """An answer that does not come while the test lasts."""
    over = threading.Event()
    yield lambda _: over.wait(PATIENCE) and 500
    over.set()


async def ask(server, journal, count=1, **settings):
    """A reply or a `CallFailed` for each of `count` draws."""

    async def one(draw):
        try:
            return await Speaker(model, journal).reply(user_turn("Why?"), draw=draw)
        except CallFailed as error:
            return error

    async with Model(ModelConfig(name="served", engine={"url": server.url} | settings)) as model:
        return await together(map(one, range(count)))


def speakers(setting):
    return [f"speakers.{name}.model.engine.{setting}" for name in "ab"]


def traces(tmp_path):
    return Run(tmp_path / "run").table("traces")


@pytest.mark.parametrize("status", [429, 500, 503])
async def test_a_passing_refusal_is_retried_and_leaves_no_trace(server, journal, status):
    turns = itertools.count()
    server.answer = lambda body: status if next(turns) < 5 else reply_to(body)
    await ask(server, journal, 3)
    assert (journal.counts, len(server.requests)) == ({"made": 3}, 8)


@pytest.mark.parametrize("status", [429, 500])
def test_a_call_that_keeps_failing_has_no_score_and_the_rerun_makes_it(
    cli, experiment, generate, server, tmp_path, status
):
    def through_grading():
        for stage in ("generate-a", "generate-b", "grade"):
            assert cli(*experiment, "--stage", stage)[0] == 0
        return traces(tmp_path)

    server.answer = lambda body: reply_to(body) if body["seed"] % 4 else status
    table, failed = through_grading(), sum(not body["seed"] % 4 for body in server.requests)
    assert table["failed"].sum() == failed > 0
    assert table["correct"].isna().equals(table["failed"])
    server.answer = reply_to
    assert through_grading()["correct"].notna().all()
    assert len(server.requests) == 80 + failed


@pytest.mark.parametrize("status", [429, 500, 400])
async def test_a_server_that_fails_every_call_stops_the_run_early(server, journal, status):
    server.answer = lambda body: reply_to(body) if len(server.requests) < 5 else status
    with pytest.raises(EngineError, match="fails every call"):
        await ask(server, journal, 300, concurrency=2, retries=0)
    assert len(server.requests) < 80
    assert len(journal) >= 3


async def test_many_bad_calls_do_not_condemn_a_working_server(server, journal, monkeypatch):
    monkeypatch.setattr(health, "_FAILURES_IN_A_ROW", 3)
    server.answer = lambda body: chat_answer("Hi") if body["max_tokens"] == 1 else 500
    assert all(isinstance(r, CallFailed) for r in await ask(server, journal, 10, retries=0))
    assert any(body["max_tokens"] == 1 for body in server.requests)


async def test_a_stalled_server_stops_the_run_without_each_call_s_retries(
    server, journal, stall, monkeypatch
):
    async with Model(ModelConfig(name="served", engine={"url": server.url})) as model:
        speaker = Speaker(model, journal)
        await speaker.reply(user_turn("Why?"), draw="before")
        server.answer, settings = stall, model.config.engine.model_copy(update={"timeout": 0.1})
        monkeypatch.setattr(model._engine._health, "_settings", settings)
        with pytest.raises(EngineError, match=r"fails every call.*No reply within"):
            await together(speaker.reply(user_turn("Why?"), draw=n) for n in range(5))
    assert journal.counts == {"made": 1}


async def test_a_server_that_accepts_and_says_nothing_is_not_ready(journal, monkeypatch):
    monkeypatch.setattr(health, "_PROMPT_SECONDS", 0.05)
    mute = FakeServer()  # It listens, and never serves.
    with pytest.raises(EngineError, match="is not ready"):
        await ask(mute, journal)
    mute.server_close()


async def test_a_reply_that_trickles_for_ever_is_a_failure(server, journal):
    server.trickle = True
    (reply,) = await ask(server, journal, timeout=1, retries=0)
    assert str(reply) == "No reply within 1 s."


async def test_a_stream_that_breaks_off_is_no_reply(server, journal):
    server.answer = lambda _: [{"choices": [{"delta": {"content": "The answer is 4"}}]}]
    async with Model(ModelConfig(name="served", engine={"url": server.url})) as model:
        with pytest.raises(CallFailed, match="ended the reply with None"):
            await Speaker(model, journal).reply(user_turn("Why?"), draw=0, on_text=len)
    assert len(journal) == 0


async def test_a_server_that_dies_and_comes_back_in_time_costs_nothing(journal):
    with FakeServer() as first:
        first.answer = lambda body: reply_to(body) if len(first.requests) < 5 else None
        asking = asyncio.create_task(ask(first, journal, 12, concurrency=2, retries=100_000))
        await asyncio.to_thread(until, lambda: len(first.requests) > 5)
    await asyncio.sleep(0.1)
    with FakeServer(first.server_port) as second:
        second.answer = reply_to
        await asking
    assert journal.counts == {"made": 12}
    assert second.requests


def test_a_server_that_stays_dead_stops_the_run_and_the_rerun_goes_on(
    cli, experiment, generate, server, tmp_path
):
    server.answer = lambda body: reply_to(body) if len(server.requests) < 15 else None
    code, _, err = cli(*experiment, *generate)
    assert (code, "Cannot reach" in err, list(tmp_path.glob("run/tables/*-a.*"))) == (1, True, [])
    kept = journalled(tmp_path / "run")
    with FakeServer() as elsewhere:
        elsewhere.answer = reply_to
        assert cli(*experiment, *generate, *speakers(f"url={elsewhere.url}"))[0] == 0
    assert len(elsewhere.requests) == 40 - len(kept) < 40


async def test_a_failed_call_does_not_hide_a_dead_engine_beside_it():
    async def fail(error):
        raise error

    with pytest.raises(EngineError):
        await together([fail(CallFailed()), fail(EngineError())])
