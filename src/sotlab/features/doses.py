"""How much to steer, in units that convert into each other."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sotlab.engines.interventions.gates import Gate
from sotlab.engines.steering import Chance, Mode, Probe, Steering
from sotlab.errors import UserError, suggest
from sotlab.features.hooks import steered_layer
from sotlab.runs.hashing import derive_seed

DoseUnit = Literal["residual", "max_activation", "raw", "norm"]
"""What a dose counts: a fraction of the layer's median residual norm, a multiple of the feature's
largest activation, a multiple of the vector as it is stored, or the length that is added."""
_GENERATED = Gate("generated")


@dataclass(frozen=True, kw_only=True)
class ConditionalGate(Gate):
    """A gate with the probe, or the chance, that must also open it."""

    when: Probe | Chance


@dataclass(frozen=True, eq=False)
class Direction:
    """A vector of the residual stream, with what its doses mean."""

    layer: int
    vector: NDArray[np.float32]
    vector_norm: float
    median_norm: float = np.nan
    """The median norm of the residual stream at that layer, or NaN if it was not measured."""
    max_activation: float | None = None
    """The feature's largest activation, or None for a direction that is no measured feature."""
    calibrated_on: str = "no text"
    """The text on which the median and the maximum were measured."""
    is_feature: bool = False
    """Whether the vector is an SAE's decoder row."""
    source: str = ""
    """The vector's file, for messages alone."""

    @classmethod
    def uncalibrated(
        cls, layer: int, vector: ArrayLike, *, is_feature: bool = False, source: str = ""
    ) -> Self:
        """A direction that takes only the units `raw` and `norm`."""
        vector = np.array(vector, dtype=np.float32)
        length = float(np.linalg.norm(vector.astype(float)))
        return cls(layer, vector, length, is_feature=is_feature, source=source)

    @classmethod
    def of(cls, row: Any) -> Self:
        """The direction in a feature's or a vector's row of a table."""
        direction = cls.uncalibrated(steered_layer(row["hook"]), row["vector"])
        return replace(
            direction.calibrated(float(row["median_norm"]), row["calibrated_on"]),
            max_activation=float(row["max_activation"]) or None,
            is_feature=isinstance(row.get("sae"), str),
        )

    def calibrated(self, median_norm: float, calibrated_on: str) -> Self:
        """The same direction, with the residual norm that the unit `residual` needs."""
        return replace(self, median_norm=median_norm, calibrated_on=calibrated_on)

    @property
    def is_calibrated(self) -> bool:
        return not np.isnan(self.median_norm)

    def steering(
        self,
        dose: float,
        unit: DoseUnit | None = None,
        mode: Mode = "add",
        gate: Gate = _GENERATED,
        encoder: Probe | None = None,
    ) -> Steering:
        """The direction at a dose. This is the one place where a dose becomes an engine's scale.

        Without `unit` the dose is `raw`, and is refused if it could be `residual` too. `encoder`
        reads the feature that a `clamp` sets.
        """
        # Built first, since it refuses a vector or a mode that no dose could fit.
        steering = Steering(
            self.layer, self.vector, dose, mode, **vars(gate), encoder=encoder, source=self.source
        )
        if mode == "ablate":
            if unit not in (None, "raw"):
                raise UserError("An ablation's dose is a share, and has no unit.")
            return steering
        if unit is None and dose and self.is_calibrated:
            raise unit_needed(self.source)
        unit = unit or "raw"
        if mode == "add" or encoder:
            return replace(steering, scale=self.raw(dose, unit))
        # The rest set a level along the unit vector. A feature's raw level is its activation,
        # and a plain vector's is the component itself.
        measure = self if self.is_feature else replace(self, vector_norm=1.0)
        return replace(steering, scale=measure.raw(dose, unit) * measure.vector_norm)

    def raw(self, dose: float, unit: DoseUnit) -> float:
        """The dose as a multiple of the vector."""
        match unit:
            case "raw":
                factor = 1.0
            case "norm":
                factor = 1 / self.vector_norm
            case "residual" if self.is_calibrated:
                factor = self.median_norm / self.vector_norm
            case "max_activation" if self.max_activation:
                factor = self.max_activation
            case _:
                raise UserError(self._why_not(unit))
        return dose * factor

    def _why_not(self, unit: str) -> str:
        name = self.source or "The vector"
        if unit == "residual":
            return (
                f"{name} does not hold the residual norm at layer {self.layer}, which the unit "
                "`residual` needs. Measure it: sotlab vector MODEL --calibrate FILE"
            )
        if unit != "max_activation":
            return f"Unknown unit {unit!r}. {suggest(str(unit), get_args(DoseUnit))}"
        if self.is_feature:
            return f"The unit max_activation needs a feature that fires on {self.calibrated_on}."
        return f"{name} is no feature, so it has no unit max_activation."

    def units(self, raw: float) -> dict[str, Any]:
        """A raw dose in every unit that applies, as columns of a table."""
        return {
            "dose_raw": raw,
            "dose_residual": raw / (self.median_norm / self.vector_norm),
            "dose_max_activation": raw / self.max_activation if self.max_activation else None,
            "dose_added_norm": abs(raw) * self.vector_norm,
            "dose_calibrated_on": self.calibrated_on,
        }

    def random(self, *name: str | int) -> Self:
        """A random direction of the same length. The same name gives the same one."""
        return replace(self, vector=random_direction(self.vector, *name), max_activation=None)

    def towards(self, vector: ArrayLike) -> Self:
        """Another direction of the same length, so that the same raw dose adds the same norm."""
        other = np.asarray(vector, dtype=float)
        scaled = (other * self.vector_norm / np.linalg.norm(other)).astype(np.float32)
        return replace(self, vector=scaled, max_activation=None)


def unit_needed(source: str) -> UserError:
    """The error for a dose without a unit, where the vector could take either."""
    return UserError(
        f"Give the dose's unit, since {source or 'this vector'} could take either: `residual` is a "
        "share of the residual stream's norm, and `raw` a multiple of the vector as it is stored."
    )


def random_direction(like: NDArray[np.float32], *name: str | int) -> NDArray[np.float32]:
    """A random vector with the norm of `like`. The same name gives the same direction."""
    vector = np.random.default_rng(derive_seed("direction", *name)).normal(size=len(like))
    return (vector * np.linalg.norm(like.astype(float)) / np.linalg.norm(vector)).astype(np.float32)
