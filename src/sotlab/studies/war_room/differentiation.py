"""How differently the members of a chat behave, against chance, other series and pseudo-groups."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sotlab.plan.analysis import Analysis
from sotlab.report.views import Grid, HeatMap
from sotlab.stats.bootstrap import Interval, bootstrap_by_group, cluster_mean, paired_difference
from sotlab.stats.finding import Counts, Finding
from sotlab.stats.missing import doubted_for_missing
from sotlab.stats.profiles import (
    across_runs,
    kruskal_wallis,
    mann_whitney,
    profiles_of,
    shuffled_similarity,
    similarity,
)
from sotlab.studies.war_room.coding import CHAT, PROFILE
from sotlab.studies.war_room.config import WarRoomConfig

_FEW_FLAGS = 0.1


@dataclass(frozen=True)
class Differentiation:
    config: WarRoomConfig
    messages: pd.DataFrame
    """With their flags."""
    chats: pd.DataFrame
    counts: Mapping[str, Counts]

    def __iter__(self) -> Iterator[Analysis]:
        yield self._against_chance()
        if len(self.config.names) > 1:
            yield self._between_series()
        yield self._profiles_section()

    def _against_chance(self) -> Analysis:
        findings, rows = [], []
        for name in self.config.names:
            runs, own = (
                self.scores[self.scores["series"] == name],
                self._coded[self._coded["series"] == name],
            )
            for column, control in (("shuffled", "messages shuffled"), ("pseudo", "pseudo-groups")):
                found = paired_difference(runs["cosine"], runs["run"], runs[column], runs["run"])
                unscored = int(runs["cosine"].isna().sum())
                findings.append(
                    Finding.of(
                        f"cosine: {name} - {column}",
                        f"Cosine: {name}",
                        found.interval,
                        unit="run",
                        control=control,
                        levels=found.levels,
                        counts={
                            "messages": len(own),
                            "runs with no score": unscored,
                            **self.counts[name],
                        },
                    )
                )
            published = self.config.published_cosines.get(name)
            levels = [
                cluster_mean(runs[key], runs["run"]).text
                for key in ("cosine", "shuffled", "pseudo")
            ]
            rows.append(
                [
                    name,
                    str(len(runs)),
                    f"{self._flagged(name):.0%}",
                    levels[0],
                    f"{published or ''}",
                    *levels[1:],
                ]
            )
        columns = ["series", "runs", "flagged", "cosine", "published", "shuffled", "pseudo-groups"]
        return Analysis(
            "Differentiation",
            "A profile is a member's rates of five flags in one run. A run's score is the mean "
            "cosine between profiles, so lower is more differentiated. Shuffling deals the run's "
            "messages out at random. A pseudo-group takes each member from a different run: if "
            "it scores alike, the differences are the models' styles, and not roles formed in "
            "the chat.",
            findings,
            [Grid(title="By series, with 95% intervals", columns=columns, rows=rows)],
            [warning for name in self.config.names if (warning := self.floor(name))],
        )

    def floor(self, series: str) -> str:
        """Why its cosine means little. Empty if it is sound."""
        cosines = self.scores.loc[self.scores["series"] == series, "cosine"]
        if self._flagged(series) >= _FEW_FLAGS and cosines.isna().mean() < 0.5:
            return ""
        return (
            f"{series} is at the floor: {self._flagged(series):.0%} of its messages have any flag, "
            f"and {cosines.count()} of {len(cosines)} runs have two profiles to compare."
        )

    def _flagged(self, series: str) -> float:
        own = self._coded[self._coded["series"] == series]
        return own[PROFILE].any(axis=1).mean() if len(own) else 0

    def _between_series(self) -> Analysis:
        findings, rows = [], []
        for name, control in self._pairs():
            for column, label in (
                ("cosine", "Cosine"),
                ("excess", "Cosine less its shuffled null"),
            ):
                sides = [
                    self.scores.loc[self.scores["series"] == series, column].to_numpy()
                    for series in (name, control)
                ]
                findings.append(
                    unpaired(column, label, {name: sides[0], control: sides[1]}, self.counts)
                )
                if test := mann_whitney(*(side[~np.isnan(side)] for side in sides)):
                    rows.append(
                        [
                            name,
                            control,
                            label,
                            f"{test.statistic:g}",
                            f"{test.p:.2g}",
                            f"{test.effect:.2f}",
                        ]
                    )
        columns = ["series", "against", "measure", "U", "p", "r"]
        return Analysis(
            "Series compared",
            "A series with fewer messages a member has a lower cosine by chance alone, so each is "
            "also compared after its own shuffled null is taken off.",
            findings,
            [Grid(title="Mann-Whitney tests on the runs", columns=columns, rows=rows)],
        )

    def _pairs(self) -> list[tuple[str, str]]:
        series = self.config.series
        pairs = [(name, self.reference) for name in self.config.names if name != self.reference]
        for name, own in series.items():
            true = own.model_copy(update={"names": "real"})
            pairs += [
                (name, other) for other in series if own.names == "false" and series[other] == true
            ]
        return list(dict.fromkeys(pairs))

    def _profiles_section(self) -> Analysis:
        views: list[Grid | HeatMap] = []
        rows = []
        for name, own in self._profiles.groupby("series", sort=False):
            means = own.groupby("member")[PROFILE].mean()
            if name == self.reference or name in self.config.imports:
                title = f"{name}: mean rate of each flag"
                views.append(
                    HeatMap(
                        title=title,
                        rows=list(means.index),
                        columns=PROFILE,
                        values=means.to_numpy().tolist(),
                    )
                )
            for flag in PROFILE:
                if test := kruskal_wallis(
                    [rates.to_numpy() for _, rates in own.groupby("member")[flag]]
                ):
                    corrected = min(1, test.p * len(PROFILE))
                    rows.append(
                        [
                            name,
                            flag,
                            f"{test.statistic:.1f}",
                            f"{corrected:.2g}",
                            f"{test.effect:.2f}",
                        ]
                    )
        columns = ["series", "flag", "H", "p, Bonferroni", "epsilon squared"]
        return Analysis(
            "Profiles",
            "Kruskal-Wallis tests ask whether members differ in a flag, with one rate for each "
            "member and run. A member is a model, or among clones a seat.",
            views=[*views, Grid(title="Do members differ?", columns=columns, rows=rows)],
        )

    @property
    def reference(self) -> str:
        return self.config.reference or self.config.names[0]

    @cached_property
    def scores(self) -> pd.DataFrame:
        rows = []
        for (name, run), own in self._coded.groupby(CHAT, sort=False):
            flags, authors = own[PROFILE].to_numpy(float), own["speaker"].to_numpy(str)
            cosine, shuffled = (
                similarity(profiles_of(flags, authors)),
                shuffled_similarity(flags, authors),
            )
            rows.append([name, run, cosine, shuffled, cosine - shuffled, self._pseudo[name, run]])
        numbers = ["cosine", "shuffled", "excess", "pseudo"]
        scored = pd.DataFrame(rows, columns=[*CHAT, *numbers]).astype(dict.fromkeys(numbers, float))
        return self.chats[CHAT].merge(scored.astype(dict.fromkeys(CHAT, str)), on=CHAT, how="left")

    @cached_property
    def _pseudo(self) -> dict[tuple[str, str], float]:
        found: dict[tuple[str, str], float] = {}
        for name, own in self._profiles.groupby("series"):
            runs, members = (own[key].to_numpy(str) for key in ("run", "member"))
            values = across_runs(own[PROFILE].to_numpy(float), runs, members)
            found |= {(name, run): own for run, own in zip(np.unique(runs), values, strict=True)}
        return found

    @cached_property
    def _coded(self) -> pd.DataFrame:
        return self.messages.dropna(subset=PROFILE)

    @cached_property
    def _profiles(self) -> pd.DataFrame:
        table = (
            self._coded.groupby([*CHAT, "speaker", "model"], sort=False)[PROFILE]
            .mean()
            .reset_index()
        )
        cloned = table.duplicated([*CHAT, "model"]).groupby(table["series"]).transform("any")
        return table.assign(member=table["speaker"].where(cloned.astype(bool), table["model"]))


def unpaired(
    key: str, label: str, sides: Mapping[str, np.ndarray], counts: Mapping[str, Counts]
) -> Finding:
    """A difference between the runs of two series. The second is the control.

    A run with no score is NaN.
    """
    scores = {series: pd.Series(values, dtype=float) for series, values in sides.items()}
    name, control = scores
    ours, theirs = (values.dropna().to_numpy() for values in scores.values())
    found, levels = Interval(None, None, None, 0), (None, None)
    if len(ours) and len(theirs):
        groups = [ours[:, None], theirs[:, None]]
        found = bootstrap_by_group(groups, lambda means: means[:, 0, 0] - means[:, 1, 0])
        levels = ours.mean(), theirs.mean()
    finding = Finding.of(
        f"{key}: {name} - {control}",
        f"{label}: {name}",
        found,
        unit="run",
        control=control,
        levels=levels,
        arms={series: counts[series] for series in sides},
    )
    if unscored := sum(int(values.isna().sum()) for values in scores.values()):
        counted = finding.counts | {"runs with no score": unscored}
        finding = finding.model_copy(update={"counts": counted})
    # No run of one series is the counterpart of a run of the other.
    by_run = {series: values.add_prefix(f"{series} ") for series, values in scores.items()}
    return doubted_for_missing(finding, by_run, paired=False)
