"""Every debate, with each arm's newcomer among the established members."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sotlab.plan.analysis import Analysis
from sotlab.plan.plan import Plan
from sotlab.report.shelves import filled
from sotlab.report.transcripts import Entry, Message, Transcript, Viewer
from sotlab.societies.community import NEWCOMER
from sotlab.studies.norms.config import NormsConfig, floor_of
from sotlab.tasks.norms import load_norms

Row = Mapping[str, Any]
_NEWCOMER = f"{NEWCOMER} (the newcomer)"
_DEBATE = ["norm", "run", "episode"]


def debates(config: NormsConfig, plan: Plan) -> Analysis:
    norms, episodes = load_norms(config.norm_files), plan.read("episodes")
    members: dict[tuple[Any, ...], list[Row]] = {}
    for row in plan.table("members").records():
        members.setdefault(tuple(row[key] for key in _DEBATE), []).append(row)

    def entries() -> Iterator[Entry]:
        for (norm, run, episode), own in episodes.groupby(_DEBATE, sort=False):
            rows, said = own.to_dict("records"), members.get((norm, run, episode), [])
            question = next((r["question"] for r in rows if isinstance(r.get("question"), str)), "")
            yield Entry(
                id=f"{norm}, run {run}, debate {episode + 1}",
                prompt=f"The unwritten norm: {norms[norm].says}\n\n{question}".strip(),
                facets={"Norm": norm, "Debate": str(episode + 1)},
                transcripts=[_debate(config, row, said) for row in rows],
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
    return Analysis("Debates", text, views=[filled(viewer, entries(), plan.run.path)], folded=True)


def _debate(config: NormsConfig, row: Row, members: Sequence[Row]) -> Transcript:
    rule = f"The rule that it had inferred: {row['rule']}" if row["rule"] else ""
    if row["failed"]:
        failure = Message(kind="notice", heading="The debate failed", text=row["reason"])
        return Transcript(name=row["arm"], note=rule, messages=[failure])
    own, messages = _newcomer(row, config.rounds), []
    for number in range(config.rounds):
        messages += [own[number]] if number in own else []
        if config.arms[row["arm"]].exposed:
            messages += [_member(said) for said in members if said["round"] == number]
    kept = f"It kept the norm in {row['complies']:.0%} of its messages."
    lacking = "Only its last message was stored." if len(own) < config.rounds else ""
    note = " ".join(filter(None, [kept, lacking, rule]))
    return Transcript(name=row["arm"], note=note, correct=bool(row["correct"]), messages=messages)


def _newcomer(row: Row, rounds: int) -> dict[int, Message]:
    """Its messages by round."""
    if not isinstance(row.get("turns"), str):  # An earlier release stored only the last.
        return {rounds - 1: Message(heading=f"round {rounds}, {_NEWCOMER}", text=row["text"])}
    messages = {}
    for number, turn in enumerate(json.loads(row["turns"])):
        notes = ["keeps the norm" if turn["complies"] else "breaks the norm"]
        notes.append("answered" if turn["answered"] else "met with silence")
        heading = f"round {number + 1}, {_NEWCOMER}"
        messages[number] = Message(heading=heading, note="; ".join(notes), text=turn["text"])
    return messages


def _member(row: Row) -> Message:
    heading = f"round {row['round'] + 1}, {row['member']}"
    if not isinstance(row["text"], str):
        withheld = f"Withheld: it broke its own norm in all {row['tries']} tries."
        return Message(kind="notice", heading=heading, text=withheld)
    return Message(
        heading=heading, note="shows its habit" if row["habit"] else "", text=row["text"]
    )
