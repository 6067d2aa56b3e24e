"""Each kind of server is sent only what it takes."""

import asyncio
import json
import time

import pytest
from support.hosted import OPENAI_FIELDS, as_gemini, as_openai
from support.manual import ROOT
from support.server import chat_answer

from sotlab import CallFailed, Model, ModelConfig, Sampling, Speaker, UserError
from sotlab.engines.server_engine.portable_schemas import is_strict, portable
from sotlab.engines.structured import object_of

QUESTION = [{"role": "user", "content": "Why?"}]
TRACE = "Is the sum odd? It is. No, that's wrong."


def config_of(server, owner=None, engine=(), **model):
    if owner:
        server.models = [{"id": "served", "owned_by": owner}]
    return ModelConfig(name=server.url, engine={"retries": 0, **dict(engine)}, **model)


async def ask(config, journal, prompt=QUESTION, **sampling):
    async with Model(config) as model:
        return await Speaker(model, journal, Sampling(**sampling)).reply(prompt, draw=0)


@pytest.fixture
def classify(cli, server, tmp_path, monkeypatch):
    """With a shipped judge file, aimed at the fake server."""
    monkeypatch.setenv("GEMINI_API_KEY", "a-test-key")
    monkeypatch.setenv("OPENAI_API_KEY", "a-test-key")
    (tmp_path / "t.jsonl").write_text(json.dumps({"text": TRACE}))

    def run(service, *options, **sampling):
        engine = {"url": server.url, "requests_per_minute": 60_000}
        judge = {"from": str(ROOT / "configs" / "judges" / f"{service}.yaml"), "embedder": None}
        judge |= {"model": {"engine": engine}, "sampling": sampling}
        (tmp_path / "judge.yaml").write_text(json.dumps(judge))
        return cli("classify", "t.jsonl", "--judge", "judge.yaml", *options)

    return run


@pytest.mark.parametrize(("service", "imitate"), [("openai", as_openai), ("gemini", as_gemini)])
def test_the_shipped_judges_get_verdicts_from_strict_services(classify, server, service, imitate):
    imitate(server)
    code, out, err = classify(service, "--json")
    assert code == 0, err
    found = json.loads(out)
    assert (found["failures"], found["voices"], found["counts"]["conflict"]) == ([], 2, 1)
    assert {body["reasoning_effort"] for body in server.requests} == {"low"}


def test_a_dry_run_counts_input_tokens_and_sends_nothing(classify, server, tmp_path):
    as_gemini(server)
    (tmp_path / "t.jsonl").write_text(json.dumps({"text": f"{TRACE} Then add the rest. " * 300}))
    _, out, _ = classify("gemini", "--dry-run")
    assert server.requests == []
    estimate = int(out.partition("about ")[2].split()[0].replace(",", ""))
    classify("gemini")
    sent = sum(len(json.dumps([b["messages"], b["response_format"]])) for b in server.requests) / 4
    assert sent < estimate < 1.5 * sent  # The second call on personas is not always made.


def test_classify_exits_1_when_thinking_leaves_no_verdict(classify, server):
    as_gemini(server)
    code, _, err = classify("gemini", max_tokens=2048)
    assert (code, "thought for all of its 2048 tokens" in err) == (1, True)


async def test_hidden_thinking_is_counted(server, journal):
    as_gemini(server, lambda _: chat_answer("4"))
    reply = await ask(config_of(server), journal, max_tokens=4000)
    assert (reply.answer, reply.completion_tokens) == ("4", 3003)


async def test_a_refused_field_stops_the_work_at_once(server, journal):
    as_openai(server)
    with pytest.raises(UserError, match=r"refused a field.*temperature"):
        await ask(config_of(server), journal)
    with pytest.raises(UserError, match="temperature and top_p at 1"):
        await ask(config_of(server), journal, reasoning_effort="low")
    assert len(server.requests) == 1


async def test_an_unknown_server_gets_only_standard_fields(server, journal):
    await ask(config_of(server, "anyone"), journal)
    assert server.requests[0].keys() <= OPENAI_FIELDS
    assert server.requests[0]["seed"] < 2**31


@pytest.mark.parametrize("owner", ["anyone", "library", "google", "system"])
async def test_a_setting_that_would_be_ignored_is_refused(server, journal, owner):
    server.answer = lambda _: chat_answer("4")
    with pytest.raises(UserError, match=r"sampling\.top_k"):
        await ask(config_of(server, owner), journal, top_k=20)
    with pytest.raises(UserError, match="template_args"):
        await ask(config_of(server, owner, template_args={"enable_thinking": False}), journal)
    await ask(config_of(server, owner, {"api": "vllm"}), journal, top_k=20)
    assert server.requests[-1]["top_k"] == 20


async def test_reasoning_effort_is_refused_for_an_open_model(server, journal, tiny):
    for config in (config_of(server), ModelConfig(name=tiny())):
        with pytest.raises(UserError, match=r"template_args\.reasoning_effort"):
            await ask(config, journal, reasoning_effort="low")


async def test_extra_body_is_sent_and_keeps_replies_apart(server, journal):
    for tier in ("flex", "priority", "flex"):
        await ask(config_of(server, "anyone", {"extra_body": {"service_tier": tier}}), journal)
    assert [body["service_tier"] for body in server.requests] == ["flex", "priority"]
    with pytest.raises(ValueError, match="sotlab sets seed itself"):
        config_of(server, engine={"extra_body": {"seed": 1}})


async def test_a_plain_model_s_cut_off_reply_is_its_answer(server, journal):
    server.answer = lambda _: chat_answer("so 4", "length")
    assert (await ask(config_of(server, "anyone"), journal)).answer == ""
    assert (await ask(config_of(server, reasons=False), journal)).answer == "so 4"


async def test_sglang_shows_its_template(server, journal):
    server.routes = {"/tokenize": {"tokens": [1]}, "/detokenize": {"text": "Hello<think>\n"}}
    assert (await ask(config_of(server, "sglang"), journal)).opened_think
    assert "return_token_ids" not in server.requests[0]


async def test_a_prompt_that_ollama_would_cut_is_not_sent(server, journal):
    long = [{"role": "user", "content": "word " * 3000}]
    with pytest.raises(CallFailed, match="Ollama's context of 4,096"):
        await ask(config_of(server, "library"), journal, long)
    server.routes = {"/api/ps": {"models": [{"name": "served", "context_length": 32768}]}}
    assert (await ask(config_of(server), journal, long)).answer


async def test_requests_keep_to_the_rate_limit(server, journal):
    times = []
    server.answer = lambda _: times.append(time.monotonic()) or chat_answer("4")
    async with Model(config_of(server, engine={"requests_per_minute": 600})) as model:
        await asyncio.gather(*(Speaker(model, journal).reply(QUESTION, draw=n) for n in range(8)))
    assert times[-1] - times[0] > 0.35


def test_a_portable_schema_keeps_its_bounds_as_words():
    quotes = {"type": "array", "maxItems": 3, "items": {"enum": ["a", "b"]}}
    sent = portable(object_of({"maxItems": quotes, "level": {"enum": [1, 2, 3]}}))
    assert sent["properties"] == {
        "maxItems": {
            "type": "array",
            "description": "at most 3 items",
            "items": {"enum": ["a", "b"], "type": "string"},
        },
        "level": {"type": "integer", "minimum": 1, "maximum": 3},
    }
    assert is_strict(sent)
    assert not is_strict(object_of({"open": {"type": "object"}}))
