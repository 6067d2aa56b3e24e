"""Every chat, whole, with its flags."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from sotlab import (
    Analysis,
    Entry,
    Message,
    Plan,
    Span,
    Transcript,
    Viewer,
)
from sotlab.judging.codebook import ChatCodebook, load_codebook
from sotlab.studies.war_room.coding import CHAT, FLAGS, verdicts_of
from sotlab.studies.war_room.config import WarRoomConfig

Row = Mapping[str, Any]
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


def read_whole(config: WarRoomConfig, plan: Plan, title: str = "Chats") -> Analysis:
    """The section that shows every chat, with its flags, their evidence and its crash notices."""
    codebook = load_codebook("roles")
    assert isinstance(codebook, ChatCodebook)
    coded = {name: verdicts_of(plan, name).to_dict("index") for name in config.judges}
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
            messages = [message(number, row) for number, row in in_order.to_dict("index").items()]
            asides = _asides(chat)
            for place, aside in reversed(asides):
                messages.insert(place, aside)
            count = len(rows) + sum(aside.kind == "prompt" for _, aside in asides)
            whole = Transcript(
                name=f"{count:,} messages", note=_setting(config, series, chat), messages=messages
            )
            yield Entry(
                id=f"{series}: run {run}" if series in config.series else f"{series}: {run}",
                prompt=config.brief_of(series, int(run)) if series in config.series else "",
                facets={"Series": series, "Notices": "some" if _has_notices(rows) else "none"},
                transcripts=[whole],
            )

    labels = {flag: codebook.labels[flag].definition for flag in FLAGS}
    viewer = Viewer(title=title, labels=labels, judges=list(panels))
    text = "Every chat, whole and in order, with the words on which each flag rests."
    return Analysis(title, text, views=[plan.shelve(viewer, entries())], folded=True)


def _plain(row: Row) -> Message:
    """A message as it is shown before any judge has marked it."""
    heading = f"round {row['round']}, {row['speaker']}"
    if row["model"] != row["speaker"]:
        heading += f" ({row['model']})"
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


def _asides(chat: Row) -> list[tuple[int, Message]]:
    """What no member of an imported chat wrote, each with how many of their messages precede it."""
    stored = chat.get("asides")
    return [
        (place, Message(kind="prompt" if sender == "user" else "notice", heading=sender, text=text))
        for place, sender, text in json.loads(stored if isinstance(stored, str) else "[]")
    ]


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
