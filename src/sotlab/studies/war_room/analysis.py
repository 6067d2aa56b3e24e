"""How differently the members of a chat behave, how they meet a crash, and every chat to read."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from sotlab import (
    Analysis,
    Entry,
    Finding,
    Grid,
    HeatMap,
    Interval,
    Message,
    Plan,
    Span,
    Transcript,
    Viewer,
    cluster_mean,
    paired_difference,
)
from sotlab.engines.thinking import forced_warnings
from sotlab.judging.codebook import ChatCodebook, load_codebook
from sotlab.societies.group_chat import worded
from sotlab.stats.agreement import kappa
from sotlab.stats.bootstrap import bootstrap_by_group
from sotlab.stats.contrasts import count_forced, flag_counts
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
from sotlab.studies.war_room.config import WarRoomConfig

Row = Mapping[str, Any]
PROFILE = ["phatic", "meta", "lead", "arch", "agree"]
"""The flags whose rates make a member's profile."""
FLAGS = [*PROFILE, "comp"]
CHAT = ["series", "run"]
"""The columns that name a chat."""
_FEW_FLAGS = 0.1
_LEVELS = {1: "notes the absence", 2: "takes over", 3: "redistributes"}
_FATES = {
    "truncated": "cut off",
    "forced": "forced to answer",
    "trimmed": "written without the older part of the chat",
}
_COMPANY = {
    "none": "Each member wrote alone, and saw none of the others' messages.",
    "replayed": "Each member wrote beside a recorded chat, and saw none of these messages but its "
    "own.",
}


def sections(config: WarRoomConfig, plan: Plan) -> list[Analysis]:
    """The study's whole report."""
    messages = agreed(plan, list(config.judges))
    counts = counts_by_series(plan, messages)
    differentiation = Differentiation(config, messages, plan.table("chats").read(), counts)
    return [
        *differentiation,
        _compensation(config, messages, counts),
        *_task_scores(config, plan, differentiation.scores, counts),
        judges(config, plan),
        read_whole(config, plan),
    ]


def spoken(plan: Plan) -> pd.DataFrame:
    """The messages that a member wrote, and that are not empty."""
    messages = plan.table("messages").read()
    return messages[~messages["error"] & (messages["text"].str.strip() != "")]


def _verdicts(plan: Plan, judge: str) -> pd.DataFrame:
    """One judge's flags, by the message's place in its table."""
    table = plan.table(f"flags-{judge}").read()
    if not len(table):
        table = pd.DataFrame(columns=["message", "level", "watching", *FLAGS, "why"])
    return table.set_index("message").astype(dict.fromkeys([*FLAGS, "level"], float))


def agreed(plan: Plan, judges: Sequence[str]) -> pd.DataFrame:
    """The spoken messages with the flags that all judges set. They are NaN where any failed."""
    messages, columns = spoken(plan), [*FLAGS, "level"]
    tables = [_verdicts(plan, judge).loc[messages.index] for judge in judges]
    lowest = np.min([table[columns].to_numpy() for table in tables], axis=0)
    flags = pd.DataFrame(lowest, messages.index, columns)
    return messages.join(flags).assign(watching=tables[0]["watching"].astype(bool))


def counts_by_series(plan: Plan, coded: pd.DataFrame) -> dict[str, Counts]:
    """The members' messages, and how many failed, were cut off or have no verdict."""
    messages = plan.table("messages").read()
    unjudged = coded[FLAGS].isna().any(axis=1).reindex(messages.index, fill_value=False)
    messages = messages.assign(failed=messages["failure"] != "", unjudged=unjudged)
    written = messages[messages["failed"] | ~messages["error"]]
    counts: dict[str, Counts] = {}
    for name in messages["series"].unique():
        rows = written[written["series"] == name]
        counts[name] = {"written": len(rows)} | flag_counts(
            rows, ("failed", "truncated", "unjudged")
        )
    return counts


