"""Two models' KL and shift, against a plain computation with transformers."""

import json
import shutil
import weakref

import numpy as np
import pytest
import torch
from support.models import ARCHITECTURES
from support.pairs import plain_difference

from sotlab import Reader
from sotlab.engines.layers import decoder_layers
from sotlab.vectors.diffing import Text, read_difference

TOKENS = [11, 12, 699]
"""The last is in no text."""


def texts(count=5):
    """Of unlike lengths. Their gates are the reply, and the prompt's last token."""
    random, made = np.random.default_rng(0), []
    for number in range(count):
        ids, start = random.integers(8, 16, size=9 + 7 * (number % 5)), 2 + number % 3
        places = np.arange(len(ids))
        made.append(Text(ids, start, np.array([places >= start, places == start - 1])))
    return made


def check_against_transformers(base, trained, spool):
    read = texts()
    difference = read_difference(Reader(base), Reader(trained), read, TOKENS, spool=spool)
    kl, shifts = plain_difference(base, trained, [(text.ids, text.reply_start) for text in read])
    assert np.concatenate(difference.kl) == pytest.approx(np.concatenate(kl), abs=2e-4)
    assert np.concatenate(kl).min() > 1e-3
    shifts, ids = np.concatenate(shifts), np.concatenate([text.ids for text in read])
    gates = np.concatenate([text.gates for text in read], axis=1)
    masks = [*gates, *(gates[0] & (ids == token) for token in TOKENS)]
    assert difference.counts.tolist() == [mask.sum() for mask in masks]
    for mask, total in zip(masks, difference.sums, strict=True):
        assert total == pytest.approx(shifts[mask].sum(0), abs=1e-4 * max(1, mask.sum()))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_one_model_at_a_time_gives_what_transformers_does(tiny, tmp_path, architecture):
    check_against_transformers(tiny(architecture), tiny(architecture, seed=1), tmp_path)
    assert not list(tmp_path.iterdir())


def test_both_models_at_once_give_the_same(tiny):
    check_against_transformers(tiny(), tiny(seed=1), None)


def test_a_cap_on_the_logits_holds_without_the_layers(tiny, tmp_path):
    folders = [shutil.copytree(tiny("gemma3", seed=seed), tmp_path / str(seed)) for seed in (0, 1)]
    for folder in folders:
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"final_logit_softcapping": 1.5}))
    check_against_transformers(*map(str, folders), tmp_path)


@pytest.mark.parametrize(("dtype", "in_turn"), [("float32", False), ("bfloat16", True)])
def test_two_copies_differ_by_exactly_nothing(tiny, tmp_path, dtype, in_turn):
    base, copy = (Reader({"name": tiny(), "dtype": dtype}) for _ in range(2))
    difference = read_difference(base, copy, texts(), TOKENS, spool=tmp_path if in_turn else None)
    assert not np.concatenate(difference.kl).any()
    assert not difference.sums.any()


def test_the_base_model_s_layers_are_gone_before_the_trained_one_loads(tiny, tmp_path):
    base, trained = Reader(tiny()), Reader(tiny(seed=1))
    layers = [weakref.ref(layer.mlp.down_proj) for layer in decoder_layers(base.model())]
    load, alive_at_loading = trained.model, []

    def watched_load():
        alive_at_loading.extend(layer() is not None for layer in layers)
        return load()

    trained.model = watched_load
    read_difference(base, trained, texts(), spool=tmp_path)
    assert alive_at_loading == [False] * len(layers)
    assert torch.isfinite(torch.tensor(base.logprobs("a", " b"))).all()  # It loads again, whole.
