"""The pages as a reader meets them: opened from disk, with no network."""

import json
import shutil
from pathlib import Path
from urllib.parse import parse_qs

import pytest
from support.browser import HOSTILE, beside_browser, is_in_sight, shows
from support.studies import run_study

from sotlab.report import shelves, viewer
from sotlab.report import views as v
from sotlab.report.colours import colour_of
from sotlab.report.transcripts import Entry, Message, Readings, Transcript, Viewer

pytestmark = pytest.mark.system

FIXTURES = Path(__file__).parents[1] / "fixtures"
LABELS = {"doubt": "It hesitates.", HOSTILE: HOSTILE}
FIRST, SECOND = ".column:nth-child(1)", ".column:nth-child(2)"
UNFOLD = "document.querySelectorAll('details').forEach((fold) => (fold.open = true))"


@pytest.fixture
def visit(cli, page):
    def open_page(*folders, address=""):
        code, out, err = cli("report", *folders)
        assert code == 0, err
        page.goto(Path(out.splitlines()[-1]).resolve().as_uri() + address)
        if not address:
            page.evaluate(UNFOLD)
        return page

    return open_page


@pytest.fixture
def reading(visit, stored_run):
    """Opens a viewer of one entry, with a column for each list of messages."""

    def open_entry(*columns, prompt="", maps=(), **fields):
        transcripts = [
            Transcript(name=f"arm {n}", messages=said, maps=maps) for n, said in enumerate(columns)
        ]
        entry = Entry(id="only", prompt=prompt, transcripts=transcripts)
        return visit(stored_run("run", views=[Viewer(title="T", entries=[entry], **fields)]))

    return open_entry


def address_of(page):
    return parse_qs(page.evaluate("location.hash.slice(1)"))


def reopened(page):
    link = page.evaluate("location.href")
    page.goto("about:blank")
    page.goto(link)
    return page


def rgb(colour):
    return "rgb({}, {}, {})".format(*bytes.fromhex(colour[1:]))


def problem(n):
    """The thinker is right on even problems, the lister on every third. Every fifth has doubt."""
    spans = [(2, 6, "doubt"), (7, 11, HOSTILE)] if n % 5 == 0 else []
    return Entry(
        id=f"p{n}",
        facets={"Source": HOSTILE if n % 10 == 9 else "sums"},
        prompt=f"Question {n} {HOSTILE}",
        transcripts=[
            Transcript(
                name=model,
                note=HOSTILE,
                correct=n % every == 0,
                messages=[
                    Message(
                        text=f"🙂 Wait here {model} #{n}# {HOSTILE}",
                        judged={"cues": spans if model == "thinker" else [], "llm": None},
                    )
                ],
            )
            for model, every in (("thinker", 2), ("lister", 3), ("other", 7))
        ],
    )


@pytest.fixture
def traces_run(stored_run, tmp_path, monkeypatch):
    monkeypatch.setattr(shelves, "_CHARACTERS_PER_SHELF", 10_000)
    view = Viewer(
        title="The traces",
        sides=["thinker", "lister"],
        controls={"other": "thinker"},
        labels=LABELS,
        shown_first=["doubt"],
        judges=["cues", "llm"],
    )
    view = shelves.filled(view, map(problem, range(300)), tmp_path / "run", held=10)
    assert len(view.shelves) > 5
    decoy = Viewer(title="The traces", entries=[Entry(id="p290", transcripts=[])])
    return stored_run("run", views=[view]), stored_run("run2", views=[decoy, view], folded=True)


