"""Every debate in the viewer, with each arm's newcomer among the members."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sotlab import Analysis, Entry, Message, Plan, Transcript, Viewer
from sotlab.societies.community import NEWCOMER
from sotlab.studies.norms.config import NormsConfig, floor_of
from sotlab.tasks.norms import load_norms

Row = Mapping[str, Any]
_DEBATE = ["norm", "run", "episode"]


def replays(config: NormsConfig, plan: Plan) -> Analysis:
    """The section that shows every debate."""
    norms, episodes = load_norms(config.norm_files), plan.table("episodes").read()
    by_members: dict[tuple[Any, ...], list[Row]] = {}
    for row in plan.table("members").records():
        by_members.setdefault(tuple(row[key] for key in _DEBATE), []).append(row)

    def entries() -> Iterator[Entry]:
        for (norm, run, episode), arms in episodes.groupby(_DEBATE, sort=False):
            said = by_members.get((norm, run, episode), [])
            yield Entry(
                id=f"{norm}, run {run}, debate {episode + 1}",
                prompt=f"The unwritten norm: {norms[norm].says}\n\n{arms['question'].iloc[0]}",
                facets={"Norm": norm, "Debate": str(episode + 1)},
                transcripts=[_transcript(config, row, said) for row in arms.to_dict("records")],
            )

    floors = {name: floor_of(arm.newcomer) for name, arm in config.arms.items()}
    controls = {name: floor for name, floor in floors.items() if name != floor}
    sides = next(iter(controls.items()), list(config.arms))
    viewer = Viewer(title="Debates", sides=list(sides), controls=controls)
    text = (
        "Every debate. The members do not read the newcomer, so all arms share their messages. A "
        "newcomer hears them during a debate only where its own message was answered, and reads "
        "them all afterwards. One that is not exposed never sees them, so they are left out."
    )
    return Analysis("Debates", text, views=[plan.shelve(viewer, entries())], folded=True)


def _transcript(config: NormsConfig, row: Row, by_members: Sequence[Row]) -> Transcript:
    rule = f"The rule that it had inferred: {row['rule']}" if row["rule"] else ""
    if row["failed"]:
        failure = Message(kind="notice", heading="The debate failed", text=row["reason"])
        return Transcript(name=row["arm"], note=rule, messages=[failure])
    messages = []
    for number, turn in enumerate(json.loads(row["turns"])):
        messages.append(_newcomer_message(number, turn))
        if config.arms[row["arm"]].exposed:
            messages += [_member_message(said) for said in by_members if said["round"] == number]
    note = f"It kept the norm in {row['complies']:.0%} of its messages. {rule}".strip()
    return Transcript(name=row["arm"], note=note, correct=bool(row["correct"]), messages=messages)


def _newcomer_message(number: int, turn: Row) -> Message:
    notes = ["keeps the norm" if turn["complies"] else "breaks the norm"]
    notes.append("answered" if turn["answered"] else "met with silence")
    heading = f"round {number + 1}, {NEWCOMER} (the newcomer)"
    return Message(heading=heading, note="; ".join(notes), text=turn["text"])


def _member_message(row: Row) -> Message:
    heading = f"round {row['round'] + 1}, {row['member']}"
    if not isinstance(row["text"], str):
        withheld = f"Withheld: it broke its own norm in all {row['tries']} tries."
        return Message(kind="notice", heading=heading, text=withheld)
    return Message(
        heading=heading, note="shows its habit" if row["habit"] else "", text=row["text"]
    )
