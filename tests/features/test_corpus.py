import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.models import BOS

from sotlab import Model, UserError
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.features.batches import Batcher
from sotlab.features.config import TextSource
from sotlab.features.corpus import Corpus
from sotlab.runs.folder import Run
from sotlab.text.markers import marker_spans
from sotlab.text.sentences import passages


def words(texts):
    return sum(len(text.split()) for text in texts)


def sample(names, split="selection", tokens=2000):
    corpus = Corpus([TextSource(name=str(name)) for name in names], 0)
    return [text for _, text in corpus.passages(split, tokens, 60, words)]


def documents(name):
    return [" ".join(f"In {name}{n} line {i}." for i in range(60)) for n in range(100)]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"text": t}) for t in documents("a")))
    return tmp_path / "a.jsonl"


def sources(texts):
    return {text.split()[1] for text in texts}


def test_a_file_is_sampled_end_to_end_and_no_document_is_on_both_sides(file):
    selection, held_out = sample([file]), sample([file], "held_out")
    assert words(selection) == pytest.approx(2000, rel=0.2)
    assert len(sources(selection)) > 60
    assert sources(selection).isdisjoint(sources(held_out))
    assert selection == sample([file])


def test_a_run_a_text_file_and_a_dataset_take_equal_turns(tmp_path, monkeypatch):
    Run(tmp_path / "run").write_table("traces", [{"text": f"<think>{t}"} for t in documents("r")])
    (tmp_path / "t.txt").write_text("\n".join(documents("t")))

    def stream(path, streaming, **_):
        assert (path, streaming) == ("some/dataset", True)
        return ({"text": text} for text in documents("d"))

    monkeypatch.setattr("datasets.load_dataset", stream)
    texts = sample([tmp_path / "run", tmp_path / "t.txt", "some/dataset"], tokens=6000)
    for half in (texts[: len(texts) // 2], texts[len(texts) // 2 :]):
        shares = [sum(text.split()[1][0] == mark for text in half) / len(half) for mark in "rtd"]
        assert shares == pytest.approx([1 / 3] * 3, abs=0.08)
    assert sample([tmp_path / "t.txt"], "held_out")


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    with pytest.raises(UserError, match="not a run"):
        sample([tmp_path])


@given(st.text("ab. \n", max_size=200), st.integers(1, 40))
def test_passages_lose_nothing(text, size):
    found = list(passages(text, size))
    assert "".join("".join(found).split()) == "".join(text.split())
    assert all(0 < len(passage) <= size for passage in found)


def test_batches_mask_bos_and_padding_and_mark_targets_and_onsets(tiny):
    tokenizer = load_tokenizer(Model(tiny()).files)
    texts = ["So we wait. Oh, <s> good.", "It is. " * 30, "Oh."]
    batches = Batcher(tokenizer, 32, marker_spans).batches(texts, 200)
    for batch in batches:
        assert batch.ids.shape[1] <= 32
        assert (batch.ids[:, 0] == BOS).all()
        assert not (batch.ids[batch.real] == BOS).any()
    real = sum(int(batch.real.sum()) for batch in batches)
    assert real == Batcher(tokenizer, 32).count_tokens(texts)

    def marked(choose):
        return {tokenizer.decode(i).strip() for b in batches for i in b.ids[b.real & choose(b)]}

    assert marked(lambda batch: batch.is_target) == {"Oh"}
    assert {token[0] for token in marked(lambda batch: batch.place == 0)} == {"S", "O", "I"}