def test_the_filters_reach_every_trace(visit, traces_run):
    page = visit(traces_run[0])
    shows(page, ".matches", "of 300")
    shows(page, f"{FIRST} .text", f"🙂 Wait here thinker #0# {HOSTILE}")
    shows(page, f"{FIRST} mark", ["Wait"])
    page.click("[name=previous]")
    shows(page, f"{SECOND} .text", f"🙂 Wait here lister #299# {HOSTILE}")
    page.select_option("[name=entry]", "p205")
    shows(page, ".text.prompt", f"Question 205 {HOSTILE}")

    page.select_option("[name=outcome]", "only the first is correct")
    shows(page, ".matches", "of 100 that match, out of 300")
    page.select_option("[name=label]", HOSTILE)
    shows(page, ".matches", "of 20 that match, out of 300")
    shows(page, f"{FIRST} mark", ["Wait", "here"])  # It was switched off until it was filtered by.
    shows(page, ".current", "here")
    page.click("[name=next]")
    shows(page, ".text.prompt", f"Question 20 {HOSTILE}")
    page.fill("[name=place]", "20")
    page.press("[name=place]", "Enter")
    shows(page, ".text.prompt", f"Question 290 {HOSTILE}")
    page.select_option("[name=judge]", "llm")
    shows(page, ".matches", "of 0 that match, out of 300")
    shows(page, ".column .text", [])

    for name in ("label", "outcome"):
        page.select_option(f"[name={name}]", index=0)
    shows(page, f"{FIRST} .message .heading", "no verdict from this judge")
    page.select_option("[name='by.Source']", HOSTILE)
    shows(page, ".matches", "of 30 that match, out of 300")
    page.locator("[name=search]").press_sequentially("LISTER #2")
    shows(page, ".matches", "of 11 that match, out of 300")
    shows(page, ".pane .hit", ["lister #2"])


def test_a_search_stays_in_the_trace_that_is_being_read(visit, traces_run):
    page = visit(traces_run[0], address="#viewer=the-traces&at=p205")
    shows(page, ".text.prompt", f"Question 205 {HOSTILE}")
    page.locator("[name=search]").press_sequentially("lister")
    shows(page, ".current", "lister")
    shows(page, ".matches", "of 300")
    assert address_of(page)["at"] == ["p205"]


def test_choosing_an_arm_brings_its_control_beside_it(visit, traces_run):
    page = visit(traces_run[0])
    page.select_option("[name=side-0]", "other")
    shows(page, ".column .text", [f"🙂 Wait here {m} #0# {HOSTILE}" for m in ("other", "thinker")])
    shows(page, f"{SECOND} .control", "control")
    page.select_option("[name=side-1]", "lister")
    shows(page, ".control", [])
    assert address_of(page)["side"] == ["other", "lister"]


def arms_entry(*names):
    return Entry(
        id="p", transcripts=[Transcript(name=n, messages=[Message(text=n)]) for n in names]
    )


def test_no_arm_stands_in_two_columns(visit, stored_run):
    arms = ["steered", "random", "plain"]
    controls = {"steered": "random", "random": "plain", "plain": "plain"}
    view = Viewer(title="T", sides=arms, controls=controls, entries=[arms_entry(*arms)])
    folder = stored_run("run", views=[view])
    page = visit(folder)
    for column, arm, expected in (
        (0, "random", ["random", "plain", "steered"]),
        (2, "random", ["steered", "plain", "random"]),
        (0, "plain", ["plain", "steered", "random"]),
    ):
        page.select_option(f"[name=side-{column}]", arm)
        shows(page, ".column .text", expected)
        shows(reopened(page), ".column .text", expected)
    page = visit(folder, address="#viewer=t&side=random&side=random&side=plain")
    shows(page, ".column .text", ["random", "steered", "plain"])


def test_arms_go_by_their_names_and_links_by_their_keys(visit, stored_run):
    entries = [
        arms_entry("A", "B").model_copy(update={"id": arm, "facets": {"Arm": arm}}) for arm in "AB"
    ]
    views = [Viewer(title="T", sides=["A"], entries=entries), Viewer(title="U", entries=entries)]
    stored = stored_run("run", views=views) / "views.json"
    named = json.loads(stored.read_text()) | {"arm_names": {"A": "Mixed models", "B": HOSTILE}}
    stored.write_text(json.dumps(named))
    page = visit(stored.parent)
    shows(page, "[name=side-0] option", ["Mixed models", HOSTILE])
    shows(page, "[name='by.Arm'] >> nth=0 >> option", ["any", "Mixed models", HOSTILE])
    shows(page, ".column > .heading > b", ["Mixed models", HOSTILE])
    page.select_option("[name=side-0]", label=HOSTILE)
    assert address_of(page)["side"] == ["B"]


