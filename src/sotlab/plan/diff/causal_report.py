"""The causal test's section: how much of the gain the shift gives and takes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sotlab.plan.analysis import Analysis
from sotlab.plan.comparing import compare
from sotlab.plan.diff.causal import (
    BASE,
    GIVEN,
    GIVEN_RANDOM,
    PLAIN,
    PLAIN_RANDOM,
    TAKEN,
    TAKEN_RANDOM,
    TRAINED,
    CausalTest,
    Setting,
)
from sotlab.plan.diff.wording import tell_of_causal_test
from sotlab.plan.tables import Table
from sotlab.report.views import Grid
from sotlab.stats.bootstrap import Interval, bootstrap_sums
from sotlab.stats.contrasts import Arms, Outcome
from sotlab.stats.finding import Finding

TITLE = "Does the shift cause the gain?"


class _Share(NamedTuple):
    """A share of the gain: how far `arm` moves the model `start` toward the model `goal`."""

    words: str
    start: str
    goal: str
    arm: str
    control: str


_SHARES = {
    "gain_given": _Share(
        "given to the base model at the chosen dose", BASE, TRAINED, GIVEN, GIVEN_RANDOM
    ),
    "gain_given_at_dose_1": _Share(
        "given to the base model at a dose of 1", BASE, TRAINED, PLAIN, PLAIN_RANDOM
    ),
    "gain_taken": _Share("taken from the trained model", TRAINED, BASE, TAKEN, TAKEN_RANDOM),
}


def add_causal_report(test: CausalTest, outcomes: Sequence[str]) -> None:
    """Add the section. `outcomes` are all that may turn out to be the test's."""
    plan = test.subject.plan
    both: Table = plan.table("test-base").transformed(
        lambda rows: pd.concat([rows, plan.table("test-trained").read()], ignore_index=True)
    )
    pairs = [(GIVEN, GIVEN_RANDOM), (TAKEN, TAKEN_RANDOM), (TRAINED, BASE)]
    pairs += [(PLAIN, PLAIN_RANDOM), (GIVEN, BASE), (TAKEN, TRAINED)]

    def text() -> str:
        return (
            f"The base model is given the shift at {_in_words(test.chosen)}. That gate, layer and "
            f"dose brought it nearest to the trained model in “{test.outcome}”, on "
            f"{len(test.problems[0]):,} problems. The control is a random direction, new for each "
            f"problem, which had the same search and did best at {_in_words(test.chosen_control)}. "
            "A dose of 1 is just what training added to the stream. At that dose the shift is also "
            "given to the base model and taken from the trained one, beside a random direction of "
            f"its length at its gate and layer. All is tested on {len(test.problems[1]):,} other "
            "problems, which had no part in the shift either."
        )

    def amend(analysis: Analysis, arms: Arms) -> Analysis:
        planned = [f"{test.outcome}: {arm} - {control}" for arm, control in pairs[:2]]
        findings = [finding.marked_planned(planned) for finding in analysis.findings]
        shares, grid = _shares(arms, str(test.outcome), findings)
        tell_of_causal_test(test, {finding.name: finding for finding in (*findings, *shares)})
        views = [grid, _search_grid(test), _dose_grid(test), *analysis.views]
        told = analysis.text + _steered_shares(arms.replies)
        return replace(analysis, text=told, findings=[*findings, *shares], views=views)

    # It has no rows if there was nothing to test, and `why_untested` says so in its place.
    compare(plan, TITLE, both, outcomes, pairs=pairs, text=text, planned=["none"], amend=amend)
    report: Any = plan.steps[-1]

    def analyse() -> list[Analysis]:
        return report.analyse() if test.problems[0] else [Analysis(TITLE, _why_untested(test))]

    plan.steps[-1] = replace(report, analyse=analyse)


def untested(reason: str = "It needs graded problems, or a metric.") -> str:
    return f"There was no causal test. {reason}"


def _why_untested(test: CausalTest) -> str:
    if not test.outcome:
        return untested()
    if not test.shifts:
        return untested("The shift is zero at each layer that it would try.")
    return untested("It needs problems on which to choose, and others that are held out.")


def _in_words(setting: Setting) -> str:
    return f"{setting.places}, in layer {setting.steering.layer}, at a dose of {setting.dose:g}"


