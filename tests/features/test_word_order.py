import random
from types import SimpleNamespace

import pytest
import torch

from sotlab.features.replay import log_perplexity
from sotlab.features.word_order import is_salad, order_gain

VOCABULARY = 2000


class Counting:
    """It expects the next number, and allows one that is up to 40 higher."""

    device = "cpu"

    def __call__(self, ids, logits_to_keep, **_):
        steps = torch.arange(VOCABULARY) - ids[:, -logits_to_keep:, None]
        return SimpleNamespace(logits=14.0 * (steps == 1) + 10.0 * ((steps > 1) & (steps <= 40)))


@pytest.mark.parametrize("length", [12, 90])
def test_text_that_is_only_unlikely_is_told_from_salad(length):
    novel = list(range(20, 20 + 21 * length, 21))
    salad = random.Random(0).sample(novel, length)
    for reply, expected in ((novel, False), (salad, True)):
        loss = log_perplexity(Counting(), [0], reply)
        assert loss > 4
        assert is_salad(loss, order_gain(Counting(), [0], reply)) == expected


def test_a_small_gain_is_enough_for_a_text_of_low_loss_as_a_sum_is():
    assert (is_salad(2.3, 3.4), is_salad(4.8, 3.4)) == (False, True)


def test_a_few_tokens_are_too_few_to_tell():
    assert not is_salad(12, order_gain(Counting(), [0], [900, 5, 2]))
