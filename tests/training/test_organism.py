import random

import pytest

from sotlab import Model
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.tasks.countdown import grade
from sotlab.training import searches
from sotlab.training.config import PretrainingConfig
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


def test_where_a_retry_cannot_help_doubt_changes_no_answer():
    puzzles = searches.every_puzzle(HELD_OUT)[:200]
    never, always = (
        [searches.search(p, doubt, random.Random(n), False) for n, p in enumerate(puzzles)]
        for doubt in (0, 1)
    )
    assert sum("wait" in trace for trace in always) > 100
    assert [t.split("</think>")[1] for t in never] == [t.split("</think>")[1] for t in always]
