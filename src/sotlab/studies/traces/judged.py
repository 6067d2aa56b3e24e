"""The traces with one judge's labels, and the findings that rest on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pandas as pd

from sotlab import Finding, Interval, JudgeConfig, Table
from sotlab.judging.codebook import Codebook
from sotlab.stats.contrasts import reply_counts
from sotlab.studies.traces.config import PairConfig

Pairs = Mapping[str, PairConfig]


@dataclass(frozen=True)
class Judged:
    """The traces with one judge's labels."""

    name: str
    config: JudgeConfig
    codebook: Codebook
    """Only the labels that this judge gave."""
    traces: pd.DataFrame
    """A row for every trace. A measure is NaN where the trace or its verdict is missing."""
    groups: list[str]
    """The groups of which it gave every label."""
    audit_width: float | None
    audit_caveat: str = ""

    @classmethod
    def read(cls, name: str, labelled: Table, complexity: Table) -> Self:
        """From the judge's tables of labels and of each problem's complexity."""
        assert labelled.verdicts
        codebook, audit = labelled.verdicts.codebook, labelled.verdicts.audit
        traces = labelled.read().drop(columns=["text", "question", "chat"], errors="ignore")
        # A trained judge has nulls for what it never learned, and a failure says that it failed.
        answered = traces[traces["failures"] == "[]"]
        labels = {
            key: label
            for key, label in codebook.labels.items()
            if answered.empty or answered[f"count_{key}"].count()
        }
        groups = dict.fromkeys(label.group for label in labels.values())
        return cls(
            name=name,
            config=labelled.verdicts.config,
            codebook=codebook.model_copy(update={"labels": labels}),
            traces=traces.merge(complexity.read(), on="problem", how="left"),
            groups=[group for group in groups if set(codebook.group(group)) <= labels.keys()],
            audit_width=audit.config.width if audit else None,
            audit_caveat=audit.caveat if audit else "",
        )

    @property
    def title(self) -> str:
        """The judge's name in the report."""
        return f"{self.name} (lexical proxy)" if self.config.kind == "cues" else self.name

    @property
    def main_labels(self) -> list[str]:
        """The conversational labels if it gave them all, and otherwise all that it gave."""
        has_group = "conversational" in self.groups
        return self.codebook.group("conversational") if has_group else list(self.codebook.labels)

    def of(self, *arms: str) -> pd.DataFrame:
        """The traces of those arms."""
        return self.traces[self.traces["arm"].isin(arms)]

    def finding(
        self,
        name: str,
        interval: Interval,
        rows: pd.DataFrame,
        measures: Sequence[str],
        description: str,
        arms: Sequence[str] = (),
        measured: Sequence[str] = (),
        **fields: Any,
    ) -> Finding:
        """A finding that rests on the judge's `measures`, and on any other columns in `measured`.

        `rows` are the traces that should have been in it, and `arms` any two that it compares.
        """
        count = partial(
            reply_counts, judged=measures, flags=("failed", "truncated"), measured=measured
        )
        return Finding.of(
            f"{self.name}.{name}",
            description,
            interval,
            unit="problem",
            arms={arm: count(rows[rows["arm"] == arm]) for arm in arms},
            counts=count(rows),
            **fields,
        )


def scorable(traces: pd.DataFrame) -> pd.DataFrame:
    """The traces that should have a score: all of those on a problem where any should."""
    is_due = traces["correct"].notna() | (traces["failed"] & (traces["benchmark"] != "ifeval"))
    return traces[is_due.groupby(traces["problem"]).transform("any")]


def values_by_arm(rows: pd.DataFrame, column: str, pair: PairConfig) -> dict[str, pd.Series]:
    """The column for each of the pair's arms, indexed by problem."""
    return {arm: rows[rows["arm"] == arm].set_index("problem")[column] for arm in pair.both}
