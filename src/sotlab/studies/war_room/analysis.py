"""Compensation for a crash, any task scores, and the judges' agreement."""

from collections.abc import Iterator, Mapping
from itertools import combinations

import pandas as pd

from sotlab.engines.thinking import forced_warnings
from sotlab.plan.analysis import Analysis
from sotlab.plan.plan import Plan
from sotlab.report.views import Grid
from sotlab.stats.agreement import kappa
from sotlab.stats.contrasts import count_forced
from sotlab.stats.finding import Counts
from sotlab.studies.war_room.chats import read_whole
from sotlab.studies.war_room.coding import CHAT, FLAGS, agreed, counts_by_series, verdicts
from sotlab.studies.war_room.config import WarRoomConfig
from sotlab.studies.war_room.differentiation import Differentiation, unpaired

_LEVELS = {1: "notes the absence", 2: "takes over", 3: "redistributes"}


def sections(config: WarRoomConfig, plan: Plan) -> list[Analysis]:
    messages = agreed(plan, list(config.judges))
    counts = counts_by_series(plan, messages)
    differentiation = Differentiation(config, messages, plan.read("chats"), counts)
    return [
        *differentiation,
        compensation(config, messages, counts),
        *task_scores(config, plan, differentiation.scores, counts),
        judges(config, plan),
        read_whole(config, plan),
    ]


def compensation(
    config: WarRoomConfig, messages: pd.DataFrame, counts: Mapping[str, Counts]
) -> Analysis:
    watching = messages[messages["watching"]].dropna(subset="comp")
    rows = [
        [name, str(len(own)), str(int(own["comp"].sum()))]
        + [f"{own.groupby('run')['comp'].any().sum()} of {own['run'].nunique()}"]
        + [str(int((own["level"] == level).sum())) for level in _LEVELS]
        for name, own in watching.groupby("series", sort=False)
    ]
    rates = {
        name: own.groupby("run")["comp"].mean().to_numpy()
        for name, own in watching.groupby("series")
    }
    findings = [
        unpaired("comp", "Compensating messages", {name: rates[name], other: rates[other]}, counts)
        for name, own in config.series.items()
        for other, twin in config.series.items()
        if own.crash in ("announced", "silent") and twin == own.model_copy(update={"crash": "none"})
        if name in rates and other in rates
    ]
    columns = ["series", "messages", "events", "runs with one", *_LEVELS.values()]
    return Analysis(
        "Compensation",
        "Among the messages after a crash. Where there is none, the judge is asked the same about "
        "the member who would have crashed, which shows its false alarms.",
        findings,
        [Grid(title="Events by level", columns=columns, rows=rows)],
    )


def task_scores(
    config: WarRoomConfig, plan: Plan, scores: pd.DataFrame, counts: Mapping[str, Counts]
) -> Iterator[Analysis]:
    chats = plan.read("chats").merge(scores, on=CHAT, how="left").astype({"quality": float})
    scored = {
        name: chats[chats["series"] == name] for name, own in config.series.items() if own.is_scored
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
    for name, own in scored.items():
        both = own[["excess", "quality"]].dropna()
        varies = len(both) > 2 and (both.nunique() > 1).all()
        link = f"{both.corr('spearman').iloc[0, 1]:.2f}" if varies else ""
        rows.append([name, config.series[name].brief, f"{own['quality'].mean():.2f}", link])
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
    tables = {name: verdicts(plan, name) for name in config.judges}
    rows = []
    for a, b in combinations(tables, 2):
        cells = []
        for flag in FLAGS:
            pairs = pd.concat([tables[a][flag], tables[b][flag]], axis=1).dropna().to_numpy()
            found = kappa(
                *(int((pairs == own).all(1).sum()) for own in ([1, 1], [1, 0], [0, 1], [0, 0]))
            )
            cells.append("n/a" if found is None else f"{found:z.2f}")
        rows.append([f"{a} and {b}", *cells])
    messages, warnings = plan.read("messages"), []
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
    described = " and ".join(own.description for own in config.judges.values())
    return Analysis(
        "Coding",
        f"Messages are coded by {described}."
        + (" A flag counts only if all set it." if rows else ""),
        views=[Grid(title="Cohen's kappa between judges", columns=["", *FLAGS], rows=rows)]
        if rows
        else [],
        warnings=warnings,
    )