def test_keys_work_after_a_list_or_the_place_was_used(visit, traces_run):
    page = visit(traces_run[0])
    page.select_option("[name=label]", "doubt")
    for turn, name in enumerate(("outcome", "entry", "place", "label", "side-1"), 1):
        page.focus(f"[name={name}]")
        page.keyboard.press("n")  # The first letter of "neither is correct".
        page.keyboard.press("j")
        shows(page, ".text.prompt", f"Question {5 * turn} {HOSTILE}")
        page.keyboard.press("h")
        shows(page, ".current", "Wait")
    shows(page, ".matches", "of 60 that match, out of 300")


def test_the_next_hit_goes_on_to_the_next_entry_that_has_one(visit, traces_run):
    page = visit(traces_run[0], address="#viewer=the-traces&search=0%23")
    shows(page, ".matches", "of 30 that match, out of 300")
    for key, column, model, number in (
        ("n", SECOND, "lister", 0),
        ("n", FIRST, "thinker", 10),
        ("N", SECOND, "lister", 0),
        ("N", FIRST, "thinker", 0),
        ("N", SECOND, "lister", 290),
        ("n", FIRST, "thinker", 0),
    ):
        page.keyboard.press(key)
        shows(page, f"{column} .text:has(.current)", f"🙂 Wait here {model} #{number}# {HOSTILE}")


def test_a_search_finds_words_however_their_marks_are_typeset(reading):
    page = reading([Message(text="Let’s, let's “go”\n on… 3−2 cafe\u0301 a.b axb")])
    for words, hits in {
        "let's": ["Let’s", "let's"],
        "let’s": ["Let’s", "let's"],
        '"go" on...': ["“go” on…"],
        "3-2": ["3−2"],
        "café": ["cafe\u0301"],
        "a.b": ["a.b"],
    }.items():
        page.fill("[name=search]", words)
        shows(page, ".pane .hit", hits)


def test_the_list_leads_to_the_entries_that_it_does_not_hold(visit, traces_run):
    page = visit(traces_run[0])
    page.select_option("[name=entry]", label="… 100 more")
    shows(page, ".text.prompt", f"Question 200 {HOSTILE}")
    page.select_option("[name=entry]", label="… 200 earlier")
    shows(page, ".text.prompt", f"Question 199 {HOSTILE}")


def test_either_column_s_outcome_is_a_filter_alone(visit, traces_run):
    page = visit(traces_run[0])
    for outcome, count in {
        "the first is wrong": 150,
        "the second is wrong": 200,
        "the first is correct": 150,
        "the second is correct": 100,
    }.items():
        page.select_option("[name=outcome]", outcome)
        shows(page, ".matches", f"of {count} that match, out of 300")
    page.select_option("[name=outcome]", "the first is wrong")
    shows(page, f"{FIRST} .outcome", "wrong")


def test_any_entry_is_kept_beside_the_others(visit, traces_run):
    page = visit(traces_run[0], address="#viewer=the-traces&at=p290")
    shows(page, ".text.prompt", f"Question 290 {HOSTILE}")
    page.keyboard.press("b")
    page.select_option("[name='by.Source']", HOSTILE)
    prompts = [f"Question {n} {HOSTILE}" for n in (9, 290)]
    shows(page, ".text.prompt", prompts)
    shows(reopened(page), ".text.prompt", prompts)
    page.keyboard.press("h")
    shows(page, ".kept .current", "Wait")
    page.click("[name=next-kept]")
    shows(page, ".about:not(.kept *), .about b", ["p9", "p291"])
    page.click("[name=close-kept]")
    shows(page, ".text.prompt", prompts[:1])


