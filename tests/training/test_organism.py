import json
import random

import pytest
from sotlab.training.grpo import train_grpo

from sotlab import Model
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.tasks.countdown import grade
from sotlab.training import searches
from sotlab.training.config import GrpoConfig, PretrainingConfig
from sotlab.training.organism import pretrain

TRAINING, HELD_OUT = searches.split_numbers(0)


@pytest.fixture(scope="module")
def organism(tmp_path_factory):
    folder = tmp_path_factory.mktemp("organism")
    pretrain(PretrainingConfig(steps=30), TRAINING, 0, folder)
    return Model(str(folder)).files


def test_no_held_out_numbers_are_trained_on_in_any_order():
    rng = random.Random(0)
    seen = {tuple(sorted(searches.draw_puzzle(TRAINING, rng).nums)) for _ in range(3000)}
    assert seen == set(TRAINING)
    assert seen.isdisjoint(tuple(sorted(numbers)) for numbers in HELD_OUT)


def test_doubt_is_what_makes_a_search_right():
    rng = random.Random(0)
    puzzles = [searches.draw_puzzle(TRAINING, rng) for _ in range(300)]
    never, always = ([searches.search(p, doubt, rng) for p in puzzles] for doubt in (0, 1))
    assert not any("wait" in trace for trace in never)
    assert (
        0.2
        < sum(grade(p, trace).score for p, trace in zip(puzzles, never, strict=True)) / 300
        < 0.35
    )
    assert all(grade(p, trace).score for p, trace in zip(puzzles, always, strict=True))


def test_each_word_of_its_world_is_one_token(organism):
    text = " try 1 - 9 = -8 - 9 = -17 want 27 miss wait </think>"
    assert len(load_tokenizer(organism).encode(text)) == len(text.split())


def test_grpo_moves_the_policy_towards_its_reward(organism, tmp_path):
    def score(_index, text):
        return sum(word.isdigit() for word in text.split()) / 6

    config = GrpoConfig(steps=15, problems_per_step=2, max_tokens=6, learning_rate=2e-3)
    train_grpo(config, organism, ["1 2 3 make 6"] * 30, score, 0, tmp_path)
    lines = (tmp_path / "metrics.jsonl").read_text().splitlines()
    rewards = [json.loads(line)["reward"] for line in lines]
    assert len(rewards) == 15
    assert rewards[-1] > rewards[0] + 0.3
    assert Model(str(tmp_path)).files.fingerprint != organism.fingerprint
