"""Every chat, whole and in order, with its flags, their evidence and its crash notices."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from sotlab.judging.codebook import ChatCodebook, load_codebook
from sotlab.plan.analysis import Analysis
from sotlab.plan.plan import Plan
from sotlab.report.shelves import filled
from sotlab.report.transcripts import Entry, Message, Span, Transcript, Viewer
from sotlab.societies.group_chat import worded
from sotlab.studies.war_room.coding import CHAT, FLAGS, verdicts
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
    codebook = load_codebook("roles")
    assert isinstance(codebook, ChatCodebook)
    coded = {name: verdicts(plan, name).to_dict("index") for name in config.judges}
    panels = {"all judges agree": list(coded)} if len(coded) > 1 else {}
    for name, judge in config.judges.items():
        panels[f"{name} (lexical proxy)" if judge.kind == "cues" else name] = [name]

    def message(number: int, row: Row) -> Message:
        shown = _plain(row)
        for panel, judges in panels.items():
            if given := [coded[name][number] for name in judges if number in coded[name]]:
                shown.judged[panel], shown.flags[panel] = _agreed(given, codebook)
        return shown

    def entries() -> Iterator[Entry]:
        about = plan.read("chats").set_index(CHAT)
        for (series, run), rows in plan.read("messages").groupby(CHAT, sort=False):
            chat, listed = about.loc[series, run], list(rows.to_dict("index").items())
            if series in config.series:  # Members who wrote apart are stored one after another.
                seats = list(chat["members"])
                listed.sort(key=lambda own: (own[1]["round"], seats.index(own[1]["speaker"])))
            whole = Transcript(
                name=f"{len(listed):,} messages",
                note=_setting(config, series, chat),
                messages=[message(number, row) for number, row in listed],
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
    if any("evidence" not in row for table in coded.values() for row in table.values()):
        text = "Every chat, whole and in order. Resume the run to store the flags' evidence."
    return Analysis(title, text, views=[filled(viewer, entries(), plan.run.path)], folded=True)


def _plain(row: Row) -> Message:
    heading = f"round {row['round']}, {row['speaker']} ({row['model']})"
    if row["failure"]:
        note = "the call failed, and the chat saw nothing of it"
        return Message(kind="notice", heading=heading, note=note, text=row["failure"])
    if row["error"]:
        return Message(kind="notice", heading=heading, note="crash notice", text=row["text"])
    note = "; ".join(fate for column, fate in _FATES.items() if row.get(column))
    return Message(heading=heading, note=note, text=row["text"])


def _agreed(
    given: Sequence[Row], codebook: ChatCodebook
) -> tuple[list[Span] | None, dict[str, str]]:
    """The flags that all these judges set on a message, with the evidence of each judge."""
    known = [flag for flag in FLAGS if all(pd.notna(own[flag]) for own in given)]
    flags = {flag: "" for flag in known if all(own[flag] for own in given)}
    if "comp" in flags and (level := int(min(own["level"] for own in given))):
        flags["comp"] = codebook.labels["comp"].levels[level - 1]
    spans = {(a, b, flag) for own in given for a, b, flag in json.loads(own.get("evidence", "[]"))}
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
    """What the messages alone do not show."""
    notes, absent = [], " and ".join(chat["absent"])
    series = config.series.get(name)
    if absent and not (series and series.crash == "none"):
        silently = ", with no notice" if series and series.crash == "silent" else ""
        since = f" from round {chat['absent_from']}" if chat["absent_from"] else " throughout"
        notes.append(f"Crashed{since}{silently}: {absent}.")
    if series and series.company != "live":
        notes.append(_COMPANY[series.company])
    return " ".join(notes)
