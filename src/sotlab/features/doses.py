"""How much to steer, in units that convert into each other."""

from dataclasses import asdict, dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sotlab.errors import UserError
from sotlab.runs.hashing import derive_seed

DoseUnit = Literal["residual", "max_activation", "raw", "norm"]
"""A fraction of the layer's median residual norm, a multiple of the feature's largest activation,
a multiple of the vector as it is stored, or the length that is added."""


@dataclass(frozen=True)
class RecordedDose:
    """One dose in every unit that applies."""

    raw: float
    residual: float
    max_activation: float | None
    added_norm: float
    calibrated_on: str

    @property
    def columns(self) -> dict[str, object]:
        return {f"dose_{unit}": value for unit, value in asdict(self).items()}


@dataclass(frozen=True)
class Calibration:
    """What the units mean for one vector at one layer."""

    vector_norm: float
    median_residual_norm: float
    max_activation: float | None
    """None for a direction that is not a feature."""
    text: str
    """The text on which the norm and the maximum were measured."""

    def resolve(self, dose: float, unit: DoseUnit) -> RecordedDose:
        raw_per_residual = self.median_residual_norm / self.vector_norm
        per_unit = {"raw": 1.0, "residual": raw_per_residual, "max_activation": self.max_activation}
        per_unit["norm"] = 1 / self.vector_norm
        if not (factor := per_unit[unit]):
            raise UserError(f"The unit max_activation needs a feature that fires on {self.text}.")
        raw = dose * factor
        return RecordedDose(
            raw=raw,
            residual=raw / raw_per_residual,
            max_activation=raw / self.max_activation if self.max_activation else None,
            added_norm=abs(raw) * self.vector_norm,
            calibrated_on=self.text,
        )


def random_direction(like: NDArray[np.float32], *name: str | int) -> NDArray[np.float32]:
    """A random vector with the norm of `like`. The same name gives the same direction."""
    vector = np.random.default_rng(derive_seed("direction", *name)).normal(size=len(like))
    return (vector * np.linalg.norm(like.astype(float)) / np.linalg.norm(vector)).astype(np.float32)
