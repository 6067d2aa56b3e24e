"""The causal test: the shift is given to the base model, and taken from the trained one."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from sotlab.engines.speaker import Speaker
from sotlab.engines.steering import Steering
from sotlab.errors import UserError, suggest
from sotlab.plan.diff.config import REPLY, CausalConfig
from sotlab.plan.diff.texts import Subject
from sotlab.plan.diff.totals import CHOOSING, Totals, at_step
from sotlab.plan.gates import GateConfig
from sotlab.plan.speakers import Steered
from sotlab.plan.tables import Items
from sotlab.tasks.benchmarks.problem import Problem

BASE, GIVEN, GIVEN_RANDOM = "base", "base with shift", "base with random"
PLAIN, PLAIN_RANDOM = "base with shift at dose 1", "base with random at dose 1"
TRAINED, TAKEN, TAKEN_RANDOM = "trained", "trained less shift", "trained less random"
_ACCURACY = "accuracy"


@dataclass(frozen=True)
class Setting:
    """A shift or a random direction of its length, with the gate and layer at which it is added."""

    gate: str
    places: str
    steering: Steering
    is_random: bool = False

    @property
    def dose(self) -> float:
        return self.steering.scale

    @property
    def arm(self) -> str:
        kind = "random, " if self.is_random else ""
        dose = "" if self.dose == 1 else f", dose {self.dose:g}"
        return f"{kind}{self.gate}, layer {self.steering.layer}{dose}"

    def at_dose(self, dose: float) -> "Setting":
        return replace(self, steering=replace(self.steering, scale=dose))

    def at_random(self) -> "Setting":
        return replace(self, is_random=True)


@dataclass(frozen=True)
class CausalTest:
    """The choices of a causal test, each made once the tables that it needs are there.

    The gate and layer are chosen first, at a dose of 1, and then the dose. The random control is
    chosen in the same way, so that the shift gains nothing on it from being chosen.
    """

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
    def shifts(self) -> list[Setting]:
        """Each gate and layer that is tried. They come from problems that are not held out."""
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
    def controls(self) -> list[Setting]:
        """A random direction in the place of each of the `shifts`."""
        return [setting.at_random() for setting in self.shifts]

    @cached_property
    def problems(self) -> tuple[list[Problem], list[Problem]]:
        """Those on which a setting is chosen, and those on which it is tested. Or none."""
        choosing, held_out = (
            [problem for problem in side if problem.grader or self.outcome != _ACCURACY]
            for side in self.subject.split
        )
        can_run = self.outcome and self.shifts and choosing and held_out
        return (choosing[: self.config.problems], held_out) if can_run else ([], [])

    @cached_property
    def plain(self) -> Setting:
        """The best gate and layer, at a dose of 1."""
        return self._nearest(self.shifts, "search")

    @cached_property
    def dosed_shifts(self) -> list[Setting]:
        return self._at_each_dose([self.plain])

    @cached_property
    def dosed_controls(self) -> list[Setting]:
        """At the shift's gate and layer, and at those where a random direction did best."""
        return self._at_each_dose([self.plain.at_random(), self._nearest(self.controls, "search")])

    @cached_property
    def chosen(self) -> Setting:
        return self._nearest(self.dosed_shifts, "search-doses")

    @cached_property
    def chosen_control(self) -> Setting:
        return self._nearest(self.dosed_controls, "search-doses")

    def levels(self, table: str) -> pd.Series:
        """The outcome's mean in each arm of a search, and in the trained model."""
        plan, column = self.subject.plan, "correct" if self.outcome == _ACCURACY else self.outcome
        rows = pd.concat([plan.table(name).read() for name in (table, "search-trained")])
        return rows[column].astype(float).groupby(rows["arm"]).mean()

    def _nearest(self, settings: Sequence[Setting], table: str) -> Setting:
        """The first of the settings that bring the base model nearest to the trained one."""
        by_arm, levels = {setting.arm: setting for setting in settings}, self.levels(table)
        distances = (levels[list(by_arm)] - levels[TRAINED]).abs()
        if distances.isna().all():
            raise UserError(f"No reply has a value of {self.outcome}, so no shift can be chosen.")
        return by_arm[distances.idxmin()]

    def _at_each_dose(self, settings: Sequence[Setting]) -> list[Setting]:
        dosed = (setting.at_dose(dose) for setting in settings for dose in (1, *self.config.doses))
        return list({setting.arm: setting for setting in dosed}.values())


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

    def steered(speaker: Speaker, setting: Setting) -> Steered:
        return plan.steered(speaker, setting.steering, random=setting.is_random)

    def tried(*settings: Setting) -> dict[str, Speaker | Steered]:
        return {BASE: base, **{setting.arm: steered(base, setting) for setting in settings}}

    def given() -> dict[str, Speaker | Steered]:
        settings = {GIVEN: test.chosen, GIVEN_RANDOM: test.chosen_control}
        settings |= {PLAIN: test.plain, PLAIN_RANDOM: test.plain.at_random()}
        return {BASE: base, **{arm: steered(base, setting) for arm, setting in settings.items()}}

    def taken() -> dict[str, Speaker | Steered]:
        less = test.plain.at_dose(-1)  # What training added, and no more.
        shift, random = steered(trained, less), steered(trained, less.at_random())
        return {TRAINED: trained, TAKEN: shift, TAKEN_RANDOM: random}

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
        lambda: tried(*test.shifts, *test.controls),
        speakers=[base],
        most_arms=1 + 2 * (1 + config.gates) * (len(config.layers) or 4),
        after=[totals.shifts],
        about="the base model answers with each gate's and layer's shift, or a random direction",
    )
    doses = subject.generate(
        "search-doses",
        choosing,
        lambda: tried(*test.dosed_shifts, *test.dosed_controls),
        speakers=[base],
        most_arms=1 + 3 * (1 + len(config.doses)),
        after=[target, search],
        about="it answers with the best of each, at each dose",
    )
    subject.generate(
        "test-base",
        held_out,
        given,
        speakers=[base],
        most_arms=5,
        after=[target, search, doses],
        about="on held-out problems, it is given the best shift, or the best random direction",
    )
    subject.generate(
        "test-trained",
        held_out,
        taken,
        speakers=[trained],
        most_arms=3,
        after=[target, search],
        about="the shift, or a random direction, is taken from the trained model",
    )
    return test


def check_layers(layers: Sequence[int], depth: int) -> None:
    if max(layers, default=0) >= depth:
        raise UserError(f"causal.layers: the models have the layers 0 to {depth - 1}.")
