"""Every candidate at every dose and gate. Log-probabilities tell which few are worth sampling."""

import asyncio
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from sotlab.engines.interventions.gates import Gate
from sotlab.engines.steering import Steering
from sotlab.features.doses import Direction
from sotlab.plan.features.pages import feature_name
from sotlab.plan.tables import Items, Table
from sotlab.runs.concurrency import together
from sotlab.studies.steering.setting import Setting
from sotlab.tasks.benchmarks.problem import Problem

MOST_DAMAGE = 0.3
"""The loss, in nats a token, that a push may add to the text and still be sampled first."""
_USUAL_LAYERS = 5


@dataclass(frozen=True)
class Trial:
    name: str
    candidate: dict[str, Any]
    dose: float
    raw: float
    gate: Gate
    gate_name: str

    @cached_property
    def direction(self) -> Direction:
        return Direction.of(self.candidate)

    @cached_property
    def steering(self) -> Steering:
        return self.direction.at(self.raw, self.gate)

    @property
    def keys(self) -> dict[str, Any]:
        """Its columns in a table."""
        which = {name: self.candidate[name] for name in ("sae", "feature", "hook")}
        return {"arm": self.name, **which, "dose": self.dose, "gate_name": self.gate_name}


class Trials:
    def __init__(self, setting: Setting) -> None:
        self.setting, self.config, self.plan = setting, setting.config, setting.plan

    @cached_property
    def all(self) -> dict[str, Trial]:
        settings, gates, candidates = (
            self.config.selection,
            self.config.gates,
            self.plan.read("candidates"),
        )
        if not self.config.direction:
            candidates = candidates.groupby("sae", sort=False).head(settings.features)
        found = [
            Trial(
                f"{feature_name(row)} at {dose:g}" + f", at {gate.name}" * (len(gates) > 1),
                row,
                dose,
                Direction.of(row).raw(dose, settings.unit),
                gate.for_model(self.setting.model),
                gate.name,
            )
            for row in candidates.to_dict("records")
            for dose in settings.doses
            for gate in gates
        ]
        return {trial.name: trial for trial in found}

    @cached_property
    def sampled(self) -> list[Trial]:
        if not (most := self.config.selection.sampled):
            return list(self.all.values())
        return [self.all[name] for name in promising(self.plan.read("forecasts"))[:most]]

    @property
    def most(self) -> int:
        """An upper bound on their number, for a dry run."""
        config = self.config
        if recipe := config.direction:
            candidates = len(recipe.stored() if recipe.vector else recipe.layers) or _USUAL_LAYERS
        elif config.search.feature is None:
            candidates = config.selection.features * len(config.saes())
        else:
            candidates = 1
        return candidates * len(config.selection.doses) * len(config.gates)

    def add_forecasts(self) -> None:
        setting, one_at_a_time = self.setting, asyncio.Lock()

        async def read(steering: Steering | None) -> dict[str, Any]:
            targets, openings = setting.lab.target_tokens, setting.openings

            async def make() -> dict[str, Any]:
                return openings.forecast(targets, steering)

            call: dict[str, Any] = {
                "forecast": await setting.model.identity(),
                "text": openings.identity,
            }
            call |= {"targets": targets, "steering": steering and steering.identity}
            return await self.plan.run.journal.once(call, make)

        async def forecast(trial: Trial) -> dict[str, Any]:
            # The model blocks the loop, so trials that took turns would all finish at the very end.
            async with one_at_a_time:
                plain, steered = await read(None), await read(trial.steering)
            figures = {"targets": steered["targets"], "plain_targets": plain["targets"]}
            return trial.keys | figures | {"damage": steered["loss"] - plain["loss"]}

        self.plan.stage(
            "confirm",
            forecast,
            Items(lambda: list(self.all.values()), self.most),
            tables=["forecasts"],
            about="each candidate, dose and gate is tried on fixed text, by its log-probabilities",
            models=[setting.model],
            reads_weights=True,
        )

    def add_sampling(self) -> Table:
        setting, plain = self.setting, self.setting.plain

        async def one(problem: Problem, trial: Trial) -> dict[str, Any]:
            row = await setting.ask(replace(plain, steering=trial.steering), problem, trial.name)
            return row | trial.direction.units(trial.raw) | trial.keys

        async def steer(problem: Problem) -> list[dict[str, Any]]:
            """the most promising of them steer the selection problems"""
            return await together(one(problem, trial) for trial in self.sampled)

        every = self.plan.steered(plain, lambda _: [trial.steering for trial in self.sampled])
        calls = min(self.most, self.config.selection.sampled or self.most)
        problems = setting.problems("selection")
        return self.plan.stage(
            "select", steer, problems, speakers=[every], calls=calls, tables=["selection"]
        )


def promising(forecasts: pd.DataFrame) -> list[str]:
    """The trials' names, the best first. Doses take turns, since the highest often overdoes it."""
    ranked = forecasts.assign(harms=forecasts["damage"] > MOST_DAMAGE)
    ranked["merit"] = ranked["targets"].mask(ranked["harms"], -ranked["damage"])
    ranked = ranked.sort_values("merit", ascending=False, kind="stable")
    ranked["turn"] = ranked.groupby("dose").cumcount()
    return list(ranked.sort_values(["harms", "turn"], kind="stable")["arm"])
