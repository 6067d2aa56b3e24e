"""A steering as an experiment file describes it: a direction, layers, a gate, a mode and a dose."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import NonNegativeInt, model_validator

from sotlab.engines.config import ModelConfig
from sotlab.engines.interventions.gates import SteeredTokens
from sotlab.engines.steering import Mode, Steering
from sotlab.errors import UserError
from sotlab.features.doses import Direction, DoseUnit, random_direction
from sotlab.features.names import OTHER
from sotlab.plan.directions import ProbeConfig, Record
from sotlab.plan.gates import GateConfig
from sotlab.runs.folder import Run
from sotlab.runs.settings import Role
from sotlab.vectors.files import stored_about


class SteeringConfig(GateConfig, ProbeConfig):
    """One intervention on the residual stream, at one or more layers."""

    tokens: Annotated[SteeredTokens | None, Role.RESULTS] = None  # type: ignore[assignment]
    """Which tokens are steered: `generated`, `all`, `prompt`, `reasoning` or `answer`. By default
    `generated`. A `run` brings the gate that it chose, unless you set this, `only_at` or
    `window`."""
    mode: Mode = "add"
    """The operation. `add` adds the vector, `ablate` removes the component along it, `cap` limits
    that component, and `clamp` sets that component or an SAE's feature. For a file of directions
    that are meant to be removed, the default is `ablate`."""
    dose: float
    """The steering strength: how much to add, the fraction to ablate, or the level at which to cap
    or clamp."""
    unit: DoseUnit | None = None
    """The unit of `dose`: `residual`, `max_activation`, `raw` or `norm`. A file that holds residual
    norms needs it. For any other file and for an `sae` it is `raw`, and for a `run` that chose its
    dose in `residual` it is that."""
    instead: Literal["random", "other"] | None = None
    """Steer with a control of the same norm: a `random` direction, or an `other` feature of similar
    density."""
    draw: NonNegativeInt = 0
    """Which such control to take. Different draws give different vectors."""

    @model_validator(mode="before")
    @classmethod
    def _with_the_source_s_defaults(cls, settings: Any) -> Any:
        """A run's gate and unit are left to `resolve`, since that run may have yet to be built."""
        if not isinstance(settings, dict) or settings.get("run"):
            return settings
        settings = settings | {"tokens": settings.get("tokens") or "generated"}
        file = settings.get("vector")
        if isinstance(file, str | Path) and (about := stored_about(Path(file))):
            settings.setdefault("mode", about.mode)
            # Written out, the dose keeps its meaning if the file is calibrated later.
            if not (settings.get("unit") or about.residual_norms or settings["mode"] == "ablate"):
                settings["unit"] = "raw"
        return settings

    @model_validator(mode="after")
    def _dose_fits_its_source(self) -> Self:
        if self.vector and self.unit == "max_activation":
            raise ValueError("a vector is no feature, so it has no unit max_activation")
        if self.sae and self.unit not in (None, "raw", "norm"):
            raise ValueError("only a run has calibrated its SAE, so the unit is raw or norm")
        if (not self.run and self.instead == "other") or (self.draw and not self.instead):
            raise ValueError("`instead: other` needs a run, and `draw` needs `instead`")
        if self.feature is not None and self.instead == "other":
            raise ValueError("other features are matched to the run's own choice: remove `feature`")
        if self.mode == "ablate" and self.unit not in (None, "raw"):
            raise ValueError("an ablation's dose is a share, and has no unit")
        if self.alone and self.mode != "clamp":
            raise ValueError("`alone` is for clamp and for probes")
        return self

    def resolve(
        self, record: Record | None = None, *, model: ModelConfig | None = None
    ) -> list[Steering]:
        """What an engine takes: a `Steering` for each layer.

        `model` is needed for words in `only_at`, and to put a lone vector at `all` layers.
        `record` is a feature of the run that its tables may lack.
        """
        if self.vector:
            vectors = self._vectors_at_layers(model)
            directions = [vectors.direction(layer) for layer in vectors]
        else:
            directions = [Direction.of(record)] if record else self.directions()
        encoder = None
        if self.mode == "clamp" and directions[0].is_feature:
            sae, feature = self.sae_feature(record)
            encoder = sae.probe(feature, alone=self.alone)
        gate, unit = self.gate().for_model(model), self._unit()
        steerings = [
            direction.steering(self.dose, unit, self.mode, gate, encoder)
            for direction in directions
        ]
        return self._controls(steerings) if self.instead else steerings

    def gate(self) -> GateConfig:
        """The gate that applies.

        `tokens`, `only_at` or `window` replaces a run's chosen gate whole. `when` is added to it.
        """
        gate = {name: getattr(self, name) for name in GateConfig.model_fields}
        if self.tokens is None:
            run = self._run()
            settings = run.stored_settings().get("steering") or {}
            gate["tokens"] = settings.get("tokens", "generated")
            if not (self.only_at or self.window) and run.table_path("feature").exists():
                gate |= json.loads(run.table("feature").iloc[0].get("gate", "{}"))
        return GateConfig.model_validate(gate | ({"when": self.when} if self.when else {}))

    @property
    def runs(self) -> list[Path]:
        """The earlier runs that it reads, for its direction or for its gate."""
        return [*super().runs, *(self.when.runs if self.when else ())]

    def other_features(self) -> list[Record]:
        """The run's control features that are not conversational, the nearest in density first."""
        if not (run := self._run()).table_path("directions").exists():
            return []
        return [row for row in run.table("directions").to_dict("records") if row["kind"] == OTHER]

    def _unit(self) -> DoseUnit | None:
        """The unit that applies. None leaves it to the direction, which may ask for one."""
        if self.unit or not self.run or self.mode == "ablate":
            return self.unit
        chosen_in = self._run().stored_settings().get("selection", {}).get("unit")
        if self.dose and chosen_in not in (None, "residual"):
            raise UserError(
                f"{self.run} chose its dose in the unit {chosen_in}, so a dose of {self.dose:g} "
                f"could mean two things. Give its unit, such as {chosen_in} or residual."
            )
        return "residual"

    def _controls(self, steerings: list[Steering]) -> list[Steering]:
        """The same pushes, in the directions that `instead` and `draw` name."""
        if self.instead == "other":
            other = Direction.of(self.record()).towards(self._other_vector()).vector
            return [replace(steering, vector=other) for steering in steerings]
        if len(steerings) == 1:
            return [at_random(steerings[0], self.draw)]
        return [at_random(steering, self.draw, steering.layer) for steering in steerings]

    def _other_vector(self) -> Any:
        if self.draw >= len(pool := self.other_features()):
            raise UserError(
                f"{self.run} has {len(pool)} other features of like density, so no draw "
                f"{self.draw}. Name a run of `steering`, and raise its rating.features and "
                "steering.matched_features."
            )
        return pool[self.draw]["vector"]

    def _run(self) -> Run:
        assert self.run
        run = Run(self.run)
        run.manifest()  # It refuses a folder that is no run.
        return run


def at_random(steering: Steering, *name: str | int) -> Steering:
    """The same push, in a random direction that `name` decides."""
    return replace(steering, vector=random_direction(steering.vector, "speaker", *name))
