"""Each judge's stage, and the flags on which all of them agree."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sotlab.judging.codebook import load_codebook
from sotlab.judging.config import JudgeConfig
from sotlab.judging.judgement import Scene
from sotlab.judging.panel import seat
from sotlab.runs.concurrency import together
from sotlab.runs.folder import Run
from sotlab.runs.stages import Cost, PerItem, Rows, Stage
from sotlab.stats.contrasts import flag_counts
from sotlab.stats.finding import Counts

PROFILE = ["phatic", "meta", "lead", "arch", "agree"]
FLAGS = [*PROFILE, "comp"]
CHAT = ["series", "run"]


def judge_stage(name: str, config: JudgeConfig, run: Run, seed: int, messages: int) -> Stage:
    seated = seat(config, load_codebook("roles"), run.journal, seed, run)

    def items() -> list[tuple[Mapping[str, Any], pd.DataFrame]]:
        chats = run.table("chats").set_index(CHAT)
        return [(chats.loc[key], own) for key, own in spoken(run).groupby(CHAT, sort=False)]

    async def flags(chat: Mapping[str, Any], message: Any) -> dict[str, Any]:
        peers = tuple(own for own in chat["members"] if own != message.speaker)
        gone = tuple(
            own for own in chat["absent"] if own in peers and _is_after(chat, own, message)
        )
        found = await seated.judge(message.text, Scene(message.speaker, peers, gone))
        row = {
            "message": message.Index,
            "level": found.levels.get("comp", 0),
            "watching": bool(gone),
        }
        return (
            row
            | {flag: found.counts.get(flag) for flag in FLAGS}
            | {"why": "; ".join(found.failures)}
        )

    async def work(item: tuple[Mapping[str, Any], pd.DataFrame]) -> Rows:
        chat, own = item
        return {
            f"flags-{name}": await together(flags(chat, message) for message in own.itertuples())
        }

    calls = messages if config.model else 0
    return Stage(
        f"judge-{name}",
        f"{config.description} codes each message",
        PerItem(items, work),
        inputs=("messages", "chats"),
        outputs=(f"flags-{name}",),
        models=seated.models,
        cost=Cost(calls, calls * config.sampling.max_tokens),
    )


def spoken(run: Run) -> pd.DataFrame:
    messages = run.table("messages")
    return messages[~messages["error"] & (messages["text"].str.strip() != "")]


def verdicts(run: Run, judge: str) -> pd.DataFrame:
    table = run.table(f"flags-{judge}")
    if not len(table):
        table = pd.DataFrame(columns=["message", "level", "watching", *FLAGS, "why"])
    return table.set_index("message").astype(dict.fromkeys([*FLAGS, "level"], float))


def agreed(run: Run, judges: Sequence[str]) -> pd.DataFrame:
    """The spoken messages with their flags. One on which any judge failed is NaN."""
    messages, columns = spoken(run), [*FLAGS, "level"]
    tables = [verdicts(run, judge).loc[messages.index] for judge in judges]
    lowest = np.min([table[columns].to_numpy() for table in tables], axis=0)
    flags = pd.DataFrame(lowest, messages.index, columns)
    return messages.join(flags).assign(watching=tables[0]["watching"].astype(bool))


def counts_by_series(run: Run, coded: pd.DataFrame) -> dict[str, Counts]:
    """The members' messages, and how many failed, were cut off or have no verdict."""
    messages = run.table("messages")
    unjudged = coded[FLAGS].isna().any(axis=1).reindex(messages.index, fill_value=False)
    messages = messages.assign(failed=messages["failure"] != "", unjudged=unjudged)
    written = messages[messages["failed"] | ~messages["error"]]
    return {
        name: {"written": len(rows := written[written["series"] == name])}
        | flag_counts(rows, ("failed", "truncated", "unjudged"))
        for name in messages["series"].unique()
    }


def _is_after(chat: Mapping[str, Any], absent: str, message: Any) -> bool:
    """Whether it follows the first turn that `absent` missed. Members are in speaking order."""
    order = list(chat["members"])
    missed = (chat["absent_from"], order.index(absent))
    return (message.round, order.index(message.speaker)) > missed
