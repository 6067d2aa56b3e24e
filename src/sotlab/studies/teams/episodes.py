"""Every team plays every arm on every instance. No episode waits for another."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sotlab.engines.speaker import Speaker
from sotlab.runs.concurrency import together
from sotlab.runs.folder import Run
from sotlab.runs.stages import Cost, PerItem, Rows, Stage
from sotlab.societies.catalogue import Function, load_protocol, most_calls, play
from sotlab.societies.proposals import Proposal, Usage
from sotlab.societies.rules import Rules
from sotlab.societies.team import Team
from sotlab.studies.speakers import seated
from sotlab.studies.teams import instances, observations
from sotlab.studies.teams.config import TeamsConfig
from sotlab.studies.teams.instances import Instance

TABLES = ("episodes", "rounds", "revisions", "sampling", "examples")
BUDGETS = ("tokens", "evaluations")
_EPISODES_IN_FLIGHT = 2048


def stage(config: TeamsConfig, run: Run) -> Stage:
    speakers, models = seated(config.speakers, run, config.sampling, config.seed)
    functions = {name: load_protocol(arm.protocol) for name, arm in config.all_arms.items()}
    lab = _Lab(config, speakers, functions)
    teams = [team for team in config.lineups if config.arms_of(team)]
    gate = asyncio.Semaphore(max(1, _EPISODES_IN_FLIGHT // (len(teams) * len(functions))))

    async def work(row: Mapping[str, Any]) -> Rows:
        async with gate:
            instance = Instance.of(row, config)
            played = await together(lab.team_rows(instance, row, team) for team in teams)
        return {name: [own for rows in played for own in rows[name]] for name in TABLES}

    def calls_of(team: str) -> int:
        size, arms = len(config.seats(team, 0)), [config.all_arms[n] for n in config.arms_of(team)]
        return config.most_samples + sum(most_calls(arm.protocol, arm, size) for arm in arms)

    count = instances.count(config)
    calls = count * sum(map(calls_of, teams))
    longest = max(speaker.sampling.max_tokens for speaker in speakers.values())
    return Stage(
        "episodes",
        f"{count * sum(len(config.arms_of(team)) for team in teams):,} episodes of "
        f"{len(teams)} team{'s' * (len(teams) > 1)}, and independent samples at their budgets",
        PerItem(lambda: run.table("instances").to_dict("records"), work),
        inputs=("instances",),
        outputs=TABLES,
        models=models,
        cost=Cost(calls, calls * longest),
    )


@dataclass(frozen=True)
class _Sample:
    """Independent sampling, once it has drawn so many."""

    spent: Usage
    quality: float


@dataclass(frozen=True)
class _Lab:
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
            rows["episodes"].append(own | outcome | vars(team.usage) | _matched(samples, team))
            rows["rounds"] += [own | found for found in observations.rounds(team)]
            rows["revisions"] += [own | found for found in observations.revisions(team)]
            if row["index"] == 0:
                rows["examples"] += [own | found for found in observations.texts(team)]
        rows["sampling"] = [
            keys | {"samples": count, "tokens": own.spent.tokens, "q": own.quality}
            for count, own in enumerate(series[0], 1)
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
