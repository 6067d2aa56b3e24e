"""Each judge's stage, and the flags on which all of them agree."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sotlab.judging.codebook import load_codebook
from sotlab.judging.config import JudgeConfig
from sotlab.judging.judgement import Scene
from sotlab.judging.llm.cost import judging_cost
from sotlab.judging.panel import seat
from sotlab.plan.plan import Plan
from sotlab.plan.tables import Items
from sotlab.runs.concurrency import together
from sotlab.stats.contrasts import flag_counts
from sotlab.stats.finding import Counts

PROFILE = ["phatic", "meta", "lead", "arch", "agree"]
FLAGS = [*PROFILE, "comp"]
CHAT = ["series", "run"]
_MESSAGE_CHARS = 2000  # A usual length, for a dry run.


def spoken(plan: Plan) -> pd.DataFrame:
    messages = plan.read("messages")
    return messages[~messages["error"] & (messages["text"].str.strip() != "")]


def verdicts(plan: Plan, judge: str) -> pd.DataFrame:
    table = plan.read(f"flags-{judge}")
    if not len(table):
        table = pd.DataFrame(columns=["message", "level", "watching", *FLAGS, "why"])
    return table.set_index("message").astype(dict.fromkeys([*FLAGS, "level"], float))


def agreed(plan: Plan, judges: Sequence[str]) -> pd.DataFrame:
    """The spoken messages with their flags. One on which any judge failed is NaN."""
    messages, columns = spoken(plan), [*FLAGS, "level"]
    tables = [verdicts(plan, judge).loc[messages.index] for judge in judges]
    lowest = np.min([table[columns].to_numpy() for table in tables], axis=0)
    flags = pd.DataFrame(lowest, messages.index, columns)
    return messages.join(flags).assign(watching=tables[0]["watching"].astype(bool))


def counts_by_series(plan: Plan, coded: pd.DataFrame) -> dict[str, Counts]:
    """The members' messages, and how many failed, were cut off or have no verdict."""
    messages = plan.read("messages")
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


def add_judge(plan: Plan, name: str, config: JudgeConfig, most_messages: int) -> None:
    codebook = load_codebook("roles")
    seated = seat(config, codebook, plan.run.journal, plan.seed, plan.model)
    plan.name_judge(config.description, codebook)

    def chats() -> list[tuple[Mapping[str, Any], pd.DataFrame]]:
        about = plan.read("chats").set_index(CHAT)
        return [(about.loc[key], rows) for key, rows in spoken(plan).groupby(CHAT, sort=False)]

    async def flags(chat: Mapping[str, Any], message: Any) -> dict[str, Any]:
        peers = tuple(member for member in chat["members"] if member != message.speaker)
        gone = tuple(
            peer for peer in chat["absent"] if peer in peers and _is_after(chat, peer, message)
        )
        found = await seated.judge(message.text, Scene(message.speaker, peers, gone))
        return {
            "message": message.Index,
            "level": found.levels.get("comp", 0),
            "watching": bool(gone),
            **{flag: found.counts.get(flag) for flag in FLAGS},
            "why": "; ".join(found.failures),
            "evidence": json.dumps([(own.start, own.end, own.label) for own in found.spans]),
        }

    async def code(item: tuple[Mapping[str, Any], pd.DataFrame]) -> list[dict[str, Any]]:
        chat, messages = item
        return await together(flags(chat, message) for message in messages.itertuples())

    plan.stage(
        f"judge-{name}",
        code,
        Items(chats, most_messages),
        tables=[f"flags-{name}"],
        about=f"{config.description} codes each message",
        models=seated.models,
        cost=judging_cost(config, codebook, [(most_messages, min(config.window, _MESSAGE_CHARS))]),
    )
