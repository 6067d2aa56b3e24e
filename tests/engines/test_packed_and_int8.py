"""The CPU's two fast forms, each against the plain float32 model."""

import asyncio
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
import transformers
from support.contract import FIXED_LENGTH, LAYER, QUESTION, expected_logprobs, vector
from support.models import WIDTH

from sotlab import Model, ModelConfig, Sampling, Speaker, Steering, UserError
from sotlab.engines.calls import Request
from sotlab.engines.files import locate
from sotlab.engines.model import engine_kind
from sotlab.engines.transformers_engine.loading import load_for_inference, load_model
from sotlab.engines.transformers_engine.packing import projections, why_unpackable
from sotlab.features.readers import Bridge, open_reader
from sotlab.judging.codebook import load_codebook
from sotlab.judging.config import JudgeConfig
from sotlab.judging.panel import seat

pytestmark = pytest.mark.skipif(bool(why_unpackable()), reason=f"{why_unpackable()}")

IDS = torch.randint(5, 700, (3, 40), generator=torch.Generator().manual_seed(0))
MOST_ERROR = {"float32": 1e-5, "int8": 0.12}  # Random weights are far harder than trained ones.
both_forms = pytest.mark.parametrize("dtype", MOST_ERROR)


def on_cpu(name, dtype="float32"):
    return ModelConfig(name=str(name), dtype=dtype, engine={"device": "cpu"})


def error(found, exact):
    return float((found - exact).norm() / exact.norm())


def saved(folder, tiny, config):
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    transformers.PreTrainedTokenizerFast.from_pretrained(tiny("qwen2")).save_pretrained(folder)
    return folder


@both_forms
@pytest.mark.parametrize("saved_as", ["float32", "bfloat16"])
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "smollm3"])
@torch.no_grad()
def test_every_projection_is_replaced_and_the_logits_stay(tiny, architecture, saved_as, dtype):
    name = tiny(architecture, dtype=saved_as)
    plain, fast = load_model(locate(on_cpu(name))), load_for_inference(locate(on_cpu(name, dtype)))
    linears = [own for own in fast.modules() if isinstance(own, torch.nn.Linear)]
    assert linears == projections(fast)
    assert all(own.weight.isnan().all() for own in linears)
    assert error(fast(IDS).logits, plain(IDS).logits) < MOST_ERROR[dtype]


@both_forms
@torch.no_grad()
def test_biases_are_kept(tiny, tmp_path, dtype):
    plain = load_model(locate(on_cpu(tiny("qwen2"))))
    saved(tmp_path, tiny, plain.config)
    without = plain(IDS).logits
    for own in (own for own in projections(plain) if own.bias is not None):
        own.bias.normal_(generator=torch.Generator().manual_seed(0))
    plain.save_pretrained(tmp_path)
    found = load_for_inference(locate(on_cpu(tmp_path, dtype)))(IDS).logits
    assert error(found, plain(IDS).logits) < MOST_ERROR[dtype] < error(found, without)


async def test_int8_steers_each_request_as_float32_does(tiny, journal):
    steerings = [None, Steering(LAYER, vector(1), 4), Steering(LAYER, vector(2), -4, tokens="all")]
    async with Model(on_cpu(tiny(), "int8")) as model:
        speakers = [Speaker(model, journal, FIXED_LENGTH, own) for own in steerings]
        calls = (own.reply(QUESTION, draw=0, logprobs=True) for own in speakers)
        replies = await asyncio.gather(*calls)
    for own, reply in zip(steerings, replies, strict=True):
        gaps = {
            other: (torch.tensor(reply.logprobs) - torch.tensor(exact)).abs().mean()
            for other in steerings
            for exact in [expected_logprobs(Model(on_cpu(tiny())), reply, other)]
        }
        assert gaps.pop(own) < min(gaps.values()) / 3


@torch.no_grad()
def test_an_int8_token_does_not_depend_on_its_batch(tiny):
    layer = projections(load_for_inference(locate(on_cpu(tiny(), "int8"))))[0]
    tokens = torch.randn(9, layer.in_features, generator=torch.Generator().manual_seed(0))
    loud = torch.cat([tokens[:1], 1000 * tokens[1:]])
    assert torch.equal(layer(loud)[0], layer(tokens)[0])


@pytest.mark.skipif(not torch.cpu._is_vnni_supported(), reason="only VNNI takes oneDNN")
def test_int8_is_the_same_model_with_either_library(tiny, monkeypatch):
    def first_product():
        return projections(load_for_inference(locate(on_cpu(tiny(), "int8"))))[0](tokens)

    tokens = torch.randn(9, WIDTH, generator=torch.Generator().manual_seed(0))
    with_onednn = first_product()
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: False)
    assert error(with_onednn, first_product()) < 1e-5


