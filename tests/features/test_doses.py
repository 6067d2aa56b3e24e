import numpy as np
import pytest

from sotlab import UserError
from sotlab.features.doses import Direction, random_direction

FEATURE = Direction(
    0, np.array([2, 0]), 2, median_norm=40, max_activation=5, calibrated_on="a text"
)


@pytest.mark.parametrize(
    ("dose", "unit"), [(-0.5, "residual"), (-2, "max_activation"), (-10, "raw")]
)
def test_a_dose_is_recorded_in_every_unit(dose, unit):
    assert list(FEATURE.units(FEATURE.raw(dose, unit)).values()) == [-10, -0.5, -2, 20, "a text"]


def test_a_direction_that_is_no_feature_has_no_activation_unit():
    other = FEATURE.towards([0, 1])
    assert other.units(1)["dose_max_activation"] is None
    with pytest.raises(UserError, match="is no feature"):
        other.raw(1, "max_activation")


def test_a_random_direction_has_equal_norm_and_a_name():
    like = np.arange(64, dtype=np.float32)
    first, again, other = (random_direction(like, 0, name) for name in "aab")
    assert np.linalg.norm(first) == pytest.approx(np.linalg.norm(like))
    assert first.tolist() == again.tolist() != other.tolist()
