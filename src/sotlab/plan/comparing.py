"""Findings from a table of replies: arms against their controls, paired by problem."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import pandas as pd

from sotlab.errors import UserError, suggest
from sotlab.plan.analysis import Analysis, Report
from sotlab.plan.core import PlanCore
from sotlab.plan.metrics import Metric, with_metrics
from sotlab.plan.replies import as_replies, reply_warnings
from sotlab.plan.tables import Table
from sotlab.plan.transcripts import Marker, viewer
from sotlab.report.views import Curve, Grid, View
from sotlab.stats.contrasts import OVERTURNED, Arms, Outcome
from sotlab.stats.finding import Finding
from sotlab.text.damage import damage_notice, is_degenerate, stops_short

Value = TypeVar("Value")
Pairs = Sequence[tuple[str, str]]
Lines = Mapping[str, Mapping[float, str]]
"""For each line of a curve, its arm at each dose."""
_OF_REPLIES = {"question", "text", "failed", "truncated", "reason", "engine"}


def compare(
    plan: PlanCore,
    title: str,
    table: Table,
    outcomes: Sequence[str | Metric | Outcome],
    arm: str = "",
    controls: Sequence[str] = (),
    *,
    pairs: Pairs | Callable[[], Pairs] = (),
    curves: Lines | Callable[[], Lines] | None = None,
    x_label: str = "dose",
    text: str | Callable[[], str] = "",
    by: str = "problem",
    unit: str = "",
    prefix: str = "",
    planned: bool | Sequence[str] = True,
    folded: bool = False,
    overview: bool = True,
    marker: Marker | None = None,
    check_intact: bool = True,
    amend: Callable[[Analysis, Arms], Analysis] | None = None,
) -> None:
    """Add a section with the finding `OUTCOME: ARM - CONTROL` for each outcome and pair of arms.

    The pairs are `arm` against each of `controls`, and any further `pairs`. An outcome is a
    column, a metric or an `Outcome`, and the experiment's metrics join them. Rows are paired and
    resampled `by` a column. The first finding is the planned one, unless `planned` is false or
    lists patterns of names. `curves` draws each outcome against the dose, with its 95% bands.
    Where an earlier stage decides them, give `pairs`, `curves` and `text` as functions.

    The `overview` is every arm's levels, the replies with any `marker`, and warnings on them. With
    `check_intact`, a finding gets a caveat unless it holds without the replies that are cut off or
    loop. `amend(analysis, arms)` has the last word on the section.
    """
    are_lists = not (isinstance(outcomes, str) or isinstance(controls, str))
    if not (are_lists and outcomes and bool(arm) == bool(controls) and (controls or pairs)):
        raise UserError(
            f"{title}: give `outcomes` as a list of one or more, and an `arm` with a list of "
            "`controls`, or a list of `pairs`."
        )

    def all_pairs() -> list[tuple[str, str]]:
        return [*((arm, control) for control in controls), *_now(pairs)]

    if table.arm_names and not (callable(pairs) or callable(curves)):
        _check_arms(title, all_pairs(), curves or {}, table.arm_names)
    unstored_metrics = _store_metrics(plan, title, table, outcomes)
    listed = [outcome.__name__ if callable(outcome) else outcome for outcome in outcomes]
    listed_names = {name for outcome in listed for name in _names_of(outcome)}
    # The experiment may ask about anything that the table is sure to have.
    unlisted = {k: v for k, v in _sure_columns(plan, table).items() if k not in listed_names}
    asked = plan.outcomes if planned else ()
    added = [column for name, column in unlisted.items() if name in (*asked, *plan.metric_names)]

    def analyse() -> list[Analysis]:
        namesakes = [name for name in unstored_metrics if name in (table.metrics or ())]
        rows = as_replies(table.read()).drop(columns=namesakes, errors="ignore")
        rows = with_metrics(rows, unstored_metrics)
        if rows.empty:
            return [Analysis(title, "", warnings=[f"The table {table.name} has no rows."])]
        _check_columns(title, rows, [by, "arm", *listed])
        compared, lines = all_pairs(), _now(curves or {})
        if not compared:
            return []
        _check_arms(title, compared, lines, rows["arm"].unique())
        arms = table.arms(rows, by, unit)
        # A table that was reshaped may have lost the columns that were not asked for.
        measures = _measures(rows, [*listed, *(name for name in added if _is_in(rows, name))])
        findings = arms.contrasts(measures, compared, prefix)
        views: list[View] = [Curve.of(arms, m, lines, x_label) for m in measures] if lines else []
        warnings: list[str] = []
        method = f"Differences are paired by {unit or by}."
        if overview:
            views.append(Grid.of(arms, measures))
        if table.verdicts and (overview or any(measure.judged for measure in measures)):
            views.append(table.verdicts.grid)
            warnings += table.verdicts.warnings(rows)
            method += f" Labels come from {table.verdicts.config.description}."
        if set(rows.columns) >= _OF_REPLIES and (check_intact or overview):
            damaged, notices = _damage(rows)
            if check_intact:
                intact = replace(arms, replies=rows[~damaged]).contrasts(measures, compared, prefix)
                findings = list(map(_unless_overturned, findings, intact))
            if overview:
                warnings = [*reply_warnings(rows), *notices, *warnings]
                views.append(_replies(plan, title, table, rows, compared, by, marker))
        if planned is True and findings:
            first = findings[0]
            twin = first.audited.model_copy(update={"planned": True}) if first.audited else None
            findings[0] = first.model_copy(update={"planned": True, "audited": twin})
        described = f"{_now(text)} {method}".strip()
        analysis = Analysis(title, described, findings, views, warnings, folded)
        return [amend(analysis, arms) if amend else analysis]

    offered: dict[str, list[str]] = {name: [f"{prefix}{v}: *"] for name, v in unlisted.items()}
    if not planned:  # It adds no outcome at the experiment's wish.
        offered = {name: offered[name] for name in plan.metric_names if name in offered}
    for outcome in listed:
        for name in _names_of(outcome):
            offered.setdefault(name, []).append(f"{prefix}{_finding_name(outcome)}: *")
    patterns = () if isinstance(planned, bool) else planned
    plan.steps.append(Report(analyse, patterns, offered, is_secondary=not planned))


def _now(value: Value | Callable[[], Value]) -> Value:
    return value() if callable(value) else value


def _finding_name(outcome: str | Outcome) -> str:
    return outcome if isinstance(outcome, str) else outcome.name or outcome.column


def _names_of(outcome: str | Outcome) -> list[str]:
    """The names by which an experiment's `outcomes` may ask for it."""
    column = outcome if isinstance(outcome, str) else outcome.column
    names = [_finding_name(outcome), column]
    if column in ("correct", "accuracy"):
        names += ["accuracy", "correct"]
    measure, _, label = column.partition("_")
    if measure in ("count", "has", "rate"):
        names.append(label.removeprefix("group_"))
    return list(dict.fromkeys(names))


