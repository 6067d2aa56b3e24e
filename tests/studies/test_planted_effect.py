"""The study `steering` finds the effect that is planted in the organism, and no other."""

import pytest
from support.studies import EXPERIMENTS, run_study

pytestmark = pytest.mark.learning


@pytest.fixture
def against_random(cli, tmp_path):
    """By outcome, the findings of the feature and dose that the study chose."""

    def run(*overrides):
        file = EXPERIMENTS / "steering" / "organism.yaml"
        found, run, out = run_study(cli, tmp_path, file, "steering.controls=[]", *overrides)
        assert "may be luck" not in out
        dose = f"{run.table('feature')['dose'].item():g} residual"
        return lambda outcome: found[f"{outcome}: feature at {dose} - random at {dose}"]

    return run


@pytest.mark.parametrize("seed", [0, 1, 2], ids=["first", "further-1", "further-2"])
def test_the_doubt_feature_raises_held_out_accuracy_by_twelve_points(against_random, seed):
    finding = against_random(f"seed={seed}")
    assert finding("accuracy")["estimate"] >= 0.12
    assert finding("accuracy")["low"] > 0
    assert finding("marker_density")["low"] > 0


def test_a_further_organism_whose_retry_cannot_help_doubts_more_and_gains_nothing(against_random):
    finding = against_random("organism.pretraining.retry_helps=false")
    assert finding("marker_density")["low"] > 0
    assert finding("accuracy")["low"] <= 0
    assert finding("accuracy")["high"] < 0.06