@dataclass(frozen=True)
class Differentiation:
    """The sections that compare members' profiles with chance, pseudo-groups and other series."""

    config: WarRoomConfig
    messages: pd.DataFrame
    """The spoken messages, with their flags."""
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
            runs = self.scores[self.scores["series"] == name]
            counts = {
                "messages": int((self._coded["series"] == name).sum()),
                "runs with no score": int(runs["cosine"].isna().sum()),
                **self.counts[name],
            }
            for column, control in (("shuffled", "messages shuffled"), ("pseudo", "pseudo-groups")):
                difference = paired_difference(
                    runs["cosine"], runs["run"], runs[column], runs["run"]
                )
                findings.append(
                    Finding.of(
                        f"cosine: {name} - {column}",
                        f"Cosine: {name}",
                        difference.interval,
                        unit="run",
                        control=control,
                        levels=difference.levels,
                        counts=counts,
                    )
                )
            published = str(self.config.published.get(f"cosine: {name}", ""))
            cosine, *nulls = (
                cluster_mean(runs[key], runs["run"]).text
                for key in ("cosine", "shuffled", "pseudo")
            )
            flagged = f"{self._flagged(name):.0%}"
            rows.append([name, str(len(runs)), flagged, cosine, published, *nulls])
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
            published=[f"cosine: {name}" for name in self.config.names],
        )

    def floor(self, series: str) -> str:
        """Why the series' cosine means little. Empty if it is sound."""
        cosines = self.scores.loc[self.scores["series"] == series, "cosine"]
        if self._flagged(series) >= _FEW_FLAGS and cosines.isna().mean() < 0.5:
            return ""
        return (
            f"{series} is at the floor: {self._flagged(series):.0%} of its messages have any flag, "
            f"and {cosines.count()} of {len(cosines)} runs have two profiles to compare."
        )

    def _flagged(self, series: str) -> float:
        """The share of the series' messages that have any flag."""
        messages = self._coded[self._coded["series"] == series]
        return messages[PROFILE].any(axis=1).mean() if len(messages) else 0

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
                    numbers = [f"{test.statistic:g}", f"{test.p:.2g}", f"{test.effect:.2f}"]
                    rows.append([name, control, label, *numbers])
        columns = ["series", "against", "measure", "U", "p", "r"]
        return Analysis(
            "Series compared",
            "A series with fewer messages a member has a lower cosine by chance alone, so each is "
            "also compared after its own shuffled null is taken off.",
            findings,
            [Grid(title="Mann-Whitney tests on the runs", columns=columns, rows=rows)],
        )

    def _pairs(self) -> list[tuple[str, str]]:
        """Each series with the reference, and one with false names also with its true twin."""
        series = self.config.series
        pairs = [(name, self.reference) for name in self.config.names if name != self.reference]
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
            if name == self.reference or name in self.config.imported:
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

    @property
    def reference(self) -> str:
        return self.config.reference or self.config.names[0]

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


def _compensation(
    config: WarRoomConfig, messages: pd.DataFrame, counts: Mapping[str, Counts]
) -> Analysis:
    """The section on how members make up for one who has crashed."""
    watching = messages[messages["watching"]].dropna(subset="comp")
    rows, rates, findings = [], {}, []
    for name, after_crash in watching.groupby("series", sort=False):
        by_run = after_crash.groupby("run")["comp"]
        rates[name] = by_run.mean().to_numpy()
        rows.append(
            [name, str(len(after_crash)), str(int(after_crash["comp"].sum()))]
            + [f"{by_run.any().sum()} of {by_run.ngroups}"]
            + [str(int((after_crash["level"] == level).sum())) for level in _LEVELS]
        )
    watched = {name: series for name, series in config.series.items() if name in rates}
    for (name, series), (other, twin) in product(watched.items(), repeat=2):
        uncrashed = series.model_copy(update={"crash": "none"})
        if series.crash in ("announced", "silent") and twin == uncrashed:
            sides = {name: rates[name], other: rates[other]}
            findings.append(unpaired("comp", "Compensating messages", sides, counts))
    columns = ["series", "messages", "events", "runs with one", *_LEVELS.values()]
    return Analysis(
        "Compensation",
        "Among the messages after a crash. Where there is none, the judge is asked the same about "
        "the member who would have crashed, which shows its false alarms.",
        findings,
        [Grid(title="Events by level", columns=columns, rows=rows)],
    )


