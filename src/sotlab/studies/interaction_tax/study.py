"""Does talking cost a team its diversity?

Teams solve tasks with exact scores under several protocols. Talking has a cost if members who
see each other's solutions end up with closer ones than members who work alone.
"""

import asyncio
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from sotlab import Items, Plan, Problem, Speaker, Table, together
from sotlab.runs.hashing import derive_seed
from sotlab.runs.stages import Rows
from sotlab.societies.catalogue import Function, load_protocol, most_calls, play, reads
from sotlab.societies.challenges import Challenge, Graded, Optimisation
from sotlab.societies.proposals import Proposal, Usage
from sotlab.societies.rules import Rules
from sotlab.societies.team import Team
from sotlab.studies.interaction_tax import analysis, imported_report, observations, wording
from sotlab.studies.interaction_tax.config import ALL_LOGS, BUDGETS, TeamsConfig
from sotlab.studies.interaction_tax.imported import graded_turns
from sotlab.tasks.graders import check_task
from sotlab.tasks.optimisation.catalogue import PAPER_ANCHORS, family_of, load_task
from sotlab.tasks.optimisation.reading import Invalid
from sotlab.tasks.optimisation.task import quality

Config = TeamsConfig
TABLES = ("episodes", "rounds", "revisions", "sampling")
_EPISODES_IN_FLIGHT = 2048
_SEARCH_VERSION = 1  # Raise it when a baseline changes, since the journal holds them.


def study(config: Config, plan: Plan) -> None:
    """Play every episode and grade every imported debate, and report what talking does."""
    if config.speakers:
        _add_teams(config, plan)
    if config.imported:
        _add_imported(config, plan)


def _add_imported(config: Config, plan: Plan) -> None:
    for name, source in config.imported.items():
        check_task(source.grader, f"imported.{name}.grader: ")
    plan.stage(
        "import",
        lambda: graded_turns(config.imported),
        tables=["turns"],
        keys=("log", "debate", "agent", "round"),
        metrics=True,
        about="every turn of the imported debates is graded",
    )
    # Several logs often share their questions, so the planned findings are those of them all.
    log = ALL_LOGS if len(config.imported) > 1 else next(iter(config.imported))
    outcomes = {
        name: [f"{name}: {log}, final - first"]
        for name in ("vote", "accuracy", "diversity", "wording", *plan.metric_names)
    }
    outcomes["flips"] = [f"flips: {log}"]
    planned = [*outcomes["vote"], *outcomes["diversity"]]
    plan.report(lambda: imported_report.sections(plan), planned, outcomes)
    wording.tell_of_debates(config, plan, log)


def _add_teams(config: Config, plan: Plan) -> None:
    add_stages(config, plan)
    team = config.planned_team
    diversity = [f"diversity: {team}, *, round 1"]
    gains = [f"interaction: {team}, *", "factorial.diversity", "factorial.synthesis"]
    outcomes = {
        "quality": [*gains, f"equal_tokens: {team}, *"],
        "diversity": diversity,
        "copying": [f"copying: {team}, *"],
        "critique": ["critique: *"],
    }
    planned = [*diversity, *gains] if config.talking_arms(team) else outcomes["quality"]
    plan.report(lambda: analysis.sections(config, plan), planned, outcomes=outcomes)
    wording.tell_of_teams(config, plan)


def smoke(config: Config) -> dict[str, Any]:
    """The settings that shrink an experiment to a smoke run."""
    arms = {name: {"attempts": 1, "from_round": 1} for name in config.arms}
    for name, arm in config.arms.items():
        if "rounds" in reads(arm.protocol):
            arms[name]["rounds"] = 1
    return {
        "tasks": {name: {"count": 1} for name in config.tasks},
        "problems": {name: {"count": 1} for name in config.problems},
        "arms": arms,
        "most_samples": 3,
    }


