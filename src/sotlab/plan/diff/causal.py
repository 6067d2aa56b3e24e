"""The causal test: the shift is given to the base model, and taken from the trained one."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sotlab.engines.speaker import Speaker
from sotlab.engines.steering import Steering
from sotlab.errors import UserError, suggest
from sotlab.plan.analysis import Analysis
from sotlab.plan.comparing import compare
from sotlab.plan.diff.config import REPLY, CausalConfig
from sotlab.plan.diff.texts import Subject
from sotlab.plan.diff.totals import CHOOSING, Totals, at_step
from sotlab.plan.gates import GateConfig
from sotlab.plan.speakers import Steered
from sotlab.plan.tables import Items, Table
from sotlab.report.views import Grid
from sotlab.stats.bootstrap import bootstrap_sums
from sotlab.stats.contrasts import Arms, Outcome
from sotlab.stats.finding import Finding
from sotlab.tasks.benchmarks.problem import Problem

TITLE = "Does the shift cause the gain?"
BASE, GIVEN, GIVEN_RANDOM = "base", "base with shift", "base with random"
TRAINED, TAKEN, TAKEN_RANDOM = "trained", "trained less shift", "trained less random"
_ACCURACY = "accuracy"


@dataclass(frozen=True)
class Setting:
    """A shift, with the gate and the layer at which it is added."""

    gate: str
    places: str
    steering: Steering

    @property
    def arm(self) -> str:
        return f"{self.gate}, layer {self.steering.layer}"


@dataclass(frozen=True)
class CausalTest:
    """The choices of a causal test, each made once the tables that it needs are there."""

    subject: Subject
    config: CausalConfig
    totals: Totals

    @cached_property
    def outcome(self) -> str | None:
        """`accuracy` or a metric. None if the problems turn out to have no grader."""
        is_graded = any(problem.grader for problem in self.subject.problems.load())
        if self.config.outcome == _ACCURACY and not is_graded:
            raise UserError("causal.outcome is accuracy, and no problem has a grader.")
        usual = _ACCURACY if is_graded else next(iter(self.subject.plan.metric_names), None)
        return self.config.outcome or usual

    @cached_property
    def settings(self) -> list[Setting]:
        """What is tried. The gates and their shifts come from problems that are not held out."""
        models, gates = self.subject.models, self.totals.gates.read().set_index("gate")
        others = gates.drop(REPLY).query("excess > 0").nlargest(self.config.gates, "excess")
        shifts = at_step(self.totals.shifts.read(), models.last_step)
        depth = shifts["layer"].max() + 1
        layers = self.config.layers or [math.ceil(depth * part / 4) - 1 for part in (1, 2, 3, 4)]
        check_layers(layers, depth)
        # A shift of zero is no steering.
        tried = shifts[(shifts["problems"] == CHOOSING) & shifts["layer"].isin(layers)]
        tried = tried[tried["gate"].isin([REPLY, *others.index]) & (tried["norm"] > 0)]
        settings = []
        for row in tried.itertuples():
            gate = GateConfig(**json.loads(gates.loc[row.gate, "settings"]))
            steering = Steering(row.layer, row.vector, **vars(gate.for_model(models.trained)))
            settings.append(Setting(row.gate, gates.loc[row.gate, "places"], steering))
        return settings

    @cached_property
    def problems(self) -> tuple[list[Problem], list[Problem]]:
        """Those on which a setting is chosen, and those on which it is tested. Or none."""
        choosing, held_out = (
            [problem for problem in side if problem.grader or self.outcome != _ACCURACY]
            for side in self.subject.split
        )
        can_run = self.outcome and self.settings and choosing and held_out
        return (choosing[: self.config.problems], held_out) if can_run else ([], [])

    @cached_property
    def levels(self) -> pd.Series:
        """The outcome's mean in each arm, on the problems on which the setting is chosen."""
        plan, column = self.subject.plan, "correct" if self.outcome == _ACCURACY else self.outcome
        rows = pd.concat([plan.table(name).read() for name in ("search", "search-trained")])
        return rows[column].astype(float).groupby(rows["arm"]).mean()

    @cached_property
    def chosen(self) -> Setting:
        """The setting that brings the base model nearest to the trained one."""
        arms = [setting.arm for setting in self.settings]
        distances = (self.levels[arms] - self.levels[TRAINED]).abs()
        if distances.isna().all():
            raise UserError(f"No reply has a value of {self.outcome}, so no shift can be chosen.")
        return self.settings[arms.index(distances.idxmin())]


