"""The report on the players as they are: the gap, the pairings and the relay."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import pandas as pd

from sotlab import Analysis, Arms, Curve, Finding, Grid, HeatMap, Outcome, Plan, Series
from sotlab.engines.thinking import forced_warnings
from sotlab.stats.contrasts import count_forced
from sotlab.studies.collaboration_gap.config import (
    BLIND,
    HALF_MAP,
    MazeStudyConfig,
    RelayConfig,
    conditions,
)
from sotlab.studies.collaboration_gap.replays import replays

STRICT, LENIENT = Outcome("strict", "Strict score", None), Outcome("lenient", "Lenient score", None)
SCORES = {"strict": STRICT, "lenient": LENIENT}
SOLVED = Outcome("solved", "Solved")
_OUTCOMES = (STRICT, LENIENT, SOLVED)
ORGANISM_WARNING = "The organisms calibrate the study, and are no evidence about large models."


@dataclass(frozen=True)
class Sections:
    """Its sections, with each condition beside the floors."""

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
        warnings = [ORGANISM_WARNING] if self.config.organisms else []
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
