"""The three replies: what steers them, what colours them, and that they stop."""

import json
import threading

import numpy as np
import pytest
from support import server as fake
from support.models import WIDTH
from support.playground import PATIENCE, Steps, playing

from sotlab import Model, Reader, Sampling, Speaker, Steering
from sotlab.engines.calls import user_turn
from sotlab.engines.identity import SERVER_HEADER, Served
from sotlab.play.spelling import local_speller

ROWS = np.random.default_rng(0).normal(size=(4, WIDTH)).astype(np.float32)
FILE = {"name": "file", "dose": 2, "unit": "raw"}


def setting(*directions, **rest):
    return {"directions": directions or [FILE], "layer": 1} | rest


@pytest.fixture
def requests(monkeypatch):
    """Those that reach a model."""
    seen, generate = [], Model.generate
    monkeypatch.setattr(Model, "generate", lambda m, own: seen.append(own) or generate(m, own))
    return seen


async def test_the_replies_are_a_speaker_s_own_and_the_control_matches(
    on_model, tiny, journal, requests
):
    gate = {"tokens": "generated", "window": [2, 6]}
    found = on_model.replies(prompt="Why?", draw=3, setting=setting(gate=gate, system="Be brief."))
    plain, steered, random = (own.steering for own in requests)
    assert (plain, len({own.seed for own in requests})) == (None, 1)
    assert (random.layer, random.gate) == (steered.layer, steered.gate)
    assert random.amounts == pytest.approx(steered.amounts)
    assert abs(random.direction @ steered.direction) < 0.4
    on_model.replies(prompt="Why?", draw=4, setting=setting())
    assert abs(requests[-1].steering.direction @ random.direction) < 0.4

    prompt = [{"role": "system", "content": "Be brief."}, *user_turn("Why?")]
    sampling = Sampling(max_tokens=12, ignore_eos=True)
    async with Model(tiny()) as model:
        for arm, steering in (("plain", None), ("steered", Steering(1, ROWS[1], 2, **gate))):
            reply = await Speaker(model, journal, sampling, steering).reply(prompt, draw=3)
            assert (found[arm]["ids"], found[arm]["steered"]) == (reply.token_ids, reply.steered)
            assert "".join(found[arm]["tokens"]) == reply.text
    assert len({own["text"] for own in found.values()}) == 3
    assert sum(found["random"]["steered"]) == 4


def test_doses_are_in_their_units_and_add_up(on_model, tiny, requests):
    from sotlab.vectors.making import calibrated

    norm = calibrated(tiny(), {1: ROWS[1]}).about.residual_norms[1]
    parts = [FILE | {"dose": 0.5, "unit": "residual"}, FILE | {"dose": -3, "unit": "norm"}]
    start, *_ = on_model.events(prompt="Sum?", setting=setting(*parts))
    assert start["length"] == pytest.approx(abs(0.5 * norm - 3), rel=1e-4)
    expected = (0.5 * norm - 3) * ROWS[1] / np.linalg.norm(ROWS[1])
    assert np.allclose(requests[1].steering.vector, expected, atol=1e-4)
    assert f"residual norm is {norm:.3g}, on the synthetic corpus" in start["parts"][0]
    assert list(on_model.replies(prompt="Sum?", setting=setting(FILE | {"dose": 0}))) == ["plain"]


def test_readings_stream_with_their_tokens_and_are_the_stream_s_own(on_model, tiny):
    events = on_model.events(prompt="Read.", setting=setting(), probe={"name": "file"})
    *streamed, reply = (own for own in events if own.get("arm") == "steered")
    live = [own["reading"] for own in streamed if own["kind"] == "reading"]
    assert live == pytest.approx(reply["readings"][:-1], abs=1e-3)
    text, read = "", 0
    for event in streamed:  # Each reading comes when the text has reached its token.
        text += event.get("text", "")
        read += event["kind"] == "reading"
        if event["kind"] == "reading" and reply["tokens"][read - 1]:
            assert text == "".join(reply["tokens"][:read])
    assert text == reply["text"]

    with Reader(tiny()) as reader:
        steering = Steering(1, ROWS[1], 2)
        stream = reader.stream(user_turn("Read."), reply["ids"], layers=[1], steering=steering)[1]
    assert reply["readings"] == pytest.approx(stream[-12:] @ steering.direction, abs=1e-2)
    assert f"accounts for {steering.amounts[0]:+.3g} of the reading" in events[0]["probe"]


