"""The messages with their flags, and the section on the judges who set them."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from sotlab import (
    Analysis,
    Grid,
    Plan,
)
from sotlab.engines.thinking import forced_warnings
from sotlab.stats.agreement import kappa
from sotlab.stats.contrasts import count_forced, flag_counts
from sotlab.stats.finding import Counts
from sotlab.studies.war_room.config import WarRoomConfig

PROFILE = ["phatic", "meta", "lead", "arch", "agree"]
"""The flags whose rates make a member's profile."""
FLAGS = [*PROFILE, "comp"]
CHAT = ["series", "run"]
"""The columns that name a chat."""


def spoken(plan: Plan) -> pd.DataFrame:
    """The messages that a member wrote, and that are not empty."""
    messages = plan.table("messages").read()
    return messages[~messages["error"] & (messages["text"].str.strip() != "")]


def verdicts_of(plan: Plan, judge: str) -> pd.DataFrame:
    """One judge's flags, by the message's place in its table."""
    table = plan.table(f"flags-{judge}").read()
    if not len(table):
        table = pd.DataFrame(columns=["message", "level", "watching", *FLAGS, "why"])
    return table.set_index("message").astype(dict.fromkeys([*FLAGS, "level"], float))


def agreed(plan: Plan, judges: Sequence[str]) -> pd.DataFrame:
    """The spoken messages with the flags that all judges set. They are NaN where any failed."""
    messages, columns = spoken(plan), [*FLAGS, "level"]
    tables = [verdicts_of(plan, judge).loc[messages.index] for judge in judges]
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


def judges(config: WarRoomConfig, plan: Plan) -> Analysis:
    """The section on the judges' agreement, and on messages that could not be coded."""
    tables = {name: verdicts_of(plan, name) for name in config.judges}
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
