import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from sotlab.engines.identity import STEERED_HEADER, Served
from sotlab.engines.vllm_engine.gate import SteeringGate

STEER = {"steer_layer": 0, "steer_vector": [1, 2]}


async def post(body, path="/v1/completions"):
    """The gate's first message back, and the body that reached vLLM, if any did."""
    reached, sent = [], []

    async def vllm(_scope, receive, send):
        reached.append(json.loads((await receive())["body"]))
        await send({"type": "http.response.start", "status": 200, "headers": []})

    async def receive():
        return {"type": "http.request", "body": json.dumps(body).encode()}

    async def send(message):
        sent.append(message)

    served = Served(
        weights="abc",
        options={},
        steer_layers=[0],
        width=2,
        template_variables=[],
        is_float16=False,
    )
    client = SimpleNamespace(
        check=lambda own: own.check_fits(1, 2, 10, float16=False),
        keyed=lambda carried: replace(carried, readings_key=None),
        account=None,
    )
    gate = SteeringGate(vllm, served, client)
    await gate({"type": "http", "path": path}, receive, send)
    return sent[0], reached[0] if reached else None


async def test_a_plain_request_passes_untouched():
    start, reached = await post({"prompt": "steer_layer"})
    assert reached == {"prompt": "steer_layer"}
    assert STEERED_HEADER.encode() not in dict(start["headers"])


async def test_a_steered_request_is_salted_whatever_salt_it_brings():
    salts = set()
    for scale in (1, 2):
        body = {"prompt": "a", "cache_salt": "mine", "vllm_xargs": STEER | {"steer_scale": scale}}
        start, reached = await post(body)
        salts.add(reached["cache_salt"])
        assert STEERED_HEADER.encode() in dict(start["headers"])
    assert len(salts - {"mine"}) == 2


@pytest.mark.parametrize(
    ("body", "path"),
    [
        ({"vllm_xargs": STEER | {"steer_vector": [1, 2, 3]}}, "/v1/completions"),
        ({"vllm_xargs": STEER | {"steer_vector": "not base64"}}, "/v1/completions"),
        ({"vllm_xargs": STEER | {"steer_layer": 4}}, "/v1/completions"),
        ({"vllm_xargs": STEER | {"steer_scal": 2}}, "/v1/completions"),
        ({"vllm_xargs": {"steer_scale": 2}}, "/v1/completions"),
        ({"vllm_xargs": STEER, "prompt": ["a", "b"]}, "/v1/completions"),
        ({"vllm_xargs": STEER | {"steer_only_at": [10]}}, "/v1/completions"),
        ({"vllm_xargs": STEER | {"steer_window": [0, 2]}, "n": 2}, "/v1/completions"),
        ({"vllm_xargs": STEER | {"steer_when": {"layer": 1, "vector": [1, 2]}}}, "/v1/completions"),
        ({"vllm_xargs": STEER | {"steer_when": {"rate": 2}}}, "/v1/completions"),
        ({"vllm_xargs": STEER | {"steer_when": {"rate": 0.1, "sed": 1}}}, "/v1/completions"),
        ({"vllm_xargs": STEER | {"steer_when": "often"}}, "/v1/completions"),
        ({"vllm_xargs": STEER | {"steer_when": {"rate": 0.1}}, "n": 2}, "/v1/completions"),
        ({"vllm_xargs": STEER | {"steer_list": []}}, "/v1/completions"),
        ({"vllm_xargs": {"steer_list": [{"layer": 0}]}}, "/v1/completions"),
        ({"vllm_xargs": {"steer_probes": "["}}, "/v1/completions"),
        ({"vllm_xargs": {"steer_readings_key": "readings-1"}}, "/v1/completions"),
        ({"steer_probes": [{"layer": 0, "vector": [1, 2]}]}, "/v1/completions"),
        (STEER, "/v1/completions"),
        ({"vllm_xargs": STEER}, "/v1/responses"),
        ({"sampling_params": {"extra_args": STEER}}, "/inference/v1/generate"),
        ({"sampling_params": {"extra_args": {"steer_scale": 1}}}, "/inference/v1/generate"),
    ],
)
async def test_steering_that_would_be_ignored_or_stop_the_engine_is_refused(body, path):
    start, reached = await post(body, path)
    assert (start["status"], reached) == (400, None)


async def test_a_request_past_the_limit_is_refused_unparsed(monkeypatch):
    monkeypatch.setattr("sotlab.engines.vllm_engine.gate.REQUEST_BYTES", 50)
    start, reached = await post({"prompt": "a" * 50})
    assert (start["status"], reached) == (400, None)
