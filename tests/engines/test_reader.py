import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from sae_lens import JumpReLUSAE, JumpReLUSAEConfig
from safetensors.torch import save_file
from support.contract import EVEN, FIXED_LENGTH, QUESTION, vector
from support.models import WIDTH
from transformers import AutoModelForCausalLM

from sotlab import Model, Probe, Reader, Speaker, Steering, UserError, load_sae
from sotlab.engines.interventions.intervention import Intervention
from sotlab.engines.reference import reference
from sotlab.engines.steering import Chance
from sotlab.engines.transformers_engine.hooks import BatchHooks
from sotlab.engines.transformers_engine.loading import load_model
from sotlab.errors import ContextOverflow

TEXT = "The cook counted seven pears"


@pytest.fixture(scope="module")
def reader(tiny):
    with Reader(tiny()) as opened:
        yield opened


def test_the_stream_and_the_log_probabilities_are_transformers_own(reader, tiny):
    ids = torch.tensor([reader.chat.tokenizer.encode(f"{TEXT} and plums")])
    with torch.no_grad():
        plain = AutoModelForCausalLM.from_pretrained(tiny())(ids, output_hidden_states=True)
    streams, start = reader.stream(TEXT, " and plums"), len(reader.tokens(TEXT))
    assert "".join(reader.tokens(TEXT, " and plums")) == f"<s>{TEXT} and plums"
    assert list(streams) == [0, 1, 2, 3]
    assert streams[1] == pytest.approx(plain.hidden_states[2][0].numpy(), abs=1e-4)
    logprobs = plain.logits[0, start - 1 :].log_softmax(-1)
    expected = logprobs[:-1].gather(1, ids[0, start:, None])[:, 0].tolist()
    assert reader.logprobs(TEXT, " and plums") == pytest.approx(expected, abs=1e-4)
    tops = reader.top_logprobs(TEXT, " and plums", k=3)
    assert [[own.id for own in top] for top in tops] == logprobs.topk(3).indices.tolist()
    assert tops[-1][0].logprob == pytest.approx(logprobs[-1].max().item(), abs=1e-4)


async def test_a_steered_reply_is_read_as_it_was_written(reader, tiny, journal):
    steering = [Steering(1, vector(1), 2, only_at=EVEN), Steering(2, vector(2), -5, "cap", "all")]
    async with Model(tiny()) as model:
        speaker = Speaker(model, journal, FIXED_LENGTH, steering, probes=[Probe(2, vector(3))])
        reply = await speaker.reply(QUESTION, draw=0, logprobs=True)
    found = reader.logprobs(QUESTION, reply.token_ids, steering=steering)
    assert found == pytest.approx(reply.logprobs, abs=1e-3)
    stream = reader.stream(QUESTION, reply.token_ids, layers=[2], steering=steering)[2]
    assert stream[reply.prompt_tokens :] @ vector(3) == pytest.approx(reply.readings[0], abs=0.01)


def test_logits_stand_in_the_place_of_each_token_of_the_continuation(reader, tiny):
    ids = torch.tensor([reader.chat.tokenizer.encode(f"{TEXT} and plums")])
    with torch.no_grad():
        plain = AutoModelForCausalLM.from_pretrained(tiny())(ids).logits[0]
    start = len(reader.tokens(TEXT))
    assert reader.logits(TEXT, " and plums") == pytest.approx(
        plain[start - 1 : -1].numpy(), abs=1e-4
    )


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "gpt2"])
@pytest.mark.parametrize("when", [None, Probe(1, vector(2)), Chance(0.5)])
def test_many_texts_are_read_in_order_as_they_are_one_at_a_time(tiny, architecture, when):
    texts = [(TEXT * (1 + n % 3), list(range(10, 11 + 5 * (n % 4)))) for n in range(9)]
    texts.append((QUESTION, "Seven of them."))
    steering, passes = Steering(2, vector(1), 2, when=when), []
    with Reader(tiny(architecture)) as reader:
        with reader.model().register_forward_pre_hook(lambda _, ids: passes.append(ids[0].shape)):
            asked = {"layers": [2], "logits": True, "steering": steering, "batch_tokens": 200}
            readings = list(reader.read(texts, **asked))
        assert 1 < len(passes) < len(texts)
        assert max(rows * tokens for rows, tokens in passes) <= 200
        for text, reading in zip(texts, readings, strict=True):
            logits = reader.logits(*text, steering=steering)
            assert np.abs(reading.logits.numpy() - logits).max() < 1e-4
            stream = reader.stream(*text, layers=[2], steering=steering)[2]
            assert np.abs(reading.streams[2].numpy() - stream).max() < 1e-3
        last, model = readings[-1], load_model(reader.files)
        expected = reference(model, last.prompt_ids, last.continuation_ids, steering)
    assert last.logprobs == pytest.approx(expected.logprobs, abs=1e-3)
    assert last.steered.tolist()[:-1] == expected.steered_in_prompt + expected.steered[:-1]


def test_texts_are_taken_only_as_they_are_needed(reader):
    endless = itertools.repeat((TEXT, " and"))
    first = next(reader.read(endless, layers=[0], batch_tokens=30))
    assert first.streams[0].shape == (len(reader.tokens(TEXT, " and")), WIDTH)
    with pytest.raises(UserError, match="logits=True"):
        _ = first.logprobs
    for unpaired in ("ab", QUESTION, QUESTION * 2):
        with pytest.raises(UserError, match="a pair of a prompt and its continuation"):
            next(reader.read([unpaired], logits=True))