def _sure_columns(plan: PlanCore, table: Table) -> dict[str, str]:
    """The outcomes that the table has whatever its protocol, each with the name of its findings."""
    columns = {label: f"rate_{label}" for label in table.labels}
    for label in table.labels:
        columns |= {name: name for name in (f"rate_{label}", f"has_{label}", f"count_{label}")}
    if table.metrics is not None:
        names = ("accuracy", "tokens", *table.metrics, *plan.probe_metrics)
        columns |= {name: name for name in names}
    return columns


def _is_in(rows: pd.DataFrame, name: str) -> bool:
    return name in rows or (name == "accuracy" and "correct" in rows)


def _store_metrics(
    plan: PlanCore, title: str, table: Table, outcomes: Sequence[str | Metric | Outcome]
) -> dict[str, Metric]:
    """Have the table's stage store the metrics among the outcomes. Returns those that it cannot."""
    functions = [outcome for outcome in outcomes if callable(outcome)]
    metrics = {function.__name__: function for function in functions}
    is_taken = table.metrics is not None and not metrics.keys().isdisjoint(plan.metric_names)
    if "<lambda>" in metrics or len(metrics) < len(functions) or is_taken:
        raise UserError(f"{title}: each metric needs a name of its own, so a lambda will not do.")
    # A metric may read columns that are joined on later, such as a judge's.
    if table.metrics is None or table.transforms:
        return metrics
    # Another comparison may have stored another function of the same name.
    return {name: f for name, f in metrics.items() if table.metrics.setdefault(name, f) is not f}


def _measures(rows: pd.DataFrame, outcomes: Sequence[str | Outcome]) -> list[Outcome]:
    """Each outcome once, and accuracy only where something is graded."""
    measures: dict[str, Outcome] = {}
    for outcome in outcomes:
        measure = Outcome.of(rows, outcome) if isinstance(outcome, str) else outcome
        is_ungraded = measure.column == "correct" and rows["correct"].isna().all()
        if not is_ungraded:
            measures.setdefault(_finding_name(measure), measure.fitted_to(rows))
    return list(measures.values())


def _check_columns(title: str, rows: pd.DataFrame, wanted: Iterable[str | Outcome]) -> None:
    for outcome in wanted:
        column = outcome if isinstance(outcome, str) else outcome.column
        if not _is_in(rows, column):
            raise UserError(f"{title}: no column {column!r}. {suggest(column, rows.columns):.300}")


def _check_arms(title: str, pairs: Pairs, lines: Lines, known: Sequence[str]) -> None:
    for names in (*pairs, *(line.values() for line in lines.values())):
        if isinstance(names, str):
            raise UserError(f"{title}: give each of the `pairs` as (arm, control).")
        for name in names:
            if name not in known:
                raise UserError(f"{title}: there is no arm {name!r}. {suggest(name, known)}")


def _replies(
    plan: PlanCore,
    title: str,
    table: Table,
    rows: pd.DataFrame,
    pairs: Pairs,
    by: str,
    marker: Marker | None,
) -> View:
    """The first arm opens beside its controls, and any other beside its first control."""
    first_arms = [arm for arm, _ in pairs[:1]]
    return viewer(
        plan,
        f"{title}: the replies",
        rows,
        [*first_arms, *(control for arm, control in pairs if arm in first_arms)],
        controls=dict(reversed(pairs)),
        verdicts=table.verdicts,
        marker=marker,
        keys=[key for key in dict.fromkeys([by, "problem", *table.keys]) if key != "arm"],
    )


def _damage(rows: pd.DataFrame) -> tuple[pd.Series, list[str]]:
    """Which replies are cut off or loop, and a notice for each arm that has any unflagged ones."""
    unfinished = rows["text"].map(stops_short) & ~rows["truncated"]
    loops = rows["text"].map(lambda text: bool(text.strip()) and is_degenerate(text))
    notices = [
        damage_notice(
            str(arm),
            len(index),
            unfinished[index].sum(),
            loops[index].sum(),
            rows["truncated"][index].sum(),
        )
        for arm, index in rows.groupby("arm", sort=False).groups.items()
    ]
    return rows["truncated"] | unfinished | loops, list(filter(None, notices))


def _unless_overturned(finding: Finding, intact: Finding) -> Finding:
    return finding.doubted_unless(intact, OVERTURNED)
