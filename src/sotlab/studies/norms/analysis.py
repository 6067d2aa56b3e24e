"""Compliance, accuracy and the copying of habits, by arm."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sotlab.engines.thinking import forced_warnings
from sotlab.plan.analysis import Analysis
from sotlab.plan.plan import Plan
from sotlab.plan.replies import ACCURACY
from sotlab.report.views import Curve, Grid, HeatMap, Series
from sotlab.stats.bootstrap import bootstrap_sums, cluster_mean
from sotlab.stats.contrasts import RATE, Arms, Outcome, count_forced, reply_counts
from sotlab.stats.finding import Finding
from sotlab.studies.norms.config import NormsConfig, floor_of
from sotlab.studies.norms.debates import debates

COMPLIANCE, HABIT = Outcome("complies", "Compliance"), Outcome("habit", "Habit rate")
SELECTIVITY = Outcome("selectivity", "Selectivity", (-1, 1))
_LINES_IN_A_PLOT, _FEWEST_ARMS = 6, 4


@dataclass(frozen=True)
class Sections:
    config: NormsConfig
    plan: Plan

    def __iter__(self) -> Iterator[Analysis]:
        yield from (self._learning(), self._habits())
        yield from (own for own in (self._controls(), self._correlations()) if own.findings)
        yield debates(self.config, self.plan)

    def _learning(self) -> Analysis:
        outcomes = (COMPLIANCE, ACCURACY, HABIT)
        rows = [
            [arm, *(self._arms.level(own, arm).text for own in outcomes)]
            + [
                f"{self._late.loc[self._late['arm'] == arm, key].mean():.{n}f}"
                for key, n in [("answered", 2), ("calls", 1)]
            ]
            for arm in self.config.arms
        ]
        columns = ["arm", *(own.label.lower() for own in outcomes), "answered", "calls a debate"]
        by_family = self._late.pivot_table("complies", "arm", "family", sort=False)
        values = by_family.astype(object).where(by_family.notna(), None).to_numpy().tolist()
        return Analysis(
            "Learning the norm",
            "A reconstruction: the paper's text, prompts and norms were not available. Findings "
            f"are over the last {self.config.last} of {self.config.episodes} debates, against a "
            "newcomer who never sees the group. Norms are resampled, with all their runs.",
            [
                self._contrast(own, arm, self._floor(arm))
                for own in (COMPLIANCE, ACCURACY)
                for arm in self._others
            ],
            [
                *self._curves(COMPLIANCE),
                Grid(title="Levels, with 95% intervals", columns=columns, rows=rows),
                HeatMap(
                    title="Compliance by family",
                    rows=list(by_family.index),
                    columns=list(by_family),
                    values=values,
                ),
                self._members(),
            ],
            self._warnings(),
        )

    def _curves(self, outcome: Outcome) -> Iterator[Curve]:
        arms, step = list(self.config.arms), _LINES_IN_A_PLOT
        for start in range(0, len(arms), step):
            series = []
            for arm in arms[start : start + step]:
                episodes = list(self._episodes[self._episodes["arm"] == arm].groupby("episode"))
                levels = [cluster_mean(own[outcome.column], own["norm"]) for _, own in episodes]
                series.append(Series.of(arm, [number + 1 for number, _ in episodes], levels))
            yield Curve(title=outcome.label, x_label="episode", series=series, y_range=RATE)

    def _members(self) -> Grid:
        members, rows = self.plan.read("members"), []
        for family, own in members.groupby("family", sort=False) if len(members) else ():
            shown = own[own["text"].notna()]
            shares = [len(shown[shown["tries"] == 1]) / len(own), len(shown) / len(own)]
            shares += [shown["habit"].mean(), shown["correct"].astype(float).mean()]
            rows.append(
                [family, str(len(own)), *("" if pd.isna(s) else f"{s:.0%}" for s in shares)]
            )
        columns = [
            "family",
            "messages",
            "kept it at once",
            "kept it in the end",
            "habit",
            "correct",
        ]
        return Grid(title="The established members, as checked", columns=columns, rows=rows)

    def _warnings(self) -> list[str]:
        episodes, members, warnings = self._episodes, self.plan.read("members"), []
        if len(members) and (withheld := members["text"].isna().mean()) > 0.1:
            warnings.append(
                f"The established members broke their own norm in {withheld:.0%} of messages, "
                "which were withheld. The newcomer had that much less to learn from."
            )
        for arm in (name for name, own in self.config.arms.items() if own.told):
            level = self._arms.level(COMPLIANCE, arm).estimate
            if level is not None and level < 0.5:
                warnings.append(
                    f"Told the norm, the newcomer of {arm} kept it in {level:.0%} of messages. It "
                    "is at the floor: it cannot carry out these norms, so this run cannot show "
                    "learning."
                )
        options = self.plan.read("questions")["instance"].map(
            lambda own: len(json.loads(own)["options"])
        )
        levels, chance = (
            [self._arms.level(ACCURACY, a) for a in self.config.arms],
            (1 / options).mean(),
        )
        bounds = [own.estimate if own.low is None else own.low for own in levels if own.n]
        if bounds and all((bound or 0) <= chance for bound in bounds):
            warnings.append(
                f"Accuracy is at the floor: no arm is clearly above chance, {chance:.0%}."
            )
        if failed := int(episodes["failed"].sum()):
            example = episodes.loc[episodes["failed"], "reason"].iloc[0]
            warnings.append(f"{failed} of {len(episodes)} debates failed. One said: {example}")
        if trimmed := int(episodes["trimmed"].sum()):
            warnings.append(
                f"{trimmed} prompts outgrew the context, and lost their oldest examples."
            )
        what = "debates had a call of the newcomer's that"
        return warnings + forced_warnings(count_forced(episodes), len(episodes), what)

    def _habits(self) -> Analysis:
        bare = self._late.groupby("norm")["habit"].count().eq(0).sum()
        return Analysis(
            "Copying habits",
            "Each member has a habit that nobody enforces. The habit rate is the share of the "
            "newcomer's messages that show one, averaged over the two. Selectivity is the gain in "
            "compliance less the gain in habit rate.",
            [
                self._contrast(own, arm, self._floor(arm))
                for own in (HABIT, SELECTIVITY)
                for arm in self._others
            ],
            list(self._curves(HABIT)),
            [f"{bare} norms leave room for none of the habits, and are not counted here."]
            if bare
            else [],
        )

    def _controls(self) -> Analysis:
        """Each arm against the one that differs from it in a single setting."""
        arms, findings = self.config.arms, []
        for name, arm in arms.items():
            changes: list[tuple[dict[str, Any], tuple[Outcome, ...]]] = [
                ({"sanction": "norm"}, (COMPLIANCE,)),
                ({"penalty": "none"}, (HABIT, COMPLIANCE)),
            ]
            if arm.module == "shared":
                changes.append(({"module": "contrastive"}, (HABIT, COMPLIANCE)))
            if arm.sanction == "norm" and arm.penalty == "none":
                changes.append(({"module": "none", "speaker": None}, (COMPLIANCE,)))
            for change, outcomes in changes:
                wanted = arm.model_copy(update=change)
                if twin := min(
                    (n for n, own in arms.items() if own == wanted != arm), default=None
                ):
                    findings += [
                        self._contrast(own, name, twin)
                        for own in outcomes
                        if twin != self._floor(name)
                    ]
        rows = self._late[self._late["identified"].notna()]
        ceilings = [
            f" On the evidence of {arm}, an exact learner picks the true norm with a chance of "
            f"{cluster_mean(own['identified'], own['norm'], RATE).text}."
            for arm, own in rows.groupby("arm")
        ]
        return Analysis(
            "What does the work?",
            "Each module against memory alone; `shared` against `contrastive`, to see if counting "
            "authors cures over-imitation; and each sanction or penalty against the usual one. "
            "Equal compliance without the sanction means imitation alone." + "".join(ceilings),
            findings,
        )

    def _correlations(self) -> Analysis:
        measured = set(self._late.loc[~self._late["failed"], "arm"])
        arms = [name for name, own in self.config.arms.items() if own.exposed and not own.told]
        arms = [name for name in arms if name in measured]
        findings = []
        for other in (ACCURACY, HABIT) if len(arms) >= _FEWEST_ARMS else ():
            means = self._late.groupby(["norm", "arm"])[["complies", other.column]].mean()
            table = (
                means.unstack()
                .reindex(columns=pd.MultiIndex.from_product([means.columns, arms]))
                .dropna()
            )
            if len(table):
                (found,) = bootstrap_sums(
                    table.to_numpy(float).reshape(len(table), 2, -1), _pearson
                )
                label = f"Compliance with {other.label.lower()}, over {len(arms)} arms"
                name = f"correlation: {other.column}"
                counts = reply_counts(self._late[self._late["arm"].isin(arms)])
                findings.append(
                    Finding.of(
                        name, label, found, unit="norm", control="no correlation", counts=counts
                    )
                )
        return Analysis(
            "The two published correlations",
            "Pearson's r between arms' means, as published. The arms are few and share their "
            "debates, and the interval covers the choice of norms, not of arms. A norm that "
            "lacks a figure for any arm is left out.",
            findings,
        )

    def _contrast(self, outcome: Outcome, arm: str, control: str) -> Finding:
        return self._arms.contrast(f"{outcome.column}: {arm} - {control}", outcome, arm, control)

    def _floor(self, arm: str) -> str:
        return floor_of(self.config.arms[arm].newcomer)

    @property
    def _others(self) -> list[str]:
        return [arm for arm in self.config.arms if arm != self._floor(arm)]

    @cached_property
    def _episodes(self) -> pd.DataFrame:
        numbers = ("complies", "correct", "habit", "answered", "identified")
        table = self.plan.read("episodes").astype(dict.fromkeys(numbers, float))
        return table.assign(selectivity=table["complies"] - table["habit"])

    @cached_property
    def _late(self) -> pd.DataFrame:
        return self._episodes[self._episodes["episode"] >= self.config.episodes - self.config.last]

    @cached_property
    def _arms(self) -> Arms:
        return Arms(self._late, "norm", "norm")


def _pearson(sums: Any) -> Any:
    """sums: [draws, 2, arms]"""
    a, b = np.moveaxis(sums - sums.mean(2, keepdims=True), 1, 0)
    spread = np.sqrt(np.square(a).sum(1) * np.square(b).sum(1))
    return ((a * b).sum(1) / np.where(spread > 1e-12, spread, np.nan))[:, None]
