import pandas as pd
import pytest

from sotlab import Arms, Outcome


def test_bounds_that_the_values_exceed_do_not_cut_an_interval():
    losses = {"a": [5, 7, 6, 9, 8], "b": [1, 1, 2, 1, 1.5]}
    rows = [
        {"problem": problem, "arm": arm, "loss": loss}
        for arm, values in losses.items()
        for problem, loss in enumerate(values)
    ]
    arms = Arms(pd.DataFrame(rows), "problem", "problem")
    as_a_share, as_a_number = Outcome("loss", "Loss"), Outcome("loss", "Loss", None)
    finding = arms.contrast("loss", as_a_share, "a", "b")
    assert finding == arms.contrast("loss", as_a_number, "a", "b")
    assert finding.low < finding.estimate == pytest.approx(5.7)
    assert arms.level(as_a_share, "a").high > 7
