import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request
from importlib import metadata

import numpy as np
import psutil
import pytest
from support.contract import *  # noqa: F403
from support.contract import HABITS, LAYER, QUESTION, vector
from support.models import EAGER, WIDTH

from sotlab import Model, ModelConfig, Speaker, UserError
from sotlab.engines.chat import Chat
from sotlab.engines.vllm_engine.serving import steered_layers
from sotlab.training.beside import free_port

pytestmark = pytest.mark.vllm
KEY = "made-for-this-test"


@pytest.fixture(scope="module")
def model(tiny, runner):
    folder = tiny(**HABITS)
    port = free_port()
    os.environ["SOTLAB_TEST_KEY"] = KEY
    settings = [f"engine.eager={EAGER}", "engine.gpu_memory=0.3"]
    settings.append("engine.api_key_env=SOTLAB_TEST_KEY")
    command = [
        "serve",
        folder,
        "dtype=float32",
        *settings,
        "--layer",
        str(LAYER),
        "--layer=2",
        "--port",
        str(port),
    ]
    process = subprocess.Popen([sys.executable, "-m", "sotlab", *command])
    try:
        wait_until_listening(process, port)
        children = psutil.Process(process.pid).children(recursive=True)
        engine = {"url": f"http://127.0.0.1:{port}/v1", "api_key_env": "SOTLAB_TEST_KEY"}
        model = Model(ModelConfig(name=folder, dtype="float32", engine=engine))
        yield model
        runner.run(model.close())
    finally:
        process.kill()  # Even so, none of its engine's processes may stay behind.
        process.wait(60)
    _, alive = psutil.wait_procs(children, timeout=30)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []


def wait_until_listening(process, port):
    deadline = time.monotonic() + 400
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=400).close()
        except OSError:
            time.sleep(0.5)
    return pytest.fail("the server did not start")


def complete(model, key=KEY, **steering):
    return respond(model, key, **steering)["choices"][0]["text"]


def respond(model, key=KEY, **steering):
    body = {"prompt": "Once upon", "temperature": 0, "ignore_eos": True, "vllm_xargs": steering}
    headers = {"content-type": "application/json", "authorization": f"Bearer {key}"}
    request = urllib.request.Request(
        f"{model.config.url}/completions", json.dumps(body).encode(), headers
    )
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)


def test_any_http_client_can_steer(model):
    steering = {"steer_layer": LAYER, "steer_vector": vector(0).tolist()}
    assert complete(model, **steering, steer_scale=0) == complete(model)
    assert complete(model, **steering, steer_scale=50) != complete(model)


def test_any_http_client_can_gate_and_probe(model):
    along = {"layer": LAYER, "vector": np.eye(WIDTH)[0].tolist()}
    clamp = along | {"mode": "clamp", "scale": 9, "window": [2, 5]}
    response = respond(model, steer_list=[clamp], steer_probes=[along])
    account, start = response["steering"], response["usage"]["prompt_tokens"]
    assert account["steered_spans"] == [[start + 2, start + 5]]
    [readings] = account["readings"]
    assert len(readings) == response["usage"]["completion_tokens"]
    assert [n for n, own in enumerate(readings) if abs(own - 9) < 1e-4] == [2, 3, 4]


def test_any_http_client_can_steer_when_a_probe_fires(model):
    along = {"layer": LAYER, "vector": vector(0).tolist()}
    push = {"steer_layer": LAYER + 1, "steer_vector": vector(1).tolist(), "steer_when": along}
    response = respond(model, **push, steer_probes=[along])
    account, start = response["steering"], response["usage"]["prompt_tokens"]
    steered = [at - start for span in account["steered_spans"] for at in range(*span)]
    readings = account["readings"][0][:-1]
    assert steered == [at for at, reading in enumerate(readings) if reading > 0]
    assert 0 < len(steered) < len(readings)


def test_a_wrong_key_is_refused(model):
    with pytest.raises(urllib.error.HTTPError, match="401"):
        complete(model, key="wrong")


@pytest.mark.parametrize("route", ["invocations", "tokenize"])
def test_routes_that_vllm_leaves_open_need_the_key_too(model, route):
    url, body = model.config.url.replace("/v1", f"/{route}"), b'{"prompt": "Once upon"}'
    request = urllib.request.Request(url, body, {"content-type": "application/json"})
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(request, timeout=60)
    request.add_header("authorization", f"Bearer {KEY}")
    with urllib.request.urlopen(request, timeout=60) as response:
        assert response.status == 200


def test_the_default_hook_is_dropped_where_it_cannot_be_had(tiny, tmp_path, monkeypatch):
    def layers(folder, **engine):
        files = Model(ModelConfig(name=folder, engine=engine)).files
        return steered_layers(files, Chat(files), tmp_path)

    drafting = {"speculative_config": {"method": "ngram", "num_speculative_tokens": 2}}
    assert layers(tiny()) == layers(tiny("smollm3")) == [2]
    assert layers(tiny(), vllm=drafting) == []
    with pytest.raises(UserError, match="speculative decoding"):
        layers(tiny(), vllm=drafting, steer_layers=[1])
    monkeypatch.setattr("vllm.__version__", "0.37.0")
    assert layers(tiny()) == []


async def test_a_template_argument_that_the_server_never_reads_is_refused(model, journal):
    config = model.config.model_copy(update={"template_args": {"enable_thinking": False}})
    async with Model(config) as other:
        with pytest.raises(UserError, match="never reads it"):
            await Speaker(other, journal).reply(QUESTION, draw=0)


async def test_served_and_local_calls_share_a_journal(model):
    assert (
        await model.identity()
        == await Model(ModelConfig(name=model.name, dtype="float32")).identity()
    )


def test_the_vocabulary_of_gpt_oss_comes_with_vllm_so_an_offline_node_has_it(monkeypatch):
    from vllm.entrypoints.openai.parser.harmony_utils import get_encoding

    assert metadata.packages_distributions()["openai_harmony"] == ["oss-harmony"]  # It embeds it.
    monkeypatch.delenv("TIKTOKEN_ENCODINGS_BASE", raising=False)
    assert get_encoding().decode(get_encoding().encode("Wait, no.")) == "Wait, no."
