"""A real llama.cpp server, with a tiny random model."""

import json
import shutil
import subprocess
import time
from contextlib import suppress
from urllib.request import urlopen

import numpy as np
import pytest
from gguf import GGUFReader
from support.gguf_model import WIDTH, write_gguf

from sotlab import CallFailed, Model, Sampling, Speaker, Vectors
from sotlab.training.beside import free_port

pytestmark = pytest.mark.system

QUESTION = [{"role": "user", "content": "Why?"}]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    if not shutil.which("llama-server"):
        pytest.skip("llama.cpp's llama-server is not on PATH.")
    model = write_gguf(tmp_path_factory.mktemp("gguf") / "tiny.gguf")
    port = free_port()
    options = ["--host", "127.0.0.1", "--port", str(port), "--threads", "1", "--top-k", "1"]
    with subprocess.Popen(["llama-server", "--model", model, "--offline", *options]) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.terminate()


async def test_sampling_comes_from_the_config_and_not_from_the_server(url, journal):
    async with Model(url) as model:

        async def texts(**settings):
            speaker = Speaker(model, journal, Sampling(temperature=1, max_tokens=12, **settings))
            return {(await speaker.reply(QUESTION, draw=draw)).text for draw in range(4)}

        assert (len(await texts()), len(await texts(top_k=1))) == (4, 1)
        assert await texts(top_k=1) != await texts(top_k=1, repetition_penalty=3)


async def test_a_cut_off_reply_is_an_answer_and_a_long_prompt_a_failure(url, journal):
    async with Model(url) as model:
        speaker, pieces = Speaker(model, journal, Sampling(max_tokens=12)), []
        reply = await speaker.reply(QUESTION, draw=0, logprobs=True, on_text=pieces.append)
        assert (reply.truncated, len(reply.logprobs)) == (True, 12)
        assert reply.answer == "".join(pieces) != ""
        with pytest.raises(CallFailed, match="context"):
            await speaker.reply([{"role": "user", "content": "word " * 3000}], draw=0)


def test_it_steers_with_a_saved_vector_of_every_layer(tmp_path):
    if not shutil.which("llama-completion"):
        pytest.skip("llama.cpp's llama-completion is not on PATH.")
    model = write_gguf(tmp_path / "tiny.gguf", layers=3)
    [output] = (each.data for each in GGUFReader(model).tensors if each.name == "output.weight")
    toward_q = 1000 * output[3 + ord("q")]
    Vectors({0: np.ones(WIDTH), 1: toward_q, 2: np.zeros(WIDTH)}).save(tmp_path / "v.gguf")
    command = ["llama-completion", "--model", model, "--offline", "--threads", "1", "--top-k", "1"]
    command += ["-no-cnv", "--prompt", "a", "--predict", "6"]

    def written(*options):
        done = subprocess.run([*command, *options], capture_output=True, text=True, input="")
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "qqqqqq" in written("--control-vector", tmp_path / "v.gguf")
    assert "qqqqqq" not in written()


def test_it_can_be_a_judge_of_numbered_sentences(cli, url, tmp_path):
    judge = {"model": url, "mode": "sentences", "personas": False, "instruments": ["cognitive"]}
    (tmp_path / "judge.yaml").write_text(json.dumps(judge))
    (tmp_path / "trace.txt").write_text("Add the two. That is nine. Let me check that.")
    code, out, err = cli("classify", "trace.txt", "--judge", "judge.yaml", "--json")
    assert code == 0, err
    assert (json.loads(out)["failures"], None in json.loads(out)["counts"].values()) == ([], False)
