"""`load_model` and `generate`, which block, in a script and inside a running event loop."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.models import WIDTH
from support.scripted import behave, scripted

from sotlab import Model, ModelConfig, Probe, Sampling, Speaker, Steering, UserError, user
from sotlab.api.notebook import load_model

SHORT = {"max_tokens": 8, "ignore_eos": True}


def model_threads():
    return [thread for thread in threading.enumerate() if thread.name == "sotlab-model"]


async def test_inside_a_loop_it_gives_the_replies_of_a_speaker(tiny, journal):
    steering = Steering(1, np.random.default_rng(0).normal(size=WIDTH), 30)
    with load_model(tiny()) as model:
        plain = model.generate("Why?", **SHORT)
        steered, other = model.generate(["Why?", [user("How?")]], steering=steering, **SHORT)
        probed = model.generate([user("Why?")], probes=Probe(1, steering.vector), **SHORT)
    assert plain.token_ids == probed.token_ids != steered.token_ids != other.token_ids
    assert (len(probed.readings[0]), sum(steered.steered)) == (8, 7)
    async with Model(tiny()) as engine:
        for reply, its_steering in ((plain, None), (steered, steering)):
            speaker = Speaker(engine, journal, Sampling(**SHORT), its_steering)
            assert (await speaker.reply([user("Why?")], draw=0)).token_ids == reply.token_ids


def test_repeats_are_fresh_samples_and_a_journal_keeps_them(tmp_path):
    calls, config = [], ModelConfig(**scripted("m"))
    behave(lambda call: calls.append(call) or str(call.rng.random()))
    with load_model(config, journal=tmp_path) as model:
        texts = [reply.text for reply in model.generate(pd.Series(["Why?"] * 3, index=[7, 8, 9]))]
        assert model.generate("Why?", draw=1).text not in texts
        assert model.generate([]) == []
    with load_model(config, journal=tmp_path) as model:
        assert [reply.text for reply in model.generate(["Why?"] * 3)] == texts
    assert (len(set(texts)), len(calls)) == (3, 4)


def test_a_mistake_is_named_and_the_model_is_freed_when_dropped(tiny):
    model = load_model(tiny())
    with pytest.raises(UserError, match="Did you mean 'max_tokens'"):
        model.generate("Why?", max_token=3)
    with pytest.raises(UserError, match="list of such prompts"):
        model.generate({"role": "user", "content": "Why?"})
    with pytest.raises(UserError, match="Cannot steer layer 99"):
        model.generate("Why?", steering=Steering(99, np.ones(WIDTH)))
    as_chat, as_text = (model.generate("Why?", raw=raw, **SHORT) for raw in (False, True))
    assert as_text.prompt_tokens < as_chat.prompt_tokens
    [thread] = model_threads()
    model.close()
    with pytest.raises(UserError, match="was closed"):
        model.generate("Why?")
    load_model(ModelConfig(**scripted("m")))
    assert not thread.is_alive() and not model_threads()


def test_an_interrupt_leaves_the_model_usable_though_a_loop_has_taken_over_sigint(server):
    asked, over, answer = threading.Event(), threading.Event(), server.answer
    server.answer = lambda body: (asked.set(), over.wait(60), 500)[-1]

    def interrupt():
        if asked.wait(60):  # The hard case is a signal that another thread takes.
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)

    async def cell():
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, lambda: None)
        with load_model("served", engine={"url": server.url}) as model:
            threading.Thread(target=interrupt, daemon=True).start()
            with pytest.raises(KeyboardInterrupt):
                model.generate("Why?")
            server.answer = answer
            over.set()
            return model.generate("Why?")

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        assert runner.run(cell()).text


def test_a_script_that_never_closes_it_exits_and_leaves_nothing(tmp_path):
    (tmp_path / "echo.py").write_text("def speak(call):\n    return 'Hello.'")
    (scratch := tmp_path / "scratch").mkdir()
    code = "import sotlab.api.notebook as n; m = n.load_model('echo.py:speak')"
    code += "; print(m.generate('Hi').text)"
    environment = os.environ | {"TMPDIR": str(scratch)}
    ended = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, timeout=60
    )
    assert (ended.stdout, ended.stderr, list(Path(scratch).iterdir())) == (b"Hello.\n", b"", [])
