"""The protocols of Ann et al. (arXiv 2608.23541), and three more. Each returns its answer."""

import re

from sotlab.societies.proposals import Proposal, are_same
from sotlab.societies.team import LEAD, Team, worded

Chosen = Proposal | None
ROUNDS = {"self_refine": 3, "vgs": 5, "chain": 3, "magicore": 2, "debate": 2, "hpe": 2}
ROUNDS |= {"exchange": 2, "society": 1}
MOST_ROUNDS = 5
"""The default limit of a discussion that stops by itself."""
_SAMPLES = 8
_YES = re.compile(r"\W*(?:answer\W+)?yes\b(?!\s*(?:/|or no\b|and no\b))", re.IGNORECASE)


async def single_shot(team: Team) -> Chosen:
    """One agent makes one proposal."""
    return team.best(await team.open(1))


async def best_of_n(team: Team) -> Chosen:
    """The best of several independent proposals."""
    heat = [0.6 + step / 20 for step in range(_SAMPLES)]
    return team.best(await team.open(team.rules.samples or _SAMPLES, heat))


async def vote(team: Team) -> Chosen:
    """The commonest of several independent proposals."""
    return team.vote(await team.open(team.rules.samples or _SAMPLES))


async def self_refine(team: Team) -> Chosen:
    """One agent rewrites its best so far."""
    last = await team.propose(0)
    for round in _rounds(team, "self_refine"):
        last = await team.revise(0, round, team.best() or last)
    return team.best()


async def vgs(team: Team) -> Chosen:
    """Verifier-guided search: two children a generation, until two generations bring no gain."""
    alive = await team.open(team.rules.samples or 4, heat=(0.8, 0.9, 1.0, 1.1))
    stalled = 0
    for round in _rounds(team, "vgs"):
        top, before = _ranked(team, alive), team.best()
        # A seat names a sample, so each child takes one that is new.
        seats = (2 * round, 2 * round + 1)
        children = await team.all(
            team.revise(seat, round, peers=top[:3], heat=0.7) for seat in seats
        )
        alive, after = top[:2] + children, team.best()
        stalled = 0 if _moved(team, before, after) else stalled + 1
        if stalled == 2:
            break
    return team.best()


async def chain(team: Team) -> Chosen:
    """Each agent in turn is shown the best so far. With a mixed team it is the cross-chain."""
    last = await team.propose(0)
    for round in _rounds(team, "chain"):
        last = await team.revise(round, round, peers=[team.best() or last])
    return team.best()


async def magicore(team: Team) -> Chosen:
    """A solver, then a reviewer and a refiner in turns."""
    last = await team.propose(0)
    for round in _rounds(team, "magicore"):
        target = team.best() or last
        last = await team.revise(
            2, round, target, critiques=[await team.critique(1, round, target)]
        )
    return team.best()


async def debate(team: Team) -> Chosen:
    """Two sides argue in prose and never revise. The lead reads their last words."""
    asks = ("explore", "verify") if team.rules.as_published else ("propose", "propose")
    openings = await team.all(
        team.propose(seat, ask=worded(asks[seat - 1]), heat=heat)
        for seat, heat in [(1, 0.9), (2, 0.5)]
    )
    positions = [team.describe("under_review", opening) for opening in openings]
    for round in _rounds(team, "debate"):
        sides = [_positions(positions[side], positions[1 - side]) for side in (0, 1)]
        positions = await team.all(
            team.say(seat, round, shown, worded("rebut")) for seat, shown in enumerate(sides, 1)
        )
    shown = [team.describe("peer_score", opening) for opening in openings]
    shown.append(worded("discussion", text="\n\n".join(positions)))
    await team.propose(LEAD, round + 1, shown, worded("conclude"), heat=0.5)
    return team.best()


async def moa(team: Team) -> Chosen:
    """Mixture of agents: independent proposals, then one synthesis."""
    readable = [proposal for proposal in await team.open() if proposal.solution is not None]
    if team.rules.synthesis is not False and len(readable) > 1:
        await team.synthesise(1, readable)
    return team.best()


async def hpe(team: Team) -> Chosen:
    """A planner sets a focus for each executor, and integrates what they write."""
    past: list[str] = []
    for round in _rounds(team, "hpe"):
        plan = await team.say(LEAD, round, past, worded("plan", count=team.size))
        shown = [worded("the_plan", text=plan)]
        parts = await team.all(
            team.propose(
                seat, 2 * round - 2, shown, worded("execute", number=seat + 1, count=team.size)
            )
            for seat in range(team.size)
        )
        past = [*shown, team.describe("under_review", await team.synthesise(2 * round - 1, parts))]
    return team.best()


async def exchange(team: Team) -> Chosen:
    """A debate in which every agent submits a solution in every round."""
    latest = await team.open()
    for round in _rounds(team, "exchange"):
        latest = await team.all(
            team.revise(seat, round, proposal, peers=latest[seat + 1 :] + latest[:seat])
            for seat, proposal in enumerate(latest)
        )
    if team.rules.synthesis:
        await team.synthesise(round + 1, latest)
    return team.best()


async def society(team: Team) -> Chosen:
    """One model voices every perspective through a staged discussion, and then concludes."""
    voices = "\n".join(f"- {voice}" for voice in team.rules.perspectives)
    if team.rules.stop != "rounds":
        return await _society_until_settled(team, voices)
    ask = worded("society", perspectives=voices, rounds=len(_rounds(team, "society")))
    talk = await team.say(LEAD, 0, (), ask, heat=0.7)
    await team.propose(LEAD, 1, [worded("discussion", text=talk)], worded("conclude"), heat=0.5)
    return team.best()


async def _society_until_settled(team: Team, voices: str) -> Chosen:
    """The same stages with a call for each round, after which the model is asked whether to end."""
    talk = await team.say(LEAD, 0, (), worded("society_opening", perspectives=voices), heat=0.7)
    shown = [worded("discussion", text=talk)]
    for round in range(1, 1 + (team.rules.rounds or MOST_ROUNDS)):
        ask = worded("society_round", perspectives=voices)
        if not (talk := await team.say(LEAD, round, shown, ask, heat=0.7)):
            continue  # A round that failed settles nothing.
        shown.append(worded("discussion_round", number=round, text=talk))
        question, title = worded(f"is_{team.rules.stop}"), f"Stop after round {round}?"
        if _YES.match(await team.say(LEAD, round, shown, question, heat=0.3, title=title)):
            break
    await team.propose(LEAD, round + 1, shown, worded("society_closing"), heat=0.5)
    return team.best()


def _rounds(team: Team, protocol: str) -> range:
    return range(1, 1 + (team.rules.rounds or ROUNDS[protocol]))


def _moved(team: Team, before: Chosen, after: Chosen) -> bool:
    """Whether the team's best has changed: in its score, or with no scores, in its solution."""
    if not before or not after:
        return before is not after
    if team.challenge.scored:
        return before.score != after.score
    return not are_same(team.challenge, before, after)


def _ranked(team: Team, proposals: list[Proposal]) -> list[Proposal]:
    """The valid ones from the best down, then the rest."""
    if (first := team.best(proposals)) is None:
        return proposals
    return [first, *_ranked(team, [other for other in proposals if other is not first])]


def _positions(ours: str, theirs: str) -> list[str]:
    return [
        worded("position", side="Your", text=ours),
        worded("position", side="The other", text=theirs),
    ]
