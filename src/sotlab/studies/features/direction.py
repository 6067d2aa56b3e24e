"""A vector of the residual stream, with what its doses mean."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sotlab.features.doses import Calibration, DoseUnit, RecordedDose
from sotlab.features.hooks import steered_layer

CONVERSATIONAL, OTHER, MEANS = "conversational features", "other features", "difference of means"
"""The kinds of direction that control for a feature."""


@dataclass(frozen=True, eq=False)
class Direction:
    layer: int
    vector: NDArray[np.float32]
    calibration: Calibration

    @classmethod
    def of(cls, row: Any) -> Self:
        """From a feature's row of a table."""
        vector = np.array(row["vector"], dtype=np.float32)
        norm = float(np.linalg.norm(vector.astype(float)))
        peak = float(row["max_activation"]) or None
        calibration = Calibration(norm, float(row["median_norm"]), peak, row["calibrated_on"])
        return cls(steered_layer(row["hook"]), vector, calibration)

    @classmethod
    def uncalibrated(cls, layer: int, vector: NDArray[np.float32]) -> Self:
        """Good for the units `raw` and `norm` alone."""
        norm = float(np.linalg.norm(vector.astype(float)))
        return cls(layer, vector, Calibration(norm, np.nan, None, "no text"))

    def dose(self, dose: float, unit: DoseUnit) -> RecordedDose:
        return self.calibration.resolve(dose, unit)

    def towards(self, vector: ArrayLike) -> Self:
        """Another direction of the same length, so that the same raw dose adds the same norm."""
        other = np.asarray(vector, dtype=float)
        scaled = (other * self.calibration.vector_norm / np.linalg.norm(other)).astype(np.float32)
        return type(self)(self.layer, scaled, replace(self.calibration, max_activation=None))
