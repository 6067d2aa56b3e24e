"""Does talking cost a team its diversity?

Teams solve verified optimisation tasks under several protocols. Talking has a cost if members who
see each other's solutions end up with closer ones than members who work alone.
"""

import asyncio
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sotlab.engines.speaker import Speaker
from sotlab.plan.analysis import Analysis
from sotlab.plan.plan import Plan
from sotlab.runs.concurrency import together
from sotlab.runs.stages import Rows
from sotlab.societies.catalogue import Function, load_protocol, most_calls, play, reads
from sotlab.societies.proposals import Proposal, Usage
from sotlab.societies.rules import Rules
from sotlab.societies.team import Team
from sotlab.studies.interaction_tax import observations, overview
from sotlab.studies.interaction_tax.config import BUDGETS, MIXED, TeamsConfig
from sotlab.studies.interaction_tax.dynamics import Dynamics
from sotlab.studies.interaction_tax.gains import Gains
from sotlab.studies.interaction_tax.instances import Instance, add_instances
from sotlab.studies.interaction_tax.scores import Scores

Config = TeamsConfig
PAPER = (
    "Ann, Liu and Tan (arXiv 2608.23541). Quality and distance are on other scales here, so only "
    "the direction of a finding can be compared with theirs."
)
TABLES = ("episodes", "rounds", "revisions", "sampling", "examples")
_EPISODES_IN_FLIGHT = 2048


def study(config: Config, plan: Plan) -> None:
    def analyse() -> list[Analysis]:
        scores = Scores(plan.read("episodes"))
        return [
            overview.levels(config, plan, scores),
            *Dynamics(config, scores, plan.read("rounds"), plan.read("revisions")),
            *Gains(config, scores),
            overview.examples(plan),
        ]

    add_stages(config, plan)
    team = MIXED if MIXED in config.lineups else next(iter(config.lineups))
    planned = [f"diversity: {team}, *, round 1", f"interaction: {team}, *"]
    plan.report(analyse, [*planned, "factorial.diversity", "factorial.synthesis"])


def smoke(config: Config) -> dict[str, Any]:
    return {
        "tasks": {name: {"count": 1} for name in config.tasks},
        "problems": {name: {"count": 1} for name in config.problems},
        "arms": {
            name: {"attempts": 1, "from_round": 1}
            | ({"rounds": 1} if "rounds" in reads(arm.protocol) else {})
            for name, arm in config.arms.items()
        },
        "most_samples": 3,
    }


