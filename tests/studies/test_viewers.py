"""What each study gives the viewer, checked against its tables."""

import json
import shutil
from pathlib import Path

import pytest
from support.studies import cast, run_study
from support.viewers import viewers

from sotlab import CallFailed
from sotlab.plan.experiment import Experiment
from sotlab.report import shelves
from sotlab.runs.config import read_config
from sotlab.runs.folder import Run

STORED = Path(__file__).parents[1] / "fixtures" / "released-6ab7957"
LONG = "We build it with Flutter, Node.js and PostgreSQL.\n" + "And so on, at length. " * 80


@pytest.fixture(autouse=True)
def small_page(monkeypatch):
    monkeypatch.setattr(shelves, "_CHARACTERS_IN_PAGE", 1)


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A run that the last release stored, taken up again."""
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)  # It is part of an SAE's key.
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)

    def resume(study, only_analyse=False):
        folder = Path("runs", study)
        experiment = Experiment(read_config(folder / "config.yaml"), study, [], folder)
        if only_analyse:
            experiment.analyse()
        else:
            experiment.run_all()
        return Run(folder), viewers(folder)

    return resume


@pytest.fixture
def war_room(cli, tmp_path):
    def flaky(_, rng):
        if rng.random() < 0.2:
            raise CallFailed("Out of memory.")
        return "Ok, thanks."

    speakers = cast(long=lambda *_: LONG, short=lambda *_: "Ok, thanks.", flaky=flaky)
    tree = {"study": "war-room", "speakers": speakers, "language": "en", "runs": 2, "rounds": 10}
    series = ["announced_crash", "silent_crash", "solo"]
    _, run, _ = run_study(cli, tmp_path, tree | {"series": series})
    return run, viewers(run.path)["Chats"]


def said(view):
    messages = (m for entry in view.entries for own in entry.transcripts for m in own.messages)
    return [message.text for message in messages if message.kind == "said"]


def test_every_chat_is_whole_and_in_order_with_its_flags_and_notices(war_room):
    run, view = war_room
    chats = {entry.id: entry.transcripts[0] for entry in view.entries}
    assert (len(chats), len(view.shelves)) == (6, 1)
    for (series, number), rows in run.table("messages").groupby(["series", "run"]):
        shown = chats[f"{series}: run {number}"].messages
        rows = rows.sort_values(["round", "speaker"])
        assert [own.text for own in shown] == list(rows["text"] + rows["failure"])
        assert [own.kind == "notice" for own in shown] == list(
            rows["error"] | rows["failure"].ne("")
        )
    notices = [m.note for m in chats["announced_crash: run 1"].messages if m.kind == "notice"]
    assert notices.count("crash notice") == 1
    assert chats["silent_crash: run 0"].note == "Crashed from round 5, with no notice: Agent-A."
    assert chats["solo: run 0"].note.startswith("Each member wrote alone")
    flags = {
        m.text: list(m.flags[view.judges[0]]) for m in chats["solo: run 0"].messages if m.flags
    }
    assert flags == {LONG.strip(): ["arch"], "Ok, thanks.": ["phatic"]}
    long = next(m for m in chats["solo: run 0"].messages if m.text == LONG.strip())
    ((start, end, flag),) = long.judged[view.judges[0]]
    assert (flag, "Flutter" in long.text[start:end], end < 60) == ("arch", True, True)
    assert "with the words on which each flag rests" in run.views_path.read_text()


def test_every_episode_of_a_team_has_all_of_its_proposals(cli, tmp_path):
    def propose(_, rng):
        return json.dumps({"selection": [rng.randrange(2) for _ in range(8)]})

    tree = {"study": "interaction-tax", "speakers": cast(a=propose), "most_samples": 6}
    tree |= {"tasks": {"knapsack-8": {"count": 3}}, "arms": {"exchange": {"rounds": 1}}}
    _, run, _ = run_study(cli, tmp_path, tree)
    entries = viewers(run.path)["Episodes"].entries
    assert [entry.id for entry in entries] == [f"knapsack-8/{n}, a" for n in range(3)]
    headings = [f"round {number}, member {seat} (a)" for number in (0, 1) for seat in (1, 2, 3)]
    for entry in entries:
        assert [[m.heading for m in own.messages] for own in entry.transcripts] == [headings] * 2
    stored = [json.loads(proposals) for proposals in run.table("episodes")["proposals"]]
    shown = [transcript.messages for entry in entries for transcript in entry.transcripts]
    assert [[m.text for m in messages] for messages in shown] == [
        [proposal["text"] for proposal in proposals] for proposals in stored
    ]


def test_a_resumed_debate_has_each_of_the_newcomer_s_messages(released):
    run, found = released("norms")
    debates = [own for entry in found["Debates"].entries for own in entry.transcripts]
    shown = []
    for debate in debates:
        first, last = (m for m in debate.messages if "the newcomer" in m.heading)
        assert (first.heading[:7], last.heading[:7]) == ("round 1", "round 2")
        shown.append((last.text, sum("keeps the norm" in m.note for m in (first, last)) / 2))
    episodes = run.table("episodes")
    assert sorted(shown) == sorted(zip(episodes["text"], episodes["complies"], strict=True))


def test_a_resumed_chat_of_an_earlier_release_gains_its_evidence(released):
    run, _ = released("war-room")
    assert "with the words on which each flag rests" in run.views_path.read_text()


def test_every_game_has_its_scores_its_route_and_the_name_of_who_saw_each_map(released):
    run, found = released("collaboration-gap", only_analyse=True)
    view, games = found["Games"], run.table("games")
    assert said(view) == [text for messages in games["messages"] for text in messages]
    assert view.sides[0].startswith("pair") and view.sides[1].startswith("halves")
    shown = {(entry.id, own.name): own for entry in view.entries for own in entry.transcripts}
    for row in games[["maze", "arm", "authors"]].merge(run.table("scores")).itertuples():
        game = shown[f"maze {row.maze}", row.arm]
        assert game.note.startswith(f"Strict score {row.strict:.2f}, lenient {row.lenient:.2f}.")
        assert sum(len(message.moves) for message in game.messages) == row.path.count("]") - 1
        if row.arm.startswith("pair"):
            seats = [f"Seat {n + 1}: {row.authors[n]}" for n in (0, 1)]
            assert [name for name, _ in game.maps] == [*seats, "The whole maze"]


def test_each_steered_arm_has_its_random_control_and_its_steered_tokens(released):
    run, found = released("steering")
    view = found["Steered replies"]
    assert said(view) == list(run.table("traces")["text"])
    assert view.sides == [view.sides[0], view.sides[0].replace("feature", "random"), "unsteered"]
    for arm, control in view.controls.items():
        if arm.startswith("feature at"):
            assert control == arm.replace("feature", "random")
    assert view.controls["feature ablated"] == "random direction ablated"
    for entry in view.entries:
        replies = {own.name: own.messages[-1] for own in entry.transcripts}
        steered, plain = (
            [span for span in replies[arm].spans if span[2] == "steered token"]
            for arm in (view.sides[0], "unsteered")
        )
        assert (len(steered), steered[0][0], plain) == (1, 0, [])


def test_every_held_out_trace_stands_beside_its_start(released):
    run, found = released("emergence", only_analyse=True)
    view = found["tiny: held-out traces"]
    assert sorted(said(view)) == sorted(run.table("traces")["text"])
    assert view.controls[view.sides[0]] == view.sides[1] == "none, step 0"


def test_a_released_run_shows_every_message_once_it_is_replayed(released):
    run, found = released("norms", only_analyse=True)
    debates = [transcript for entry in found["Debates"].entries for transcript in entry.transcripts]
    assert len(debates) == len(run.table("episodes"))
    assert all(debate.messages[0].heading == "round 1, Cy (the newcomer)" for debate in debates)
    run, found = released("interaction-tax", only_analyse=True)
    proposals = run.table("episodes")["proposals"].map(json.loads)
    assert len(said(found["Episodes"])) == sum(map(len, proposals))
