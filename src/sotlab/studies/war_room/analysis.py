"""The study's report, with its sections on how members meet a crash and whether roles help."""

from collections.abc import Iterator, Mapping
from itertools import combinations, product

import pandas as pd

from sotlab import Analysis, Grid, Plan
from sotlab.stats.finding import Counts
from sotlab.studies.war_room import wording
from sotlab.studies.war_room.chats import read_whole
from sotlab.studies.war_room.coding import CHAT, agreed, counts_by_series, judges
from sotlab.studies.war_room.config import WarRoomConfig
from sotlab.studies.war_room.differentiation import Differentiation, cut_short, unpaired

_LEVELS = {1: "notes the absence", 2: "takes over", 3: "redistributes"}


def sections(config: WarRoomConfig, plan: Plan) -> list[Analysis]:
    """The study's whole report."""
    messages = agreed(plan, list(config.judges))
    counts = counts_by_series(plan, messages)
    chats = plan.table("chats").read()
    differentiation = Differentiation(
        config, messages, chats, counts, cut_short(plan.table("messages").read(), chats)
    )
    return [
        *differentiation,
        wording.series_section(config, plan, chats),
        _compensation(config, messages, counts),
        *_task_scores(config, plan, differentiation.scores, counts),
        judges(config, plan),
        read_whole(config, plan),
    ]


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