async def test_int8_and_float32_never_share_a_journal_entry(tiny, journal):
    for dtype in MOST_ERROR:
        async with Model(on_cpu(tiny(), dtype)) as model:
            await Speaker(model, journal, FIXED_LENGTH).reply(QUESTION, draw=0)
    assert journal.counts == {"made": 2}


@both_forms
@pytest.mark.parametrize("architecture", ["llama", "smollm3"])
@torch.no_grad()
def test_activations_are_captured_and_spliced(tiny, architecture, dtype):
    files = locate(on_cpu(tiny(architecture), dtype))
    plain = load_model(files, "float32")
    outputs = []
    plain.model.layers[1].mlp.register_forward_hook(lambda *seen: outputs.append(seen[2]))
    exact = plain(IDS, output_hidden_states=True)
    stream, most = exact.hidden_states[2], MOST_ERROR[dtype]
    assert error(open_reader(files, "blocks.1.hook_resid_post").read(IDS), stream) < most
    assert error(open_reader(files, "blocks.1.hook_mlp_out").read(IDS), outputs[0]) < most
    bridge = Bridge(files, "blocks.1.hook_resid_post")
    assert error(bridge.logits(IDS, stream), exact.logits) < most
    favourite = plain.lm_head(plain.model.norm(stream[0, 5])).argmax()
    assert favourite in bridge.promoted(stream[0, 5], 3)


@both_forms
async def test_a_judge_gives_a_verdict(tiny, journal, dtype):
    settings = {"embedder": None, "personas": False, "wording": "paper"}
    engine = {"device": "cpu", "max_context": 8192}
    config = JudgeConfig(
        model={"name": tiny(layers=1), "dtype": dtype, "engine": engine}, **settings
    )
    seated = seat(config, load_codebook("default"), journal)
    async with seated.models[0]:
        found = await seated.judge("Is it nine? No, that is wrong.")
    assert "conflict" in found.counts


@pytest.mark.parametrize(
    "config",
    [
        transformers.GPT2Config(vocab_size=700, n_embd=32, n_layer=2, n_head=2),
        transformers.Qwen3MoeConfig(
            **{"vocab_size": 700, "hidden_size": 32, "num_hidden_layers": 2, "num_experts": 8},
            **{"num_attention_heads": 2, "num_key_value_heads": 1, "moe_intermediate_size": 32},
        ),
    ],
    ids=["gpt2", "experts"],
)
@torch.no_grad()
def test_other_kinds_of_layer_run_in_float32_and_are_refused_in_int8(tiny, tmp_path, config):
    files = locate(on_cpu(saved(tmp_path, tiny, config)))
    assert error(load_for_inference(files)(IDS).logits, load_model(files)(IDS).logits) < 1e-5
    with pytest.raises(UserError, match="in plain linear layers"):
        load_for_inference(replace(files, config=on_cpu(tmp_path, "int8")))


def test_without_avx2_float32_runs_and_int8_is_refused(tiny):
    script = (
        "import sys, torch\n"
        "from sotlab import ModelConfig\n"
        "from sotlab.engines.files import locate\n"
        "from sotlab.engines.transformers_engine.loading import load_for_inference\n"
        "for dtype in ('float32', 'int8'):\n"
        "    config = ModelConfig(name=sys.argv[1], dtype=dtype, engine={'device': 'cpu'})\n"
        "    logits = load_for_inference(locate(config))(torch.tensor([[5, 6]])).logits\n"
        "    print(dtype, bool(logits.isfinite().all()))\n"
    )
    environment = os.environ | {"ATEN_CPU_CAPABILITY": "default"}
    command = [sys.executable, "-c", script, tiny()]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout == "float32 True\n"
    assert "cannot run in int8 here: it needs an x86 processor with AVX2" in done.stderr


@pytest.mark.skipif(torch.mps.is_available(), reason="needs a machine with no Apple GPU")
async def test_a_device_that_is_not_there_is_named(tiny):
    config = ModelConfig(name=tiny(), engine={"device": "mps"})
    assert engine_kind(config) == "transformers"
    async with Model(config) as model:
        with pytest.raises(UserError, match="device is mps, and torch finds no such device"):
            await model.generate(Request("Oh", Sampling(max_tokens=2)))
    with pytest.raises(ValueError, match="int8 runs on the CPU"):
        ModelConfig(name=tiny(), dtype="int8", engine={"device": "mps"})