def _steered_shares(rows: pd.DataFrame) -> str:
    """A sentence on how often the gate opened, if the engine said."""
    if "token_steered" not in rows:
        return ""
    rows = rows[rows["token_steered"].notna()]
    is_steered = rows["token_steered"].map(np.any) | (rows["prompt_tokens_steered"] > 0)
    given, taken = (is_steered[rows["arm"] == arm].mean() for arm in (GIVEN, TAKEN))
    if np.isnan([given, taken]).any():
        return ""
    return (
        f" The gate opened in {given:.0%} of the base model's replies, and in {taken:.0%} of the "
        "trained model's."
    )


def _shares(arms: Arms, name: str, findings: Sequence[Finding]) -> tuple[list[Finding], Grid]:
    """How much of the gain each steering gives or takes."""
    rows, outcome = arms.replies, Outcome.of(arms.replies, name)
    values = rows[outcome.column].astype(float).mask(rows["failed"])
    by_problem = values.groupby([rows["problem"], rows["arm"]]).mean().unstack()
    by_name = {finding.name: finding for finding in findings}
    has_gain = by_name[f"{name}: {TRAINED} - {BASE}"].excludes_zero
    share_findings, cells = [], []
    for key, share in _SHARES.items():
        by_shift, by_random, difference = _intervals(share, by_problem)
        contrast = by_name[f"{name}: {share.arm} - {share.control}"]
        finding = Finding.of(
            key,
            f"Share of the gain {share.words}: the shift",
            difference,
            unit=arms.unit,
            control="a random direction",
            levels=(by_shift.estimate, by_random.estimate),
            counts=contrast.counts,
            is_share=True,
        ).doubted(contrast.caveat)
        share_findings.append(finding.doubted("" if has_gain else "there is no clear gain"))
        cells.append([share.words.capitalize(), by_shift.text, by_random.text])
    title = f"The share of the gain in “{name}”, with 95% intervals"
    return share_findings, Grid(title=title, columns=["", "Shift", "Random"], rows=cells)


def _intervals(share: _Share, by_problem: pd.DataFrame) -> list[Interval]:
    """By the shift, by its control and their difference, on the problems in all four arms."""

    def shares(sums: Any) -> Any:
        start, goal, shift, control = sums.T
        gain = np.where(np.isclose(goal, start), np.nan, goal - start)
        return (np.array([shift - start, control - start, shift - control]) / gain).T

    arms = [share.start, share.goal, share.arm, share.control]
    return bootstrap_sums(by_problem[arms].dropna().to_numpy(), shares)


def _search_grid(test: CausalTest) -> Grid:
    levels = test.levels("search")
    title = (
        f"The search: “{test.outcome}” of the base model at a dose of 1. Alone it had "
        f"{_level(levels[BASE])}, and the trained model {_level(levels[TRAINED])}"
    )
    cells: dict[str, dict[float, str]] = {}
    for setting in (*test.shifts, *test.controls):
        row = cells.setdefault(_added(setting), {})
        row[setting.steering.layer] = _cell(setting, levels, [test.plain])
    return _grid(title, "Layer", cells)


def _dose_grid(test: CausalTest) -> Grid:
    levels = test.levels("search-doses")
    cells: dict[str, dict[float, str]] = {}
    for setting in (*test.dosed_shifts, *test.dosed_controls):
        row = cells.setdefault(f"{_added(setting)}, in layer {setting.steering.layer}", {})
        row[setting.dose] = _cell(setting, levels, [test.chosen, test.chosen_control])
    return _grid(f"The search: “{test.outcome}” of the base model at each dose", "Dose", cells)


def _added(setting: Setting) -> str:
    kind = "A random direction" if setting.is_random else "The shift"
    return f"{kind} at {setting.places} ({setting.gate})"


def _cell(setting: Setting, levels: pd.Series, chosen: Sequence[Setting]) -> str:
    return _level(levels[setting.arm]) + (" (chosen)" if setting in chosen else "")


def _level(value: float) -> str:
    return "no value" if np.isnan(value) else f"{value:.3g}"


def _grid(title: str, heading: str, cells: dict[str, dict[float, str]]) -> Grid:
    keys = sorted({key for row in cells.values() for key in row})
    rows = [[name, *(row.get(key, "") for key in keys)] for name, row in cells.items()]
    return Grid(title=title, columns=["Added", *(f"{heading} {key:g}" for key in keys)], rows=rows)