def add_causal_test(subject: Subject, config: CausalConfig, totals: Totals) -> CausalTest:
    """Declare the search and the test. Each stage has one model, so only one is ever loaded."""
    plan, test = subject.plan, CausalTest(subject, config, totals)
    if config.outcome not in (None, *(known := [_ACCURACY, *plan.metric_names])):
        raise UserError(f"causal.outcome: {suggest(str(config.outcome), known)}")
    # A gate at a token stays shut in many replies, and the report says in how many.
    base, trained = (
        replace(subject.speakers[name], _warns_of_shut_gates=False) for name in (BASE, TRAINED)
    )
    most_held_out = subject.held_out_of(subject.problems.most)
    most_choosing = min(config.problems, subject.problems.most - most_held_out)
    choosing = Items(lambda: test.problems[0], most_choosing)
    held_out = Items(lambda: test.problems[1], most_held_out)

    def tried() -> dict[str, Speaker | Steered]:
        steered = {setting.arm: plan.steered(base, setting.steering) for setting in test.settings}
        return {BASE: base, **steered}

    def tested(speaker: Speaker, sign: int, names: Sequence[str]) -> Callable[[], Any]:
        def arms() -> dict[str, Speaker | Steered]:
            steering = replace(test.chosen.steering, scale=sign)
            steered = [plan.steered(speaker, steering, random=random) for random in (False, True)]
            return dict(zip(names, [speaker, *steered], strict=True))

        return arms

    target = subject.generate(
        "search-trained",
        choosing,
        {TRAINED: trained},
        after=[totals.shifts],
        about="the trained model sets the level to reach",
    )
    search = subject.generate(
        "search",
        choosing,
        tried,
        speakers=[base],
        most_arms=1 + (1 + config.gates) * (len(config.layers) or 4),
        after=[totals.shifts],
        about="the base model answers with the shift of each gate and layer",
    )
    options: dict[str, Any] = {"most_arms": 3, "after": [target, search]}
    subject.generate(
        "test-base",
        held_out,
        tested(base, 1, [BASE, GIVEN, GIVEN_RANDOM]),
        speakers=[base],
        about="on held-out problems, it is given the best shift, or a random direction",
        **options,
    )
    subject.generate(
        "test-trained",
        held_out,
        tested(trained, -1, [TRAINED, TAKEN, TAKEN_RANDOM]),
        speakers=[trained],
        about="the same are taken from the trained model",
        **options,
    )
    return test


def add_causal_report(test: CausalTest, outcomes: Sequence[str]) -> None:
    """Add the section. `outcomes` are all that may turn out to be the test's."""
    plan = test.subject.plan
    both: Table = plan.table("test-base").transformed(
        lambda rows: pd.concat([rows, plan.table("test-trained").read()], ignore_index=True)
    )
    pairs = [(GIVEN, GIVEN_RANDOM), (TAKEN, TAKEN_RANDOM), (TRAINED, BASE)]
    pairs += [(GIVEN, BASE), (TAKEN, TRAINED)]

    def text() -> str:
        chosen = test.chosen
        return (
            f"The shift at {chosen.places}, in layer {chosen.steering.layer}, is added to the base "
            "model at those tokens, and subtracted from the trained one. Each control is a random "
            f"direction of the same length, new for each problem. Of {len(test.settings)} gates "
            f"and layers, this one brought the base model nearest to the trained one in "
            f"“{test.outcome}”, on {len(test.problems[0]):,} problems. It is tested on "
            f"{len(test.problems[1]):,} others, which had no part in the shift either."
        )

    def amend(analysis: Analysis, arms: Arms) -> Analysis:
        planned = [f"{test.outcome}: {arm} - {control}" for arm, control in pairs[:2]]
        findings = [finding.marked_planned(planned) for finding in analysis.findings]
        shares, grid = _shares(arms, str(test.outcome), findings)
        views = [grid, _search_grid(test), *analysis.views]
        told = analysis.text + _steered_shares(arms.replies)
        return replace(analysis, text=told, findings=[*findings, *shares], views=views)

    # It has no rows if there was nothing to test, and `why_untested` says so in its place.
    compare(plan, TITLE, both, outcomes, pairs=pairs, text=text, planned=["none"], amend=amend)
    report: Any = plan.steps[-1]

    def analyse() -> list[Analysis]:
        return report.analyse() if test.problems[0] else [Analysis(TITLE, _why_untested(test))]

    plan.steps[-1] = replace(report, analyse=analyse)


