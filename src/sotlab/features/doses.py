"""How much to steer, in units that convert into each other."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sotlab.engines.interventions.gates import Gate
from sotlab.engines.steering import Steering
from sotlab.errors import UserError
from sotlab.features.hooks import steered_layer
from sotlab.runs.hashing import derive_seed

DoseUnit = Literal["residual", "max_activation", "raw", "norm"]
"""A fraction of the layer's median residual norm, a multiple of the feature's largest activation,
a multiple of the vector as it is stored, or the length that is added."""
_GENERATED = Gate("generated")


@dataclass(frozen=True, eq=False)
class Direction:
    """A vector of the residual stream, with what its doses mean."""

    layer: int
    vector: NDArray[np.float32]
    vector_norm: float
    median_norm: float = np.nan
    """Of the residual stream at that layer."""
    max_activation: float | None = None
    """None for a direction that is not a feature."""
    calibrated_on: str = "no text"
    """The text on which the median and the maximum were measured."""

    @classmethod
    def uncalibrated(cls, layer: int, vector: ArrayLike) -> Self:
        """Good for the units `raw` and `norm` alone."""
        vector = np.array(vector, dtype=np.float32)
        return cls(layer, vector, float(np.linalg.norm(vector.astype(float))))

    @classmethod
    def of(cls, row: Any) -> Self:
        """From a feature's or a vector's row of a table."""
        return replace(
            cls.uncalibrated(steered_layer(row["hook"]), row["vector"]),
            median_norm=float(row["median_norm"]),
            max_activation=float(row["max_activation"]) or None,
            calibrated_on=row["calibrated_on"],
        )

    def raw(self, dose: float, unit: DoseUnit) -> float:
        """The dose as a multiple of the vector."""
        factor = {
            "raw": 1.0,
            "residual": self.median_norm / self.vector_norm,
            "max_activation": self.max_activation,
            "norm": 1 / self.vector_norm,
        }[unit]
        if not factor:
            raise UserError(
                f"The unit max_activation needs a feature that fires on {self.calibrated_on}."
            )
        return dose * factor

    def units(self, raw: float) -> dict[str, Any]:
        """A raw dose in every unit that applies, as columns of a table."""
        return {
            "dose_raw": raw,
            "dose_residual": raw / self.raw(1, "residual"),
            "dose_max_activation": raw / self.max_activation if self.max_activation else None,
            "dose_added_norm": abs(raw) * self.vector_norm,
            "dose_calibrated_on": self.calibrated_on,
        }

    def at(self, raw: float, gate: Gate = _GENERATED) -> Steering:
        return Steering(self.layer, self.vector, raw, **vars(gate))

    def ablated(self, gate: Gate = _GENERATED) -> Steering:
        return Steering(self.layer, self.vector, mode="ablate", **vars(gate))

    def random(self, *name: str | int) -> Self:
        """A random direction of the same length. The same name gives the same one."""
        return replace(self, vector=random_direction(self.vector, *name), max_activation=None)

    def towards(self, vector: ArrayLike) -> Self:
        """Another direction of the same length, so that the same raw dose adds the same norm."""
        other = np.asarray(vector, dtype=float)
        scaled = (other * self.vector_norm / np.linalg.norm(other)).astype(np.float32)
        return replace(self, vector=scaled, max_activation=None)


def random_direction(like: NDArray[np.float32], *name: str | int) -> NDArray[np.float32]:
    """A random vector with the norm of `like`. The same name gives the same direction."""
    vector = np.random.default_rng(derive_seed("direction", *name)).normal(size=len(like))
    return (vector * np.linalg.norm(like.astype(float)) / np.linalg.norm(vector)).astype(np.float32)
