"""Who may use a server."""

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.testclient import TestClient

from sotlab import ModelConfig
from sotlab.engines.vllm_engine.keys import server_key
from sotlab.errors import UserError
from sotlab.training.rollout_server import KEY_VARIABLE, RolloutKeyGate


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "node7"])
def test_serving_beyond_loopback_without_a_key_is_refused(cli, monkeypatch, host):
    monkeypatch.setattr("sotlab.engines.vllm_engine.serving.import_vllm", pytest.fail)
    code, _, err = cli("serve", "lab/model", "--host", host)
    assert (code, "engine.api_key_env" in err) == (2, True)


def test_a_key_is_read_from_its_variable_and_may_not_be_empty(monkeypatch):
    keyed = ModelConfig(name="lab/model", engine={"api_key_env": "LAB_KEY"})
    assert server_key(ModelConfig(name="lab/model"), "127.0.0.1") is None
    monkeypatch.setenv("LAB_KEY", "secret")
    assert server_key(keyed, "0.0.0.0") == "secret"
    monkeypatch.setenv("LAB_KEY", "")
    with pytest.raises(UserError, match="not set"):
        server_key(keyed, "0.0.0.0")


def test_a_rollout_server_opens_only_its_health_without_the_key(monkeypatch):
    app = Starlette(routes=[Route("/{path:path}", lambda _: JSONResponse({}), methods=["POST"])])
    monkeypatch.setenv(KEY_VARIABLE, "secret")
    client = TestClient(RolloutKeyGate(app))

    def status(path, key):
        return client.post(path, headers={"authorization": f"Bearer {key}"}).status_code

    for path in ("/update_weights", "/collective_rpc", "/init_weight_transfer_engine"):
        assert [status(path, key) for key in ("", "guess", "secret")] == [401, 401, 200]
    assert status("/health", "") == 200
    monkeypatch.delenv(KEY_VARIABLE)
    with pytest.raises(UserError, match=KEY_VARIABLE):
        RolloutKeyGate(app)
