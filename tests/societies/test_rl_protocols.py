import asyncio
import json

import pytest
from support.scripted import behave, scripted

from sotlab import CallFailed, Model, Problem, Speaker, UserError
from sotlab.societies import rl_protocols
from sotlab.societies.catalogue import BUILT_IN
from sotlab.tasks.mazes.generators import Split
from sotlab.tasks.mazes.maze import Maze

SUM = Problem("p", "own", "all", "What is 2 + 2?", "math", '{"answer": "4"}')
HALVES = (Maze(("@?#", "?.?", "#?*")), Maze(("@.?", "#?.", "?#*")))
MAZE = rl_protocols.maze_problem(Split(Maze(("@.#", "#..", "##*")), HALVES), "maze 0")


@pytest.fixture
def seat(journal):
    def make(name, reply):
        """A speaker who always gives this reply. Its prompts are kept in `heard`."""
        make.heard[name] = []

        def answer(call):
            make.heard[name].append(call.messages[0]["content"])
            if reply is None:
                raise CallFailed("down")
            return reply

        behave(answer, name)
        return Speaker(Model(scripted(name)), journal)

    make.heard = {}
    return make


@pytest.mark.parametrize(
    ("route", "reward"), [("right down right down", 1), ("right down down", 0.5), ("down", 0)]
)
def test_a_pair_s_reward_is_the_distance_that_its_route_makes_good(seat, route, reward):
    row = asyncio.run(rl_protocols.maze(seat("a", f"ROUTE: {route}"), MAZE, moves="route"))
    assert (row["reward"], row["correct"]) == (reward, reward == 1)


@pytest.mark.parametrize(("taken", "half"), [("first", 1), ("second", 0)])
def test_the_policy_sees_only_the_half_of_the_seat_that_the_partner_leaves(seat, taken, half):
    policy, partner = seat("a", "MOVE: right"), seat("b", "MOVE: right")
    row = asyncio.run(rl_protocols.maze(policy, MAZE, turns=2, **{taken: partner}))
    (task,) = seat.heard["a"]
    assert (HALVES[half].text in task, HALVES[1 - half].text in task) == (True, False)
    assert row["reward"] == 0.25


def test_a_user_s_maze_is_dealt_for_a_pair_and_whole_for_one(seat):
    problem = Problem("p", "own", "", "", "maze", json.dumps({"grid": "@..#\n##.*"}))
    policy = seat("a", "ROUTE: right right down right")
    assert asyncio.run(rl_protocols.maze(policy, problem, moves="route"))["reward"] == 1
    assert asyncio.run(rl_protocols.maze_alone(policy, problem))["reward"] == 1
    assert ["@..#\n##.*" in task for task in seat.heard["a"]] == [False, False, True, True]


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_team_protocol_is_rewarded_with_its_answer_s_score(seat, name):
    assert name in rl_protocols.__all__
    protocol = getattr(rl_protocols, name)
    for model, answer, reward in [("a", r"\boxed{4}", 1), ("b", r"\boxed{5}", 0), ("c", "", 0)]:
        assert asyncio.run(protocol(seat(model, answer), SUM))["reward"] == reward


def test_partners_take_their_seats_and_a_failed_call_fails_the_episode(seat):
    policy, expert = seat("a", r"\boxed{5}"), seat("b", r"\boxed{4}")
    seats = ["policy", "expert", "expert"]
    row = asyncio.run(rl_protocols.exchange(policy, SUM, seats=seats, rounds=1, expert=expert))
    assert (row["reward"], len(seat.heard["a"]), len(seat.heard["b"])) == (1, 2, 4)
    with pytest.raises(CallFailed, match="1 of the team's 2 calls failed"):
        asyncio.run(rl_protocols.moa(policy, SUM, absent=seat("c", None)))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"samples": 3}, "no use for `samples`"),
        ({"as_published": True}, "Remove as_published"),
        ({"seats": ["policy", "nobody"]}, "must name each of these"),
        ({"round": 2}, "round"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(seat, settings, cause):
    with pytest.raises(UserError, match=cause):
        asyncio.run(rl_protocols.exchange(seat("a", "4"), SUM, **settings))
