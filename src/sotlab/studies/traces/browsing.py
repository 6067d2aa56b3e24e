"""The traces themselves, for the report's browser."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

import pandas as pd

from sotlab.report.views import BrowsedProblem, BrowsedTrace, Browser
from sotlab.runs.folder import Run
from sotlab.runs.hashing import derive_seed
from sotlab.studies.labels import KEYS, from_row
from sotlab.studies.study import Analysis
from sotlab.studies.traces.config import TracesConfig
from sotlab.studies.traces.measures import Judged


def browse(config: TracesConfig, judges: Sequence[Judged], run: Run) -> Analysis:
    traces = run.table("traces")
    problems = sorted(
        set(traces["problem"]), key=lambda key: derive_seed("browse", config.seed, key)
    )
    chosen = problems[: config.browsed]
    verdicts = {
        judged.title: {
            tuple(row[key] for key in KEYS): from_row(row)
            for row in judged.traces[judged.traces["problem"].isin(chosen)].to_dict("records")
            if not row["failed"]
        }
        for judged in judges
    }

    def browsed(row: dict[str, Any]) -> BrowsedTrace:
        highlights: dict[str, Any] = {}
        notes = [row["reason"], "cut off" if row["truncated"] else ""]
        for judge, own in verdicts.items():
            found = own.get(tuple(row[key] for key in KEYS))
            missing = found is None or all(count is None for count in found.counts.values())
            highlights[judge] = None if not found or missing else list(map(astuple, found.spans))
            notes += [f"{judge} failed in part"] if found and found.failures and not missing else []
        return BrowsedTrace(
            model=row["model"],
            text=row["text"],
            note="; ".join(filter(None, notes)),
            correct=None if pd.isna(row["correct"]) else bool(row["correct"]),
            highlights=highlights,
        )

    first_samples = traces[traces["problem"].isin(chosen) & (traces["sample"] == 0)]
    pair = next(iter(config.pairs.values()))
    view = Browser(
        title=f"{len(chosen):,} of {len(problems):,} problems",
        sides=(pair.reasoning, pair.instruct),
        labels=list(dict.fromkeys(label for judged in judges for label in judged.codebook.labels)),
        shown_first=judges[0].main_labels,
        problems=[
            BrowsedProblem(
                id=str(problem),
                group=own["benchmark"].iloc[0],
                question=own["question"].iloc[0],
                traces=[browsed(row) for row in own.to_dict("records")],
            )
            for problem, own in first_samples.groupby("problem", sort=False)
        ],
    )
    return Analysis(
        "Read the traces",
        "The report shows each model's first trace on a seeded sample of the problems. Only the "
        "reasoning is judged, where a trace has any.",
        views=[view],
    )
