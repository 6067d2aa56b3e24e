"""A judgement as a row of a table and back, and the measures that follow from such rows."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from sotlab.errors import UserError
from sotlab.judging.codebook import Codebook
from sotlab.judging.judgement import Judgement, LabelledSpan, Persona, judged_parts
from sotlab.judging.personality import DIVERSITIES
from sotlab.plan.replies import as_replies
from sotlab.plan.stored_table import StoredTable
from sotlab.stats.contrasts import LENGTH
from sotlab.text.words import per_1000_words, word_ends

_PERSONAS = TypeAdapter(list[Persona] | None)


def to_row(text: str, judgement: Judgement) -> dict[str, Any]:
    """A judgement as a row. Spans are parallel arrays, since a large run has millions of them."""
    ends = [end for part in judged_parts(text) for end in word_ends(text, *part)]
    starts = np.array([span.start for span in judgement.spans], dtype=np.int32)
    return {
        "words": judgement.words,
        **{f"count_{label}": count for label, count in judgement.counts.items()},
        "span_start": starts,
        "span_end": np.array([span.end for span in judgement.spans], dtype=np.int32),
        # The number of the word at which each span starts.
        "span_word": np.searchsorted(ends, starts, side="right").astype(np.int32),
        "span_label": [span.label for span in judgement.spans],
        "voices": judgement.voices,
        "personas": _PERSONAS.dump_json(judgement.personas).decode(),
        **{f"diversity_{name}": (judgement.diversity or {}).get(name) for name in DIVERSITIES},
        "discarded": judgement.discarded,
        "failures": json.dumps(judgement.failures),
    }


def from_row(row: Mapping[str, Any]) -> Judgement:
    """The judgement that `to_row` stored."""

    def whole(value: Any) -> int | None:
        return None if pd.isna(value) else int(value)

    def under(prefix: str) -> dict[str, Any]:
        return {key.removeprefix(prefix): v for key, v in row.items() if key.startswith(prefix)}

    spans = zip(
        row["span_start"].tolist(), row["span_end"].tolist(), row["span_label"], strict=True
    )
    return Judgement(
        words=row["words"],
        counts={label: whole(count) for label, count in under("count_").items()},
        voices=whole(row["voices"]),
        spans=[LabelledSpan(*span) for span in spans],
        personas=_PERSONAS.validate_json(row["personas"]),
        diversity={name: v for name, v in under("diversity_").items() if pd.notna(v)} or None,
        discarded=whole(row["discarded"]),
        failures=json.loads(row["failures"]),
    )


def with_measures(traces: pd.DataFrame, codebook: Codebook) -> pd.DataFrame:
    """The traces with `has_` and `rate_` for each label, and for each group as `group_NAME`."""
    # A trace with no words has no rate, and so no verdict.
    words = traces["words"].astype(float).replace(0, np.nan)
    counts = {name: traces[f"count_{name}"].astype(float) for name in codebook.labels}
    for group in {label.group for label in codebook.labels.values()}:
        counts[f"group_{group}"] = sum(counts[name] for name in codebook.group(group))
    measures = {LENGTH: np.log(words)}
    for name, count in counts.items():
        measures[f"rate_{name}"] = per_1000_words(count, words)
        measures[f"has_{name}"] = np.sign(measures[f"rate_{name}"])
    return pd.concat([traces, pd.DataFrame(measures)], axis=1)


def answered(table: StoredTable) -> pd.DataFrame:
    """The table's replies that a judge can read, with their keys."""
    traces = as_replies(table.read())
    if not len(traces):
        return traces
    if missing := [column for column in ("problem", *table.keys, "text") if column not in traces]:
        raise UserError(f"To be judged, the table {table.name!r} needs the column {missing[0]!r}.")
    if traces.duplicated(list(table.keys)).any():
        raise UserError(f"Two rows of {table.name!r} have the same {', '.join(table.keys)}.")
    replies = traces[~traces["failed"]] if "failed" in traces else traces
    return replies.filter([*table.keys, "question", "text"])
