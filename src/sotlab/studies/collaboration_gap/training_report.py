"""The report on what RL did to one player's gap."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sotlab import Analysis, Finding, Grid, Interval, Outcome, Plan
from sotlab.stats.contrasts import reply_counts
from sotlab.stats.crossed import crossed_mean, crossed_ratio
from sotlab.studies.collaboration_gap.analysis import ORGANISM_WARNING, SOLVED, STRICT
from sotlab.studies.collaboration_gap.config import TRAINED, Condition, MazeStudyConfig
from sotlab.studies.collaboration_gap.replays import replays
from sotlab.studies.collaboration_gap.wording import REWARDS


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
    """Its sections: the share of the gap closed, other partners, and each policy's games."""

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
            [ORGANISM_WARNING] if self.config.organisms else [],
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
