from dataclasses import replace

import pytest
import torch
from sae_lens import SAE
from support.models import BOS, WIDTH

from sotlab import Model, UserError
from sotlab.engines.transformers_engine.loading import load_model
from sotlab.features.config import SaeConfig, SearchConfig
from sotlab.features.corpus import Corpus
from sotlab.features.discovery import Discovery
from sotlab.features.packing import pack
from sotlab.features.sae import measure, train_sae
from sotlab.features.search import find_candidates, marker_contrast
from sotlab.features.stream import LayerReader
from sotlab.text.markers import SURPRISE_MARKERS

SMALL = SaeConfig(tokens=2048, features=64, k=4, steps=5)
SCREEN = ["It is late. We should go. The road is long. " * 20]


@pytest.fixture(scope="module")
def reader(tiny):
    return LayerReader(Model(tiny()).files, 1)


@pytest.fixture(scope="module")
def corpus(reader):
    return reader.capture(
        pack(Corpus(None, 0).documents(), reader.tokenizer, 8192, SURPRISE_MARKERS)
    )


def test_packing_marks_markers_and_keeps_bos_at_the_start(reader):
    text = pack(["So we wait. Oh, <s> good."] * 40, reader.tokenizer, 256, SURPRISE_MARKERS)
    assert (text.ids == BOS).nonzero()[:, 1].tolist() == [0, 0]
    assert {reader.tokenizer.decode(i) for i in text.ids[text.is_marker]} == {" Oh"}
    assert {reader.tokenizer.decode(i) for i in text.ids[text.opens_sentence]} == {"S", " Oh"}


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
@pytest.mark.parametrize("layer", [1, 2])
@torch.no_grad()
def test_the_hook_name_is_the_stream_that_engines_steer(tiny, corpus, architecture, layer):
    files, text = Model(tiny(architecture)).files, corpus.text[:2]
    reader, expected = (
        LayerReader(files, layer),
        load_model(files)(text.ids, output_hidden_states=True),
    )
    stream = reader.capture(text).stream
    assert torch.allclose(stream, expected.hidden_states[layer + 1], atol=1e-3)
    assert torch.allclose(
        reader.next_token_logprobs(stream), expected.logits.log_softmax(-1), atol=1e-3
    )


def test_a_planted_direction_is_recovered_at_the_stream_s_own_scale(reader, corpus, tmp_path):
    torch.manual_seed(0)
    atoms = torch.nn.functional.normalize(torch.randn(17, WIDTH), dim=1)
    stream = atoms[torch.randint(1, 17, corpus.usable.shape)] + 0.5
    stream += 1.5 * atoms[0] * corpus.text.is_marker[..., None]
    planted = replace(corpus, stream=40 * stream)
    train_sae(SaeConfig(features=64, k=2, steps=500, learning_rate=5e-3), planted, 0, {}, tmp_path)
    sae = SAE.load_from_disk(tmp_path)
    with torch.no_grad():
        tokens, is_marker = planted.stream[corpus.usable], corpus.text.is_marker[corpus.usable]
        best = marker_contrast(sae, tokens, is_marker).argmax()
    assert torch.cosine_similarity(sae.W_dec[best], atoms[0], dim=0) > 0.9
    assert measure(sae, planted, reader).explained_variance > 0.9


def test_the_screen_prefers_the_feature_that_produces_markers(tiny, reader, corpus):
    """Both fire on markers, and the one that fires more points away from them."""
    oh = reader.tokenizer.encode(" Oh", add_special_tokens=False)[0]
    towards = load_model(Model(tiny()).files).lm_head.weight[oh].detach()
    marked = corpus.stream.clone()
    marked[..., 0] = corpus.text.is_marker.float()

    class Scripted:
        cfg = type("Config", (), {"d_sae": 2})
        W_dec = torch.stack([-towards, towards])

        def encode(self, tokens):
            return torch.stack([tokens[:, 0], tokens[:, 0] * (tokens[:, 1] > 0)], dim=1)

    found = find_candidates(
        SearchConfig(), Scripted(), replace(corpus, stream=marked), corpus[:2], reader
    )
    assert [candidate.feature for candidate in found] == [1, 0]
    assert found[1].contrast > found[0].contrast
    assert found[0].marker_probability > found[0].plain_marker_probability


def test_a_found_feature_is_reused_without_loading_the_model(tiny, tmp_path, monkeypatch):
    def find():
        return Discovery(Model(tiny()).files, Corpus(None, 0), SMALL, SearchConfig(), 0).find(
            tmp_path, SCREEN
        )

    first = find()
    assert "synthetic" in first.calibrated_on
    assert SAE.load_from_disk(first.sae_folder).cfg.metadata.hook_name == "blocks.2.hook_resid_post"
    monkeypatch.delattr("sotlab.features.discovery.LayerReader")
    assert find() == first


@pytest.mark.parametrize(
    ("text", "message"),
    [("Too short.", "under 512 tokens"), ("No surprise here. " * 500, "0 surprise")],
)
def test_a_corpus_that_cannot_serve_is_refused(tiny, tmp_path, text, message):
    (tmp_path / "mine.txt").write_text(text)
    discovery = Discovery(
        Model(tiny()).files, Corpus(tmp_path / "mine.txt", 0), SMALL, SearchConfig(), 0
    )
    with pytest.raises(UserError, match=message):
        discovery.find(tmp_path, SCREEN)
