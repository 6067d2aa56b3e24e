import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from sotlab.stats import bootstrap
from sotlab.stats.agreement import icc_3_1, kappa
from sotlab.stats.corrections import corrected
from sotlab.stats.finding import Finding
from sotlab.stats.mediation import mediate
from sotlab.stats.regression import coefficient


def traces(seed, effect, problems=40):
    """The treated are longer, length raises the outcome, and a problem's errors go together."""
    random = np.random.default_rng(seed)
    problem, treated = np.repeat(np.arange(problems), 6), np.tile([0, 1], 3 * problems)
    length = treated + random.normal(size=len(problem))
    own_effect = effect + random.normal(size=problems)[problem]
    y = random.normal(0, 3, problems)[problem] + 2 * length + own_effect * treated
    y += random.normal(size=len(y))
    return pd.DataFrame({"problem": problem, "treated": treated, "length": length, "y": y})


def fit(data, controls=("length",)):
    return coefficient(data, "y", "treated", "problem", controls, ["problem"])


def test_a_planted_effect_is_recovered_and_intervals_cover_95_percent():
    found = [fit(traces(seed, 0.8)) for seed in range(200)]
    assert np.mean([own.estimate for own in found]) == pytest.approx(0.8, abs=0.05)
    assert 0.91 <= np.mean([own.low <= 0.8 <= own.high for own in found]) <= 0.99


def test_a_pure_length_confound_gives_nothing():
    data = traces(0, 0, problems=1000)
    assert fit(data, ()).low > 1.5
    assert -0.2 < fit(data).low < 0 < fit(data).high < 0.2


def test_a_predictor_that_few_problems_show_gets_no_false_precision():
    def sparse(seed, shown):
        data = traces(seed, 0)
        return fit(data.assign(treated=data["treated"] * (data["problem"] < shown)))

    assert sparse(0, 2).low is None
    assert np.mean([own.low <= 0 <= own.high for own in map(sparse, range(100), [4] * 100)]) >= 0.9


def test_what_the_data_cannot_say_is_left_unsaid():
    data = traces(0, 1)
    assert fit(data.assign(length=data["treated"])).estimate is None
    assert fit(data.assign(y=np.nan)).estimate is None
    assert fit(data[data["problem"] < 3]).estimate is None
    assert (fit(data.assign(y=0)).estimate, fit(data.assign(y=0)).low) == (0, None)


def crossed():
    """Six models with skills of their own, and gaps. Two share no problem with the other four."""
    data = traces(0, 1).assign(model=np.tile(np.arange(6), 40)).sample(frac=0.8, random_state=0)
    data = data[(data["model"] < 2) == (data["problem"] < 15)]
    return data.assign(y=data["y"] + 3 * data["model"])


def test_two_fixed_effects_give_the_least_squares_slope():
    data = crossed()
    dummies = pd.get_dummies(data[["length", "problem", "model"]], columns=["problem", "model"])
    slope = np.linalg.lstsq(dummies.astype(float), data["y"])[0][0]
    found = coefficient(data, "y", "length", "problem", absorb=["problem", "model"])
    assert found.low < found.estimate == pytest.approx(slope, rel=1e-9)
    trait = coefficient(data, "y", "treated", "problem", absorb=["problem", "model"])
    assert trait.estimate is None


def test_a_fit_is_the_same_to_the_last_digit_in_another_process():
    program = """
import sys, pandas
from sotlab.stats.regression import coefficient
print(coefficient(pandas.read_csv(sys.stdin), "y", "length", "problem", [], ["problem", "model"]))
"""
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", program],
            input=crossed().to_csv().encode(),
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        for seed in "01"
    }
    assert len(printed) == 1


def mediated(seed, problems, strength=1.0):
    data, random = traces(seed, 0, problems), np.random.default_rng(seed + 10_000)
    noise = random.normal(size=(3, len(data)))
    data["social"] = strength * data["treated"] + data["length"] + noise[0]
    data["cognitive"] = 0.5 * data["social"] + 0.2 * strength * data["treated"] + noise[1]
    data["y"] += 0.3 * data["social"] + 0.8 * data["cognitive"] + 0.6 * strength * data["treated"]
    return mediate(data, "treated", ["social"], ["cognitive"], "y", "problem", ["length"])


def test_mediation_recovers_every_planted_path_and_covers(monkeypatch):
    monkeypatch.setattr(bootstrap, "_RESAMPLES", 500)
    truth = {
        "total": 4.16,
        "controls": 2.7,
        "direct": 0.6,
        "first": 0.3,
        "both": 0.4,
        "second": 0.16,
    }
    runs = [mediated(seed, 60) for seed in range(120)]
    for path, value in truth.items():
        assert np.mean([run[path].estimate for run in runs]) == pytest.approx(value, abs=0.06)
        assert np.mean([run[path].low <= value <= run[path].high for run in runs]) >= 0.9


def test_length_alone_is_not_mediation():
    paths = mediated(0, 2000, strength=0)
    assert paths.pop("total").estimate == pytest.approx(paths.pop("controls").estimate, abs=0.1)
    assert all(abs(path.estimate) < 0.1 for path in paths.values())


def test_icc_matches_the_worked_example_of_shrout_and_fleiss():
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    assert icc_3_1(ratings) == pytest.approx(0.71, abs=0.005)
    assert icc_3_1([[0, 0]] * 5) is None
    assert kappa(0, 0, 0, 9) is None


def test_the_correction_takes_back_a_lone_marginal_result():
    common = {"estimate": 1, "low": 0.1, "high": 2, "n": 9, "unit": "u", "control": "c"}
    untested = Finding(name="no interval", **common | {"low": None, "high": None})
    tested = [Finding(name=str(p), p=p, **common) for p in (0.001, 0.04, 0.5, 0.9)]
    found = corrected([*tested, untested])
    assert [own.q for own in found] == pytest.approx([0.004, 0.08, 2 / 3, 0.9, None])
    assert [own.is_clear for own in found[:2]] == [True, False]
