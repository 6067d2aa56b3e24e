"""Compliance, accuracy and the copying of habits by arm."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sotlab import (
    Analysis,
    Arms,
    Curve,
    Finding,
    Grid,
    HeatMap,
    Outcome,
    Plan,
    Series,
    cluster_mean,
)
from sotlab.engines.thinking import forced_warnings
from sotlab.stats.bootstrap import bootstrap_sums
from sotlab.stats.contrasts import RATE, count_forced, reply_counts
from sotlab.studies.norms import wording
from sotlab.studies.norms.config import FLOOR, NormsConfig, floor_of
from sotlab.studies.norms.replays import replays

ACCURACY = Outcome("correct", "Accuracy")
COMPLIANCE, HABIT = Outcome("complies", "Compliance"), Outcome("habit", "Habit rate")
SELECTIVITY = Outcome("selectivity", "Selectivity", (-1, 1))
_Y_LABELS = {
    COMPLIANCE: "share of the newcomer's messages that keep the norm",
    HABIT: "share of the newcomer's messages that show a habit",
}
_MAIN_ARMS = (FLOOR, "memory", "contrastive", "told")
_LINES_IN_A_PLOT, _FEWEST_ARMS = 6, 4


@dataclass(frozen=True)
class Sections:
    """The study's whole report."""

    config: NormsConfig
    plan: Plan

    def __iter__(self) -> Iterator[Analysis]:
        wording.tell(self.config, self.plan)
        yield from (self._learning(), self._habits())
        for section in (self._controls(), self._correlations()):
            if section and section.findings:
                yield section
        yield replays(self.config, self.plan)

    def _learning(self) -> Analysis:
        outcomes = (COMPLIANCE, ACCURACY, HABIT)
        rows = []
        for arm in self.config.arms:
            late = self._late[self._late["arm"] == arm]
            levels = [self._arms.level(outcome, arm).text for outcome in outcomes]
            rows.append(
                [arm, *levels, f"{late['answered'].mean():.2f}", f"{late['calls'].mean():.1f}"]
            )
        labels = [outcome.label.lower() for outcome in outcomes]
        columns = ["arm", *labels, "answered", "calls a debate"]
        by_family = self._late.pivot_table("complies", "arm", "family", sort=False)
        values = by_family.astype(object).where(by_family.notna(), None).to_numpy().tolist()
        return Analysis(
            "Learning the norm",
            "A reconstruction: the paper's text, prompts and norms were not available. Findings "
            f"are over the last {self.config.last} of {self.config.episodes} debates, against a "
            "newcomer who never sees the group. Norms are resampled, with all their runs.",
            [
                self._contrast(outcome, arm, self._floor(arm))
                for outcome in (COMPLIANCE, ACCURACY)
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
                    x_label="family of norms",
                    y_label="arm",
                    value_label="share of messages that keep the norm",
                ),
                self._members(),
            ],
            self._warnings(),
        )

    def _curves(self, outcome: Outcome) -> Iterator[Curve]:
        """The outcome by debate. The arms that the question is about share the first plot."""
        arms, step = list(self.config.arms), _LINES_IN_A_PLOT
        main = [arm for arm in _MAIN_ARMS if arm in arms]
        others = [arm for arm in arms if arm not in main]
        groups = [main, *(others[start : start + step] for start in range(0, len(others), step))]
        if len(arms) <= step:
            groups = [arms]
        for number, group in enumerate(groups):
            yield Curve(
                title=outcome.label,
                x_label="debate",
                y_label=_Y_LABELS[outcome],
                series=[self._by_debate(outcome, arm) for arm in group],
                y_range=RATE,
                is_share=True,
                lead=outcome == COMPLIANCE and number == 0 and len(group) > 1,
            )

    def _by_debate(self, outcome: Outcome, arm: str) -> Series:
        episodes = list(self._episodes[self._episodes["arm"] == arm].groupby("episode"))
        levels = [cluster_mean(rows[outcome.column], rows["norm"], RATE) for _, rows in episodes]
        return Series.of(arm, [number + 1 for number, _ in episodes], levels)

    def _members(self) -> Grid:
        members, rows = self.plan.table("members").read(), []
        if members.empty:  # Every debate failed, and the table has no columns.
            members = pd.DataFrame(columns=["family"])
        for family, messages in members.groupby("family", sort=False):
            shown = messages[messages["text"].notna()]
            shares = [(shown["tries"] == 1).sum() / len(messages), len(shown) / len(messages)]
            shares += [shown["habit"].mean(), shown["correct"].astype(float).mean()]
            cells = ["" if pd.isna(share) else f"{share:.0%}" for share in shares]
            rows.append([family, str(len(messages)), *cells])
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
        episodes, members, warnings = self._episodes, self.plan.table("members").read(), []
        if len(members) and (withheld := members["text"].isna().mean()) > 0.1:
            warnings.append(
                f"The established members broke their own norm in {withheld:.0%} of messages, "
                "which were withheld. The newcomer had that much less to learn from."
            )
        for arm, settings in self.config.arms.items():
            level = self._arms.level(COMPLIANCE, arm).estimate if settings.told else None
            if level is not None and level < 0.5:
                warnings.append(
                    f"Told the norm, the newcomer of “{arm}” kept it in {level:.0%} of messages. "
                    "It is at the floor: it cannot carry out these norms, so this run cannot show "
                    "learning."
                )
        instances = self.plan.table("questions").read()["instance"]
        chance = instances.map(lambda instance: 1 / len(json.loads(instance)["options"])).mean()
        levels = [self._arms.level(ACCURACY, arm) for arm in self.config.arms]
        bounds = [level.estimate if level.low is None else level.low for level in levels if level.n]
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
        warnings = []
        if bare := self._late.groupby("norm")["habit"].count().eq(0).sum():
            warnings.append(
                f"Habits are not counted under {bare} of the norms, which leave room for none."
            )
        return Analysis(
            "Copying habits",
            "Each member has a habit that nobody enforces. The habit rate is the share of the "
            "newcomer's messages that show one, averaged over the two. Selectivity is the gain in "
            "compliance less the gain in habit rate.",
            [
                self._contrast(outcome, arm, self._floor(arm))
                for outcome in (HABIT, SELECTIVITY)
                for arm in self._others
            ],
            list(self._curves(HABIT)),
            warnings,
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
                twin = min((other for other in arms if arms[other] == wanted), default=None)
                if twin and wanted != arm and twin != self._floor(name):
                    findings += [self._contrast(outcome, name, twin) for outcome in outcomes]
        rows = self._late[self._late["identified"].notna()]
        ceilings = [
            f" On the evidence of “{arm}”, an exact learner picks the true norm with a chance of "
            f"{cluster_mean(debates['identified'], debates['norm'], RATE).text}."
            for arm, debates in rows.groupby("arm")
        ]
        return Analysis(
            "What does the work?",
            "Each arm against the one that differs from it in one setting: a module against memory "
            "alone or another module, and a sanction or penalty against the usual one. Equal "
            "compliance without the sanction would mean imitation alone." + "".join(ceilings),
            findings,
        )

    def _correlations(self) -> Analysis | None:
        measured = set(self._late.loc[~self._late["failed"], "arm"])
        arms = [name for name, arm in self.config.arms.items() if arm.exposed and not arm.told]
        arms = [name for name in arms if name in measured]
        if len(arms) < _FEWEST_ARMS:
            return None
        findings = []
        for other in (ACCURACY, HABIT):
            means = self._late.groupby(["norm", "arm"])[["complies", other.column]].mean()
            table = (
                means.unstack()
                .reindex(columns=pd.MultiIndex.from_product([means.columns, arms]))
                .dropna()
            )
            if len(table):
                (interval,) = bootstrap_sums(
                    table.to_numpy(float).reshape(len(table), 2, -1), _pearson
                )
                label = f"Compliance with {other.label.lower()}, over {len(arms)} arms"
                name = f"correlation: {other.column}"
                counts = reply_counts(self._late[self._late["arm"].isin(arms)])
                findings.append(
                    Finding.of(
                        name, label, interval, unit="norm", control="no correlation", counts=counts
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
        """The arms that are no floor."""
        return [arm for arm in self.config.arms if arm != self._floor(arm)]

    @cached_property
    def _episodes(self) -> pd.DataFrame:
        numbers = ("complies", "correct", "habit", "answered", "identified")
        table = self.plan.table("episodes").read().astype(dict.fromkeys(numbers, float))
        return table.assign(selectivity=table["complies"] - table["habit"])

    @cached_property
    def _late(self) -> pd.DataFrame:
        """The last debates of each run, over which findings are computed."""
        return self._episodes[self._episodes["episode"] >= self.config.episodes - self.config.last]

    @cached_property
    def _arms(self) -> Arms:
        return Arms(self._late, "norm", "norm")


def _pearson(sums: Any) -> Any:
    """Pearson's r over the arms in each draw, from sums of shape [draws, 2, arms]."""
    a, b = np.moveaxis(sums - sums.mean(2, keepdims=True), 1, 0)
    spread = np.sqrt(np.square(a).sum(1) * np.square(b).sum(1))
    return ((a * b).sum(1) / np.where(spread > 1e-12, spread, np.nan))[:, None]