def add_stages(config: Config, plan: Plan) -> None:
    """Have every team play every arm on every instance. No episode waits for another."""
    speakers = {
        name: plan.speaker(speaker, config.sampling) for name, speaker in config.speakers.items()
    }
    protocols = {
        name: load_protocol(arm.protocol, arm.settings) for name, arm in config.all_arms.items()
    }
    episodes = _Episodes(config, speakers, protocols)
    teams = [team for team in config.lineups if config.arms_of(team)]
    # An episode holds all of its proposals until it ends, so their number is bounded.
    gate = asyncio.Semaphore(max(1, _EPISODES_IN_FLIGHT // (len(teams) * len(protocols))))

    async def play_all(row: Mapping[str, Any]) -> Rows:
        async with gate:
            instance = _Instance.of(row, config)
            played = await together(episodes.team_rows(instance, row, team) for team in teams)
        return {name: [row for rows in played for row in rows[name]] for name in TABLES}

    def calls_of(team: str) -> int:
        size = len(config.seats(team, 0))
        arms = [config.all_arms[name] for name in config.arms_of(team)]
        return config.most_samples + sum(most_calls(arm.protocol, arm, size) for arm in arms)

    instances = _add_instances(config, plan)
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


def _add_instances(config: Config, plan: Plan) -> Table:
    """Add the stage that lists the instances, each with the scores that anchor its quality."""
    problems = {name: plan.problems({name: settings}) for name, settings in config.problems.items()}

    def items() -> list[tuple[str, int, Problem | None]]:
        listed: list[tuple[str, int, Problem | None]] = [
            (name, index, None)
            for name, task in config.tasks.items()
            for index in range(task.count)
        ]
        for name, sample in problems.items():
            listed += [(name, index, problem) for index, problem in enumerate(sample.load())]
        return listed

    async def anchored(item: tuple[str, int, Problem | None]) -> dict[str, Any]:
        name, index, problem = item
        row: dict[str, Any] = {"instance": f"{name}/{index}", "task": name, "index": index}
        if problem:
            problem.grade("")  # One with no grader is refused before any call.
            return row | {"problem": asdict(problem), "zero": 0.0, "one": 1.0}
        seed = _instance_seed(config, name, index)

        async def measure() -> dict[str, Any]:
            return asdict(load_task(name, seed).baselines())

        # The search for the best known score is slow, so it goes through the journal.
        call = {"baselines": name, "seed": seed, "version": _SEARCH_VERSION}
        baselines = await plan.run.journal.once(call, measure)
        anchors = baselines["random"], baselines["best_known"]
        if config.anchors == "paper" and seed is None:
            published = (
                ends for key, ends in PAPER_ANCHORS.items() if family_of(key) == family_of(name)
            )
            anchors = next(published, anchors)
        row |= {"instance_seed": seed, "problem": None, "zero": anchors[0], "one": anchors[1]}
        return row | baselines

    count = sum(task.count for task in config.tasks.values())
    count += sum(sample.most for sample in problems.values())
    return plan.stage(
        "instances",
        anchored,
        Items(items, count),
        about=f"{count:,} instances, with their random, trivial and best-known scores",
        downloads=[download for sample in problems.values() for download in sample.downloads],
    )


def _instance_seed(config: Config, task: str, index: int) -> int | None:
    """The seed of a generated instance. None stands for the paper's instance."""
    if config.tasks[task].instances == "paper":
        return None
    return derive_seed("instance", config.seed, task, index) % 2**31


@dataclass(frozen=True)
class _Instance:
    """A challenge, with the hidden scores at which its quality is 0 and 1."""

    challenge: Challenge
    repeat: int
    """Tells apart the runs on an instance that is used more than once."""
    anchors: tuple[float, float]

    @classmethod
    def of(cls, row: Mapping[str, Any], config: Config) -> Self:
        if row["task"] not in config.tasks:
            return cls(Graded(Problem(**row["problem"])), 0, (0, 1))
        seed = _instance_seed(config, row["task"], row["index"])
        challenge = Optimisation(load_task(row["task"], seed), config.constrained)
        return cls(challenge, row["index"] if seed is None else 0, (row["zero"], row["one"]))

    def hidden(self, proposal: Proposal | None) -> float | None:
        """The score that the team never sees. None if there is no valid solution."""
        if proposal is None or not proposal.valid:
            return None
        if not isinstance(self.challenge, Optimisation):
            return proposal.solution.correct
        try:
            return self.challenge.task.hidden(proposal.solution)
        except Invalid:
            return None

    def quality(self, hidden: float | None) -> float:
        if hidden is not None and math.isnan(hidden):
            return math.nan  # The grader gave no score.
        return quality(hidden, *self.anchors)


@dataclass(frozen=True)
class _Sampled:
    """What independent sampling has spent and reached, after some number of samples."""

    spent: Usage
    quality: float


@dataclass(frozen=True)
class _Episodes:
    """Plays a team's arms on one instance, and draws the samples that control for them."""

    config: TeamsConfig
    speakers: Mapping[str, Speaker]
    functions: Mapping[str, Function]

    async def team_rows(self, instance: _Instance, row: Mapping[str, Any], name: str) -> Rows:
        seats, arms = self.config.seats(name, row["index"]), self.config.arms_of(name)
        teams = [self._team(instance, seats, self.config.all_arms[arm]) for arm in arms]
        answers = await together(
            play(self.functions[arm], team) for arm, team in zip(arms, teams, strict=True)
        )
        # An arm that may retry is matched with samples that may retry as often.
        tries = sorted({team.rules.attempts for team in teams})
        series = await together(self._sample(instance, teams, attempts) for attempts in tries)
        team_keys = {"instance": row["instance"], "task": row["task"], "team": name}
        rows: dict[str, list[dict[str, Any]]] = {table: [] for table in TABLES}
        for arm, team, answer in zip(arms, teams, answers, strict=True):
            keys, hidden = team_keys | {"arm": arm}, instance.hidden(answer)
            outcome = {"hidden": hidden, "valid": hidden is not None, "q": instance.quality(hidden)}
            outcome["feasible"] = bool(answer and answer.valid)
            outcome |= vars(team.usage) | _matched(series[tries.index(team.rules.attempts)], team)
            proposals = json.dumps(list(observations.texts(team)))
            rows["episodes"].append(keys | outcome | {"proposals": proposals})
            rows["rounds"] += [keys | observed for observed in observations.rounds(team)]
            rows["revisions"] += [keys | observed for observed in observations.revisions(team)]
        rows["sampling"] = [
            team_keys
            | {"samples": count, "tokens": sampled.spent.tokens}
            | {"q": math.nan if sampled.spent.failed else sampled.quality}
            for count, sampled in enumerate(series[0], 1)
        ]
        return rows

    def _team(self, instance: _Instance, seats: Sequence[str], rules: Rules) -> Team:
        return Team(instance.challenge, self.speakers, seats, rules, instance.repeat)

    async def _sample(
        self, instance: _Instance, played: Sequence[Team], attempts: int
    ) -> list[_Sampled]:
        """Draw independent proposals up to the budgets of the arms that have so many `attempts`."""
        rules, seats = Rules(attempts=attempts), played[0].seats
        usages = [team.usage for team in played if team.rules.attempts == attempts]
        budget = {key: max(getattr(usage, key) for usage in usages) for key in BUDGETS}
        progress: list[_Sampled] = []
        drawn: list[Proposal] = []
        spent, best, quality = Usage(), None, 0.0
        while len(drawn) < self.config.most_samples and (
            not drawn or any(getattr(spent, key) < budget[key] for key in BUDGETS)
        ):
            # As many at once as seem to be needed, so that few waves follow each other.
            wanted = len(seats)
            if spent.tokens:
                wanted = int((budget["tokens"] - spent.tokens) / (spent.tokens / len(drawn))) + 1
            wave = range(len(drawn), min(len(drawn) + max(1, wanted), self.config.most_samples))
            teams = [self._team(instance, seats, rules) for _ in wave]
            proposals = await together(
                team.propose(seat) for team, seat in zip(teams, wave, strict=True)
            )
            for team, proposal in zip(teams, proposals, strict=True):
                drawn.append(proposal)
                spent += team.usage
                if (leader := team.best(drawn)) is not best:
                    best, quality = leader, instance.quality(instance.hidden(leader))
                progress.append(_Sampled(spent, quality))
        return progress


def _matched(progress: Sequence[_Sampled], team: Team) -> dict[str, Any]:
    """For each budget, the independent samples whose use of it comes nearest to the episode's."""
    row: dict[str, Any] = {}
    for key in BUDGETS:
        used = getattr(team.usage, key)
        # Of equal distances, the one that made as many calls: an unreadable reply is not evaluated.
        nearest = min(
            progress,
            key=lambda sampled: (
                abs(getattr(sampled.spent, key) - used),
                abs(sampled.spent.calls - team.usage.calls),
            ),
        )
        row |= {f"q_{key}": nearest.quality, f"matched_{key}": getattr(nearest.spent, key)}
        for count in ("failed", "calls", "truncated"):
            row[f"{count}_{key}"] = getattr(nearest.spent, count)
    return row
