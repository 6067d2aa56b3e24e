import json
from pathlib import Path

from support.abstracts import (
    LOWER,
    answer_of,
)
from support.scripted import behave, scripted

import sotlab

GRIDS = [["@..", "##.", "..*"], ["@..", ".#.", "#.*"]]
ROUTE = "right right down down"


def game(maze, agents, *texts, **fields):
    return [
        {"problem": maze, "agent": agents[n % len(agents)], "round": n // len(agents), "text": text}
        | {"grid": GRIDS[maze], **fields}
        for n, text in enumerate(texts)
    ]


def run(cli, logs, **settings):
    for name, rows in logs.items():
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    imported = {name: {"path": f"{name}.jsonl", "grader": "maze"} for name in logs}
    tree = {"study": "collaboration-gap", "imported": imported, **settings}
    Path("e.yaml").write_text(json.dumps(tree))
    code, _, err = cli("run", "e.yaml", "--out", "run")
    assert code == 0, err
    return sotlab.open_run("run")


def test_pairs_are_compared_with_lone_play_on_the_same_mazes(cli):
    halfway = ["MOVE: right"] * 4 + ["MOVE: down", "MOVE: left"]
    pairs = game(0, "ab", *halfway) + game(1, "ab", *[f"ROUTE: {ROUTE}"] * 2)
    alone = game(1, "a", "down, down", f"Final route: {ROUTE}") + game(0, "a", ROUTE)
    result = run(cli, {"pairs": pairs, "alone": alone})
    gap = result.findings.loc["imported.lenient: pair pairs - solo alone"]
    assert (gap["level"], gap["control_level"], gap["n"], gap["planned"]) == (0.75, 1, 2, True)
    assert "MOVE: left" in Path("run/report.html").read_text()
    answer = answer_of("run", LOWER)
    assert answer.text == (
        "Not as well: there is a collaboration gap. Working together cost them: pairs in the log "
        "pairs got 20% of the way to the goal, against 40% for lone players in the log alone."
    )
    assert "half of a maze" not in answer.method


def test_a_judge_reads_free_talk(cli):
    behave(lambda _: json.dumps({"moves": [{"message": 2, "to": "right"}]}))
    logs = {"log": game(0, "ab", "Shall we head east?", "Yes.")}
    games = run(cli, logs, judge={"model": scripted("judge")}).table("imported")
    assert games["strict"].tolist() == [0.25]


def test_talk_that_code_cannot_read_has_no_score_and_nobody_accepts_their_own_move(cli):
    rows = game(0, "ab", "Go right, right?", "Yes. Then down, down.", run=1)
    rows += game(0, "ab", "I see a wall.", f"So the final route is {ROUTE}.", run=2)
    rows += [
        row | {"round": n}
        for n, row in enumerate(game(0, "aab", "MOVE: right", "MOVE: right", "No.", run=3))
    ]
    games = run(cli, {"log": rows}).table("imported")
    assert games["failed"].tolist() == [True, False, False]
    assert games["strict"].tolist()[1:] == [1, 0]
    assert "has no gap" in Path("run/summary.json").read_text()
