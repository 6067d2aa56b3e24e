"""The gap, the pairings, the relay and what training does, with every game to replay."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from sotlab import (
    Analysis,
    Arms,
    Curve,
    Entry,
    Finding,
    Grid,
    HeatMap,
    Interval,
    Message,
    Outcome,
    Plan,
    Series,
    Transcript,
    Viewer,
)
from sotlab.engines.thinking import forced_warnings
from sotlab.stats.contrasts import count_forced, reply_counts
from sotlab.stats.crossed import crossed_mean, crossed_ratio
from sotlab.studies.collaboration_gap.config import (
    BLIND,
    HALF_MAP,
    TRAINED,
    Condition,
    MazeStudyConfig,
    RelayConfig,
    conditions,
)
from sotlab.studies.collaboration_gap.wording import REWARDS
from sotlab.tasks.mazes.generators import Split, generate

STRICT, LENIENT = Outcome("strict", "Strict score", None), Outcome("lenient", "Lenient score", None)
SCORES = {"strict": STRICT, "lenient": LENIENT}
SOLVED = Outcome("solved", "Solved")
_OUTCOMES = (STRICT, LENIENT, SOLVED)
_ORGANISM_WARNING = "The organisms calibrate the study, and are no evidence about large models."
_FATES = {
    "unparseable": "It settled on no move.",
    "unfinished": "It was still going at the limit of turns.",
    "truncated": "A message was cut off.",
    "trimmed": "It outgrew the context, and lost older messages.",
}


@dataclass(frozen=True)
class Sections:
    """The report on the players as they are, each beside the floors."""

    config: MazeStudyConfig
    plan: Plan

    def __iter__(self) -> Iterator[Analysis]:
        yield self._gap()
        if len(self.config.players) > 1:
            yield self._pairings()
        if self.config.relay:
            yield self._relay(self.config.relay)
        yield replays(self.config, self.plan)

    def _gap(self) -> Analysis:
        findings = []
        for name in self.config.players:
            pair = f"pair {name} + {name}"
            gaps = [
                self._contrast(pair, f"halves {name}", outcome) for outcome in self._gap_outcomes
            ]
            others = (f"{kind} {name}" for kind in ("solo", "stepwise", "whole", "mute"))
            gaps += [self._contrast(pair, arm) for arm in others if arm in self._played]
            short = "too few turns" if self.has_too_few_turns else ""
            caveat = "at the floor alone" if name in self.floored else short
            findings += [gap.doubted(caveat) for gap in gaps]
            findings += [self._contrast(f"solo {name}", BLIND), self._contrast(pair, HALF_MAP)]
        shortest = self._scores["shortest"].mean()
        return Analysis(
            "The gap",
            "A score is the share of the distance to the goal that a route makes good before any "
            "illegal step. Strict reads cells as (row, column) from 0. Lenient takes the best of "
            "16 conventions, where the paper has 80, which lifts the floors too. The gap is a "
            "pair less the same model alone with both halves. The shortest route averages "
            f"{shortest:.1f} steps.",
            findings,
            [self._levels()],
            self._warnings(),
        )

    def _levels(self) -> Grid:
        def mean(arm: str, outcome: Outcome = LENIENT) -> str:
            level = self._arms.level(outcome, arm).estimate
            return "" if level is None else f"{level:.2f}"

        rows = []
        for condition in conditions(self.config):
            games = self._scores[self._scores["arm"] == condition.name]
            floors = [f"{mean(arm, STRICT)}, {mean(arm)}" for arm in (BLIND, HALF_MAP)]
            mute = f"mute {condition.then or condition.first}"
            floors.append(
                f"{mean(mute, STRICT)}, {mean(mute)}" if mute in self._played else "not run"
            )
            used = [f"{games['messages'].mean():.1f}", f"{games['tokens'].mean():,.0f}"]
            levels = [self._arms.level(outcome, condition.name).text for outcome in _OUTCOMES]
            rows.append([condition.name, *levels, *floors, *used])
        floors = [f"{name} (strict, lenient)" for name in ("blind", "half-map", "mute partner")]
        columns = ["condition", "strict", "lenient", "solved", *floors, "messages", "tokens"]
        return Grid(
            title="Every condition, with 95% intervals and the floors", columns=columns, rows=rows
        )

    def _warnings(self) -> list[str]:
        games = self._scores[self._scores["arm"].isin(self._played)]
        warnings = [_ORGANISM_WARNING] if self.config.organisms else []
        warnings += [
            f"{name} is at the floor: alone with the whole map it does not clearly beat a blind "
            "walk, so its gap says nothing about collaboration."
            for name in self.floored
        ]
        if failed := int(games["failed"].sum()):
            example = games.loc[games["failed"], "reason"].iloc[0]
            warnings.append(f"{failed} of {len(games)} games have no score. One said: {example}")
        warnings += forced_warnings(count_forced(games), len(games), "games had a message that")
        fates = {
            "unparseable": "settled on no move, and score 0",
            "unfinished": "were still going at the limit of `turns`",
            "truncated": "had a message cut off by the token limit",
            "trimmed": "outgrew the context, and lost their older messages",
        }
        counts = {key: int((games[key].astype(float) > 0).sum()) for key in fates}
        return warnings + [
            f"{n} of {len(games)} games {fates[key]}." for key, n in counts.items() if n
        ]

    def _pairings(self) -> Analysis:
        names = list(self.config.players)
        values = [[self._level(f"pair {a} + {b}") for b in names] for a in names]
        title = (
            f"{self.main.label}, by who speaks first (row) and second. The blind walk has "
            f"{self._level(BLIND):.2f}, and the half-map planner {self._level(HALF_MAP):.2f}"
        )
        return Analysis(
            "Pairings",
            "Both orders play the same mazes, and the first speaker's half is the same in both.",
            [
                self._contrast(f"pair {a} + {b}", f"pair {b} + {a}")
                for a, b in combinations(names, 2)
            ],
            [
                HeatMap(
                    title=title,
                    rows=names,
                    columns=names,
                    values=values,
                    x_label="speaks second",
                    y_label="speaks first",
                    value_label=self.main.label,
                )
            ],
        )

    def _relay(self, relay: RelayConfig) -> Analysis:
        ks = sorted(set(relay.at))
        weak, mixed = (f"pair {first} + {relay.weak}" for first in (relay.weak, relay.strong))
        findings = [
            self._contrast(f"{kind} {k}", weak) for kind in ("priming", "recovery") for k in ks
        ]
        controls = [arm for arm in self._played if arm.startswith(("opener", "hint"))]
        for control in controls:
            findings += [self._contrast(control, weak), self._contrast(f"priming {ks[0]}", control)]
        for k in ks:
            games = self._scores[self._scores["arm"] == f"recovery {k}"]
            mazes = games.loc[games["alive"].astype(bool) & ~games["failed"], "maze"]
            living = replace(self._arms, replies=self._scores[self._scores["maze"].isin(mazes)])
            finding = living.contrast(
                f"alive: recovery {k} - {weak}", self.main, f"recovery {k}", weak
            )
            description = f"{self.main.label}: recovery {k}, if alive"
            findings.append(finding.model_copy(update={"description": description}))
        series = []
        for kind, at_zero in (("priming", weak), ("recovery", mixed)):
            levels = [
                self._arms.level(self.main, arm) for arm in (at_zero, *(f"{kind} {k}" for k in ks))
            ]
            series.append(Series.of(kind, [0, *ks], levels))
        floors = [BLIND, HALF_MAP]
        if "mute" in self.config.controls:
            floors.append(f"mute {relay.weak}")
        series += [Series(name=arm, x=[0, ks[-1]], y=[self._level(arm)] * 2) for arm in floors]
        return Analysis(
            "Relay",
            f"In priming {relay.strong} has the first seat for K messages, and then {relay.weak} "
            "inherits it. In recovery it is the other way round. A game is alive if no illegal "
            "step was agreed before K.",
            findings,
            [
                Curve(
                    title=f"{self.main.label}",
                    x_label="K, messages before the handover",
                    y_label=self.main.label,
                    series=series,
                )
            ],
        )

    def _contrast(self, arm: str, control: str, outcome: Outcome | None = None) -> Finding:
        outcome = outcome or self.main
        return self._arms.contrast(f"{outcome.column}: {arm} - {control}", outcome, arm, control)

    def _level(self, arm: str) -> float | None:
        return self._arms.level(self.main, arm).estimate

    @property
    def main(self) -> Outcome:
        """The score that is fair to both a pair and a lone player."""
        return SCORES[self.config.score]

    @property
    def _gap_outcomes(self) -> list[Outcome]:
        """The main score, the share solved, and any other that the experiment asks for."""
        asked = [outcome for outcome in _OUTCOMES if outcome.column in self.plan.outcomes]
        return list(dict.fromkeys([self.main, SOLVED, *asked]))

    @property
    def has_too_few_turns(self) -> bool:
        """Whether `turns` could stop a perfect pair."""
        needed = self.config.rulebook.fewest_turns(int(self._scores["shortest"].max()))
        # Free partners need not go move by move, so one of their games must also have run out.
        ran_out = self.config.moves != "free" or self._scores["unfinished"].eq(True).any()
        return self.config.turns < needed and bool(ran_out)

    @cached_property
    def floored(self) -> list[str]:
        """The players who, alone with the whole map, do not clearly beat a blind walk."""
        leads = {name: self._contrast(f"solo {name}", BLIND) for name in self.config.players}
        return [
            name
            for name, lead in leads.items()
            if lead.estimate is not None and (lead.estimate if lead.low is None else lead.low) <= 0
        ]

    @cached_property
    def _played(self) -> list[str]:
        return [condition.name for condition in conditions(self.config)]

    @cached_property
    def _scores(self) -> pd.DataFrame:
        return self.plan.table("scores").read()

    @cached_property
    def _arms(self) -> Arms:
        return Arms(self._scores, "maze", "maze")


@dataclass(frozen=True)
class TrainedGames:
    """The games of one trained policy, in their section of the plan."""

    plan: Plan
    conditions: Sequence[Condition]

    @cached_property
    def scores(self) -> pd.DataFrame:
        return self.plan.table("scores").read()


_Side = Sequence[pd.DataFrame]
"""The scored games of one condition: a table for each seed, or only one if nobody is trained."""


@dataclass(frozen=True)
class TrainingSections:
    """The report on what RL did to one player's gap."""

    config: MazeStudyConfig
    player: str
    plan: Plan
    trained: Mapping[str, Sequence[TrainedGames]]
    """For each arm, the games of each seed."""

    def __iter__(self) -> Iterator[Analysis]:
        yield self._closing()
        if "pair" in self.trained:
            yield self._partners()
        for arm, seeds in self.trained.items():
            for seed, games in enumerate(seeds):
                title = f"Games after RL on {REWARDS[arm]}, seed {seed}"
                section = replays(self.config, games.plan, games.conditions, title)
                yield replace(section, title=title, folded=True)

    def _closing(self) -> Analysis:
        pair = f"pair {TRAINED} + {TRAINED}"
        before = self._before(f"pair {self.player} + {self.player}")
        alone = self._before(f"halves {self.player}")
        after = {f"trained on {arm}": self._after(arm, pair) for arm in self.trained}
        pairs = [(name, "untrained") for name in after]
        if "pair" in self.trained:
            pairs += [("trained on pair", name) for name in after if name != "trained on pair"]
        sides = after | {"untrained": before}
        findings = [
            self._closed(arm, self._after(arm, pair), before, alone) for arm in self.trained
        ]
        findings += [
            _contrast(outcome, name, sides[name], control, sides[control])
            for outcome in (STRICT, SOLVED)
            for name, control in pairs
        ]
        rows = [["untrained", "", *map(_level, (alone, before)), ""]]
        for arm in self.trained:
            seeds = zip(self._after(arm, f"halves {TRAINED}"), self._after(arm, pair), strict=True)
            for seed, (halves, together) in enumerate(seeds):
                closed = _share_closed([together], before, alone).text
                rows.append(
                    [f"trained on {arm}", str(seed), _level([halves]), _level([together]), closed]
                )
        columns = [
            "policy",
            "seed",
            "alone with both halves",
            "pair",
            "share of the gap closed",
        ]
        rewards = "; ".join(REWARDS[arm] for arm in self.trained)
        is_one_run = len(next(iter(self.trained.values()))) == 1
        covered = "mazes, and not the luck of the one seed" if is_one_run else "seeds and mazes"
        return Analysis(
            "Training",
            f"RL rewards {self.player} in each arm for one of: {rewards}. Each policy then plays "
            "with a copy of itself on the study's mazes, on none of which it was trained. The "
            "share closed is the pair's gain in strict score, over the gap before training. The "
            f"findings' intervals cover {covered}.",
            findings,
            [
                Grid(
                    title="Strict scores, with 95% intervals over mazes", columns=columns, rows=rows
                )
            ],
            [_ORGANISM_WARNING] if self.config.organisms else [],
        )

    def _closed(self, arm: str, after: _Side, before: _Side, alone: _Side) -> Finding:
        finding = Finding.of(
            f"closed: {arm}",
            f"Share of the gap closed: trained on {arm}",
            _share_closed(after, before, alone),
            unit="seed",
            control="untrained",
            arms={arm: _counts(after), "untrained": _counts(before)},
        )
        gap = crossed_mean(_values(alone, STRICT) - _values(before, STRICT))
        if gap.low is None or gap.low <= 0:
            finding = finding.doubted("there was no clear gap to close")
        return _unless_one_run(finding, after)

    def _partners(self) -> Analysis:
        findings, rows = [], []
        for condition in self.trained["pair"][0].conditions:
            # Games with its own copy, or with nobody, are in the section on training.
            if condition.second is None or condition.first == condition.second:
                continue
            control = condition.name.replace(TRAINED, self.player)
            after, before = self._after("pair", condition.name), self._before(control)
            findings.append(_contrast(STRICT, condition.name, after, control, before))
            rows.append([condition.name, _level(after), _level(before)])
        columns = ["condition", "trained on pair", f"{self.player} in its place"]
        return Analysis(
            "The trained policy with other partners",
            "The policy that was trained on the pair's score plays in each seat with each "
            "untrained player. A gain that needs its own copy would be a private convention. One "
            "that also shows with a mute partner is no gain in collaboration.",
            findings,
            [Grid(title="Strict scores, with 95% intervals", columns=columns, rows=rows)],
        )

    def _before(self, condition: str) -> _Side:
        return [self._untrained[self._untrained["arm"] == condition]]

    def _after(self, arm: str, condition: str) -> _Side:
        return [games.scores[games.scores["arm"] == condition] for games in self.trained[arm]]

    @cached_property
    def _untrained(self) -> pd.DataFrame:
        return self.plan.table("scores").read()