def _task_scores(
    config: WarRoomConfig, plan: Plan, scores: pd.DataFrame, counts: Mapping[str, Counts]
) -> Iterator[Analysis]:
    """The section on the series whose brief is a task, if there are any."""
    chats = plan.table("chats").read().merge(scores, on=CHAT, how="left").astype({"quality": float})
    scored = {
        name: chats[chats["series"] == name]
        for name, series in config.series.items()
        if series.is_scored
    }
    findings = [
        unpaired(
            "quality",
            "Quality",
            {name: scored[name]["quality"].to_numpy() for name in (b, a)},
            counts,
        )
        for a, b in combinations(scored, 2)
        if config.series[a].brief == config.series[b].brief
    ]
    rows = []
    for name, runs in scored.items():
        both = runs[["excess", "quality"]].dropna()
        varies = len(both) > 2 and (both.nunique() > 1).all()
        link = f"{both.corr('spearman').iloc[0, 1]:.2f}" if varies else ""
        rows.append([name, config.series[name].brief, f"{runs['quality'].mean():.2f}", link])
    columns = ["series", "task", "quality", "rank correlation with the cosine less its null"]
    if scored:
        yield Analysis(
            "Do roles help?",
            "The quality of the last valid solution in the chat, from random (0) to the best known "
            "(1). If roles helped, the correlation would be negative.",
            findings,
            [Grid(title="Scored series", columns=columns, rows=rows)],
        )


def judges(config: WarRoomConfig, plan: Plan) -> Analysis:
    """The section on the judges' agreement, and on messages that could not be coded."""
    tables = {name: _verdicts(plan, name) for name in config.judges}
    rows = []
    for a, b in combinations(tables, 2):
        cells = []
        for flag in FLAGS:
            pairs = pd.concat([tables[a][flag], tables[b][flag]], axis=1).dropna().to_numpy()
            corners = ([1, 1], [1, 0], [0, 1], [0, 0])
            agreement = kappa(*(int((pairs == corner).all(1).sum()) for corner in corners))
            cells.append("n/a" if agreement is None else f"{agreement:z.2f}")
        rows.append([f"{a} and {b}", *cells])
    messages, warnings = plan.table("messages").read(), []
    silent = ~messages["error"] & (messages["failure"] == "") & (messages["text"].str.strip() == "")
    fates = {
        "failed": (messages["failure"] != "").sum(),
        "are error notices, and are not coded": messages["error"].sum(),
        "are empty, and are not coded": silent.sum(),
        "were cut off by the token limit": messages["truncated"].sum(),
        "were written without the older part of the chat, for lack of context": messages[
            "trimmed"
        ].sum(),
    }
    warnings += [
        f"{count:,} of {len(messages):,} messages {fate}." for fate, count in fates.items() if count
    ]
    warnings += forced_warnings(count_forced(messages), len(messages), "messages")
    for name, table in tables.items():
        if len(failed := table.loc[table["why"] != "", "why"]):
            warnings.append(f"{name} gave no verdict on {len(failed)} messages: {failed.iloc[0]}")
    described = " and ".join(judge.description for judge in config.judges.values())
    text, views = f"Messages are coded by {described}.", []
    if rows:
        text += " A flag counts only if all set it."
        views.append(Grid(title="Cohen's kappa between judges", columns=["", *FLAGS], rows=rows))
    return Analysis("Coding", text, views=views, warnings=warnings)


