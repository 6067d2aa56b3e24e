import json
import random
from itertools import pairwise
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sotlab.errors import UserError
from sotlab.tasks.mazes import planners
from sotlab.tasks.mazes.generators import MazeConfig, generate
from sotlab.tasks.mazes.maze import Maze
from sotlab.tasks.mazes.routes import Named
from sotlab.tasks.mazes.scoring import grade, walk

GRID = ["@...##", "...##.", "......", ".#....", "##.#..", "..##.*"]
MAZE = Maze.checked(GRID)
ROUTE = [(0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (2, 3), (2, 4), (3, 4), (4, 4), (5, 4), (5, 5)]
CELLS = " -> ".join(map(str, ROUTE))


def test_the_worked_case(cli, tmp_path):
    response = "(1,2) (2,2) (3,2) (4,2) (5,2) (5,3) (5,4) (5,5) (5,6) (6,6)"
    from_zero = "(0,1) (1,1) (2,1) (3,1) (4,1) (4,2) (4,3) (4,4) (4,5) (5,5)"
    rows = [{"grid": GRID, "response": text} for text in (response, from_zero)]
    (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found = [json.loads(line) for line in cli("grade", "maze", "r.jsonl")[1].splitlines()]
    assert [(own["valid"], own["score"], own["lenient_score"]) for own in found] == [
        (False, 0, 0.3),
        (False, 0.3, 0.3),
    ]
    assert "(3, 1) is a wall" in found[1]["reason"]


@pytest.mark.parametrize(
    ("response", "strict", "lenient"),
    [
        (CELLS, 1, 1),
        (json.dumps(ROUTE[1:]), 1, 1),
        (f"From (0, 0) we want (5, 5). Route: {CELLS}. It avoids (3, 1), (4, 1).", 1, 1),
        (
            "\n".join(f"{n}. Move from {a} to {b}" for n, (a, b) in enumerate(pairwise(ROUTE), 1)),
            1,
            1,
        ),
        (f"Draft: {CELLS}, (5, 4), (5, 5). Final answer: (0, 1), (0, 2)", 0.2, 0.2),
        ("down twice, right x4, down 3 steps, then right", 1, 1),
        ("Down, down, right. That is right, I think.", 0.3, 0.3),
        ("right, right, right, right", 0.1, 0.1),
        (" ".join(f"r{r}c{c}" for r, c in ROUTE), 1, 1),
        (" ".join(f"({c + 1},{6 - r})" for r, c in ROUTE), 0, 1),
        (" ".join(f"{'ABCDEF'[c]}{r + 1}" for r, c in ROUTE), 0, 1),
        (f"<think>{CELLS}", 0, 0),
        (f"Route from (0,0) to (5,5):\n{CELLS}", 1, 1),
        (f"Start: (0,0)\nGoal: (5,5)\n\n{CELLS}", 1, 1),
        (f"Final route: {CELLS}\nThis final route reaches the goal at (5,5), past (4,5).", 1, 1),
        ("\n".join(f"{n}. {cell} - it is open" for n, cell in enumerate(ROUTE, 1)), 1, 1),
        ("From (0,0) to (5,5): down two steps, east 4, south three, right", 1, 1),
        ("1. down 2. down 3. right", 0.3, 0.3),
        (" -> ".join(f"{r},{c}" for r, c in ROUTE), 1, 1),
        (", ".join(f"(Row {r}, Col {c})" for r, c in ROUTE), 1, 1),
        ("Go right.", 0.1, 0.1),
        ("That route is right.", 0, 0),
        ("No idea.", 0, 0),
    ],
)
def test_routes_in_each_notation(response, strict, lenient):
    found = grade(MAZE, response)
    assert (found.score, found.lenient_score) == pytest.approx((strict, lenient))


def test_walking_away_scores_below_zero_and_directions_are_never_transposed():
    assert grade(Maze.checked(["..@.*"]), "left, left").score == -1
    assert grade(Maze.checked(["@#", ".#", "*#"]), "right, right").lenient_score == 0


@given(st.text("()[], \n01234rcABdownleftx-", max_size=60))
def test_no_reply_breaks_the_grader_and_lenient_is_never_the_lower(response):
    found = grade(MAZE, response)
    assert found.score <= found.lenient_score <= 1


@pytest.mark.parametrize("grid", [["@#*"], ["@.", "*"], ["@?*"], ["..*"], 5, "", [None]])
def test_a_bad_grid_is_refused_by_line(cli, tmp_path, grid):
    (tmp_path / "r.jsonl").write_text(json.dumps({"grid": grid, "response": "right"}))
    code, _, err = cli("grade", "maze", "r.jsonl")
    assert (code, "line 1" in err, "'grid'" in err) == (2, True, True)


def scores(split, view, risk, rng):
    return walk(split.maze, [Named(*cell) for cell in planners.plan(view, risk, rng)])


def test_the_paper_s_recipe_gives_the_known_mazes_and_floors():
    splits, rng = [generate(MazeConfig(), 0, n) for n in range(400)], random.Random(0)
    assert {own.maze.goal for own in splits} == {(4, 5), (5, 4), (5, 5)}
    assert {own.maze.text.count("#") for own in splits} == {10}
    assert {half.text.count("?") for own in splits for half in own.halves} == {17}
    assert fmean(own.maze.to_goal[0, 0] for own in splits) == pytest.approx(9.66, abs=0.2)
    blind = [scores(own, planners.blind(own.maze), 0, rng).score for own in splits]
    careful = [scores(own, own.halves[0], planners.RISKS["careful"], rng).score for own in splits]
    assert (fmean(blind), fmean(careful)) == pytest.approx((0.23, 0.65), abs=0.06)


@pytest.mark.parametrize(("side", "walls"), [(5, 0.3), (6, 0.3), (8, 0.45)])
def test_a_hard_maze_needs_both_halves(side, walls):
    rng = random.Random(0)
    for index in range(8):
        split = generate(MazeConfig(generator="hard", side=side, walls=walls), 0, index)
        assert split.maze.start[0] != split.maze.start[1]
        assert scores(split, split.maze, 0, rng).solved
        tries = [(half, risk) for half in split.halves for risk in planners.RISKS.values()] * 5
        assert not any(scores(split, *own, rng).solved for own in tries)


@pytest.mark.parametrize(("side", "walls"), [(3, 0.3), (4, 0), (6, 0.75), (18, 0.3)])
def test_any_size_and_density_gives_a_solvable_maze(side, walls):
    maze = generate(MazeConfig(side=side, walls=walls), 0, 0).maze
    assert len(Maze.checked(maze.rows).rows) == side


def test_a_hard_maze_without_walls_is_refused(monkeypatch):
    monkeypatch.setattr("sotlab.tasks.mazes.generators._HARD_TRIES", 200)
    with pytest.raises(UserError, match="needs both halves"):
        generate(MazeConfig(generator="hard", walls=0), 0, 0)
