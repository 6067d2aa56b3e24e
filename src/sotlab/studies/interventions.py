"""A speaker's steering as an experiment file describes it."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import NonNegativeInt, model_validator

from sotlab.engines.steering import SteeredTokens, Steering
from sotlab.engines.vectors import read_vector
from sotlab.errors import UserError
from sotlab.features.doses import DoseUnit, random_direction
from sotlab.runs.folder import Run
from sotlab.runs.settings import ADDED, Settings
from sotlab.studies.features.direction import OTHER, Direction


class SteeringConfig(Settings):
    run: Path | None = None
    """A run of `steering` or `demo`, whose feature is used."""
    feature: NonNegativeInt | None = None
    """Another of that run's candidates."""
    vector: Path | None = None
    """In place of a run: a .npy file with one vector."""
    layer: NonNegativeInt | None = None
    """The layer at whose output that vector is used."""
    dose: float
    """How much to add, or the share to ablate."""
    unit: DoseUnit | None = None
    """By default `residual` for a run's feature. A file's vector has only `raw`."""
    mode: Literal["add", "ablate"] = "add"
    """Add the vector, or remove the stream's component along it."""
    tokens: SteeredTokens = "generated"
    """Steer `generated` tokens only, or `all`."""
    instead: Annotated[Literal["random", "other"] | None, ADDED] = None
    """A control of the same length: a `random` direction, or an `other` feature of like density."""
    draw: Annotated[NonNegativeInt, ADDED] = 0
    """Which such control. Speakers with different draws have different vectors."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.run) == bool(self.vector) or bool(self.vector) != (self.layer is not None):
            raise ValueError("give a run, or a vector with its layer")
        if self.vector and (self.feature is not None or self.unit not in (None, "raw")):
            raise ValueError("a vector takes no feature, and no unit but raw")
        if (self.vector and self.instead == "other") or (self.draw and not self.instead):
            raise ValueError("`instead: other` needs a run, and `draw` needs `instead`")
        if self.feature is not None and self.instead == "other":
            raise ValueError("other features are matched to the run's own choice: remove `feature`")
        if self.mode == "ablate" and self.unit:
            raise ValueError("an ablation's dose is a share, and has no unit")
        return self

    def resolve(self) -> Steering:
        if self.run is None:
            assert self.vector and self.layer is not None
            found = Steering(
                self.layer, read_vector(self.vector), self.dose, self.mode, self.tokens
            )
        else:
            direction, adds = Direction.of(self.record()), self.mode == "add"
            scale = direction.dose(self.dose, self.unit or "residual").raw if adds else self.dose
            found = Steering(direction.layer, direction.vector, scale, self.mode, self.tokens)
        if self.instead == "other":
            return replace(found, vector=Direction.of(self.record()).towards(self._other()).vector)
        return at_random(found, self.draw) if self.instead else found

    def record(self) -> dict[str, Any]:
        """The feature's row in its run's tables."""
        assert self.run
        for row in known_features(Run(self.run)):
            if self.feature in (None, row["feature"]):
                return row
        which = "" if self.feature is None else f" {self.feature} among its candidates"
        raise UserError(f"{self.run} has found no feature{which}.")

    def other_features(self) -> list[dict[str, Any]]:
        """The run's control features that are not conversational, the nearest in density first."""
        assert self.run
        run = Run(self.run)
        if not run.table_path("directions").exists():
            return []
        return [row for row in run.table("directions").to_dict("records") if row["kind"] == OTHER]

    def _other(self) -> Any:
        if self.draw >= len(pool := self.other_features()):
            raise UserError(
                f"{self.run} has {len(pool)} other features of like density, so no draw "
                f"{self.draw}. Name a run of `steering`, and raise its rating.features and "
                "steering.matched_features."
            )
        return pool[self.draw]["vector"]


def at_random(steering: Steering, *name: str | int) -> Steering:
    """The same push, in a direction that `name` decides."""
    return replace(steering, vector=random_direction(steering.vector, "speaker", *name))


def known_features(run: Run) -> list[dict[str, Any]]:
    """The one that the run chose, then its candidates."""
    run.manifest()
    tables = [name for name in ("feature", "candidates") if run.table_path(name).exists()]
    return [row for name in tables for row in run.table(name).to_dict("records")]