def check_layers(layers: Sequence[int], depth: int) -> None:
    if max(layers, default=0) >= depth:
        raise UserError(f"causal.layers: the models have the layers 0 to {depth - 1}.")


def untested(reason: str = "It needs graded problems, or a metric.") -> str:
    return f"There was no causal test. {reason}"


def _why_untested(test: CausalTest) -> str:
    if not test.outcome:
        return untested()
    if not test.settings:
        return untested("The shift is zero at each layer that it would try.")
    return untested("It needs problems on which to choose, and others that are held out.")


def _steered_shares(rows: pd.DataFrame) -> str:
    """A sentence on how often the gate opened, if the engine said."""
    if "token_steered" not in rows:
        return ""
    rows = rows[rows["token_steered"].notna()]
    is_steered = rows["token_steered"].map(np.any) | (rows["prompt_tokens_steered"] > 0)
    given, taken = (is_steered[rows["arm"] == arm].mean() for arm in (GIVEN, TAKEN))
    return (
        f" The gate opened in {given:.0%} of the base model's replies, and in {taken:.0%} of the "
        "trained model's."
    )


def _shares(arms: Arms, name: str, findings: Sequence[Finding]) -> tuple[list[Finding], Grid]:
    """How much of the gain each steering gives or takes, over the problems that every arm has."""
    rows, outcome = arms.replies, Outcome.of(arms.replies, name)
    values = rows[outcome.column].astype(float).mask(rows["failed"])
    order = [BASE, TRAINED, GIVEN, GIVEN_RANDOM, TAKEN, TAKEN_RANDOM]
    by_problem = values.groupby([rows["problem"], rows["arm"]]).mean().unstack()[order].dropna()

    def shares(sums: Any) -> Any:
        """[draws, 6]: by the shift, by a random direction and their difference, given and taken."""
        base, trained, given, given_random, taken, taken_random = sums.T
        moved = [given - base, given_random - base, given - given_random]
        moved += [trained - taken, trained - taken_random, taken_random - taken]
        gain = np.where(np.isclose(trained, base), np.nan, trained - base)
        return (np.array(moved) / gain).T

    intervals = bootstrap_sums(by_problem.to_numpy(), shares)
    by_name = {finding.name: finding for finding in findings}
    has_gain = by_name[f"{name}: {TRAINED} - {BASE}"].excludes_zero
    sides = {
        "gain_given": ("given to the base model", intervals[:3], f"{GIVEN} - {GIVEN_RANDOM}"),
        "gain_taken": ("taken from the trained model", intervals[3:], f"{TAKEN} - {TAKEN_RANDOM}"),
    }
    share_findings, cells = [], []
    for key, (words, (by_shift, by_random, difference), pair) in sides.items():
        contrast = by_name[f"{name}: {pair}"]
        finding = Finding.of(
            key,
            f"Share of the gain {words}: the shift",
            difference,
            unit=arms.unit,
            control="a random direction",
            levels=(by_shift.estimate, by_random.estimate),
            counts=contrast.counts,
        ).doubted(contrast.caveat)
        share_findings.append(finding.doubted("" if has_gain else "there is no clear gain"))
        cells.append([words.capitalize(), by_shift.text, by_random.text])
    title = f"The share of the gain in “{name}”, with 95% intervals"
    return share_findings, Grid(title=title, columns=["", "Shift", "Random"], rows=cells)


def _search_grid(test: CausalTest) -> Grid:
    layers = sorted({setting.steering.layer for setting in test.settings})
    cells: dict[tuple[str, str], dict[int, str]] = {}
    for setting in test.settings:
        cell = f"{test.levels[setting.arm]:.3g}" + (" (chosen)" if setting is test.chosen else "")
        cells.setdefault((setting.gate, setting.places), {})[setting.steering.layer] = cell
    return Grid(
        title=(
            f"The search: “{test.outcome}” of the base model with each shift. Alone it had "
            f"{test.levels[BASE]:.3g}, and the trained model {test.levels[TRAINED]:.3g}"
        ),
        columns=["Added at", *(f"Layer {layer}" for layer in layers)],
        rows=[[places, *(row.get(n, "") for n in layers)] for (_, places), row in cells.items()],
    )