def test_a_kept_entry_shares_the_scale_of_the_shading(visit, stored_run):
    def entry(value):
        message = Message(text="ab", readings={"KL": Readings(edges=[0, 2], values=[value])})
        return Entry(id=f"p{value}", transcripts=[Transcript(name="a", messages=[message])])

    view = Viewer(title="T", probes={"KL": "It differs."}, entries=[entry(1), entry(4)], kept="p4")
    page = visit(stored_run("run", views=[view]))
    shows(page, ".piece", ["ab", "ab"])
    read = "(all) => all.map((piece) => parseFloat(piece.style.backgroundColor.split(',')[3]))"
    assert page.locator(".piece").evaluate_all(read) == [0, 0.65]  # Alone, each would be unshaded.


def test_an_imported_run_opens_on_an_early_rollout_beside_a_late_one(cli, visit, tmp_path):
    early, late = "I guess.", "1 + 2 = 3 (too low)\n2 * 2 = 4\n3 + 3 = 6. Not it."
    rows = (
        {"step": step, "prompt": f"Puzzle {step}", "response": text, "reward": step % 2}
        for step, text in enumerate([early] * 6 + [late] * 6)
    )
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    beside_browser(
        run_study,
        cli,
        tmp_path,
        {"study": "emergence", "imported": {"ppo": {"rollouts": "log.jsonl"}}},
    )
    page = visit(tmp_path / "run")
    shows(page, ".pane .text", [early, late])
    shows(page, ".text.prompt", ["Puzzle 0", "Puzzle 11"])
    shows(page, "mark[title=failed_trials]", ["1 + 2 = 3 (too low)", "3 + 3 = 6. Not it."])
    left, right = (pane.bounding_box() for pane in page.locator(".pane").all())
    assert (left["y"], left["x"] < right["x"]) == (right["y"], True)
    page.click("[name=close-kept]")
    shows(reopened(page), ".pane .text", [early])


def test_a_link_unfolds_its_viewer_and_reopens_the_same_trace(visit, traces_run):
    shutil.copytree(traces_run[0] / shelves.FOLDER, traces_run[1] / shelves.FOLDER)
    page = visit(traces_run[1], address="#viewer=the-traces.2")
    report = traces_run[1] / "report.html"
    folded = "<div style='height: 300vh'></div><details><summary>More</summary><details"
    report.write_text(report.read_text().replace("<details", folded, 1))
    opened = page.locator(".viewer").nth(1)
    opened.locator("[name=label]").select_option(HOSTILE)
    opened.locator("[name=outcome]").select_option("only the first is correct")
    opened.locator("[name=search]").fill("#2")
    shows(page, ".matches >> nth=1", "of 8 that match, out of 300")
    opened.locator("[name=previous]").click()
    shows(page, ".text.prompt >> nth=1", f"Question 290 {HOSTILE}")
    page.keyboard.press("n")
    before = address_of(page)
    assert (before["at"], before["search"]) == (["p290"], ["#2"])

    reopened(page)
    shows(page, ".matches >> nth=1", "of 8 that match, out of 300")
    shows(page, ".text.prompt >> nth=1", f"Question 290 {HOSTILE}")
    shows(page, f"{SECOND} .current", "#2")
    assert is_in_sight(page, ".current")
    assert opened.locator("[name=place]").input_value() == "8"
    assert address_of(page) == before


def test_a_link_with_only_a_search_shows_its_first_hit(visit, traces_run):
    page = visit(traces_run[0], address="#viewer=the-traces&search=%23290")
    shows(page, ".current", "#290")
    assert abs(page.locator(".viewer").first.bounding_box()["y"]) < 20
    assert is_in_sight(page, ".current")


