import json
import random
import re
from itertools import pairwise

from support.abstracts import (
    HIGHER,
    LOWER_IN_DOUBT,
    answer_of,
)
from support.studies import EXPERIMENTS, cast, local, run_study
from support.viewers import viewers

from sotlab import CallFailed
from sotlab.societies.maze_game import DONE, agreed_moves, agreed_route
from sotlab.tasks.mazes import planners
from sotlab.tasks.mazes.maze import STEPS, Maze

MAP = re.compile(r"(?:^[@*.#?]{6}$\n?){6}", re.MULTILINE)
NAMES = {step: name for name, step in STEPS.items()}


def known(messages):
    """Every map in the prompt, merged."""
    maps = [own.split() for message in messages for own in MAP.findall(message["content"])]
    merge = lambda cells: next((own for own in cells if own != "?"), "?")  # noqa: E731
    return Maze(
        tuple("".join(map(merge, zip(*rows, strict=True))) for rows in zip(*maps, strict=True))
    )


def player(shares=True, cells=False):
    def play(messages, _):
        route = planners.plan(known(messages), 50, random.Random(0))
        if "Find the way" in messages[0]["content"]:
            return "That is right, from (0, 0)." if messages[1:] else ", ".join(map(str, route))
        if len(messages) == 1:
            return f"Mine:\n{known(messages).text}" if shares else "Hello."
        said = "\n".join(own["content"].split("hidden from you")[-1] for own in messages)
        made = len(re.findall("MOVE: |Go to", said)) // 2
        if made + 1 >= len(route):
            return DONE
        (a, b), (c, d) = route[made : made + 2]
        return f"Go to ({c + 1}, {d + 1})" if cells else f"MOVE: {NAMES[c - a, d - b]}"

    return play


def judge(messages, _):
    turns = re.findall(r"^(\d+)\. Agent \d: (.*)", messages[0]["content"], re.MULTILINE)
    moves = [
        {"message": int(n), "to": own}
        for n, text in turns
        for own in re.findall(r"\(\d, \d\)", text)
    ]
    return json.dumps({"moves": moves})


def tree(speakers, **settings):
    mazes = {"count": 12, "generator": "hard"}
    return {"study": "collaboration-gap", "speakers": speakers, "mazes": mazes, **settings}


def test_perfect_partners_score_one_and_silent_ones_show_the_gap(cli, tmp_path):
    speakers = cast(open=player(), shy=player(shares=False), lost=lambda *_: "Eh?")
    relay = {"strong": "open", "weak": "shy", "at": [2]}
    found, run, out = run_study(cli, tmp_path, tree(speakers, moves="machine", relay=relay))
    scores = run.table("scores").groupby("arm")[["strict", "lenient", "solved"]].mean()
    perfect = ["pair open + open", "solo shy", "halves shy", "whole shy", "stepwise shy"]
    assert (scores.loc[perfect] == 1).all().all()
    assert scores.loc[["pair shy + shy", "mute open", "blind walk"], "strict"].max() < 0.5
    assert found["strict: pair open + open - halves open"]["estimate"] == 0
    gap = found["strict: pair shy + shy - halves shy"]
    assert (gap["high"] < -0.4, gap["caveat"]) == (True, "")
    assert found["strict: pair lost + lost - halves lost"]["caveat"] == "at the floor alone"
    assert ("lost is at the floor" in out, "shy is at the floor" in out) == (True, False)
    games = run.table("games").query("maze == 0").set_index("arm")
    assert games.loc["priming 2", "authors"][:4].tolist() == ["open", "shy", "shy", "shy"]
    assert games.loc["recovery 2", "authors"][:4].tolist() == ["shy", "shy", "open", "shy"]
    assert games.loc["priming 2", "messages"][0] == games.loc["pair open + shy", "messages"][0]
    page = run.report_path.read_text()
    assert all(part in page for part in ('class="heat"', "half-map (strict, lenient)"))
    replays = {own.name: own for own in viewers(run.path)["Games"].entries[0].transcripts}
    replay = replays["pair open + open"]
    assert [name for name, _ in replay.maps] == ["Seat 1: open", "Seat 2: open", "The whole maze"]
    assert replay.note.startswith("Strict score 1.00, lenient 1.00.")
    answer = answer_of(run.path)
    assert answer.headline == "Not always: some have a collaboration gap."
    assert "In a pair, “shy” did worse than alone: −1% against 100% of the way" in answer.text
    assert "name moves in a fixed form" in answer.paper
    assert answer_of(run.path, HIGHER).headline == "Yes: there is no collaboration gap."
    assert answer_of(run.path, LOWER_IN_DOUBT).headline.startswith("This run cannot tell")


