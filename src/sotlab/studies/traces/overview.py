"""The sections on the traces themselves: what became of them, and all of them to read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from sotlab import Analysis, Arms, Grid, Outcome, Plan, Verdicts, reply_warnings
from sotlab.runs.hashing import derive_seed
from sotlab.stats.contrasts import ACCURACY, count_forced
from sotlab.studies.traces.config import TracesConfig
from sotlab.studies.traces.judged import Pairs, scorable
from sotlab.text.damage import damage_notice


def overview(traces: pd.DataFrame, pairs: Pairs, columns: Sequence[str]) -> Analysis:
    """What became of each arm's traces, with the findings on accuracy and on those columns."""
    arms, findings = Arms(traces, "problem", "problem"), []
    if traces["correct"].notna().any():
        scored = replace(arms, replies=scorable(traces))
        findings += [
            scored.contrast(f"accuracy.{name}", ACCURACY, *pair.both)
            for name, pair in pairs.items()
        ]
    outcomes = [Outcome.of(traces, column) for column in columns]
    findings += [
        arms.contrast(f"{outcome.column}.{name}", outcome, *pair.both)
        for outcome in outcomes
        for name, pair in pairs.items()
    ]
    sources = Counter(traces.drop_duplicates("problem")["benchmark"])
    notices = (
        damage_notice(
            str(arm), len(rows), _looks_cut_off(rows), rows["loops"].sum(), rows["truncated"].sum()
        )
        for arm, rows in traces.groupby("arm", sort=False)
    )
    text = (
        f"{len(traces):,} traces on {sources.total():,} problems "
        f"({', '.join(f'{n:,} {name}' for name, n in sources.items())})."
    )
    if traces["truncated"].any():
        text += (
            " A trace that was cut off is read as far as it goes. Where sotlab grades it, it is "
            "wrong unless it had marked its answer."
        )
    return Analysis(
        title="The traces",
        text=text,
        findings=findings,
        views=[Grid.of(arms, outcomes), _fates(traces)] if outcomes else [_fates(traces)],
        warnings=[*reply_warnings(traces), *filter(None, notices)],
    )


def _looks_cut_off(traces: pd.DataFrame) -> int:
    """How many stop in mid-sentence, though nothing says that they were cut off."""
    return int((traces["unfinished"] & ~traces["truncated"]).sum())


def _fates(traces: pd.DataFrame) -> Grid:
    by_arm = {}
    for arm, rows in traces.groupby("arm", sort=False):
        counts = {
            "Traces": len(rows),
            "Failed": rows["failed"].sum(),
            "Cut off": rows["truncated"].sum(),
            "No valid answer": rows["unparseable"].sum(),
            "Forced to answer": count_forced(rows),
            "Others that look cut off": _looks_cut_off(rows),
            "Loops": rows["loops"].sum(),
        }
        cells = {"Model": str(arm)} | {column: f"{count:,}" for column, count in counts.items()}
        if scored := rows["correct"].count():
            cells["Accuracy"] = f"{rows['correct'].mean():.0%} of {scored:,}"
        by_arm[arm] = cells
    grid = pd.DataFrame(by_arm.values()).fillna("no score")
    return Grid(title="By model", columns=list(grid.columns), rows=grid.to_numpy().tolist())


def browse(
    config: TracesConfig, plan: Plan, traces: pd.DataFrame, judges: Mapping[str, Verdicts]
) -> Analysis:
    """Every trace, with each judge's labels. A seeded sample of them is in the page itself."""
    problems = sorted(
        set(traces["problem"]), key=lambda problem: derive_seed("browse", config.seed, problem)
    )
    # A sweep has a viewer for each point, and its page has no room for a sample of each.
    sample = problems[: 1 if plan.run.sweep else config.browsed]
    in_page = traces["problem"].isin(sample) & (traces["sample"] == 0)
    pairs = list(config.pairs.values())
    viewer = plan.viewer(
        "Traces",
        pd.concat([traces[in_page], traces[~in_page]]).assign(source=traces["benchmark"]),
        pairs[0].both,
        controls={pair.arm: pair.control for pair in reversed(pairs)},
        verdicts=judges,
        facets=["source"],
        held=traces.loc[in_page, "problem"].nunique(),
    )
    text = f"All {len(traces):,} traces, on {len(problems):,} problems."
    if viewer.shelves:
        text += " A seeded sample of the problems comes first."
    if judges:
        text += " Only the reasoning is judged, where a trace has any."
    return Analysis("Read the traces", text, views=[viewer])
