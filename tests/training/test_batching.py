"""How a step's turns are dealt into passes."""

import numpy as np
import pytest
import torch

from sotlab.training.batching import Batcher, Row


def turns(groups):
    """Each group has a prompt of 30 tokens, and three episodes of two turns of 40 more each."""
    rows = []
    for group in range(groups):
        for episode in range(3):
            ids = np.array([group] * 30 + [100 + episode] * 80)
            for length in (70, 110):
                scored = np.arange(length - 40, length)
                places = 40 * len(rows) + np.arange(40)
                rows.append(Row(ids[:length], 0 * ids[:length], None, scored, ids[scored], places))
    return rows


def dealt(rows, most_tokens, most_rows=None):
    return Batcher(most_tokens, most_rows, True, torch.device("cpu")).passes(rows)


def test_passes_are_cut_where_nothing_is_shared():
    """Filled to the limit, the first pass would end between two turns of an episode."""
    batches = dealt(turns(2), most_tokens=360)
    assert [batch.inputs["input_ids"].numel() for batch in batches] == [270, 270]


@pytest.mark.parametrize(("most_tokens", "most_rows"), [(1, None), (200, None), (999, 4), (999, 1)])
def test_each_token_is_scored_once_and_a_pass_keeps_its_limits(most_tokens, most_rows):
    batches = dealt(rows := turns(3), most_tokens, most_rows)
    assert sorted(torch.cat([b.places for b in batches]).tolist()) == list(range(40 * len(rows)))
    for batch in batches:
        count = len(batch.places) // 40
        assert count == 1 or batch.size <= most_tokens
        assert count <= (most_rows or count)
        assert batch.inputs["input_ids"][0, batch.scored].equal(batch.labels)
