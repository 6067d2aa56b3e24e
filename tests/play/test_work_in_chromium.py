"""The page keeps people's work: the setting, typed pairs, vectors and stopped replies."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.browser import HOSTILE, is_in_sight
from support.play_page import finished, generate, listed, make_vector, opened, press, set_field
from support.playground import Steps, playing

from sotlab import Sampling, load_vectors, vectors_from_pairs

pytestmark = pytest.mark.system
FIELDS = """() => [...document.querySelectorAll("#asking, #setting, #study")]
  .flatMap((form) => [...form.querySelectorAll("input, select, textarea, b")])
  .map((field) => field.type === "checkbox" ? field.checked : field.value ?? field.textContent)"""
SET_AND_GENERATE = """(values) => {
  for (const [selector, value] of Object.entries(values)) {
    const field = Object.assign(document.querySelector(selector), { value });
    for (const kind of ["input", "change"]) field.dispatchEvent(new Event(kind, { bubbles: true }));
  }
  document.getElementById("generate").click();
}"""
UNDERLINES = "(spans) => spans.map((span) => span.classList.contains('pushed'))"


def watch_requests(page):
    """The routes of the API that are asked from here on."""
    routes = []
    page.context.on("request", lambda request: routes.extend(request.url.split("/api/")[1:]))
    return routes


def steer_by_file(page, client):
    opened(page, client.link)
    press(page, "file", "Steer")
    page.click("#sampling summary")


def test_the_whole_setting_survives_a_reload_and_a_restart(page, subject_of, tiny, tmp_path):
    with playing(subject_of(tiny()), tmp_path) as first:
        opened(page, first.link)
        make_vector(page, "mood", "Yes! | No.\nUp | Down")
        press(page, "file", "Add")
        page.uncheck("#follow")
        page.click("#sampling summary")
        page.select_option(".unit >> nth=1", "norm")
        choices = {"layer": "3", "tokens": "all", "only-at": "listed", "when": "file"}
        choices |= {"when-layer": "1", "control": "direction", "probe": "mood", "probe-layer": "0"}
        for field, value in (choices | {"problems": "own"}).items():
            page.select_option(f"#{field}", value)
        typed = {"#listed": "e #13 a", "#window": "-3:", "#above": "-0.25", "#temperature": "0.3"}
        typed |= {"#max-tokens": "7", "#draw": "5", "#system": "Be brief.", "#prompts": "a\nb"}
        typed |= {".dose >> nth=0": "-0.123456789", "#prompt": f"50% & a+b #1 %2C\n中 {HOSTILE}"}
        for field, value in typed.items():
            page.fill(field, value)
        setting, address = page.evaluate(FIELDS), page.url
        replies = generate(page, typed["#prompt"])
        routes = watch_requests(page)
        assert opened(page).evaluate(FIELDS) == setting
        assert page.url == address

    with playing(subject_of(tiny()), tmp_path, port=first.base_url.port) as second:
        page.reload()
        page.wait_for_selector("#fatal:has-text('the setting is kept')")
        assert opened(page, second.link).evaluate(FIELDS) == setting
        assert (page.url, listed(page)) == (address, ["file", "mood"])
        new_tab = opened(page.context.new_page(), second.link)
        assert new_tab.evaluate(FIELDS) == setting
        assert "your last setting" in new_tab.inner_text("#origin")
        assert set(routes) == {"status"}
        assert page.is_hidden("#unrestored")
        page.click("#generate")
        assert finished(page) == replies
        kept = page.url + page.evaluate("JSON.stringify(localStorage)")
        assert first.token not in kept
        assert second.token not in kept

        bookmark = page.context.new_page()
        bookmark.goto(address.replace("sample=5", "sample=6"))
        bookmark.wait_for_selector("#fatal:has-text('with its token')")
        assert opened(bookmark, second.link).input_value("#draw") == "6"

    other = replace(subject_of(tiny()), vectors={}, sampling=Sampling(top_p=0.5))
    with playing(other, tmp_path) as third:
        opened(page, f"{third.link}&{address.partition('#')[2]}")
        assert page.locator(".pick b").all_inner_texts() == ["mood"]
        assert page.locator("#unrestored li").all_inner_texts() == [
            "The vector file is not here. It is not added, and its dose was 10 in length.",
            "The vector file is not here. It was the probe of “Only when”, which is set to always.",
            "`sotlab play` was started with no sampling.top_p, and this time with "
            "sampling.top_p=0.5.",
        ]
        assert opened(page).locator("#unrestored li").count() == 3


def test_a_reload_keeps_typing_that_the_address_has_not_caught_up_with(page, on_model):
    opened(page, on_model.link)
    with page.expect_event("load"):
        page.evaluate("""() => {
            const prompt = document.getElementById("prompt");
            for (let key = 0; key < 300; key++) {
                prompt.value += "a";
                prompt.dispatchEvent(new Event("input", { bubbles: true }));
            }
            location.reload();
        }""")
    page.wait_for_selector("#app:visible")
    assert page.input_value("#prompt") == "a" * 300


def test_the_setting_survives_leaving_the_page_and_coming_back(page, on_model):
    steer_by_file(page, on_model)
    page.fill("#prompt", "Why?")
    page.fill("#draw", "5")
    page.select_option("#tokens", "all")
    setting, address = page.evaluate(FIELDS), page.url
    page.goto(f"{on_model.address}/static/icon.svg")
    page.go_back()
    page.wait_for_selector("#app:visible")
    assert (page.url, opened(page).evaluate(FIELDS)) == (address, setting)


def test_a_run_s_feature_never_takes_the_place_of_the_user_s(page, on_run):
    chosen = on_run.status()["chosen"]["card"]["feature"]
    opened(page, on_run.link)
    assert "the run chose" in page.inner_text("#origin")
    page.fill("#query", "lighthouses")
    page.wait_for_selector("#found:has-text('lighthouses')")
    page.locator("#feature-list").get_by_role("button", name="Steer").first.click()
    assert opened(page).locator(".pick b").all_inner_texts() == ["Feature 5"]
    address = page.url
    page.click(".pick button")
    assert opened(page).locator(".pick").count() == 0

    of_another_sae = re.sub("@[0-9a-f]{8}", "@00000000", address)
    opened(
        page, re.sub(r"&layer=\d+", "&layer=99", of_another_sae) + "&temperature=hot&__proto__=1"
    )
    faults = page.inner_text("#unrestored")
    assert (page.locator(".pick").count(), page.input_value("#probe")) == (0, "")
    for words in ("another direction", "“Layer” was 99", "“Temperature” was hot", "“__proto__”"):
        assert words in faults
    with page.expect_event("load"):
        page.click("#afresh")
    assert page.inner_text(".pick b") == f"Feature {chosen}"


def test_typed_pairs_are_never_overwritten_or_lost(page, on_model):
    opened(page, on_model.link)
    make_vector(page, "earlier", "Yes! | No.")
    page.fill("#pairs", typed := "mine | yours\nhalf a li")
    page.click("#example-pairs")
    assert page.input_value("#pairs") == opened(page).input_value("#pairs") == typed

    new_tab = opened(page.context.new_page(), on_model.link)
    assert new_tab.input_value("#pairs") == typed
    new_tab.fill("#pairs", "other | tab")
    page.wait_for_selector("#drafts:has-text('other | tab')")
    new_tab.close()
    press(page, "earlier", "Edit")
    page.wait_for_selector("#make:has-text('Replace')")
    assert page.input_value("#pairs") == "Yes! | No."
    assert set(opened(page).locator("#drafts b").all_inner_texts()) == {
        "mine | yours",
        "other | tab",
    }
    page.locator("#drafts .entry", has_text="mine").get_by_role("button", name="Open").click()
    assert page.input_value("#pairs") == typed


def test_two_tabs_come_to_rest_when_one_saves_the_pairs_that_both_hold(page, on_model):
    opened(page, on_model.link).fill("#pairs", typed := "Yes! | No.")
    new_tab = opened(page.context.new_page(), on_model.link)
    page.evaluate("writes = 0; addEventListener('storage', () => writes++)")
    make_vector(new_tab, "shared", typed)
    page.wait_for_timeout(300)
    writes = page.evaluate("writes")
    page.wait_for_timeout(300)
    assert (page.evaluate("writes"), page.input_value("#pairs")) == (writes, typed)


def test_a_vector_is_edited_and_removed_and_its_pairs_stay(page, on_model, tiny):
    opened(page, on_model.link)
    make_vector(page, "tone", before := "[laughs] a\t|\tb\n\nc | d")
    path = Path(page.inner_text(".saved >> nth=-1"))
    expected = vectors_from_pairs(tiny(), [("[laughs] a", "b"), ("c", "d")], layers=[1])
    assert np.allclose(load_vectors(path)[1], expected[1])
    set_field(page, ".dose", 0.75)
    page.select_option("#when", "tone")
    stale_tab = opened(page.context.new_page(), on_model.link)
    assert "already" in make_vector(page, "tone", "e | f")

    press(page, "tone", "Edit")
    page.wait_for_selector("#make:has-text('Replace')")
    assert page.input_value("#pairs") == before
    assert "cancel" in make_vector(page, "tone", "a | b\nb | a")
    assert path.exists()
    assert "is replaced" in make_vector(page, "tone", "a | b\nc | d\ne | f")
    assert (path.exists(), path.with_suffix(".txt").read_text()) == (False, before)
    assert (page.input_value(".dose"), page.input_value("#when")) == ("0.75", "tone")
    assert "of 3 positive and 3 negative" in page.inner_text("#vector-list")
    generate(stale_tab, "Hi")
    assert "has been replaced" in stale_tab.inner_text("#problem")
    assert "The vector tone has changed" in opened(stale_tab).inner_text("#unrestored")

    contents = (path := Path(page.inner_text(".saved >> nth=-1"))).read_bytes()
    setting = page.evaluate(FIELDS)
    press(page, "tone", "Remove")
    page.wait_for_selector("#list-state:has-text('the steering, “Only when”')")
    assert (path.exists(), path.with_suffix(".txt").exists()) == (False, True)
    assert ("tone" in listed(page), "tone" in page.url) == (False, False)
    page.get_by_role("button", name="Undo").click()
    page.wait_for_selector("#list-state:has-text('listed again')")
    assert (path.read_bytes(), "tone" in listed(opened(page))) == (contents, True)
    assert page.evaluate(FIELDS) == setting


def test_the_doses_that_a_new_vector_displaces_can_be_had_back(page, on_model):
    steer_by_file(page, on_model)
    page.select_option(".unit", "norm")
    set_field(page, ".dose", 3.25)
    page.select_option("#layer", "1")
    setting, address = page.evaluate(FIELDS), page.url
    make_vector(page, "newer", "a | b\nc | d")
    assert page.locator(".pick b").all_inner_texts() == ["newer"]
    page.get_by_role("button", name="Steer as before").click()
    assert (page.evaluate(FIELDS), page.url) == (setting, address)


def test_one_word_pairs_all_count_and_any_that_do_not_are_named(page, on_model):
    opened(page, on_model.link)
    words = "\n".join(f"{a} | {b}" for a, b in zip("acegik", "bdfhjl", strict=True))
    assert make_vector(page, "words", words) == "words is made and saved."
    assert "of 6 positive and 6 negative" in page.inner_text("#vector-list")
    said = make_vector(page, "long", f"{words}\n{'pear ' * 2000} | plum")
    assert "Of its 7 pairs, only 6 positive and 6 negative texts were read" in said


@pytest.mark.parametrize("width", [1280, 390])
def test_twelve_vectors_hide_neither_the_prompt_nor_an_error(page, on_model, width):
    for number in range(len(on_model.status()["vectors"]), 12):
        on_model.ask("vector", name=f"many{number}", text=f"a{number} | b\nc | d")
    page.set_viewport_size({"width": width, "height": 700})
    opened(page, on_model.link)
    assert is_in_sight(page, "#prompt")
    assert page.inner_text("#vectors-tab") == "Vectors 12"
    assert page.locator("#results").bounding_box()["y"] < 1500
    assert "line 2" in make_vector(page, "bad", "a | b\nno bar")
    assert is_in_sight(page, "#making-state")
    generate(page, "Hi")
    assert is_in_sight(page, "#plain h2")
    assert page.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.parametrize("width", [1280, 390])
def test_a_click_straight_after_typing_a_dose_counts(page, on_model, width):
    page.set_viewport_size({"width": width, "height": 800})
    steer_by_file(page, on_model)
    generate(page, "Why?")
    for dose in ("0.7", "0.9"):  # The second time, the first study is on the page.
        page.fill(".dose", dose)
        page.click("#export", delay=150)
        assert page.inner_text("#study-state") == "Writing" or page.is_visible("#written")
        page.wait_for_selector("#written")
        assert f"at {dose} residual" in page.inner_text("#yaml").replace("\n#", "")
        finished(page)


def test_errors_use_the_page_s_labels_and_a_tiny_temperature_is_greedy(page, on_model):
    steer_by_file(page, on_model)
    page.uncheck("#follow")
    page.select_option(".unit", "raw")
    page.fill("#temperature", "0")
    greedy = generate(page, "Why?")
    page.fill("#temperature", "1e-40")
    assert generate(page, "Why?") == greedy
    for changes, words in [
        ({"#prompt": "中" * 400}, "and “Most tokens” (12) exceed"),
        ({"#prompt": "Why?", "#max-tokens": "5000"}, "“Most tokens” is 5000"),
        ({"#max-tokens": "1e30"}, "“Most tokens”: "),
        ({"#max-tokens": "2", "#window": "5:2"}, "“Positions”: 5:2 holds no position"),
        ({"#window": "-2:"}, "Set “Gate: in” to the prompt"),
        ({"#window": "", ".dose": "1e30"}, "The dose is not finite"),
        ({".dose": "1", "#only-at": "listed", "#listed": "#9999"}, "“Words, or ids” names token"),
        ({"#listed": "max_tokens"}, "“Words, or ids”: 'max_tokens' is not one token"),
        ({"#only-at": "", "#when": "file", "#when-layer": "3"}, "“Only when” reads layer 3"),
        ({"#above": "1e30"}, "The level in “is above” is not finite"),
    ]:
        page.evaluate(SET_AND_GENERATE, changes)
        finished(page)
        assert words in page.inner_text("#results")


def test_a_stopped_reply_keeps_its_underlines(page, on_model, monkeypatch):
    steer_by_file(page, on_model)
    page.uncheck("#follow")
    page.select_option(".unit", "raw")
    generate(page, "Go")
    first = re.search(r"#\d+", page.get_attribute("#steered .token", "title"))[0]
    arms = [page.locator(f"#{arm} .token") for arm in ("steered", "random")]
    Steps(monkeypatch, 0.01)
    for gate in (
        {"#window": "2:5"},
        {"#window": "", "#only-at": "listed", "#listed": first},
        {"#only-at": "", "#when": "file", "#when-layer": "1", "#control": "direction"},
    ):
        page.evaluate(SET_AND_GENERATE, gate | {"#max-tokens": "13"})
        finished(page)
        whole = [arm.evaluate_all(UNDERLINES)[:12] for arm in arms]
        assert 0 < sum(whole[0]) < 12

        page.evaluate(SET_AND_GENERATE, {"#max-tokens": "900"})
        page.wait_for_selector("#random .token >> nth=14")
        page.keyboard.press("Escape")
        finished(page)
        assert page.inner_text("#steered .tally") == "Stopped"
        assert [arm.evaluate_all(UNDERLINES)[:12] for arm in arms] == whole
