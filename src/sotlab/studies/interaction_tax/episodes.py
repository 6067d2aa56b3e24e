"""Every episode's proposals, in order."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from sotlab.plan.plan import Plan
from sotlab.report.shelves import filled
from sotlab.report.transcripts import Entry, Message, Transcript, Viewer
from sotlab.tasks.optimisation.catalogue import load_task

Row = Mapping[str, Any]


def episode_viewer(plan: Plan) -> Viewer:
    episodes = plan.read("episodes")
    instances = {row["instance"]: row for row in plan.table("instances").records()}
    if "proposals" not in episodes:  # An earlier release stored those of each first instance.
        stored: dict[tuple[str, ...], list[Row]] = {}
        for row in plan.table("examples").records():
            stored.setdefault((row["instance"], row["team"], row["arm"]), []).append(row)
        keys = episodes[["instance", "team", "arm"]].itertuples(index=False, name=None)
        episodes["proposals"] = [json.dumps(stored[key]) if key in stored else None for key in keys]
    played = episodes.dropna(subset="proposals")

    def entries() -> Iterator[Entry]:
        for (instance, team), rows in played.groupby(["instance", "team"], sort=False):
            yield Entry(
                id=f"{instance}, {team}",
                prompt=_question(instances[instance]),
                facets={"Task": instances[instance]["task"], "Team": team},
                transcripts=list(map(_episode, rows.to_dict("records"))),
            )

    viewer = Viewer(title="Episodes", sides=list(episodes["arm"].unique()[:2]))
    return filled(viewer, entries(), plan.run.path)


def _episode(row: Row) -> Transcript:
    notes = [f"quality {row['q']:.2f}" if row["valid"] else "no valid answer"]
    fates = {"failed": "failed", "truncated": "cut off"}
    notes += [f"calls {fate}: {row[key]}" for key, fate in fates.items() if row[key]]
    messages = [
        Message(heading=own["heading"], note=own["note"], text=own["text"])
        for own in json.loads(row["proposals"])
    ]
    return Transcript(name=row["arm"], note="; ".join(notes), messages=messages)


def _question(instance: Row) -> str:
    if instance["problem"]:
        return instance["problem"]["question"]
    seed = instance["instance_seed"]
    return load_task(instance["task"], None if pd.isna(seed) else int(seed)).question
