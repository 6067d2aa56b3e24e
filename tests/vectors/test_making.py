import json
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.models import LAYERS, WIDTH
from transformers import AutoModelForCausalLM

import sotlab
from sotlab import Reader, UserError, vectors_from_pairs, vectors_from_spans
from sotlab.vectors import gradient
from sotlab.vectors.contrast import FITS, folds_of, held_out_separation

THINGS = ["pears", "plums", "boats", "hills", "coins", "lamps", "books", "roads", "birds", "nails"]
PAIRS = [
    {"prompt": f"Count the {thing}.", "positive": f"Wait, no, {n}!", "negative": f"It is {n}."}
    for n, thing in enumerate(THINGS)
]


@pytest.fixture(scope="module")
def reader(tiny):
    with Reader(tiny()) as opened:
        yield opened


def reply_stream(reader, pair, side):
    prompt = [{"role": "user", "content": pair["prompt"]}]
    return reader.stream(prompt, pair[side], layers=[2])[2][len(reader.tokens(prompt)) :]


@pytest.mark.parametrize(("at", "pooled"), [("span", np.s_[:]), ("last", np.s_[-1:])])
def test_pairs_give_the_difference_of_their_replies_means(reader, at, pooled):
    made = vectors_from_pairs(reader, PAIRS, at=at)
    positive, negative = (
        np.mean([reply_stream(reader, pair, side)[pooled].mean(0) for pair in PAIRS], axis=0)
        for side in ("positive", "negative")
    )
    assert list(made) == list(range(LAYERS))
    assert made[2] == pytest.approx(positive - negative, abs=1e-4)
    assert made.about.separation[2]["auc"] == 1
    norms = np.linalg.norm(reply_stream(reader, PAIRS[0], "positive"), axis=1)
    assert made.about.residual_norms[2] == pytest.approx(np.median(norms), rel=0.2)


@pytest.mark.parametrize("method", FITS)
def test_a_planted_direction_is_found_and_noise_does_not_separate(method):
    noise = np.random.default_rng(0).normal(size=(200, 400))
    is_positive, contrasts = np.arange(200) % 2 == 0, np.arange(200) // 2
    examples = is_positive, contrasts
    planted, folds = noise - 8 * np.outer(is_positive, np.eye(400)[0]), folds_of(list(contrasts))
    assert FITS[method](planted, *examples)[0] == pytest.approx(-8, rel=0.1)
    assert held_out_separation(FITS[method], planted, *examples, folds)["d"] > 6
    # Scored on its own examples, this noise would have an AUC of 0.97.
    found = held_out_separation(FITS[method], noise, *examples, folds)
    assert found["auc"] == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize("at", ["span", "before"])
def test_spans_are_read_at_themselves_or_at_the_token_before(reader, tmp_path, at):
    sentences = [("We count pears.", "plan"), ("Wait, no.", "doubt"), ("It is nine!", "sum")]
    rows = [{"sentences": [{"text": text, "label": label} for text, label in sentences]}]
    (path := tmp_path / "labelled.jsonl").write_text(json.dumps(rows[0]))
    made = vectors_from_spans(reader, path, "doubt", layers=[1], at=at)
    text = "\n".join(text for text, _ in sentences)
    stream, tokens = reader.stream(text, layers=[1])[1], reader.tokens(text)
    first, second = (n for n, token in enumerate(tokens) if token == "\n")
    if at == "before":  # Before the first sentence there is only the first token, a sink.
        expected = stream[first] - stream[second]
    else:
        others = (stream[1:first].mean(0) + stream[second + 1 :].mean(0)) / 2
        expected = stream[first + 1 : second].mean(0) - others
    assert made[1] == pytest.approx(expected, abs=1e-4)
    assert made.about.separation == {1: {}}
    with pytest.raises(UserError, match="Did you mean 'doubt'"):
        vectors_from_spans(reader, path, "dout")


def test_the_gradient_makes_the_word_likelier_on_other_text_by_its_stated_slope(tiny):
    shuffled = random.Random(0)
    texts = [" ".join(shuffled.sample(THINGS, 8)) for _ in range(16)]
    with Reader(tiny()) as reader:
        made = sotlab.vectors_toward(reader, ["the"], texts[:12], layers=[2])
        [word] = reader.chat.tokenizer.encode(" the", add_special_tokens=False)

        def gain(steering):
            both = [
                [reader.logprobs(t, [word], steering=s) for s in (steering, None)]
                for t in texts[12:]
            ]
            return -np.diff(np.squeeze(both)).mean()

        push = made.steering(2, 0.1, "residual", tokens="all")
        others = np.random.default_rng(0).normal(size=(12, WIDTH)) / WIDTH**0.5
        assert gain(push) == pytest.approx(made.about.separation[2]["slope"], rel=0.5)
        assert gain(push) > max(gain(replace(push, vector=own)) for own in others)


def test_a_word_of_several_tokens_counts_as_a_whole(tiny):
    text, words = "The cook counted pears", ["Zqj", "Zx"]
    with Reader(tiny()) as reader:
        made = sotlab.vectors_toward(
            reader, words, [f"{text}."], layers=[1], only_at="sentence_ends"
        )
        forms = gradient.word_forms(reader, words)
        ids = reader.encode(text, ".")[1]
        assert min(map(len, forms)) > 1

        def logprob(direction, step):
            push = sotlab.Steering(1, direction, step, window=(0, 1))
            each = [sum(reader.logprobs(text, [*ids, *form], steering=push)[1:]) for form in forms]
            return np.logaddexp.reduce(each)

        directions = np.eye(WIDTH)[:6]
        slopes = np.array([logprob(row, 0.02) - logprob(row, -0.02) for row in directions])
    ours = made[1][:6]
    assert ours / np.linalg.norm(ours) == pytest.approx(slopes / np.linalg.norm(slopes), abs=0.02)


def test_a_foreign_vector_is_calibrated_on_the_model_s_own_norms(reader, tiny):
    text = "The cook counted seven pears and nine plums"
    made = sotlab.calibrated(reader, {1: np.ones(WIDTH)}, [text])
    ids = torch.tensor([reader.chat.tokenizer.encode(text)])
    states = AutoModelForCausalLM.from_pretrained(tiny())(ids, output_hidden_states=True)
    median = states.hidden_states[2][0, 1:].norm(dim=1).median().item()
    assert made.steering(1, 0.5, "residual").amounts[0] == pytest.approx(median / 2, rel=1e-4)


@pytest.mark.parametrize(
    ("pairs", "options", "message"),
    [
        ([], {}, "no pairs"),
        ([{"good": "a", "bad": "b"}], {}, "no 'positive' field"),
        ([("Yes, so.", "Yes, so.")], {}, "Pair 0: its two sides are the same"),
        ([("Yes, so.", " ")], {}, "Give text"),
        ([("Yes, so.", "No."), ("No.", "Yes, so.")], {}, "cancel"),
        (PAIRS, {"layers": [4]}, "the model has 0 to 3"),
        (PAIRS, {"method": "PCA"}, "method is 'PCA'"),
        ([("pear " * 2000, "plum " * 2000)], {}, "0 positive and 0 negative"),
    ],
)
def test_unusable_pairs_name_their_fault(reader, pairs, options, message):
    with pytest.raises(UserError, match=message):
        vectors_from_pairs(reader, pairs, **options)