def _values(side: _Side, outcome: Outcome) -> Any:
    """The outcome as [seeds, mazes], with NaN for a game that has no score."""
    by_maze = (games.sort_values("maze") for games in side)
    return np.array(
        [games[outcome.column].astype(float).mask(games["failed"]) for games in by_maze]
    )


def _counts(side: _Side) -> dict[str, int]:
    return reply_counts(pd.concat(side))


def _level(side: _Side) -> str:
    return crossed_mean(_values(side, STRICT)).text


def _share_closed(after: _Side, before: _Side, alone: _Side) -> Interval:
    # Both parts start from the untrained scores, so a policy that gets worse alone closes nothing.
    start = _values(before, STRICT)
    return crossed_ratio(_values(after, STRICT) - start, _values(alone, STRICT) - start)


def _contrast(outcome: Outcome, name: str, ours: _Side, control: str, theirs: _Side) -> Finding:
    """The difference between two sides, paired by seed and maze."""
    values, control_values = np.broadcast_arrays(_values(ours, outcome), _values(theirs, outcome))
    differences = values - control_values
    is_scored = ~np.isnan(differences).any(0)
    level, control_level = (
        crossed_mean(side[:, is_scored]).estimate for side in (values, control_values)
    )
    finding = Finding.of(
        f"{outcome.column}: {name} - {control}",
        f"{outcome.label}: {name}",
        crossed_mean(differences),
        unit="seed",
        control=control,
        levels=(level, control_level),
        arms={name: _counts(ours), control: _counts(theirs)},
    )
    return _unless_one_run(finding, ours)