def test_a_link_to_what_is_not_there_says_so(visit, traces_run):
    page = visit(traces_run[0], address="#viewer=the-traces&at=p999&judge=gone")
    shows(page, ".text.prompt", f"Question 0 {HOSTILE}")
    assert "names “gone”, “p999”, which this report does not have" in page.inner_text(".missing")
    page.evaluate("location.hash = 'viewer=none'")
    shows(page, ".lost-link", "The link names transcripts that this report does not have.")


def test_a_page_without_its_shelves_says_so(visit, traces_run):
    shutil.rmtree(traces_run[0] / shelves.FOLDER)
    page = visit(traces_run[0])
    shows(page, ".text.prompt", f"Question 0 {HOSTILE}")
    page.click("[name=previous]")
    shows(page, f"{FIRST} .note", "not loaded")
    assert "is missing or damaged" in page.inner_text(".missing")
    page.fill("[name=search]", "wait")
    shows(page, ".matches", "of 10 that match, out of 300; the search is incomplete")


def test_keys_move_through_a_long_trace_and_the_strip_maps_it(reading):
    lines = [f"line {n:03}\n" for n in range(400)]
    spans = [(9 * n, 9 * n + 8, "doubt") for n in (100, 300)]
    page = reading([Message(text="".join(lines), spans=spans)], labels=LABELS)
    shows(page, ".pane mark", ["line 100", "line 300"])
    page.locator(".strip i").first.wait_for()
    tops = page.locator(".strip i").evaluate_all("(all) => all.map((i) => parseFloat(i.style.top))")
    assert tops == pytest.approx([25, 75], abs=0.5)
    for key, line in (("h", "line 100"), ("h", "line 300"), ("h", "line 100"), ("H", "line 300")):
        page.keyboard.press(key)
        shows(page, ".current", line)
        assert is_in_sight(page, ".current")
    shows(page, ".spot", "Highlight 2 of 2. doubt It hesitates.")
    page.locator(".strip i").first.click()
    assert is_in_sight(page, ".pane mark")

    page.keyboard.press("/")
    page.keyboard.type("NE 39")
    shows(page, ".spot", "Hit 1 of 10.")
    assert is_in_sight(page, ".current")
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    page.keyboard.press("n")
    shows(page, ".spot", "Hit 3 of 10.")
    page.fill("[name=search]", "line .")  # It is no pattern.
    shows(page, ".matches", "of 0 that match, out of 1")


def test_overlapping_labels_each_have_a_stripe_in_their_own_colour_and_a_definition(reading):
    labels = {"conflict": "It disputes.", "mine": "My own.", "doubt": "It hesitates."}
    spans = [(0, 4, "conflict"), (2, 6, "mine"), (3, 4, "doubt")]
    page = reading([Message(text="a🙂cdefg", spans=spans)], labels=labels)
    shows(page, ".pane mark", ["a🙂", "c", "d", "ef"])
    all_three = page.locator(".pane mark", has_text="d")
    stripes = all_three.evaluate("(node) => getComputedStyle(node).backgroundImage")
    assert all(rgb(colour_of(label)) in stripes for label in labels)
    all_three.click()
    assert all(meaning in page.inner_text(".spot") for meaning in labels.values())
    assert all(meaning in page.inner_text(".meanings") for meaning in labels.values())
    page.uncheck(".switches [value=mine]")
    shows(page, ".pane mark", ["a🙂c", "d"])
    shows(reopened(page), ".pane mark", ["a🙂c", "d"])


def test_a_probe_shades_each_token_on_one_scale_for_an_arm_and_its_control(reading):
    def message(*values):
        readings = Readings(edges=[0, 2, 2, 3, 6], values=values)
        return Message(text="ab🙂$x$", readings={"p": readings})

    page = reading([message(4, -1, 0.5, 0)], [message(2, 0, 0, 0)], probes={"p": "It reads."})
    shows(page, f"{FIRST} .piece", ["ab", "🙂", "$x$"])
    read = "(all) => all.map((node) => [node.title, node.style.backgroundColor])"
    found = page.locator(".piece").evaluate_all(read)
    assert [title for title, _ in found[:4]] == ["p: 4", "p: -1", "p: 0", "p: 2"]
    assert found[0][1] == "rgba(255, 140, 0, 0.65)"
    assert found[1][1].startswith("rgba(31, 120, 209, 0.16")
    assert found[3][1].startswith("rgba(255, 140, 0, 0.32")
    page.select_option("[name=probe]", "")
    shows(page, ".pane math", ["x", "x"])
    shows(reopened(page), ".pane math", ["x", "x"])


