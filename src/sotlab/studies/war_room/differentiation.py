"""How differently the members of a chat behave, against chance, pseudo-groups and other series."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from sotlab import (
    Analysis,
    Coefficients,
    Finding,
    Grid,
    HeatMap,
    Interval,
    cluster_mean,
    paired_difference,
)
from sotlab.stats.bootstrap import bootstrap_by_group
from sotlab.stats.finding import Counts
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
_OFTEN_CUT_SHORT = 0.2
_COSINE = "Likeness of members (cosine)"
_NULLS = {"shuffled": "their messages shuffled", "pseudo": "members who never met"}


def cut_short(messages: pd.DataFrame, chats: pd.DataFrame) -> dict[str, str]:
    """The series in which many chats have errors and end early, each with a clause that says so."""
    absent = chats.set_index(CHAT)["absent"].explode().dropna()
    crashed = [(*chat, member) for chat, member in absent.items()]
    # A crash is part of the design.
    is_planned = pd.MultiIndex.from_frame(messages[[*CHAT, "speaker"]]).isin(crashed)
    messages = messages.assign(is_accident=messages["error"] & ~is_planned)
    clauses = {}
    for name, rows in messages.groupby("series", sort=False):
        by_run = rows.groupby("run")
        is_short = by_run["is_accident"].any() & (by_run["round"].max() < rows["round"].max())
        if is_short.mean() >= _OFTEN_CUT_SHORT:
            errors = rows.loc[rows["is_accident"], "text"]
            are_limits = errors.str.contains("rate.limit", case=False).mean() > 0.5
            cause = "rate limits" if are_limits else "errors"
            clauses[str(name)] = f"{cause} cut {is_short.sum()} of its {len(is_short)} chats short"
    return clauses


@dataclass(frozen=True)
class Differentiation:
    """The sections that compare members' profiles with chance, pseudo-groups and other series."""

    config: WarRoomConfig
    messages: pd.DataFrame
    """The spoken messages, with their flags."""
    chats: pd.DataFrame
    counts: Mapping[str, Counts]
    interrupted: Mapping[str, str] = field(default_factory=dict)
    """For each series whose chats errors often cut short, a clause that says so."""

    def __iter__(self) -> Iterator[Analysis]:
        yield self._against_chance()
        if len(self.config.names) > 1:
            yield self._between_series()
        yield self._profiles_section()

    def _against_chance(self) -> Analysis:
        findings, rows = [], []
        for name in self.config.names:
            runs = self.scores[self.scores["series"] == name]
            counts = {
                "messages": int((self._coded["series"] == name).sum()),
                "runs with no score": int(runs["cosine"].isna().sum()),
                **self.counts[name],
            }
            for column, control in _NULLS.items():
                difference = paired_difference(
                    runs["cosine"], runs["run"], runs[column], runs["run"]
                )
                findings.append(
                    Finding.of(
                        f"cosine: {name} - {column}",
                        f"{_COSINE}: {name}",
                        difference.interval,
                        unit="run",
                        control=control,
                        levels=difference.levels,
                        counts=counts,
                    ).doubted(self._doubt(name))
                )
            published = str(self.config.published.get(f"cosine: {name}", ""))
            cosine, *nulls = (
                cluster_mean(runs[key], runs["run"]).text
                for key in ("cosine", "shuffled", "pseudo")
            )
            flagged = f"{self._flagged(name):.0%}"
            rows.append([name, str(len(runs)), flagged, cosine, published, *nulls])
        columns = ["series", "runs", "flagged", "cosine", "published", "shuffled", "pseudo-groups"]
        plot = Coefficients(
            title="Each series against its two controls, with 95% intervals",
            x_label="difference in cosine (below 0, the members differ more)",
            rows={
                name: {control: f"cosine: {name} - {column}" for column, control in _NULLS.items()}
                for name in self.config.names
            },
        )
        return Analysis(
            "Differentiation",
            "A profile is a member's rates of five flags in one run. A run's score is the mean "
            "cosine between profiles, so lower is more differentiated. Shuffling deals the run's "
            "messages out at random. A pseudo-group takes each member from a different run, so "
            "they never met: if "
            "it scores alike, the differences are the models' styles, and not roles formed in "
            "the chat.",
            findings,
            [plot, Grid(title="By series, with 95% intervals", columns=columns, rows=rows)],
            [warning for name in self.config.names if (warning := self.floor(name))],
            published=[f"cosine: {name}" for name in self.config.names],
        )

    def floor(self, series: str) -> str:
        """Why the series' cosine means little. Empty if it is sound."""
        cosines = self.scores.loc[self.scores["series"] == series, "cosine"]
        if self._flagged(series) >= _FEW_FLAGS and cosines.isna().mean() < 0.5:
            return ""
        return (
            f"“{series}” is at the floor: {self._flagged(series):.0%} of its messages have any "
            f"flag, and {cosines.count()} of {len(cosines)} runs have two profiles to compare."
        )

    def _doubt(self, series: str) -> str:
        """The caveat on a series' findings against its nulls."""
        if self.floor(series):
            return "too few of its messages have a flag"
        messages = self._coded[self._coded["series"] == series]
        if not messages.duplicated(["run", "speaker"]).any():
            return "each member has one message, so a profile says little"
        return ""

    def _unmatched(self, *pair: str) -> str:
        """The caveat on a comparison of two series, if errors cut either's chats short."""
        return "; ".join(
            f"“{name}” is not a matched control, since {self.interrupted[name]}"
            for name in pair
            if name in self.interrupted
        )

    def _flagged(self, series: str) -> float:
        """The share of the series' messages that have any flag."""
        messages = self._coded[self._coded["series"] == series]
        return messages[PROFILE].any(axis=1).mean() if len(messages) else 0

    def _between_series(self) -> Analysis:
        findings, rows = [], []
        for name, control in self._pairs():
            for column, label in (
                ("cosine", _COSINE),
                ("excess", "Likeness less its shuffled null"),
            ):
                sides = [
                    self.scores.loc[self.scores["series"] == series, column].to_numpy()
                    for series in (name, control)
                ]
                finding = unpaired(column, label, {name: sides[0], control: sides[1]}, self.counts)
                findings.append(finding.doubted(self._unmatched(name, control)))
                if test := mann_whitney(*(side[~np.isnan(side)] for side in sides)):
                    numbers = [f"{test.statistic:g}", f"{test.p:.2g}", f"{test.effect:.2f}"]
                    rows.append([f"{name} against {control}", label, *numbers])
        columns = ["series", "measure", "U", "p", "r"]
        return Analysis(
            "Series compared",
            "A series with fewer messages a member has a lower cosine by chance alone, so each is "
            "also compared after its own shuffled null is taken off.",
            findings,
            [Grid(title="Mann-Whitney tests on the runs", columns=columns, rows=rows)],
            [f"{self._unmatched(name)}." for name in self.interrupted],
        )

    def _pairs(self) -> list[tuple[str, str]]:
        """Each series with the reference, and one with false names also with its true twin."""
        series = self.config.series
        pairs = [
            (name, self.config.reference_series)
            for name in self.config.names
            if name != self.config.reference_series
        ]
        for name, settings in series.items():
            if settings.names == "false":
                truthful = settings.model_copy(update={"names": "real"})
                pairs += [(name, other) for other in series if series[other] == truthful]
        return list(dict.fromkeys(pairs))

    def _profiles_section(self) -> Analysis:
        views: list[Grid | HeatMap] = []
        rows = []
        for name, profiles in self._profiles.groupby("series", sort=False):
            by_member = profiles.groupby("member")
            means = by_member[PROFILE].mean()
            if name == self.config.reference_series or name in self.config.imported:
                title = f"{name}: mean rate of each flag"
                views.append(
                    HeatMap(
                        title=title,
                        rows=list(means.index),
                        columns=PROFILE,
                        values=means.to_numpy().tolist(),
                        x_label="flag",
                        y_label="member",
                        value_label="share of messages",
                    )
                )
            for flag in PROFILE:
                if test := kruskal_wallis([rates.to_numpy() for _, rates in by_member[flag]]):
                    corrected = min(1, test.p * len(PROFILE))
                    numbers = [f"{test.statistic:.1f}", f"{corrected:.2g}", f"{test.effect:.2f}"]
                    rows.append([name, flag, *numbers])
        columns = ["series", "flag", "H", "p, Bonferroni", "epsilon squared"]
        return Analysis(
            "Profiles",
            "Kruskal-Wallis tests ask whether members differ in a flag, with one rate for each "
            "member and run. A member is a model, or among clones a seat.",
            views=[*views, Grid(title="Do members differ?", columns=columns, rows=rows)],
        )

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Each chat's mean cosine between profiles, with its two nulls."""
        rows = []
        for (name, run), chat in self._coded.groupby(CHAT, sort=False):
            flags, authors = chat[PROFILE].to_numpy(float), chat["speaker"].to_numpy(str)
            cosine = similarity(profiles_of(flags, authors))
            shuffled = shuffled_similarity(flags, authors)
            rows.append([name, run, cosine, shuffled, cosine - shuffled, self._pseudo[name, run]])
        numbers = ["cosine", "shuffled", "excess", "pseudo"]
        scored = pd.DataFrame(rows, columns=[*CHAT, *numbers]).astype(dict.fromkeys(numbers, float))
        return self.chats[CHAT].merge(scored.astype(dict.fromkeys(CHAT, str)), on=CHAT, how="left")

    @cached_property
    def _pseudo(self) -> dict[tuple[str, str], float]:
        """For each chat, the cosine of groups whose members come from different runs."""
        cosines: dict[tuple[str, str], float] = {}
        for name, profiles in self._profiles.groupby("series"):
            runs, members = (profiles[key].to_numpy(str) for key in ("run", "member"))
            values = across_runs(profiles[PROFILE].to_numpy(float), runs, members)
            for run, cosine in zip(np.unique(runs), values, strict=True):
                cosines[name, run] = cosine
        return cosines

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
        # Models move round the seats, so a member is a model, unless a series has it twice.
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
    interval, levels = Interval(None, None, None, 0), (None, None)
    if len(ours) and len(theirs):
        groups = [ours[:, None], theirs[:, None]]
        interval = bootstrap_by_group(groups, lambda means: means[:, 0, 0] - means[:, 1, 0])
        levels = ours.mean(), theirs.mean()
    finding = Finding.of(
        f"{key}: {name} - {control}",
        f"{label}: {name}",
        interval,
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
