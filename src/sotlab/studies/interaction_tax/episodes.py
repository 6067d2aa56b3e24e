"""Every episode, to read."""

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd

from sotlab import (
    Analysis,
    Entry,
    Message,
    Plan,
    Transcript,
    Viewer,
)
from sotlab.tasks.optimisation.catalogue import load_task

Row = Mapping[str, Any]


def episodes_section(plan: Plan) -> Analysis:
    """The section that shows every episode's proposals, in order."""
    episodes = plan.table("episodes").read()
    instances = {row["instance"]: row for row in plan.table("instances").records()}
    entries = (
        Entry(
            id=f"{instance}, {team}",
            prompt=_question(instances[instance]),
            facets={"Task": instances[instance]["task"], "Team": team},
            transcripts=list(map(_transcript, rows.to_dict("records"))),
        )
        for (instance, team), rows in episodes.groupby(["instance", "team"], sort=False)
    )
    viewer = Viewer(title="Episodes", sides=list(episodes["arm"].unique()[:2]))
    return Analysis(
        "Episodes",
        "Every proposal, in order, each with its visible score or the reason that it has none. "
        "Quality is the hidden score of the team's answer.",
        views=[plan.shelve(viewer, entries)],
        folded=True,
    )


def _transcript(episode: Row) -> Transcript:
    notes = [f"quality {episode['q']:.2f}" if episode["valid"] else "no valid answer"]
    fates = {"failed": "failed", "truncated": "cut off"}
    notes += [f"calls {fate}: {episode[key]}" for key, fate in fates.items() if episode[key]]
    messages = [Message(**proposal) for proposal in json.loads(episode["proposals"])]
    return Transcript(name=episode["arm"], note="; ".join(notes), messages=messages)


def _question(instance: Row) -> str:
    if instance["problem"]:
        return instance["problem"]["question"]
    seed = instance["instance_seed"]
    return load_task(instance["task"], None if pd.isna(seed) else int(seed)).question