def add_stages(config: Config, plan: Plan) -> None:
    """Every team plays every arm on every instance. No episode waits for another."""
    speakers = {name: plan.speaker(each, config.sampling) for name, each in config.speakers.items()}
    protocols = {
        name: load_protocol(arm.protocol, arm.settings) for name, arm in config.all_arms.items()
    }
    episodes = _Episodes(config, speakers, protocols)
    teams = [team for team in config.lineups if config.arms_of(team)]
    gate = asyncio.Semaphore(max(1, _EPISODES_IN_FLIGHT // (len(teams) * len(protocols))))

    async def play_all(row: Mapping[str, Any]) -> Rows:
        async with gate:
            instance = Instance.of(row, config)
            played = await together(episodes.team_rows(instance, row, team) for team in teams)
        return {name: [row for rows in played for row in rows[name]] for name in TABLES}

    def calls_of(team: str) -> int:
        size, arms = len(config.seats(team, 0)), [config.all_arms[n] for n in config.arms_of(team)]
        return config.most_samples + sum(most_calls(arm.protocol, arm, size) for arm in arms)

    instances = add_instances(config, plan)
    count = instances.most_rows * sum(len(config.arms_of(team)) for team in teams)
    whose = "1 team" if len(teams) == 1 else f"{len(teams)} teams"
    plan.stage(
        "episodes",
        play_all,
        instances,
        speakers=speakers.values(),
        calls=sum(map(calls_of, teams)),
        tables=TABLES,
        about=f"{count:,} episodes of {whose}, and independent samples at their budgets",
    )


@dataclass(frozen=True)
class _Sample:
    """Independent sampling, once it has drawn so many."""

    spent: Usage
    quality: float


@dataclass(frozen=True)
class _Episodes:
    """Plays a team's arms on one instance, and draws the samples that control for them."""

    config: TeamsConfig
    speakers: Mapping[str, Speaker]
    functions: Mapping[str, Function]

    async def team_rows(self, instance: Instance, row: Mapping[str, Any], name: str) -> Rows:
        seats, arms = self.config.seats(name, row["index"]), self.config.arms_of(name)
        teams = [self._team(instance, seats, self.config.all_arms[arm]) for arm in arms]
        chosen = await together(
            play(self.functions[a], t) for a, t in zip(arms, teams, strict=True)
        )
        tries = sorted({team.rules.attempts for team in teams})
        series = await together(self._sample(instance, teams, attempts) for attempts in tries)
        keys = {"instance": row["instance"], "task": row["task"], "team": name}
        rows: dict[str, list[dict[str, Any]]] = {table: [] for table in TABLES}
        for arm, team, answer in zip(arms, teams, chosen, strict=True):
            own, hidden = keys | {"arm": arm}, instance.hidden(answer)
            samples = series[tries.index(team.rules.attempts)]
            outcome = {"hidden": hidden, "valid": hidden is not None, "q": instance.quality(hidden)}
            outcome["feasible"] = bool(answer and answer.valid)
            texts = list(observations.texts(team))
            outcome |= vars(team.usage) | _matched(samples, team)
            rows["episodes"].append(own | outcome | {"proposals": json.dumps(texts)})
            rows["rounds"] += [own | found for found in observations.rounds(team)]
            rows["revisions"] += [own | found for found in observations.revisions(team)]
            if row["index"] == 0:
                rows["examples"] += [own | found for found in texts]
        rows["sampling"] = [
            keys
            | {"samples": count, "tokens": sample.spent.tokens}
            | {"q": math.nan if sample.spent.failed else sample.quality}
            for count, sample in enumerate(series[0], 1)
        ]
        return rows

    def _team(self, instance: Instance, seats: Sequence[str], rules: Rules) -> Team:
        return Team(instance.challenge, self.speakers, seats, rules, instance.repeat)

    async def _sample(
        self, instance: Instance, played: Sequence[Team], attempts: int
    ) -> list[_Sample]:
        """The first proposals and more like them, up to the budgets of the arms that retry so."""
        rules, seats = Rules(attempts=attempts), played[0].seats
        budgets = [team.usage for team in played if team.rules.attempts == attempts]
        most = {key: max(getattr(own, key) for own in budgets) for key in BUDGETS}
        found: list[_Sample] = []
        drawn: list[Proposal] = []
        spent, best, quality = Usage(), None, 0.0
        while len(drawn) < self.config.most_samples and (
            not drawn or any(getattr(spent, key) < most[key] for key in BUDGETS)
        ):
            # As many at once as seem to be needed, so that few waves follow each other.
            each = spent.tokens / len(drawn) if spent.tokens else None
            wanted = int((most["tokens"] - spent.tokens) / each) + 1 if each else len(seats)
            wave = range(len(drawn), min(len(drawn) + max(1, wanted), self.config.most_samples))
            teams = [self._team(instance, seats, rules) for _ in wave]
            made = await together(
                team.propose(seat) for team, seat in zip(teams, wave, strict=True)
            )
            for team, proposal in zip(teams, made, strict=True):
                drawn.append(proposal)
                spent += team.usage
                if (leader := team.best(drawn)) is not best:
                    best, quality = leader, instance.quality(instance.hidden(leader))
                found.append(_Sample(spent, quality))
        return found


def _matched(samples: Sequence[_Sample], team: Team) -> dict[str, Any]:
    """For each budget, the independent samples whose use of it comes nearest to the episode's."""
    row: dict[str, Any] = {}
    for key in BUDGETS:
        used = getattr(team.usage, key)
        # Of equal distances, the one that made as many calls: an unreadable reply is not evaluated.
        nearest = min(
            samples,
            key=lambda own: (
                abs(getattr(own.spent, key) - used),
                abs(own.spent.calls - team.usage.calls),
            ),
        )
        row |= {f"q_{key}": nearest.quality, f"matched_{key}": getattr(nearest.spent, key)}
        for count in ("failed", "calls", "truncated"):
            row[f"{count}_{key}"] = getattr(nearest.spent, count)
    return row
