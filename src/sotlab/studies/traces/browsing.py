"""The traces themselves, for the report's viewer."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain

import pandas as pd

from sotlab.plan.analysis import Analysis
from sotlab.plan.labels import KEYS
from sotlab.plan.plan import Plan
from sotlab.plan.replies import reply_note
from sotlab.report.shelves import filled
from sotlab.report.transcripts import Entry, Message, Span, Transcript, Viewer
from sotlab.runs.hashing import derive_seed
from sotlab.runs.progress import track
from sotlab.studies.traces.config import TracesConfig
from sotlab.studies.traces.measures import Judged

Spans = list[Span]


def browse(config: TracesConfig, judges: Sequence[Judged], plan: Plan) -> Analysis:
    traces = plan.read("traces")
    problems = sorted(
        set(traces["problem"]), key=lambda key: derive_seed("browse", config.seed, key)
    )
    # A sweep has a viewer for each point, and its page has no room for a sample of each.
    sample = problems[: 1 if plan.run.sweep else config.browsed]
    in_page = traces["problem"].isin(sample) & (traces["sample"] == 0)
    pair = next(iter(config.pairs.values()))
    viewer = Viewer(
        title="Traces",
        sides=[pair.reasoning, pair.instruct],
        controls={own.reasoning: own.instruct for own in reversed(list(config.pairs.values()))},
        labels={k: v.definition for judged in judges for k, v in judged.codebook.labels.items()},
        shown_first=judges[0].main_labels,
        judges=[judged.title for judged in judges],
    )
    entries = chain(_entries(traces, in_page, judges), _entries(traces, ~in_page, judges))
    viewer = filled(viewer, entries, plan.run.path, traces.loc[in_page, "problem"].nunique())
    order = " A seeded sample of the problems comes first." if viewer.shelves else ""
    text = (
        f"All {len(traces):,} traces, on {len(problems):,} problems.{order} Only the reasoning is "
        "judged, where a trace has any."
    )
    return Analysis("Read the traces", text, views=[viewer])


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


def _entries(traces: pd.DataFrame, wanted: pd.Series, judges: Sequence[Judged]) -> Iterator[Entry]:
    """An entry for each sample of each problem, with every model's trace."""
    verdicts = {judged.title: _Verdicts(judged, traces[KEYS]) for judged in judges}
    entries: dict[tuple[str, int], list[int]] = {}
    keys = zip(traces["problem"], traces["sample"], wanted, strict=True)
    for number, (problem, sample, is_wanted) in enumerate(keys):
        if is_wanted:
            entries.setdefault((problem, sample), []).append(number)
    for (problem, sample), numbers in track(list(entries.items()), "writing the traces"):
        rows = [traces.iloc[number] for number in numbers]
        yield Entry(
            id=f"{problem}, sample {sample}" if sample else str(problem),
            facets={"Source": rows[0]["benchmark"]},
            prompt=rows[0]["question"],
            transcripts=[
                _trace(row, {judge: own.of(number) for judge, own in verdicts.items()})
                for number, row in zip(numbers, rows, strict=True)
            ],
        )


def _trace(row: pd.Series, verdicts: dict[str, tuple[Spans | None, bool]]) -> Transcript:
    notes = [
        reply_note(row),
        *(f"{judge} failed in part" for judge, (_, partly) in verdicts.items() if partly),
    ]
    judged = {judge: spans for judge, (spans, _) in verdicts.items()}
    return Transcript(
        name=row["model"],
        note="; ".join(filter(None, notes)),
        correct=None if pd.isna(row["correct"]) else bool(row["correct"]),
        messages=[Message(text=row["text"], judged=judged)],
    )