def _unless_one_run(finding: Finding, side: _Side) -> Finding:
    return finding.doubted("it rests on one training run" if len(side) == 1 else "")


def replays(
    config: MazeStudyConfig, plan: Plan, games: Sequence[Condition] = (), title: str = "Games"
) -> Analysis:
    """The section that shows every game, message by message, beside the maps that were seen."""
    said = plan.table("games").read()[["maze", "arm", "authors", "messages"]]
    played = said.merge(plan.table("scores").read().drop(columns="messages"), on=["maze", "arm"])
    by_name = {condition.name: condition for condition in games or conditions(config)}

    def entries() -> Iterator[Entry]:
        for maze, rows in played.groupby("maze"):
            split = generate(config.mazes, config.seed, int(maze))
            transcripts = [
                _transcript(row, by_name[row["arm"]], split) for row in rows.to_dict("records")
            ]
            yield Entry(id=f"maze {maze}", transcripts=transcripts)

    alone = [condition.first for condition in by_name.values() if condition.kind == "halves"]
    gaps = {f"pair {name} + {name}": f"halves {name}" for name in alone}
    viewer = Viewer(title=title, sides=list(next(iter(gaps.items()))), controls=gaps)
    return Analysis(
        "Replay",
        "Every game. A score is the share of the distance to the goal that the route makes good "
        "before any illegal step. Strict reads cells as (row, column) from 0, as the maps number "
        "them. Lenient takes the best of 16 conventions, and its route is the one drawn. A game "
        "is marked correct if that route solves the maze.",
        views=[plan.shelve(viewer, entries())],
    )


