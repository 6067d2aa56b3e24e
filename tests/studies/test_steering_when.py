"""The study `steering` behind a gate that a probe opens."""

import json

import numpy as np
import pytest
from support.models import WIDTH
from support.studies import run_study

from sotlab import Probe, SteeringConfig

ARM = "vector at 0.5 residual"
WHEN = {"vector": "probe.npy", "layer": 0}


@pytest.fixture
def tree(tiny, tmp_path):
    vector, probe = np.random.default_rng(0).normal(size=(2, WIDTH))
    np.save(tmp_path / "v.npy", vector)
    np.save(tmp_path / "probe.npy", probe)
    return {
        "study": "steering",
        "outcomes": ["tokens"],
        "model": tiny(),
        "direction": {"vector": "v.npy", "layers": [1]},
        "sampling": {"max_tokens": 32, "ignore_eos": True},
        "problems": {"sums": {"count": 12}},
        "selection": {"problems": 2, "doses": [0.5], "unit": "residual"},
        "steering": {"when": WHEN, "doses": {"residual": []}, "controls": [], "reseeded": False},
        "reread": False,
    }


def test_its_control_opens_as_often_and_elsewhere_and_its_run_lends_the_probe(cli, tmp_path, tree):
    found, run, _ = run_study(cli, tmp_path, tree)
    traces = run.table("traces").set_index("arm")
    by_probe, by_chance = (
        np.stack(traces.loc[arm, "token_steered"])[:, :-1] for arm in (ARM, f"{ARM}, random gate")
    )
    assert 0.1 < by_probe.mean() < 0.9
    assert by_chance.mean() == pytest.approx(by_probe.mean(), abs=0.09)  # Three standard errors.
    assert (by_probe != by_chance).mean() > 0.15
    assert found[f"tokens: {ARM} - {ARM}, random gate"]["n"] == 10
    (steering,) = SteeringConfig(run=run.path, dose=0.5).resolve()
    assert (isinstance(steering.when, Probe), steering.when.layer) == (True, 0)


def test_a_probe_that_never_fires_is_counted_and_another_gate_has_its_control(cli, tmp_path, tree):
    tree["steering"] |= {"when": WHEN | {"above": 1e6}, "other_gates": {"loose": {"when": WHEN}}}
    found, _, out = run_study(cli, tmp_path, tree, "problems.sums.count=5", "sampling.max_tokens=6")
    assert "The gate never opened in 3 of 3 replies" in " ".join(out.split())
    assert f"tokens: {ARM}, loose - {ARM}, loose, random gate" in found


def test_a_probe_that_does_not_fit_is_caught_in_a_dry_run(cli, tmp_path, tree):
    np.save(tmp_path / "probe.npy", np.ones(3))
    (tmp_path / "e.yaml").write_text(json.dumps(tree))
    code, _, err = cli("run", "e.yaml", "--dry-run")
    assert (code, "has 3 numbers" in err) == (2, True), err
