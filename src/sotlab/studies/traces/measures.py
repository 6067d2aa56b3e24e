"""The traces with their scores, and with one judge's labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import pandas as pd

from sotlab.errors import UserError
from sotlab.judging.codebook import Codebook
from sotlab.judging.config import JudgeConfig
from sotlab.plan.analysis import Analysis
from sotlab.plan.judging import Verdicts
from sotlab.plan.labels import KEYS, with_measures
from sotlab.plan.metrics import Metric, outcome_of, with_metrics
from sotlab.plan.plan import Plan
from sotlab.plan.replies import ACCURACY, reply_warnings
from sotlab.report.views import Grid
from sotlab.stats.bootstrap import Interval
from sotlab.stats.contrasts import Arms, count_forced, reply_counts
from sotlab.stats.finding import Finding
from sotlab.studies.traces.config import PairConfig, TracesConfig
from sotlab.text.damage import damage_notice, is_degenerate, stops_short


def scored_traces(plan: Plan) -> pd.DataFrame:
    """As in the paper, keeping IFEval's rules is not accuracy."""
    traces = plan.read("traces")
    if traces["failed"].all():
        raise UserError(f"All {len(traces):,} calls failed. One said: {traces['reason'].iloc[0]}")
    if "loops" not in traces:  # Stored by a release that did not look.
        traces = traces.join(pd.DataFrame(map(damage, traces["text"])))
    traces["correct"] = traces["correct"].astype(float).mask(traces["benchmark"] == "ifeval")
    return traces


def scorable(traces: pd.DataFrame) -> pd.DataFrame:
    """The traces that should have a score: all of those on a problem where any should."""
    is_due = traces["correct"].notna() | (traces["failed"] & (traces["benchmark"] != "ifeval"))
    return traces[is_due.groupby(traces["problem"]).transform("any")]


def values_by_model(rows: pd.DataFrame, column: str, pair: PairConfig) -> dict[str, pd.Series]:
    """The column for each of the pair's models, indexed by problem."""
    models = (pair.reasoning, pair.instruct)
    return {model: rows[rows["model"] == model].set_index("problem")[column] for model in models}


def _damage_warnings(traces: pd.DataFrame) -> list[str]:
    notices = (
        damage_notice(
            str(model),
            len(rows),
            (rows["unfinished"] & ~rows["truncated"]).sum(),
            rows["loops"].sum(),
        )
        for model, rows in traces.groupby("model", sort=False)
    )
    return list(filter(None, notices))


def overview(config: TracesConfig, plan: Plan, metrics: Mapping[str, Metric]) -> Analysis:
    traces = with_metrics(scored_traces(plan), metrics).assign(arm=lambda table: table["model"])
    scored = scorable(traces)
    arms = Arms(scored, "problem", "problem")
    rows = [
        [
            str(model),
            *(f"{n:,}" for n in (len(own), *own[["failed", "truncated", "unparseable"]].sum())),
            f"{count_forced(own):,}",
            f"{(own['unfinished'] & ~own['truncated']).sum():,}",
            f"{own['loops'].sum():,}",
            f"{own['correct'].mean():.0%} of {n:,}"
            if (n := own["correct"].count())
            else "no score",
        ]
        for model, own in traces.groupby("model", sort=False)
    ]
    sources = Counter(traces.drop_duplicates("problem")["benchmark"])
    columns = [
        "Model",
        "Traces",
        "Failed",
        "Cut off",
        "No valid answer",
        "Forced to answer",
        "Looks cut off",
        "Loops",
        "Accuracy",
    ]
    return Analysis(
        title="The traces",
        text=(
            f"{len(traces):,} traces on {sources.total():,} problems "
            f"({', '.join(f'{n:,} {name}' for name, n in sources.items())}). A trace that was cut "
            "off is judged as far as it goes, and is wrong unless it had marked its answer."
        ),
        findings=[
            arms.contrast(f"accuracy.{name}", ACCURACY, pair.reasoning, pair.instruct)
            for name, pair in config.pairs.items()
            if len(scored)
        ]
        + [
            replace(arms, replies=traces).contrast(
                f"{metric}.{name}", outcome_of(traces, metric), pair.reasoning, pair.instruct
            )
            for metric in metrics
            for name, pair in config.pairs.items()
        ],
        views=[Grid(title="By model", columns=columns, rows=rows)],
        warnings=[*reply_warnings(traces), *_damage_warnings(traces)],
    )


def damage(text: str) -> dict[str, bool]:
    return {"unfinished": stops_short(text), "loops": bool(text.strip()) and is_degenerate(text)}


@dataclass(frozen=True)
class Judged:
    name: str
    config: JudgeConfig
    codebook: Codebook
    """Only the labels that this judge gave."""
    traces: pd.DataFrame
    """A row for every trace. A measure is NaN where the trace or its verdict is missing."""
    groups: list[str]
    """Those of whose labels it gave all."""
    audit_width: float | None
    audit_caveat: str = ""

    @classmethod
    def read(cls, plan: Plan, name: str, verdicts: Verdicts) -> Self:
        labels, codebook, audit = verdicts.labels.read(), verdicts.codebook, verdicts.audit
        # A trained judge has nulls for what it never learned, and a failure says that it failed.
        answered = labels[labels["failures"] == "[]"]
        known = {key: each for key, each in codebook.labels.items() if f"count_{key}" in labels}
        codebook = codebook.model_copy(update={"labels": known})
        given = {k: v for k, v in known.items() if answered.empty or answered[f"count_{k}"].count()}
        groups = dict.fromkeys(label.group for label in given.values())
        traces = with_measures(
            scored_traces(plan)
            .drop(columns=["text", "question"])
            .merge(labels, on=KEYS, how="left")
            .merge(plan.read(f"complexity-{name}"), on="problem", how="left"),
            codebook,
        )
        return cls(
            name=name,
            config=verdicts.config,
            codebook=codebook.model_copy(update={"labels": given}),
            traces=audit.joined(traces, verdicts.config) if audit else traces,
            groups=[group for group in groups if set(codebook.group(group)) <= given.keys()],
            audit_width=audit.config.width if audit else None,
            audit_caveat=audit.caveat if audit else "",
        )

    @property
    def title(self) -> str:
        return f"{self.name} (lexical proxy)" if self.config.kind == "cues" else self.name

    @property
    def main_labels(self) -> list[str]:
        has_group = "conversational" in self.groups
        return self.codebook.group("conversational") if has_group else list(self.codebook.labels)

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
        measured: Sequence[str] = (),
        **fields: Any,
    ) -> Finding:
        """`rows` are the traces that should have been in it, and `models` any two compared.

        It rests on the judge's `measures`, and on any other columns in `measured`.
        """
        count = partial(
            reply_counts, judged=measures, flags=("failed", "truncated"), measured=measured
        )
        return Finding.of(
            f"{self.name}.{name}",
            description,
            found,
            unit="problem",
            arms={model: count(rows[rows["model"] == model]) for model in models},
            counts=count(rows),
            **fields,
        )