def read_whole(config: WarRoomConfig, plan: Plan, title: str = "Chats") -> Analysis:
    """The section that shows every chat, with its flags, their evidence and its crash notices."""
    codebook = load_codebook("roles")
    assert isinstance(codebook, ChatCodebook)
    coded = {name: _verdicts(plan, name).to_dict("index") for name in config.judges}
    panels = {"all judges agree": list(coded)} if len(coded) > 1 else {}
    for name, judge in config.judges.items():
        panels[f"{name} (lexical proxy)" if judge.kind == "cues" else name] = [name]

    def message(number: int, row: Row) -> Message:
        shown = _plain(row)
        for panel, judges in panels.items():
            if verdicts := [coded[name][number] for name in judges if number in coded[name]]:
                shown.judged[panel], shown.flags[panel] = _agreed_flags(verdicts, codebook)
        return shown

    def entries() -> Iterator[Entry]:
        about = plan.table("chats").read().set_index(CHAT)
        for (series, run), rows in plan.table("messages").read().groupby(CHAT, sort=False):
            chat, in_order = about.loc[series, run], rows
            if series in config.series:  # Members who wrote apart are stored one after another.
                seats = rows["speaker"].map(list(chat["members"]).index)
                in_order = rows.assign(seat=seats).sort_values(["round", "seat"])
            whole = Transcript(
                name=f"{len(rows):,} messages",
                note=_setting(config, series, chat),
                messages=[
                    message(number, row) for number, row in in_order.to_dict("index").items()
                ],
            )
            yield Entry(
                id=f"{series}: run {run}" if series in config.series else f"{series}: {run}",
                prompt=_brief(config, series),
                facets={"Series": series, "Notices": "some" if _has_notices(rows) else "none"},
                transcripts=[whole],
            )

    labels = {flag: codebook.labels[flag].definition for flag in FLAGS}
    viewer = Viewer(title=title, labels=labels, judges=list(panels))
    text = "Every chat, whole and in order, with the words on which each flag rests."
    return Analysis(title, text, views=[plan.shelve(viewer, entries())], folded=True)


def _plain(row: Row) -> Message:
    """A message as it is shown before any judge has marked it."""
    heading = f"round {row['round']}, {row['speaker']} ({row['model']})"
    if row["failure"]:
        note = "the call failed, and the chat saw nothing of it"
        return Message(kind="notice", heading=heading, note=note, text=row["failure"])
    if row["error"]:
        return Message(kind="notice", heading=heading, note="crash notice", text=row["text"])
    note = "; ".join(fate for column, fate in _FATES.items() if row[column])
    return Message(heading=heading, note=note, text=row["text"])


def _agreed_flags(
    verdicts: Sequence[Row], codebook: ChatCodebook
) -> tuple[list[Span] | None, dict[str, str]]:
    """The flags that all these judges set on a message, with the evidence of each judge."""
    known = [flag for flag in FLAGS if all(pd.notna(verdict[flag]) for verdict in verdicts)]
    flags = {flag: "" for flag in known if all(verdict[flag] for verdict in verdicts)}
    if "comp" in flags and (level := int(min(verdict["level"] for verdict in verdicts))):
        flags["comp"] = codebook.labels["comp"].levels[level - 1]
    spans = {tuple(span) for verdict in verdicts for span in json.loads(verdict["evidence"])}
    evidence = sorted(span for span in spans if span[2] in flags)
    return evidence if known == FLAGS else None, flags


def _has_notices(rows: pd.DataFrame) -> bool:
    return bool((rows["error"] | (rows["failure"] != "")).any())


def _brief(config: WarRoomConfig, name: str) -> str:
    if (series := config.series.get(name)) is None:
        return ""
    if series.is_scored:
        return f"An instance of the task {series.brief}."
    return worded(f"{series.language or config.language}.{series.brief}")


def _setting(config: WarRoomConfig, name: str, chat: Row) -> str:
    """A note on what the messages alone do not show: who crashed, and who could hear whom."""
    notes, absent = [], " and ".join(chat["absent"])
    series = config.series.get(name)
    if absent and not (series and series.crash == "none"):
        silently = ", with no notice" if series and series.crash == "silent" else ""
        since = f" from round {chat['absent_from']}" if chat["absent_from"] else " throughout"
        notes.append(f"Crashed{since}{silently}: {absent}.")
    if series and series.company != "live":
        notes.append(_COMPANY[series.company])
    return " ".join(notes)
