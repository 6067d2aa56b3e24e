from dataclasses import replace

import numpy as np
import pytest

from sotlab import UserError
from sotlab.features.doses import Calibration, RecordedDose, random_direction

CALIBRATION = Calibration(vector_norm=2, median_residual_norm=40, max_activation=5, text="a text")


@pytest.mark.parametrize(
    ("dose", "unit"), [(-0.5, "residual"), (-2, "max_activation"), (-10, "raw")]
)
def test_a_dose_is_recorded_in_every_unit(dose, unit):
    assert CALIBRATION.resolve(dose, unit) == RecordedDose(-10, -0.5, -2, 20, "a text")


def test_a_direction_that_is_no_feature_has_no_activation_unit():
    calibration = replace(CALIBRATION, max_activation=None)
    assert calibration.resolve(1, "raw").max_activation is None
    with pytest.raises(UserError, match="needs a feature"):
        calibration.resolve(1, "max_activation")


def test_a_random_direction_has_equal_norm_and_a_name():
    like = np.arange(64, dtype=np.float32)
    first, again, other = (random_direction(like, 0, name) for name in "aab")
    assert np.linalg.norm(first) == pytest.approx(np.linalg.norm(like))
    assert first.tolist() == again.tolist() != other.tolist()