async def test_a_character_of_several_tokens_goes_to_its_last(tiny):
    tokenizer = Reader(tiny()).chat.tokenizer
    ids = tokenizer.encode("中文 is", add_special_tokens=False)
    texts = await local_speller(tokenizer).texts(ids)
    assert (texts[:6], "".join(texts)) == (["", "", "中", "", "", "文"], "中文 is")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (setting(layer=4), "Layer 4 cannot be steered"),
        (setting(FILE | {"name": "fiel"}), "Did you mean 'file'"),
        (setting(FILE | {"feature": 1}), "no SAE"),
        (setting(FILE | {"unit": "max_activation"}), "no feature"),
        (setting(FILE | {"dose": 1e30}), "far too large"),
        (setting(gate={"only_at": ["unheard-of"]}), "not one token"),
        (setting(gate={"window": [5, 2]}), "holds no position"),
        (setting(max_tokens=5000), "the context"),
        (setting(temperature=-1), "temperature"),
    ],
)
def test_a_bad_setting_is_named(on_model, changes, words):
    assert words in on_model.refusal("replies", prompt="Hi", setting=changes)


def test_a_prompt_that_does_not_fit_fails_each_arm(on_model):
    events = on_model.events(prompt="中" * 400, setting=setting())
    failed = [own for own in events if own["kind"] == "failed"]
    assert [("exceed the context" in own["message"]) for own in failed] == [True] * 3


def test_hanging_up_stops_the_engine_which_then_works_on(on_model, monkeypatch):
    on_model.replies(prompt="Warm.", setting=setting())
    steps, trial = Steps(monkeypatch), {"prompt": "Go on.", "setting": setting(max_tokens=900)}
    with on_model.stream("POST", "/api/replies", json=trial) as response:
        lines = response.iter_lines()
        while json.loads(next(lines))["kind"] != "text":
            pass
    assert 0 < steps.at_rest() < 100
    assert len(on_model.replies(prompt="Go on.", setting=setting(max_tokens=3))) == 3


def test_another_server_gives_the_plain_reply_alone_and_is_hung_up_on(
    subject_of, server, tmp_path, monkeypatch
):
    chunk = fake.chat_answer("Hello there.")
    chunk["choices"][0]["delta"] = chunk["choices"][0].pop("message")
    server.answer = lambda _: [chunk]
    with playing(subject_of(server.url), tmp_path) as client:
        status = client.status()
        assert (status["layers"], status["can_read"]) == ([], False)
        assert "cannot steer or probe" in status["notices"][0]
        (reply,) = client.replies(prompt="Hi").values()
        assert (reply["text"], reply["tokens"]) == ("Hello there.", None)
        assert "sotlab serve" in client.refusal("replies", prompt="Hi", setting=setting())

        # This reply never sends a chunk, so the page's hang-up is all that can end it.
        began, ended, trickle = threading.Event(), threading.Event(), fake._Handler._trickle
        watched = lambda handler: (began.set(), trickle(handler), ended.set())  # noqa: E731
        monkeypatch.setattr(fake._Handler, "_trickle", watched)
        server.trickle = True
        with client.stream("POST", "/api/replies", json={"prompt": "Again"}):
            assert began.wait(PATIENCE)
            assert not ended.is_set()
        assert ended.wait(30)


def test_sotlab_serve_steers_its_own_layers_and_reads_only_with_the_weights(
    subject_of, server, tiny, tmp_path
):
    def serve(weights):
        served = Served(
            weights=weights,
            options={},
            steer_layers=[2],
            width=WIDTH,
            template_variables=[],
            is_float16=False,
        )
        server.extra_headers = {SERVER_HEADER: served.model_dump_json()}

    server.models = [{"id": tiny(), "owned_by": "vllm"}]
    server.routes = {"/tokenize": {"tokens": [5]}, "/detokenize": {"prompt": "Hello?"}}
    serve(Model(tiny()).files.fingerprint)
    with playing(subject_of(server.url), tmp_path) as client:
        status, advice = client.status(), f"sotlab play {tiny()} model.engine.url={server.url}"
        assert (status["layers"], status["can_read"], status["model"]) == ([2], False, tiny())
        assert advice in status["notices"][0]
        assert advice in client.refusal("vector", name="mine", text="a b | c d")
        assert "These can: 2" in client.refusal("replies", prompt="Hi", setting=setting())
        residual = setting(FILE | {"unit": "residual"}, layer=2)
        assert "choose another unit" in client.refusal("replies", prompt="Hi", setting=residual)
        for gate, steered in (({"window": [1, 9]}, [0, 1, 1, 0]), ({"only_at": [5]}, None)):
            trial = {"prompt": "Hi", "setting": setting(layer=2, gate=gate)}
            stopped = client.ask("stopped", trial=trial, arm="steered", ids=[5, 5, 5, 5])
            assert stopped["steered"] == steered
        written = client.ask("study", setting=setting(layer=2))
        assert (tiny() in written["yaml"], server.url in written["yaml"]) == (True, True)
        assert "needs to load" in written["notice"]

    with_weights = {"name": tiny(), "engine": {"url": server.url}}
    with playing(subject_of(with_weights), tmp_path) as client:
        assert client.ask("vector", name="mine", text="a b | c d")["layers"] == [0, 1, 2, 3]
    serve("sha256:other")
    with playing(subject_of(with_weights), tmp_path, waits=False) as client:
        assert "serves other weights" in client.settled()["message"]
