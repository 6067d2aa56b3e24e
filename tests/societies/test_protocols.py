import asyncio
import json
from itertools import permutations

import pytest
from support.scripted import behave, scripted
from support.teams import copier, independent, script, shown

from sotlab import CallFailed, Model, Speaker, UserError
from sotlab.errors import ContextOverflow
from sotlab.societies.catalogue import BUILT_IN, load_protocol, most_calls, play
from sotlab.societies.challenges import Graded, Optimisation
from sotlab.societies.rules import Rules
from sotlab.societies.team import Team
from sotlab.studies.interaction_tax.observations import revisions
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.optimisation.catalogue import load_task

CUT = Optimisation(load_task("maxcut-g20", 0))
SUM = Graded(Problem("p", "own", "all", "What is 2 + 2?", "math", '{"answer": "4"}'))


@pytest.fixture
def team(journal):
    speakers = {name: Speaker(Model(scripted(name)), journal) for name in "abc"}

    def make(challenge=CUT, repeat=0, **rules):
        return Team(challenge, speakers, "abc", Rules(**rules), repeat)

    return make


CALLS = {"single_shot": 1, "best_of_n": 8, "self_refine": 4, "chain": 4, "magicore": 5}
CALLS |= {"debate": 7, "moa": 4, "hpe": 10, "vote": 8, "exchange": 9, "society": 2}


@pytest.mark.parametrize("name", BUILT_IN)
async def test_each_protocol_makes_its_calls_and_returns_its_best(team, name):
    prompts, played = script(independent), team()
    chosen = await play(load_protocol(name), played)
    assert len(prompts) == played.usage.calls <= most_calls(name, played.rules, 3)
    assert played.usage.calls in ([CALLS[name]] if name in CALLS else range(8, 15, 2))
    assert played.usage.evaluations == len(played.proposals)
    assert name == "vote" or chosen.score == max(own.score for own in played.proposals)


@pytest.mark.parametrize("name", BUILT_IN)
async def test_each_protocol_runs_on_a_graded_problem_and_never_hears_its_verdict(team, name):
    prompts = script(lambda _, rng: rng.choice(["\\boxed{4}", "\\boxed{5}"]))
    played = team(SUM)
    assert (await play(load_protocol(name), played)).solution.said in "45"
    assert not any("score" in prompt for prompt in prompts)
    assert played.usage.evaluations == 0


@pytest.mark.parametrize("name", BUILT_IN)
async def test_when_every_call_fails_there_is_no_answer_and_each_is_counted(team, name):
    def fail(*_):
        raise CallFailed("down")

    script(fail)
    played = team()
    assert await play(load_protocol(name), played) is None
    assert played.usage.failed == played.usage.calls > 0


@pytest.mark.parametrize(
    ("rules", "seen"),
    [
        ({"sees": "nothing"}, [(0, 0, 0)] * 6),
        ({"sees": "scores"}, [(0, 2, 0)] * 6),
        ({"sees": "critiques"}, [(0, 0, 2)] * 6),
        ({"sees": "solutions"}, [(2, 0, 0)] * 6),
        ({"from_round": 2}, [(0, 0, 0)] * 3 + [(2, 0, 0)] * 3),
    ],
)
async def test_an_agent_sees_of_its_peers_what_the_rules_say(team, rules, seen):
    prompts = script(independent)
    await play(load_protocol("exchange"), team(**rules))
    assert seen == [
        (
            len(shown(own, "The solution of")),
            own.count("has a solution (score"),
            own.count("Feedback from"),
        )
        for own in prompts
        if "Your last solution" in own
    ]


async def test_arms_branch_from_the_same_first_proposals(team):
    prompts, teams = script(copier), [team(), team(sees="nothing")]
    for own in teams:
        await play(load_protocol("exchange"), own)
    first, second = ({p.seat: p.text for p in own.proposals if p.round == 0} for own in teams)
    assert first == second
    assert len(set(first.values())) == 3
    assert len(prompts) == 3 + 6 + 6


async def test_critique_is_vague_or_names_one_fault(team):
    prompts = script(independent)
    await play(load_protocol("magicore"), team())
    assert not any("exactly one fault" in prompt for prompt in prompts)
    await play(load_protocol("magicore"), team(critique="specific"))
    assert sum("exactly one fault" in prompt for prompt in prompts) == 2


async def test_only_the_solution_s_field_reaches_a_peer(team):
    def boastful(prompt, rng):
        return json.dumps(json.loads(independent(prompt, rng)) | {"note": "hours of search"})

    prompts = script(boastful)
    await play(load_protocol("exchange"), team())
    assert not any("hours" in prompt for prompt in prompts)


async def test_an_overflow_drops_peers_from_the_last_and_is_counted(team):
    answered = []

    def cramped(prompt, rng):
        if len(shown(prompt, "The solution of")) > 1:
            raise ContextOverflow("too long")
        answered.append(prompt)
        return independent(prompt, rng)

    script(cramped)
    played = team(rounds=1)
    await play(load_protocol("exchange"), played)
    assert (played.usage.trimmed, played.usage.failed) == (3, 0)
    assert all(shown(own, "Your last") and shown(own, "The solution of") for own in answered[3:])
    assert [row["peers"] for row in revisions(played)] == ["b", "c", "a"]


async def test_an_unreadable_reply_is_retried_with_its_error(team):
    script(lambda p, rng: independent(p, rng) if "not be read: no answer" in p else "Eh?")
    once, twice = team(), team(attempts=3)
    assert await play(load_protocol("single_shot"), once) is None
    assert (await play(load_protocol("single_shot"), twice)).valid
    assert (twice.usage.calls, twice.usage.evaluations) == (2, 1)


async def test_a_tied_vote_is_a_fair_lot_that_order_cannot_change(team):
    answers = iter("456" * 40)
    script(lambda *_: f"\\boxed{{{next(answers)}}}")
    winners = []
    for repeat in range(40):
        played = team(SUM, repeat)
        (winner,) = {played.vote(order) for order in permutations(await played.open())}
        winners.append(winner.seat)
    assert min(map(winners.count, range(3))) > 5


async def test_better_and_worse_follow_the_task_s_direction(team):
    task = load_task("tsp-8", 0)
    best, plain = task.search(task.rng("s")).tolist(), list(range(8))
    tours = iter([plain, best, plain, best[::-1], [0] * 8])
    script(lambda *_: json.dumps({"tour": next(tours)}))
    played = team(Optimisation(task), rounds=4)
    await play(load_protocol("self_refine"), played)
    assert [row["change"] for row in revisions(played)] == [1, -1, 0, -1]


async def test_an_episode_does_not_wait_for_another_s_round(team):
    release = asyncio.Event()

    async def held_up(call):
        if "30 nodes" in call.prompt:
            await release.wait()
        return independent(call.prompt, call.rng)

    behave(held_up)
    slow = team(Optimisation(load_task("maxcut-g30", 0)))
    waiting = asyncio.create_task(play(load_protocol("exchange"), slow))
    assert await play(load_protocol("exchange"), team())
    assert not slow.proposals
    release.set()
    assert await waiting


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mao", "Did you mean 'moa'"),
        ("gone.py:f", "no file gone.py"),
        ("no_such_module:f", "no module no_such_module"),
        ("json:dumps", "must be an `async def`"),
    ],
)
def test_a_protocol_that_is_not_there_is_named(name, message):
    with pytest.raises(UserError, match=message):
        load_protocol(name)
