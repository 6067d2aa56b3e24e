"""A speaker's steering as an experiment file describes it."""

from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import NonNegativeInt, model_validator

from sotlab.engines.steering import SteeredTokens, Steering
from sotlab.errors import UserError
from sotlab.features.doses import DoseUnit
from sotlab.runs.folder import Run
from sotlab.runs.settings import Settings
from sotlab.studies.features.direction import Direction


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

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.run) == bool(self.vector) or bool(self.vector) != (self.layer is not None):
            raise ValueError("give a run, or a vector with its layer")
        if self.vector and (self.feature is not None or self.unit not in (None, "raw")):
            raise ValueError("a vector takes no feature, and no unit but raw")
        if self.mode == "ablate" and self.unit:
            raise ValueError("an ablation's dose is a share, and has no unit")
        return self

    def resolve(self) -> Steering:
        if self.run is None:
            assert self.vector and self.layer is not None
            return Steering(self.layer, _load(self.vector), self.dose, self.mode, self.tokens)
        rows = [
            row for row in known_features(Run(self.run)) if self.feature in (None, row["feature"])
        ]
        if not rows:
            which = "" if self.feature is None else f" {self.feature} among its candidates"
            raise UserError(f"{self.run} has found no feature{which}.")
        direction = Direction.of(rows[0])
        adds = self.mode == "add"
        scale = direction.dose(self.dose, self.unit or "residual").raw if adds else self.dose
        return Steering(direction.layer, direction.vector, scale, self.mode, self.tokens)


def known_features(run: Run) -> list[dict[str, Any]]:
    """The one that the run chose, then its candidates."""
    run.manifest()
    tables = [name for name in ("feature", "candidates") if run.table_path(name).exists()]
    return [row for name in tables for row in run.table(name).to_dict("records")]


def _load(path: Path) -> Any:
    try:
        return np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"{path}: not a .npy file of numbers ({error}).") from None