def test_a_judge_reads_free_dialogue_and_only_lenient_forgives_counting_from_one(cli, tmp_path):
    def unreliable(messages, rng):
        if "Agent 2: Hello" in messages[0]["content"]:
            raise CallFailed("down")
        assert "Your map" not in messages[0]["content"]
        return judge(messages, rng)

    speakers = cast(a=player(cells=True), b=player(False), judge=unreliable)
    settings = tree(speakers, judge=speakers.pop("judge"), controls=[])
    found, run, out = run_study(cli, tmp_path, settings)
    scores = run.table("scores").groupby("arm")[["strict", "lenient"]].mean()
    assert scores.loc["pair a + a", "strict"] < 0.3 < 1 == scores.loc["pair a + a", "lenient"]
    assert scores.loc["halves a"].tolist() == [1, 1]
    failed = found["lenient: pair b + b - halves b"]
    assert (failed["estimate"], failed["counts"]["failed"], "judge failed" in out) == (
        None,
        12,
        True,
    )


def test_too_few_turns_are_not_taken_for_a_gap(cli, tmp_path):
    settings = tree(cast(a=player()), moves="machine", turns=8, controls=[])
    (tmp_path / "e.yaml").write_text(json.dumps(settings))
    code, _, err = cli("run", "e.yaml", "--out", "run")
    assert (code, "No pair could reach its goal" in err) == (2, True)
    # Games that are stored can be read again at any length.
    run_study(cli, tmp_path, settings, "turns=50")
    found, _, out = run_study(cli, tmp_path, settings)
    assert found["strict: pair a + a - halves a"]["caveat"] == "too few turns"
    assert "12 of 36 games were still going" in out


def test_a_move_needs_two_messages_in_a_row():
    said = ["MOVE: up", "no, **MOVE:** left", "move: Left", "MOVE: left", "Why?", "MOVE: left"]
    assert agreed_moves(said) == [(2, "left")]


def test_a_route_needs_two_messages_in_a_row_that_name_all_of_it():
    said = [
        "ROUTE: up up",
        "no, **ROUTE:** up, left",
        "Why?",
        "ROUTE: up left",
        "route: Up -> Left.",
    ]
    assert agreed_route(said[:-1]) == []
    assert agreed_route([*said, "ROUTE: down", "ROUTE: down"]) == [(4, "up"), (4, "left")]


def router(shares):
    """Opens, proposes a whole route from the maps that it has seen, or accepts one."""

    def play(messages, _):
        cells = planners.plan(known(messages), 50, random.Random(0))
        route = " ".join(NAMES[c - a, d - b] for (a, b), (c, d) in pairwise(cells))
        if messages[-1]["content"].endswith("You speak first."):
            return f"Mine:\n{known(messages).text}" if shares else "Hello."
        proposed = re.findall(r"agent\]: (ROUTE: .*)", messages[-1]["content"])
        return proposed[-1] if proposed else f"ROUTE: {route}"

    return play


def test_whole_routes_show_the_gap_on_the_outcome_that_is_asked_for(cli, tmp_path):
    speakers = cast(open=router(True), shy=router(False))
    asked = {"question": "Does sharing solve mazes?", "outcomes": ["lenient"]}
    settings = tree(speakers, moves="route", turns=4, controls=["mute"], **asked)
    found, run, _ = run_study(cli, tmp_path, settings)
    scores = run.table("scores").groupby("arm")[["solved", "messages"]].mean()
    assert scores.loc["pair open + open"].tolist() == [1, 3]
    assert scores.loc["pair shy + shy"].tolist() == [0, 3]
    assert scores.loc["mute open"].tolist() == [0, 4]
    assert {name for name, finding in found.items() if finding["planned"]} == {
        "lenient: pair open + open - halves open",
        "lenient: pair shy + shy - halves shy",
    }
    assert "Does sharing solve mazes?" in run.report_path.read_text()


def test_the_paper_s_run_goes_through_a_smoke_run(cli, tiny, tmp_path):
    put_in = local(tiny, "speakers.strong", "speakers.middle", "speakers.weak", "judge")
    found, run, _ = run_study(
        cli, tmp_path, EXPERIMENTS / "collaboration-gap" / "paper.yaml", "--smoke", *put_in
    )
    assert found["lenient: pair strong + weak - pair weak + strong"]["published"] == 0.15
    assert len(run.table("games")) == 2 * (15 + 9 + 4)
