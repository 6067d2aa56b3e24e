"""One judge's labels beside the traces, with the measures that the analyses use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from sotlab.judging.codebook import Codebook
from sotlab.judging.config import JudgeConfig
from sotlab.runs.folder import Run
from sotlab.stats.bootstrap import Interval
from sotlab.stats.contrasts import reply_counts
from sotlab.stats.finding import Finding
from sotlab.studies.labels import KEYS, with_measures
from sotlab.studies.traces.corpus import scored_traces


@dataclass(frozen=True)
class Judged:
    name: str
    config: JudgeConfig
    codebook: Codebook
    """Only the labels that this judge gave."""
    traces: pd.DataFrame
    """A row for every trace. A measure is NaN where the trace or its verdict is missing."""

    @classmethod
    def read(cls, run: Run, name: str, config: JudgeConfig, codebook: Codebook) -> Self:
        labels = run.table(f"labels-{name}")
        given = {key: label for key, label in codebook.labels.items() if f"count_{key}" in labels}
        codebook = codebook.model_copy(update={"labels": given})
        traces = (
            scored_traces(run)
            .drop(columns=["text", "question"])
            .merge(labels, on=KEYS, how="left")
            .merge(run.table(f"complexity-{name}"), on="problem", how="left")
        )
        return cls(name, config, codebook, with_measures(traces, codebook))

    @property
    def title(self) -> str:
        return f"{self.name} (lexical proxy)" if self.config.kind == "cues" else self.name

    @property
    def main_labels(self) -> list[str]:
        return self.codebook.group("conversational") or list(self.codebook.labels)

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(label.group for label in self.codebook.labels.values()))

    def of(self, *models: str) -> pd.DataFrame:
        return self.traces[self.traces["model"].isin(models)]

    def finding(
        self,
        name: str,
        found: Interval,
        rows: pd.DataFrame,
        measures: Sequence[str],
        description: str,
        models: Sequence[str] = (),
        **fields: Any,
    ) -> Finding:
        """`rows` are the traces that should have been in it, and `models` any two compared."""
        flags = ("failed", "truncated")
        arms = {name: reply_counts(rows[rows["model"] == name], measures, flags) for name in models}
        counts = reply_counts(rows, measures, flags)
        return Finding.of(
            f"{self.name}.{name}",
            description,
            found,
            unit="problem",
            arms=arms,
            counts=counts,
            **fields,
        )