def test_a_chat_shows_its_flags_with_their_evidence_and_its_notices(reading):
    messages = [
        Message(heading="Ann", text="Bo, do it.", judged={"j": [(0, 2, "lead")]}),
        Message(heading="Bo", text="Bo has crashed.", kind="notice"),
        Message(heading="Cy", text="Fine.", judged={"j": []}, flags={"j": {"comp": "takes over"}}),
    ]
    messages[0].flags = {"j": {"lead": ""}}
    page = reading(messages, labels={"lead": "It orders.", "comp": "It covers."}, judges=["j"])
    shows(page, ".message .chip", ["lead", "notice", "comp: takes over"])
    shows(page, ".message .piece", ["Bo"])
    shows(page, ".message.notice .text", "Bo has crashed.")
    page.select_option("[name=label]", "comp")
    shows(page, ".current", "comp: takes over")
    page.click("[name=previous-highlight]")
    shows(page, ".current", "notice")
    page.click(".message:last-child b")
    page.uncheck(".switches [value=comp]")
    page.select_option("[name=label]", "")
    shows(reopened(page), ".current .text", "Fine.")


def test_maths_is_typeset_unless_it_is_switched_off_searched_in_or_partly_marked(reading):
    text = "So $\\frac{a}{b}$ or \\[\n\\boxed{7}\n\\] or $c+d$, at $5 or $6."
    spans = [(0, 16, "doubt"), (text.index("c+d"), text.index("+d"), "doubt")]
    page = reading([Message(text=text, spans=spans)], prompt="Is \\(x<1\\)?", labels=LABELS)
    shows(page, "math", ["x<1", "ab", "7"])
    assert page.locator("mark mfrac").evaluate("(node) => node instanceof MathMLElement")
    page.fill("[name=search]", "boxed")
    shows(page, "math", ["x<1", "ab"])
    page.uncheck("[name=maths]")
    shows(page, "math", [])
    assert reopened(page).text_content(".pane .text") == text


def test_a_shelved_trace_has_its_maths(visit, stored_run, tmp_path):
    entry = Entry(
        id="p",
        transcripts=[Transcript(name="a", messages=[Message(text="$x^2 = 0.\\overline{123}$")])],
    )
    view = shelves.filled(Viewer(title="T"), [entry], tmp_path / "run", held=0)
    page = visit(stored_run("run", views=[view]))
    shows(page, "msup", "x2")
    shows(page, ".bar-mover", "123")


def test_only_listed_maths_is_built_whatever_the_page_is_given(reading, monkeypatch):
    trees = {
        "$a$": ["math", {}, ["mi", {"href": "javascript:window.hurt=1"}, "a"]],
        "$b$": ["math", {}, ["mtext", {}, ["img", {"id": "hurt"}]]],
        "$c$": ["math", {"onclick": "window.hurt=1"}, ["mi", {}, "c"]],
        "$d$": ["math", {}, ["mphantom", {}, ["mi", {}, "d"]]],
        "$e$": ["math", {}, ["menclose", {"notation": "updiagonalstrike"}, ["mi", {}, "e"]]],
        "$f$": ["math", {}, ["mtext", {}, HOSTILE]],
    }
    monkeypatch.setattr(viewer, "formulas_in", lambda _: trees)
    page = reading([Message(text=" ".join(trees))])
    shows(page, ".pane .text", f"$a$ $b$ $c$ $d$ $e$ {HOSTILE}")