def test_a_probe_s_gate_gives_the_same_gradients_under_checkpointing(tiny):
    model = AutoModelForCausalLM.from_pretrained(tiny()).train()
    ids = torch.arange(10, 30)[None]
    steering = Steering(2, vector(1), mode="ablate", tokens="all", when=Probe(1, vector(2)))

    def gradient(push):
        model.zero_grad()
        hooks = BatchHooks(model, [Intervention([push])])
        with hooks.applied([0], torch.ones_like(ids)) as forward:
            model(ids, labels=ids, use_cache=False).loss.backward()
        return model.get_input_embeddings().weight.grad.clone(), forward.opened

    plain, opened = gradient(steering)
    assert 0 < opened.sum() < 20
    assert not torch.allclose(plain, gradient(replace(steering, when=None))[0], atol=1e-4)
    model.gradient_checkpointing_enable()
    assert torch.allclose(plain, gradient(steering)[0], atol=1e-6)


def test_what_cannot_be_read_or_steers_nothing_says_so(reader, caplog):
    with pytest.raises(UserError, match="this text is all prompt"):
        reader.stream(TEXT, layers=[1], steering=Steering(1, vector(1)))
    reader.stream(TEXT, " and", layers=[1], steering=Steering(1, vector(1), window=(5, 9)))
    assert "No token of this text fits tokens=generated" in caplog.text
    with pytest.raises(ContextOverflow):
        reader.stream("pear " * 2000)
    with pytest.raises(UserError, match="continuation is empty"):
        reader.logprobs(TEXT, "")
    with pytest.raises(UserError, match="needs its weights"):
        Reader("http://127.0.0.1:9/v1")


async def test_a_feature_s_probe_and_clamp_agree_with_its_sae(reader, tiny, journal, tmp_path):
    torch.manual_seed(0)
    made = JumpReLUSAE(JumpReLUSAEConfig(d_in=WIDTH, d_sae=8))
    made.cfg.metadata.hook_name = "blocks.2.hook_resid_pre"
    with torch.no_grad():
        made.W_dec /= made.W_dec.norm(dim=1, keepdim=True)
        made.W_enc[:], made.b_dec[:], made.b_enc[:] = made.W_dec.T, torch.randn(WIDTH), 0.3
        made.threshold[:] = 0.6
    made.save_model(tmp_path)
    sae = load_sae(tmp_path)
    async with Model(tiny()) as model:
        probes = [sae.probe(feature) for feature in range(8)]
        reply = await Speaker(model, journal, FIXED_LENGTH).reply(TEXT, draw=0, probes=probes)
    features = reader.features(sae, TEXT, reply.token_ids)[reply.prompt_tokens :]
    assert (sae.layer, 0 < (features > 0).mean() < 1) == (1, True)
    assert np.transpose(reply.readings) == pytest.approx(features, abs=1e-3)
    clamped = reader.features(sae, TEXT, reply.token_ids, steering=sae.clamp(3, 20))
    assert clamped[reply.prompt_tokens :, 3][features[:, 3] > 0] == pytest.approx(20, abs=1e-3)


def sparsify_folder(path, **settings):
    torch.manual_seed(0)
    weights = {"encoder.weight": torch.randn(16, WIDTH), "encoder.bias": torch.randn(16)}
    weights |= {"W_dec": torch.randn(16, WIDTH), "b_dec": torch.randn(WIDTH)}
    path.mkdir()
    save_file(weights, path / "sae.safetensors")
    config = {"d_in": WIDTH, "num_latents": 16, "k": 3, "normalize_decoder": True} | settings
    (path / "cfg.json").write_text(json.dumps(config))
    return weights


def test_a_sparsify_sae_encodes_as_sparsify_does(reader, tmp_path):
    weights = sparsify_folder(tmp_path / "layers.2")
    sae, stream = load_sae(tmp_path / "layers.2"), torch.tensor(reader.stream(TEXT)[2])
    active = (
        (stream - weights["b_dec"]) @ weights["encoder.weight"].T + weights["encoder.bias"]
    ).relu()
    expected = torch.zeros_like(active).scatter(1, active.topk(3).indices, active.topk(3).values)
    assert reader.features(sae, TEXT) == pytest.approx(expected.numpy(), abs=1e-3)
    with pytest.raises(UserError, match="topk SAE cannot be read by itself"):
        sae.probe(0)
    alone = sae.probe(0, alone=True)
    assert np.maximum(stream.numpy() @ alone.vector + alone.bias, 0) == pytest.approx(
        active[:, 0].numpy(), abs=1e-3
    )


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("layers.2.mlp", {}, "only the residual stream"),
        ("mine", {}, "does not say what it reads"),
        ("layers.2", {"transcode": True}, "`transcode` is not supported"),
        ("layers.2", {"activation": "groupmax"}, "`groupmax` is not supported"),
    ],
)
def test_a_sparsify_sae_that_would_be_misread_is_refused(tmp_path, name, settings, message):
    sparsify_folder(tmp_path / name, **settings)
    with pytest.raises(UserError, match=message):
        load_sae(tmp_path / name)
