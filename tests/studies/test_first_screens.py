"""An imported war room's report: its answer, its series' names, and its chats, in Chromium too."""

import json
import random
from contextlib import chdir

import pytest
from support.abstracts import answer_of
from support.browser import watched_page
from support.stored import findings

from sotlab.plan.experiment import Experiment
from sotlab.studies.war_room.importing import read_chats

BRIEF = "@all A bakery wants an app for its orders."
FILLER = " That is how things stand with the plan for this week, as far as it goes for the client."
STYLES = [
    "Ok, thanks.",
    "We build it with Flutter, Node.js and PostgreSQL." + FILLER,
    "@Alpha, can you draft the budget by Friday?" + FILLER,
]
NICKNAMES = ["Alpha", "Bravo", "Charlie"]


def platform_run(series, number):
    """In A each model has a style. In B clones have none, and a limit stops four chats of six."""
    rng, is_cloned = random.Random(f"{series}{number}"), series == "B"
    rounds = 3 if is_cloned and number < 4 else 8
    messages = [{"sender": "user", "text": BRIEF}]
    for turn in range(rounds):
        for seat, nickname in enumerate(NICKNAMES):
            style = rng.choice(STYLES) if is_cloned or rng.random() < 0.2 else STYLES[seat]
            is_error = rounds == 3 and (turn, seat) == (2, 2)
            messages.append(
                {"sender": f"seat{seat}", "round": turn, "agent_nickname": nickname}
                | {"agent": nickname if is_cloned else f"Model {seat}", "isError": is_error}
                | {"model_id": "big-v1" if is_cloned else f"model-{seat}"}
                | {"text": "Rate limit reached." if is_error else style}
            )
        messages.append({"sender": "system", "system": f"— Round {turn + 2} —"})
    condition = {"cloneModelName": "Big 70B"} if is_cloned else {}
    return {"series": series, "condition": condition, "conversation": {"messages": messages}}


def write(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    folder = tmp_path_factory.mktemp("room")
    write(folder / "runs.jsonl", [platform_run(series, n) for series in "AB" for n in range(6)])
    said = [{"run": 1, "speaker": name, "text": STYLES[0]} for name in NICKNAMES]
    write(folder / "mine.jsonl", said)
    paths = {"A": "runs.jsonl", "B": "runs.jsonl", "C": "mine.jsonl"}
    tree = {"study": "war-room", "imported": {key: {"path": path} for key, path in paths.items()}}
    with chdir(folder):
        Experiment(tree, "room", [], folder / "run").run_all()
    return folder / "run"


def test_a_series_that_errors_cut_short_is_no_matched_control(room):
    caveat = "“B” is not a matched control, since rate limits cut 4 of its 6 chats short"
    found = findings(room)
    assert found["cosine: B - A"]["caveat"] == found["excess: B - A"]["caveat"] == caveat
    assert found["cosine: A - shuffled"]["caveat"] == ""
    assert caveat.replace("B", "clones (B)") + "." in answer_of(room).caveats


def test_only_the_paper_s_own_series_get_its_names(room):
    names = json.loads((room / "views.json").read_text())["arm_names"]
    assert names == {"A": "mixed models (A)", "B": "clones (B)"}
    assert "one message" in findings(room)["cosine: C - shuffled"]["caveat"]


def test_clones_with_no_named_model_go_by_its_id(tmp_path):
    path = write(tmp_path / "b.jsonl", [platform_run("B", 5) | {"condition": {}}])
    assert {row["model"] for row in read_chats(path, "B")["messages"]} == {"big-v1"}


@pytest.mark.system
def test_the_first_screen_answers_and_a_chat_is_whole(room):
    with watched_page() as page:
        page.goto((room / "report.html").as_uri())
        for width, height in ((1280, 800), (390, 844)):
            page.set_viewport_size({"width": width, "height": height})
            box = page.locator(".answer").bounding_box()
            assert box["y"] + box["height"] < height
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        answer = page.locator(".answer").inner_text()
        assert "“mixed models (A)”, members behaved differently from each other" in answer
        assert "roles" in answer.split(".")[0]
        assert "is not a matched control" in page.locator("header").text_content()
        page.locator("summary", has_text="The series").click()
        assert "Every member is a copy of one model." in page.inner_text("body")

        page.locator("summary", has_text="Chats").click()
        messages = page.locator(".viewer .message")
        messages.first.wait_for()
        assert (messages.count(), BRIEF in messages.first.text_content()) == (25, True)
        assert "Alpha (Model 0)" in messages.nth(1).text_content()
        page.select_option("[name=entry]", "B: B-run01")
        page.locator(".viewer .message", has_text="Alpha (Big 70B)").first.wait_for()
