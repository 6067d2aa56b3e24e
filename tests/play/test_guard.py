"""Who is let in, and how the command starts and ends."""

import json
import re
import signal
import socket
import stat
import subprocess
import sys
import threading

import httpx
import numpy as np
import psutil
import pytest
from support.playground import PATIENCE, Client, playing, wait_for

from sotlab.engines.transformers_engine import engine
from sotlab.play.browser import open_page

ROUTES = ("replies", "search", "contexts", "firing", "vector", "study")
ROUTES += ("feature", "stopped", "pairs", "remove", "put-back")


@pytest.mark.parametrize("given", ["", "Bearer ", "Bearer wrong", "Bearer é"])
def test_nothing_but_the_page_s_own_files_is_served_without_the_token(on_model, given):
    headers = {"authorization": given.strip().encode()}
    assert on_model.get("/api/status", headers=headers).status_code == 401
    for route in ROUTES:
        assert on_model.post(f"/api/{route}", json={}, headers=headers).status_code == 401
    for path in ("/", "/static/main.js", "/static/report.css"):
        page = on_model.get(path, headers=headers)
        assert (page.status_code, on_model.token in page.text) == (200, False)


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("localhost:9", "http://localhost:9", 200),  # The near end of a tunnel.
        ("[::1]:9", None, 200),
        ("localhost:9", "http://localhost:10", 403),
        ("localhost:9", "null", 403),
        ("elsewhere.test:9", "http://elsewhere.test:9", 403),
        ("localhost.elsewhere.test", None, 403),
    ],
)
def test_host_and_origin_are_checked(on_model, host, origin, status):
    headers = {"host": host} | ({"origin": origin} if origin else {})
    for path in ("/", "/api/status"):
        response = on_model.get(path, headers=headers)
        assert response.status_code == status
        assert "default-src 'none'" in response.headers["content-security-policy"]
        assert "unsafe" not in response.headers["content-security-policy"]


def test_it_listens_on_loopback_alone(on_model):
    own = psutil.Process().net_connections()
    port = on_model.base_url.port
    assert [c.laddr.ip for c in own if c.status == "LISTEN" and c.laddr.port == port] == [
        "127.0.0.1"
    ]


def test_a_malformed_or_huge_request_is_refused(on_model):
    for body in (b"{", b"[]", b"\xff"):
        assert "JSON object" in on_model.post("/api/search", content=body).json()["message"]
    assert "Did you mean 'prompt'" in on_model.refusal("replies", prompt="Hi", promt="Hi")
    assert on_model.post("/api/vector", content=b" " * (2**20 + 1)).status_code == 413


def test_the_page_is_told_of_loading_and_of_its_failure(subject_of, tiny, tmp_path, monkeypatch):
    asked = threading.Event()

    def load(_):
        asked.wait(PATIENCE)  # As a real load does, it holds the model's loop.
        raise OSError("The weights are damaged.")

    monkeypatch.setattr(engine, "load_for_inference", load)
    with playing(subject_of(tiny()), tmp_path, waits=False) as client:
        assert client.status() == {"state": "loading", "message": f"Loading {tiny()}"}
        assert "not ready" in client.refusal("replies", prompt="Hi")
        asked.set()
        assert client.settled() == {"state": "failed", "message": "The weights are damaged."}


def test_mistakes_at_the_command_line_are_named(cli, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("sotlab.play.serving._TELLING_SECONDS", 0)
    np.save(tmp_path / "narrow.npy", np.ones(3))
    (tmp_path / "s.yaml").write_text(f"model: {tiny()}\nsteering: {{vector: v.npy, dose: 1}}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        mistakes = {
            "Give another --port": [tiny(), "--port", taken.getsockname()[1]],
            "go with --vector": [tiny(), "--layer", 1],
            "does not say for which layer": [tiny(), "--vector", "narrow.npy"],
            "made for another model": [tiny(), "--vector", "narrow.npy", "--layer", 1, "--port", 0],
            "`steering` is set in the page": ["s.yaml"],
        }
        for words, arguments in mistakes.items():
            code, _, err = cli("play", *arguments, "--no-browser")
            assert (code, words in err) == (2, True), err


def test_the_browser_gets_the_token_from_a_private_file(tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr("webbrowser.open", opened.append)
    path = open_page("http://127.0.0.1:9/#token=secret", tmp_path / "play")
    assert wait_for(lambda: opened) == [path.as_uri()]
    assert "#token=secret" in path.read_text()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.system
def test_the_command_prints_its_link_and_ends_on_a_signal_in_mid_reply(tiny, tmp_path):
    command = [sys.executable, "-m", "sotlab", "play", tiny(), "sampling.ignore_eos=true"]
    command += ["--port", "0", "--no-browser"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        try:
            with Client(re.search(r"http\S+", process.stdout.readline())[0]) as client:
                assert client.settled()["state"] == "ready"
                trial = {"prompt": "Hi", "setting": {"max_tokens": 1000}}
                with client.stream("POST", "/api/replies", json=trial) as response:
                    next(lines := response.iter_lines())
                    assert any(json.loads(line)["kind"] == "text" for line in lines)
                    process.send_signal(signal.SIGTERM)
                    assert "has stopped" in list(lines)[-1]
                    _, err = process.communicate(timeout=PATIENCE)
                assert (process.returncode, "Traceback" in err) == (143, False), err
                with pytest.raises(httpx.ConnectError):
                    client.status()
        finally:
            process.kill()
