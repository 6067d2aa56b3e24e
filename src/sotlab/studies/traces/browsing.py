"""The traces themselves, for the report's browser."""

import json
from collections.abc import Iterator, Sequence

import pandas as pd

from sotlab.plan.analysis import Analysis
from sotlab.plan.labels import KEYS
from sotlab.plan.plan import Plan
from sotlab.plan.replies import reply_note
from sotlab.report.shelves import FOLDER, shelve
from sotlab.report.views import BrowsedProblem, BrowsedTrace, Browser
from sotlab.runs.hashing import derive_seed
from sotlab.runs.progress import track
from sotlab.studies.traces.config import TracesConfig
from sotlab.studies.traces.measures import Judged

Spans = list[tuple[int, int, str]]


def browse(config: TracesConfig, judges: Sequence[Judged], plan: Plan) -> Analysis:
    traces = plan.read("traces")
    problems = sorted(
        set(traces["problem"]), key=lambda key: derive_seed("browse", config.seed, key)
    )
    in_page = traces["problem"].isin(problems[: config.browsed]) & (traces["sample"] == 0)
    labels = list(dict.fromkeys(label for judged in judges for label in judged.codebook.labels))
    pair = next(iter(config.pairs.values()))
    view = Browser(
        title=f"{len(traces):,} traces on {len(problems):,} problems",
        sides=(pair.reasoning, pair.instruct),
        labels=labels,
        shown_first=judges[0].main_labels,
        problems=list(_problems(traces, in_page, judges)),
        shelves=shelve(_problems(traces, ~in_page, judges), labels, plan.run.path),
    )
    held = (
        f"This page holds {in_page.sum():,} of the traces, on a seeded sample of the problems, and "
        f"lists them first. It loads the other {(~in_page).sum():,} from the folder {FOLDER}."
        if view.shelves
        else "This page holds every trace."
    )
    text = f"{held} Only the reasoning is judged, where a trace has any."
    return Analysis("Read the traces", text, views=[view])


class _Verdicts:
    """One judge's spans, read a trace at a time, since a large run has millions."""

    def __init__(self, judged: Judged, keys: pd.DataFrame) -> None:
        rows = keys.merge(judged.traces, on=KEYS, how="left", validate="one_to_one")
        counts = rows[[f"count_{label}" for label in judged.codebook.labels]]
        self._given = (~rows["failed"].astype(bool) & counts.notna().any(axis=1)).tolist()
        parts = rows.reindex(columns=["span_start", "span_end", "span_label", "failures"])
        self._columns = [parts[column].tolist() for column in parts]

    def of(self, number: int) -> tuple[Spans | None, bool]:
        """The spans, or None without a verdict, and whether the judge failed in part."""
        if not self._given[number]:
            return None, False
        starts, ends, labels, failures = (column[number] for column in self._columns)
        spans = list(zip(starts.tolist(), ends.tolist(), labels, strict=True))
        return spans, bool(json.loads(failures))


def _problems(
    traces: pd.DataFrame, wanted: pd.Series, judges: Sequence[Judged]
) -> Iterator[BrowsedProblem]:
    """An entry for each sample of each problem, with every model's trace."""
    verdicts = {judged.title: _Verdicts(judged, traces[KEYS]) for judged in judges}
    entries: dict[tuple[str, int], list[int]] = {}
    keys = zip(traces["problem"], traces["sample"], wanted, strict=True)
    for number, (problem, sample, is_wanted) in enumerate(keys):
        if is_wanted:
            entries.setdefault((problem, sample), []).append(number)
    for (problem, sample), numbers in track(list(entries.items()), "writing the traces"):
        rows = [traces.iloc[number] for number in numbers]
        yield BrowsedProblem(
            id=f"{problem}, sample {sample}" if sample else str(problem),
            group=rows[0]["benchmark"],
            question=rows[0]["question"],
            traces=[
                _trace(row, {judge: own.of(number) for judge, own in verdicts.items()})
                for number, row in zip(numbers, rows, strict=True)
            ],
        )


def _trace(row: pd.Series, verdicts: dict[str, tuple[Spans | None, bool]]) -> BrowsedTrace:
    notes = [
        reply_note(row),
        *(f"{judge} failed in part" for judge, (_, partly) in verdicts.items() if partly),
    ]
    return BrowsedTrace(
        model=row["model"],
        text=row["text"],
        note="; ".join(filter(None, notes)),
        correct=None if pd.isna(row["correct"]) else bool(row["correct"]),
        highlights={judge: spans for judge, (spans, _) in verdicts.items()},
    )
