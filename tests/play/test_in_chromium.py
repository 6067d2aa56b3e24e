"""The page in headless Chromium, used as a researcher would."""

import shlex
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import yaml
from support.browser import HOSTILE
from support.play_page import ARMS, assert_fits_a_phone, finished, generate, set_field
from support.playground import PATIENCE, Steps, playing
from support.server import chat_answer

from sotlab import load_vectors
from sotlab.engines.transformers_engine import engine
from sotlab.plan.speakers import SpeakerConfig
from sotlab.play.subject import of_speaker

pytestmark = pytest.mark.system
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NOTE_LIVE_COLOUR = """new MutationObserver(() => {
  window.wasColouredLive ||= !!document.querySelector("#steered:has(.busy) .token[style]");
}).observe(document.body, { subtree: true, attributes: true })"""


@contextmanager
def tunnel(port):
    """Another local port that relays bytes both ways, as `ssh -L` does."""

    def pipe(source, target):
        with suppress(OSError):
            while data := source.recv(2**16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as far:
                threading.Thread(target=pipe, args=(self.request, far), daemon=True).start()
                pipe(far, self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield relay.server_address[1]
        finally:
            relay.shutdown()


def test_a_real_model_is_steered_by_pasted_pairs_and_ends_in_a_study(page, cli, tmp_path):
    with playing(of_speaker(SpeakerConfig(model=REAL_MODEL), "test"), tmp_path / "play") as client:
        page.goto(client.link)
        page.click("#example-pairs")
        page.click("#make")
        page.wait_for_selector(".pick:has-text('cheer')")
        assert page.locator(".by-layer button").count() == 30
        page.click("#sampling summary")
        set_field(page, "#temperature", 0)
        set_field(page, "#max-tokens", 20)
        page.evaluate(NOTE_LIVE_COLOUR)
        cheerful = generate(page, "Describe your train ride to work.")
        assert page.evaluate("window.wasColouredLive")
        assert len(set(cheerful.values())) == 3
        assert "before the steered layer" in page.inner_text("#about")
        assert [page.locator(f"#{arm} .pushed").count() > 0 for arm in ARMS] == [False, True, True]

        set_field(page, ".dose", -0.5)  # That generates again.
        gloomy = finished(page)
        assert gloomy["plain"] == cheerful["plain"]
        assert gloomy["steered"] != cheerful["steered"]
        set_field(page, "#window", "50:")
        assert finished(page)["steered"] == cheerful["plain"]
        assert "the gate never opened" in page.inner_text("#steered .tally")

        page.uncheck("#follow")
        page.select_option("#only-at", "sentence_ends")
        assert page.is_visible("#outdated")
        page.click("#export")
        page.wait_for_selector("#written")
        tree, command = yaml.safe_load(page.inner_text("#yaml")), page.inner_text("#command")
        assert_fits_a_phone(page)
        made = load_vectors(page.inner_text(".saved")).steering(15, -0.5, "residual")
        saved = load_vectors(tree["direction"]["vector"])[15]
        assert saved == pytest.approx(made.scale * made.vector, rel=1e-5)
        assert (tree["steering"]["only_at"], len(tree["model"]["revision"])) == (
            "sentence_ends",
            40,
        )
        assert cli(*shlex.split(command)[1:], "--dry-run")[0] == 0
        page.select_option("#layer", "9")
        assert page.is_hidden("#written")


def test_features_are_searched_clicked_and_added_and_text_stays_text(page, on_run):
    page.goto(on_run.link)
    chosen = on_run.status()["chosen"]
    page.wait_for_selector(f".pick:has-text('Feature {chosen['card']['feature']}')")
    assert "token" not in page.url
    page.reload()
    page.fill("#query", "zyzzyva")
    page.wait_for_selector("#found:has-text('Nothing matches')")
    page.fill("#query", "lighthouses")
    entry = page.locator("#feature-list .entry", has_text="Talk of <b>lighthouses</b> at night")
    entry.get_by_role("button", name="Add").click()
    assert page.locator(".pick").count() == 2

    generate(page, HOSTILE)
    assert HOSTILE in page.text_content("#read-prompt .said")
    boxes = [page.locator(f"#{arm}").bounding_box() for arm in ARMS]
    assert len({box["y"] for box in boxes}) == 1
    page.locator("#steered .token", has_text="e").first.click()
    page.wait_for_selector("#firing-state:has-text('read with its steering')")
    first = page.locator("#firing-list .entry").first
    first.locator("summary").click()
    first.locator(".excerpt").first.wait_for()
    assert_fits_a_phone(page)
    title = first.locator("b").inner_text()
    first.get_by_role("button", name="Steer").click()
    finished(page)
    assert page.locator(".pick b").all_inner_texts() == [title] == [page.input_value("#probe")]

    page.select_option("#layer", "0")
    assert "may mean something else" in page.inner_text(".pick .aside")
    page.select_option("#only-at", "listed")
    set_field(page, "#listed", HOSTILE.replace(" ", ""))
    page.wait_for_selector("#problem:has-text('is not one token')")


def test_the_engine_stops_when_the_page_stops_or_closes_through_a_tunnel(
    page, on_model, monkeypatch
):
    steps = Steps(monkeypatch, 0.05)
    with tunnel(on_model.base_url.port) as port:
        other = page.context.browser.new_page()
        other.set_default_timeout(1000 * PATIENCE)
        for tab, stop in ((page, lambda: page.click("#stop")), (other, other.close)):
            tab.goto(f"http://localhost:{port}/#token={on_model.token}")
            tab.locator("#vector-list").get_by_role("button", name="Steer").click()
            tab.click("#sampling summary")
            set_field(tab, "#max-tokens", 1000)
            tab.fill("#prompt", "Go on.")
            before = steps.count
            tab.keyboard.press("Control+Enter")
            tab.wait_for_selector("#random .token")
            stop()
            assert 0 < steps.at_rest(1) - before < 500
        assert page.inner_text("#steered .tally") == "Stopped"
        assert page.locator("#steered .token").count() > 0


def test_no_token_loading_failure_and_a_lost_server_are_all_shown(
    page, subject_of, tiny, server, tmp_path, monkeypatch
):
    seen = threading.Event()

    def load(_):
        seen.wait(PATIENCE)
        raise OSError(HOSTILE)

    monkeypatch.setattr(engine, "load_for_inference", load)
    monkeypatch.setattr("sotlab.play.serving._TELLING_SECONDS", PATIENCE)
    with playing(subject_of(tiny()), tmp_path, waits=False) as client:
        page.goto(client.address)
        page.wait_for_selector("#fatal:has-text('with its token')")
        page.goto(client.link)
        page.wait_for_selector(f"#loading:has-text('{Path(tiny()).name}')")
        seen.set()
        assert HOSTILE in page.wait_for_selector("#fatal:has-text('not start')").text_content()

    server.answer = lambda _: [chat_answer(HOSTILE)]
    with playing(subject_of(server.url), tmp_path) as client:
        page.goto(client.link)
        page.wait_for_selector("#notices:has-text('cannot steer or probe')")
        assert [page.is_disabled(field) for field in ("#make", "#export", "#layer")] == [True] * 3
        assert generate(page, "Hi") == {"plain": HOSTILE, "steered": "", "random": ""}
    generate(page, "Still there?")
    assert "cannot be reached" in page.inner_text("#problem")


def test_a_probe_opens_the_gate_and_its_tokens_are_underlined(page, on_model):
    page.goto(on_model.link)
    page.wait_for_selector("#app:visible")
    page.uncheck("#follow")
    page.get_by_role("button", name="Steer").first.click()
    page.select_option("#when", "file")
    page.select_option("#when-layer", "1")
    underlined = {}
    for level in (-1e6, 0, 1e6):
        set_field(page, "#above", level)
        generate(page, "Why?")
        underlined[level] = [page.locator(f"#{arm} .pushed").count() for arm in ARMS]
    assert (underlined[-1e6], underlined[1e6]) == ([0, 11, 11], [0, 0, 0])
    assert 0 < underlined[0][1] < 11
    assert "opens as often, at random" in page.inner_text("#about")
    assert_fits_a_phone(page)
