"""The pages as a reader meets them: opened from disk, with no network."""

import shutil
from pathlib import Path

import pytest
from support.browser import HOSTILE

from sotlab.report import shelves
from sotlab.report import views as v

pytestmark = pytest.mark.system

LABELS = ["doubt", HOSTILE]


@pytest.fixture
def visit(cli, page):
    def open_page(*folders):
        code, out, err = cli("report", *folders)
        assert code == 0, err
        page.goto(Path(out.splitlines()[-1]).resolve().as_uri())
        return page

    return open_page


def shows(page, selector, text):
    from playwright.sync_api import expect

    expect(page.locator(selector)).to_have_text(text, timeout=30_000)


def problem(n):
    """Left is right on even problems, right on every third. A judge finds doubt in every fifth."""
    spans = [(2, 6, "doubt"), (7, 11, HOSTILE)] if n % 5 == 0 else []
    return v.BrowsedProblem(
        id=f"p{n}",
        group=HOSTILE if n % 10 == 9 else "sums",
        question=f"Question {n} {HOSTILE}",
        traces=[
            v.BrowsedTrace(
                model=model,
                text=f"🙂 Wait here {model} #{n}# {HOSTILE}",
                note=HOSTILE,
                correct=n % every == 0,
                highlights={"cues": spans if model == "thinker" else [], "llm": None},
            )
            for model, every in (("thinker", 2), ("lister", 3))
        ],
    )


@pytest.fixture
def traces_run(stored_run, tmp_path, monkeypatch):
    monkeypatch.setattr(shelves, "_CHARACTERS_PER_SHELF", 10_000)
    browser = v.Browser(
        title=HOSTILE,
        sides=("thinker", "lister"),
        labels=LABELS,
        shown_first=["doubt"],
        problems=[problem(n) for n in range(10)],
        shelves=shelves.shelve(map(problem, range(10, 300)), LABELS, tmp_path / "run"),
    )
    assert len(browser.shelves) > 5
    return stored_run("run", views=[browser])


def test_the_filters_reach_every_trace(visit, traces_run):
    page = visit(traces_run)
    shows(page, ".matches", "of 300")
    shows(page, ".left pre", f"🙂 Wait here thinker #0# {HOSTILE}")
    shows(page, ".left mark", ["Wait"])
    page.locator(".legend input").nth(1).check()
    shows(page, ".left mark", ["Wait", "here"])
    page.click("[name=previous]")
    shows(page, ".right pre", f"🙂 Wait here lister #299# {HOSTILE}")
    page.select_option("[name=problem]", "p205")
    shows(page, ".question", f"Question 205 {HOSTILE}")
    shows(page, ".left mark", ["Wait", "here"])

    page.select_option("[name=outcome]", "only left is correct")
    shows(page, ".matches", "of 100 that match, out of 300")
    page.select_option("[name=label]", "doubt")
    shows(page, ".matches", "of 20 that match, out of 300")
    page.click("[name=next]")
    shows(page, ".question", f"Question 20 {HOSTILE}")
    page.fill("[name=place]", "20")
    page.press("[name=place]", "Enter")
    shows(page, ".question", f"Question 290 {HOSTILE}")
    page.select_option("[name=judge]", "llm")
    shows(page, ".matches", "of 0 that match, out of 300")
    shows(page, ".left pre", "")

    for name in ("label", "outcome"):
        page.select_option(f"[name={name}]", "any")
    shows(page, ".left span", f"{HOSTILE}; no verdict from this judge")
    page.select_option("[name=group]", HOSTILE)
    shows(page, ".matches", "of 30 that match, out of 300")
    page.locator("[name=search]").press_sequentially("LISTER #2")
    shows(page, ".matches", "of 11 that match, out of 300")
    page.select_option("[name=left]", "lister")
    shows(page, ".left pre", f"🙂 Wait here lister #29# {HOSTILE}")


def test_a_page_without_its_shelves_says_so(visit, traces_run):
    shutil.rmtree(traces_run / shelves.FOLDER)
    page = visit(traces_run)
    shows(page, ".question", f"Question 0 {HOSTILE}")
    page.click("[name=previous]")
    shows(page, ".left span", "not loaded")
    assert "is missing or damaged" in page.inner_text(".missing")
    page.fill("[name=search]", "wait")
    shows(page, ".matches", "of 10 that match, out of 300; the search is incomplete")


def test_a_report_of_format_1_still_browses(visit, tmp_path):
    fixture = Path(__file__).parents[1] / "fixtures" / "format-1"
    page = visit(shutil.copytree(fixture, tmp_path / "old"))
    shows(page, ".matches", "of 8")
    page.fill("[name=search]", "Is the sum odd?")
    page.locator(".left mark", has_text="Is the sum odd?").wait_for()


def test_a_maze_game_is_stepped_through(visit, stored_run):
    route = [(0, 0), (0, 1), (1, 1)]
    steps = [
        v.ReplayStep(author=HOSTILE, text=f"{n} {HOSTILE}", cells=route[:n]) for n in (1, 2, 3)
    ]
    games = [
        v.ReplayedGame(title=HOSTILE, maps={HOSTILE: ["@.", "#*"]}, steps=steps, ending=HOSTILE),
        v.ReplayedGame(title="lost", maps={"map": ["@?", "?*"]}, steps=steps[:1], ending="Lost."),
    ]
    page = visit(stored_run("run", views=[v.Replay(title="Games", games=games)]))
    shows(page, ".maps .here", "@")
    page.click("[name=forward]")
    page.click("[name=forward]")
    shows(page, ".place", f"3 of 3. {HOSTILE}")
    shows(page, ".dialogue pre", [step.text for step in steps])
    shows(page, ".maps .walked", ["@", "", "*"])
    page.click("[name=back]")
    shows(page, ".maps .walked", ["@", ""])
    page.select_option("[name=game]", "lost")
    shows(page, ".place", "1 of 1. Lost.")
    shows(page, ".maps .hidden", ["?", "?"])


def test_hostile_text_stays_text_in_every_view_and_in_a_comparison(visit, stored_run, finding):
    text = HOSTILE
    turn = v.Turn(heading=text, text=text, highlights=[v.Highlight(start=0, end=9, label=text)])
    views = [
        v.Curve(title=text, x_label=text, series=[v.Series(name=text, x=[0, 1], y=[0, 1])]),
        v.Grid(title=text, columns=[text], rows=[[text]]),
        v.HeatMap(title=text, rows=[text], columns=[text], values=[[1]]),
        v.Passages(title=text, passages=[v.Passage(tokens=[text, text], values=[0, 1])]),
        v.Transcripts(title=text, exchanges=[v.Exchange(prompt=text, turns=[turn])]),
        v.Link(title=text, url=f"https://example.invalid/{text}"),
    ]
    found = [finding(text, control=text, unit=text, caveat=text)]
    folders = [
        stored_run(name, found, views, {text: text + name}, [text], {text: name}, title=text)
        for name in ("a", '"><img id=hurt>')
    ]
    for chosen in (folders[:1], folders):
        page = visit(*chosen)
        assert page.inner_text("body").count(text) > 8
        assert page.locator("#hurt, body script").count() == 0
        assert page.evaluate("[...document.images].map((image) => image.naturalWidth > 0)") == [
            True
        ]
    page.locator(".runs a").nth(1).click()
    shows(page, ".brand", "sotlab report")
