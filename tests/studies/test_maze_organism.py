"""The maze organism's planted gap, and the report on training a pair."""

import json
from types import SimpleNamespace

import pandas as pd
import pytest
from support.studies import EXPERIMENTS, local, run_study

from sotlab import UserError
from sotlab.runs.config import read_yaml, validate
from sotlab.studies.collaboration_gap import study
from sotlab.studies.collaboration_gap.config import TRAINED, MazeStudyConfig, conditions_after
from sotlab.studies.collaboration_gap.training_report import TrainedGames, TrainingSections
from sotlab.tasks.mazes.generators import generate

ORGANISM = EXPERIMENTS / "collaboration-gap" / "organism.yaml"


def config_with(**changes):
    return validate(MazeStudyConfig, read_yaml(ORGANISM) | changes, "test")


@pytest.mark.learning
def test_an_organism_that_keeps_its_map_has_a_gap_and_one_that_shares_has_none(cli, tmp_path):
    shortened = [f"organisms.{name}.steps=900" for name in ("weak", "strong")]
    found, _, out = run_study(
        cli, tmp_path, ORGANISM, *shortened, "training=null", "controls=[]", "mazes.count=150"
    )
    weak, strong = (found[f"strict: pair {n} + {n} - halves {n}"] for n in ("weak", "strong"))
    assert min(weak["control_level"], strong["control_level"]) > 0.8
    assert (weak["high"] < -0.15, weak["caveat"]) == (True, "")
    assert abs(strong["estimate"]) < 0.08
    assert found["strict: priming 2 - pair weak + weak"]["low"] > 0.1
    assert "no evidence about large models" in out


@pytest.mark.learning
def test_every_arm_trains_and_then_plays_in_a_smoke_run(cli, tmp_path):
    found, run, _ = run_study(cli, tmp_path, ORGANISM, "--smoke")
    assert {"closed: pair", "closed: shuffled", "closed: solo"} <= found.keys()
    authors = run.table("pair-0.games").set_index(["maze", "arm"])["authors"]
    assert list(authors[0, f"pair strong + {TRAINED}"]) == ["strong", TRAINED, "strong"]


@pytest.mark.learning
def test_the_real_pair_s_file_goes_through_a_smoke_run_beside_a_frozen_partner(cli, tmp_path, tiny):
    put_in = local(tiny, "speakers.qwen3b", "speakers.qwen7b", "training.rl.partners.second")
    file = ORGANISM.with_name("train-pair.yaml")
    found, run, _ = run_study(cli, tmp_path, file, "--smoke", "training.arms=[pair]", *put_in)
    calls = json.loads(run.table("rl.traces")["calls"][0])
    assert [call["speaker"] for call in calls] == ["policy", "second", "policy"]
    assert "no clear gap to close" in found["closed: pair"]["caveat"]


def test_no_training_maze_has_the_walls_of_one_that_is_tested():
    config = config_with(mazes={"count": 60, "side": 4})
    training, _ = study._training_mazes(config, 60)
    tested = {generate(config.mazes, config.seed, index).maze.text for index in range(60)}
    mazes = [problem.question for problem in training.load()]
    assert (len(mazes), tested & set(mazes)) == (60, set())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"mazes": {"side": 4, "walls": 0.35}}, "not held out"),
        ({"mazes": {"side": 5}}, "side 4"),
        ({"training": {"speaker": "nobody"}}, "one of: weak, strong"),
        ({"training": {"speaker": "weak", "rl": {"reward": "format"}}}, "gives the reward"),
    ],
)
def test_settings_that_would_mislead_are_refused(changes, cause):
    with pytest.raises(UserError, match=cause):
        config_with(**changes)


def played(scores):
    """A plan whose table `scores` has these strict scores, by condition and maze."""
    rows = [
        {"arm": arm, "maze": maze, "strict": score, "solved": score, "failed": False}
        for arm, by_maze in scores.items()
        for maze, score in enumerate(by_maze)
    ]
    return SimpleNamespace(table=lambda _: SimpleNamespace(read=lambda: pd.DataFrame(rows)))


def test_only_a_pair_s_gain_closes_the_gap():
    config, before = config_with(), [0, 0, 0, 0, 1] * 8

    def trained(arm, alone, *pairs):
        tables = (
            {f"halves {TRAINED}": alone, f"pair {TRAINED} + {TRAINED}": pair} for pair in pairs
        )
        return [TrainedGames(played(table), conditions_after(arm, config)) for table in tables]

    arms = {
        "pair": trained("pair", [1] * 40, [0, 0, 1, 1, 1] * 8, [1] * 40),
        # It has no gap left, but only because it has got worse alone.
        "solo": trained("solo", before, before, before),
    }
    untrained = played({"halves weak": [1] * 40, "pair weak + weak": before})
    section = next(iter(TrainingSections(config, "weak", untrained, arms)))
    estimates = {finding.name: finding.estimate for finding in section.findings}
    assert (estimates["closed: pair"], estimates["closed: solo"]) == pytest.approx((0.75, 0))
    assert estimates["strict: trained on pair - trained on solo"] == pytest.approx(0.6)