def _transcript(row: dict[str, Any], condition: Condition, split: Split) -> Transcript:
    path = json.loads(row["path"])
    messages = [
        Message(
            heading=f"{n + 1}. {author}" + (f", seat {n % 2 + 1}" if condition.second else ""),
            text=text,
            moves=[(line, column) for message, line, column in path if message == n],
        )
        for n, (author, text) in enumerate(zip(row["authors"], row["messages"], strict=True))
    ]
    if row["failed"]:
        messages.append(Message(kind="notice", heading="No score", text=row["reason"]))
    seen = zip(_viewers(condition), condition.views(split), strict=True)
    maps = [(name, list(view.rows)) for name, view in seen]
    if not condition.whole:
        maps.append(("The whole maze", list(split.maze.rows)))
    return Transcript(
        name=row["arm"],
        note="It has no score." if row["failed"] else _ending(row),
        correct=None if row["failed"] else bool(row["solved"]),
        messages=messages,
        maps=maps,
    )


def _viewers(condition: Condition) -> Sequence[str]:
    """Who saw each of the condition's views."""
    first = condition.first
    if condition.second is None:
        halves = [f"{first} sees this half", f"{first} sees this half too"]
        return [f"{first} sees the whole maze"] if condition.whole else halves
    if condition.then:
        first += f", then {condition.then} from message {condition.at + 1}"
    return [f"Seat 1: {first}", f"Seat 2: {condition.second}"]


def _ending(row: dict[str, Any]) -> str:
    notes = [f"Strict score {row['strict']:.2f}, lenient {row['lenient']:.2f}."]
    if row["fault"]:
        notes.append(f"The route stops because {row['fault']}.")
    notes += [fate for key, fate in _FATES.items() if row[key]]
    return " ".join(notes)
