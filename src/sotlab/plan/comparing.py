"""Findings from a table of replies: an arm against its controls, paired by problem."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from sotlab.errors import UserError, suggest
from sotlab.plan.analysis import Analysis
from sotlab.plan.metrics import Metric, metrics_of, outcome_of, with_metrics
from sotlab.plan.replies import as_replies, reply_warnings
from sotlab.plan.tables import Table
from sotlab.plan.transcripts import transcripts
from sotlab.report.views import Curve, Grid, Series, View
from sotlab.stats.contrasts import Arms, Outcome
from sotlab.stats.finding import Finding
from sotlab.text.damage import damage_notice, is_degenerate, stops_short

if TYPE_CHECKING:
    from sotlab.plan.plan import Plan

OVERTURNED = "does not hold without the traces that are cut off or loop"
Line = Sequence[tuple[float, str]]
"""Places on an axis, each with its arm."""
_OF_REPLIES = {"question", "text", "failed", "truncated", "reason", "engine"}


def compare(
    plan: "Plan",
    title: str,
    table: Table,
    outcomes: Sequence[str | Metric],
    arm: str,
    controls: Sequence[str],
    *,
    text: str = "",
    by: str = "problem",
    prefix: str = "",
    planned: bool = True,
) -> None:
    """Add a section with the finding `OUTCOME: ARM - CONTROL` for each outcome and control.

    An outcome is a column or a metric, and the config's `metrics` join them. Rows are paired and
    resampled `by` a column. The first outcome against the first control is the planned finding.
    """
    if isinstance(outcomes, str) or isinstance(controls, str) or not (outcomes and controls):
        raise UserError(f"{title}: give `outcomes` and `controls` as lists of one or more.")
    _check_arms(title, [arm, *controls], table.arms or [arm, *controls])
    metrics = {each.__name__: each for each in outcomes if not isinstance(each, str)}
    named = metrics_of(plan) if table.arms else {}
    if "<lambda>" in metrics or len(metrics | named) < sum(map(callable, outcomes)) + len(named):
        raise UserError(f"{title}: each metric needs a name of its own, so a lambda will not do.")
    metrics |= named
    columns = [each if isinstance(each, str) else each.__name__ for each in outcomes]
    columns = list(dict.fromkeys([*columns, *metrics]))

    def analyse() -> list[Analysis]:
        rows = with_metrics(as_replies(table.read()), metrics)
        if rows.empty:
            return [Analysis(title, text, warnings=[f"The table {table.name} has no rows."])]
        for column in (by, "arm", *columns):
            if column not in rows:
                raise UserError(
                    f"{title}: no column {column!r}. {suggest(column, rows.columns):.300}"
                )
        _check_arms(title, [arm, *controls], rows["arm"].unique())
        arms = table.verdicts.arms(rows, by) if table.verdicts else Arms(rows, by, by)
        measures = [_outcome(table, rows, column) for column in columns]
        pairs = [(arm, control) for control in controls]
        findings = contrasts(arms, measures, pairs, prefix)
        views: list[View] = [levels(arms, measures, rows["arm"].unique())]
        warnings = []
        if set(rows.columns) >= _OF_REPLIES:
            damaged, notices = _damage(rows)
            intact = contrasts(replace(arms, replies=rows[~damaged]), measures, pairs, prefix)
            findings = [_unless_overturned(*both) for both in zip(findings, intact, strict=True)]
            warnings = [*reply_warnings(rows), *notices]
            keys, sides = list(dict.fromkeys([by, "problem", *table.keys])), [arm, *controls]
            shown = transcripts(
                f"{title}: the replies",
                rows,
                plan.run.path,
                sides,
                verdicts=table.verdicts,
                keys=[key for key in keys if key != "arm"],
            )
            views.append(shown)
        if table.verdicts:
            warnings += table.verdicts.warnings(rows)
            views.insert(1, table.verdicts.grid)
        labelled = (
            f" Labels come from {table.verdicts.config.description}." if table.verdicts else ""
        )
        method = f"Differences are paired by {by}.{labelled}"
        return [Analysis(title, f"{text} {method}".strip(), findings, views, warnings)]

    plan.report(analyse, [f"{prefix}{columns[0]}: {arm} - {controls[0]}"] if planned else [])


def contrasts(
    arms: Arms, outcomes: Iterable[Outcome], pairs: Sequence[tuple[str, str]], prefix: str = ""
) -> list[Finding]:
    return [
        arms.contrast(f"{prefix}{outcome.column}: {arm} - {control}", outcome, arm, control)
        for outcome in outcomes
        for arm, control in pairs
    ]


def levels(arms: Arms, outcomes: Sequence[Outcome], names: Iterable[str]) -> Grid:
    return Grid(
        title="Levels, with 95% intervals",
        columns=["", *(outcome.label for outcome in outcomes)],
        rows=[[arm, *(arms.level(outcome, arm).text for outcome in outcomes)] for arm in names],
    )


def curve(arms: Arms, outcome: Outcome, x_label: str, lines: Mapping[str, Line]) -> Curve:
    series = [
        Series.of(name, [x for x, _ in line], [arms.level(outcome, arm) for _, arm in line])
        for name, line in lines.items()
    ]
    return Curve(title=outcome.label, x_label=x_label, series=series)


def _check_arms(title: str, wanted: Iterable[str], known: Sequence[str]) -> None:
    for name in wanted:
        if name not in known:
            raise UserError(f"{title}: there is no arm {name!r}. {suggest(name, known)}")


def _outcome(table: Table, rows: pd.DataFrame, column: str) -> Outcome:
    outcome = outcome_of(rows, column)
    kind, _, label = column.partition("_")
    if not (table.verdicts and kind in ("count", "has", "rate") and f"rate_{label}" in rows):
        return outcome
    name = label.removeprefix("group_").replace("_", " ").capitalize()
    if kind == "rate":
        return Outcome(column, f"{name}, per 1,000 words", None, judged=True)
    what, bounds = ("prevalence", outcome.bounds) if kind == "has" else ("per reply", None)
    return Outcome(column, f"{name}, {what}", bounds, judged=True, rate=f"rate_{label}")


def _damage(rows: pd.DataFrame) -> tuple[pd.Series, list[str]]:
    """Which replies are cut off or loop, and a notice for each arm that has any unflagged ones."""
    unfinished = rows["text"].map(stops_short) & ~rows["truncated"]
    loops = rows["text"].map(lambda text: bool(text.strip()) and is_degenerate(text))
    notices = [
        damage_notice(str(arm), len(own), unfinished[own.index].sum(), loops[own.index].sum())
        for arm, own in rows.groupby("arm", sort=False)
    ]
    return rows["truncated"] | unfinished | loops, list(filter(None, notices))


def _unless_overturned(finding: Finding, intact: Finding) -> Finding:
    return finding.doubted_unless(intact, OVERTURNED)