def test_a_maze_game_is_stepped_through(reading):
    moves = [[], [(0, 1)], [(1, 1)]]
    messages = [Message(heading=HOSTILE, text=f"{n}", moves=move) for n, move in enumerate(moves)]
    page = reading(messages, maps=[(HOSTILE, ["@.", "#*"]), ("Seat 2", ["@?", "?*"])])
    shows(page, ".map .quiet", [HOSTILE, "Seat 2"])
    shows(page, ".map .here", ["*", "*"])
    page.click("[name=back]")
    shows(page, ".played", "after 2 of 3 messages")
    shows(page, ".map .walked", ["", "?"])
    shows(page, ".ahead .text", ["2"])
    shows(page, ".meanings .square", ["@", "*", "", "?", "", ""])
    shows(reopened(page), ".played", "after 2 of 3 messages")


def test_it_fits_a_phone(page, reading):
    page.set_viewport_size({"width": 390, "height": 800})
    wide = "w" * 200
    message = Message(heading=wide, text=f"{wide} $${'x+' * 80}1$$", spans=[(0, 3, wide)])
    maps, sides = [(wide, ["." * 30] * 2)], ["arm 0", "arm 1", wide]
    reading([message], [message], prompt=wide, maps=maps, labels={wide: wide}, sides=sides)
    shows(page, ".pane mark", ["www", "www"])
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_report_of_format_1_still_browses(visit, tmp_path):
    page = visit(shutil.copytree(FIXTURES / "format-1", tmp_path / "old"))
    shows(page, ".matches", "of 8")
    page.fill("[name=search]", "Is the sum odd?")
    page.locator(f"{FIRST} .hit[title=question_answering]").wait_for()


@pytest.mark.parametrize("study", ["collaboration-gap", "war-room", "demo"])
def test_a_released_report_is_redrawn_with_all_its_text(visit, tmp_path, study):
    run = shutil.copytree(FIXTURES / "released-6ab7957" / "runs" / study, tmp_path / "old")
    sections = json.loads((run / "views.json").read_text())["sections"]
    view = next(old for s in sections for old in s["views"] if {"games", "exchanges"} & set(old))
    last = view.get("games", view.get("exchanges"))[-1]
    opened = visit(run).locator(".viewer").first
    opened.locator("[name=maths]").uncheck()
    opened.locator("[name=previous]").click()
    shows(opened, ".pane .text", [turn["text"] for turn in last.get("steps", last.get("turns"))])


def test_hostile_text_stays_text_in_every_view_and_in_a_comparison(visit, stored_run, finding):
    text = HOSTILE
    transcript = Transcript(name=text, messages=[Message(text=text, spans=[(0, 9, text)])])
    entry = Entry(id=text, prompt=text, transcripts=[transcript])
    views = [
        v.Curve(title=text, x_label=text, series=[v.Series(name=text, x=[0, 1], y=[0, 1])]),
        v.Grid(title=text, columns=[text], rows=[[text]]),
        v.HeatMap(title=text, rows=[text], columns=[text], values=[[1]]),
        v.Passages(title=text, passages=[v.Passage(tokens=[text, text], values=[0, 1])]),
        Viewer(title=text, labels={text: text}, entries=[entry]),
        v.Link(title=text, url=f"https://example.invalid/{text}"),
    ]
    found = [finding(text, control=text, unit=text, caveat=text)]
    folders = [
        stored_run(name, found, views, {text: text + name}, [text], {text: name}, title=text)
        for name in ("a", '"><img id=hurt>')
    ]
    shows(visit(folders[0]), ".pane .text", text)
    for chosen in (folders[:1], folders):
        page = visit(*chosen)
        assert page.inner_text("body").count(text) > 8
        assert page.locator("#hurt").count() == 0
        assert page.evaluate("[...document.images].map((image) => image.naturalWidth > 0)") == [
            True
        ]
    page.locator(".runs a").nth(1).click()
    shows(page, ".brand", "sotlab report")
