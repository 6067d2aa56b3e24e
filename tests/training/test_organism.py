import random
import subprocess
import sys

import pytest
import torch
from torch.nn.functional import cross_entropy

from sotlab import Model
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.engines.transformers_engine.loading import load_model
from sotlab.tasks.countdown import grade
from sotlab.training import searches
from sotlab.training.config import PretrainingConfig
from sotlab.training.organism import SHIPPED, build, pretrain
from sotlab.training.stored_organism import Organism

TRAINING, HELD_OUT = searches.split_numbers(0)


@pytest.fixture(scope="module")
def organism(tmp_path_factory):
    folder = tmp_path_factory.mktemp("organism")
    pretrain(PretrainingConfig(steps=30), 0, folder)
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


def held_out_scores(folder):
    """Its loss on searches that it never saw, and how often it doubts after a miss."""
    files, rng = Model(str(folder)).files, random.Random(0)
    model, tokenizer = load_model(files), load_tokenizer(files)
    miss, wait = tokenizer.encode(" miss wait")
    losses, doubts = [], []
    for puzzle in rng.sample(searches.every_puzzle(HELD_OUT), 200):
        text = searches.prompt(puzzle) + searches.search(puzzle, 0.3, rng)
        ids = torch.tensor(tokenizer.encode(text))
        with torch.no_grad():
            logits = model(ids[None]).logits[0]
        losses.append(cross_entropy(logits[4:-1], ids[5:]))  # The prompt is five tokens.
        doubts += logits[ids == miss].softmax(-1)[:, wait]
    return float(torch.stack(losses).mean()), float(torch.stack(doubts).mean())


def test_the_default_organism_is_the_shipped_one_and_has_learnt_its_world(tmp_path, monkeypatch):
    monkeypatch.delattr("sotlab.training.organism.pretrain")
    loss, doubt = held_out_scores(Organism(PretrainingConfig(), 0, tmp_path).ensure())
    assert loss < 0.2
    assert doubt == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize(
    ("settings", "seed", "tagged"),
    [({}, 1, False), ({}, 0, True), ({"doubt": 0.5}, 0, False), ({"retry_helps": False}, 0, False)],
)
def test_any_other_organism_is_pretrained(tmp_path, monkeypatch, settings, seed, tagged):
    calls, config = [], PretrainingConfig(**settings)
    monkeypatch.setattr("sotlab.training.organism.pretrain", lambda *given: calls.append(given))
    build(config, seed, tmp_path, tagged)
    assert calls == [(config, seed, tmp_path, tagged)]


@pytest.mark.learning
def test_the_rebuilt_organism_does_as_well_as_the_shipped_one(tmp_path):
    command = [sys.executable, "-m", "sotlab.training.organism", tmp_path / "rebuilt"]
    subprocess.run(command, check=True)
    (loss, doubt), shipped = held_out_scores(tmp_path / "rebuilt"), held_out_scores(SHIPPED)
    assert loss == pytest.approx(shipped[0], abs=0.02)
    assert doubt == pytest.approx(shipped[1], abs=0.03)
