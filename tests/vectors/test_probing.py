import json
import random

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from support.models import LAYERS, WIDTH

from sotlab import (
    Reader,
    UserError,
    load_vectors,
    probes_from_outcomes,
    probes_from_pairs,
    probes_from_spans,
)
from sotlab.engines.layers import decoder_layers
from sotlab.stats.auc import Auc
from sotlab.vectors.examples import read_spans
from sotlab.vectors.outcomes import read_outcomes
from sotlab.vectors.pairs import read_pairs
from sotlab.vectors.probe_fitting import Labels, fit_probe
from sotlab.vectors.splitting import TEST, parts_of, problems_of


@pytest.fixture
def reader(tiny):
    with Reader(tiny()) as opened:
        yield opened


def letters(seed, alphabet="bcdfghjklm", length=8):
    return "".join(random.Random(seed).choices(alphabet, k=length))


def written(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def noise_labels(problems, tokens, is_positive):
    numbers = np.repeat(np.arange(problems), tokens)
    sides = is_positive[numbers]
    return Labels(sides, numbers, numbers, parts_of(numbers, sides, "noise"))


def test_a_planted_direction_is_found_at_its_layer(reader, tmp_path):
    """The two sides are alike as text. A hook adds a direction to one of them at layer 2."""
    pairs = [
        {"prompt": f"Q{n}", "positive": letters(f"p{n}"), "negative": letters(f"n{n}")}
        for n in range(45)
    ]
    unseen = letters("unseen")
    planted_in = [unseen, *(pair["positive"] for pair in pairs)]
    direction = torch.tensor(np.random.default_rng(0).choice([-1.0, 1.0], WIDTH)).float()
    model, texts = reader.model(), []

    def plant(_module, _inputs, stream):
        is_positive = any(text in texts[-1] for text in planted_in)
        return stream + direction * stream.std() if is_positive else stream

    decode = reader.chat.tokenizer.decode
    model.get_decoder().register_forward_pre_hook(lambda _, ids: texts.append(decode(ids[0][0])))
    decoder_layers(model)[2].register_forward_hook(plant)
    probes_from_pairs(reader, pairs, layers=[0, 1, 2]).save(tmp_path / "p.safetensors")
    assert len(texts) == 2 * len(pairs)

    probes = load_vectors(tmp_path / "p.safetensors")
    scores = probes.about.separation
    assert probes.about.best_layer == 2
    assert (scores[2]["auc"] > 0.99, scores[2]["beats_token"]) == (True, 1)
    assert probes[2] @ direction.numpy() / np.linalg.norm(probes[2]) / WIDTH**0.5 > 0.8
    for layer in (0, 1):
        assert scores[layer]["low"] < 0.5 < scores[layer]["high"]
    for control in ("shuffled", "token"):
        assert scores[2][control] == pytest.approx(0.5, abs=0.1)
    probe, prompt = probes.probe(2), [{"role": "user", "content": "New"}]
    for text, fires in ((unseen, True), (letters("other"), False)):
        stream = reader.stream(prompt, text, layers=[2])[2][len(reader.tokens(prompt)) :]
        assert set(stream @ probe.vector + probe.bias > 0) == {fires}


def test_a_label_that_is_only_the_token_is_exposed(reader):
    pairs = [(letters(n, "bcdfg"), letters(n, "jkqxz")) for n in range(30)]
    about = probes_from_pairs(reader, pairs).about
    assert list(about.separation) == list(range(LAYERS))
    best = about.separation[about.best_layer]
    assert (best["auc"] > 0.9, best["token"], best["beats_token"]) == (True, 1, 0)


def test_the_best_of_many_null_layers_is_at_chance_and_its_interval_covers_that():
    """Tokens of one problem are alike, which would fool a split or an interval by token."""
    generator, chosen, highest = np.random.default_rng(0), [], []
    labels = noise_labels(36, 5, np.arange(36) % 2 == 0)
    token_auc = labels.auc(np.zeros(labels.is_tested.sum()))
    for _ in range(20):
        layers = generator.normal(size=(4, 36, 1, 12)) + generator.normal(size=(4, 36, 5, 12)) / 4
        fitted = [fit_probe(layer.reshape(-1, 12), labels, token_auc) for layer in layers]
        chosen.append(max(fitted, key=lambda probe: probe.merit).scores)
        highest.append(max(probe.scores["auc"] for probe in fitted))
    assert np.mean(highest) > 0.62
    for name in ("auc", "shuffled"):
        assert np.mean([scores[name] for scores in chosen]) == pytest.approx(0.5, abs=0.08)
    assert sum(scores["low"] < 0.5 < scores["high"] for scores in chosen) >= 18


def test_held_out_tokens_have_no_part_in_the_probe_or_in_the_choice_of_layer():
    labels = noise_labels(30, 2, np.arange(30) % 3 == 0)
    streams = np.random.default_rng(0).normal(size=(60, 8))
    token_auc = labels.auc(np.zeros(labels.is_tested.sum()))
    before = fit_probe(streams, labels, token_auc)
    streams[labels.is_tested & labels.is_positive] += 100 * before.vector
    after = fit_probe(streams, labels, token_auc)
    assert (after.scores["auc"], after.merit, after.bias) == (1, before.merit, before.bias)
    assert after.vector.tolist() == before.vector.tolist()


def test_a_rare_side_is_missed_no_more_often_than_the_common_one():
    labels = noise_labels(900, 1, np.arange(900) % 10 == 0)
    streams = np.random.default_rng(0).normal(50, size=(900, 400))
    streams[labels.is_positive] += 0.15
    probe = fit_probe(streams, labels, labels.auc(np.zeros(300)))
    fresh = np.random.default_rng(1).normal(50, size=(2000, 400))
    false_alarms, hits = (((fresh + d) @ probe.vector + probe.bias > 0).mean() for d in (0, 0.15))
    assert hits > 0.8
    assert 1 - hits == pytest.approx(false_alarms, abs=0.06)


def test_the_auc_is_the_usual_one_and_a_perfect_one_on_few_problems_is_unsure():
    generator = np.random.default_rng(0)
    sides, problems = np.arange(80) % 2 == 0, np.arange(80) // 20
    scores = generator.integers(4, size=80) + sides
    assert Auc.of(scores, sides, problems).value == pytest.approx(roc_auc_score(sides, scores))
    assert Auc.of(sides, sides, problems).interval() == pytest.approx((0.025**0.25, 1))


def test_near_duplicates_of_one_problem_never_straddle_the_split(tmp_path):
    asked = ("What is {}?", "what  is {}", "WHAT IS {} ?!")
    by_prompt = [
        {"prompt": form.format(n), "positive": f"Hm {form}", "negative": "So."}
        for n in range(12)
        for form in asked
    ]
    by_id = [
        {"problem_id": n, "prompt": letters(f"{n}{k}"), "positive": "Hm.", "negative": "So."}
        for n in range(12)
        for k in range(3)
    ]
    by_text = [(f"Wait {n}{mark}", letters(f"{n}{mark}")) for n in range(12) for mark in ".!?"]
    traces = [
        {"question": f"Q{n}", "sentences": [{"text": f"Hm {n} {k}.", "label": "doubt"}]}
        for n in range(12)
        for k in range(6)
    ]
    spans = read_spans(written(tmp_path / "t.jsonl", traces), "doubt")
    for passages in (*map(read_pairs, (by_prompt, by_id, by_text)), spans):
        problems = problems_of(passages)
        assert problems.tolist() == np.repeat(np.arange(12), 6).tolist()
        parts = parts_of(problems, np.arange(72) % 2 == 0, "").reshape(12, 6)
        assert (parts == parts[:, :1]).all()
        assert (parts[:, 0] == TEST).sum() == 4


@pytest.mark.parametrize("positives", range(3, 9))
def test_few_positive_problems_are_shared_between_test_and_folds(positives):
    sides = np.arange(20) < positives
    assert len(set(parts := parts_of(np.arange(20), sides, "")[sides]) - {TEST}) >= 2
    assert TEST in parts


def test_too_few_problems_are_refused_before_a_model_is_loaded():
    pairs = [{"prompt": "Why?", "positive": f"Hm {n}", "negative": "So"} for n in range(20)]
    with pytest.raises(UserError, match="1 different problems have a positive example"):
        probes_from_pairs("no/model", pairs)


def test_a_probe_of_spans_can_read_the_token_before_each(reader, tmp_path):
    def trace(n):
        sentences = [(f"{letters(n)}.", ""), (f"{letters(-n)}?", ""), ("Hm.", "doubt"), ("So.", "")]
        return {"sentences": [{"text": text, "label": label} for text, label in sentences]}

    path = written(tmp_path / "t.jsonl", map(trace, range(1, 13)))
    about = probes_from_spans(reader, path, "doubt", at="before").about
    assert "of 12 positive and 24 negative tokens, trained on 8 problems" in about.method
    # That token is always a line break, so only its context can tell.
    assert about.separation[about.best_layer]["token"] == 0.5


def test_outcomes_label_replies_and_leave_out_those_without_one(reader, tmp_path):
    rows = [
        {"problem": n, "arm": "a", "question": f"Q{n}", "text": letters(n), "score": n}
        | {"correct": n % 2 == 0}
        for n in range(12)
    ]
    rows += [rows[0] | change for change in ({"correct": None}, {"failed": True}, {"text": ""})]
    path = written(tmp_path / "r.jsonl", [*rows, rows[0] | {"arm": "b", "chat": '"Raw: "'}])

    def sides(outcome, above=None, below=None):
        return [bool(p.positive) for p in read_outcomes(path, outcome, above, below, "a")][:12]

    assert len(read_outcomes(path, "correct", None, None, "a")) == 12
    assert sides("correct") == [n % 2 == 0 for n in range(12)]
    assert sides("correct", below=1) == [n % 2 == 1 for n in range(12)]
    assert sides("score", above=8) == [n > 8 for n in range(12)]
    [raw] = read_outcomes(path, "correct", None, None, "b")
    assert (raw.prompt, raw.text[raw.positive[0][0] :]) == (None, letters(0))
    for outcome, arm, message in (
        ("score", "a", "score is 2, and not 0 or 1"),
        ("corect", "a", "Did you mean"),
        ("correct", None, "a, b, all"),
    ):
        with pytest.raises(UserError, match=message):
            probes_from_outcomes(reader, path, outcome, arm=arm)
    about = probes_from_outcomes(reader, path, "correct", arm="a", at="last").about
    assert "of 6 positive and 6 negative tokens" in about.method
