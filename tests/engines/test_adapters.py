"""LoRA checkpoints as TRL and verl leave them, saved by peft."""

import json
import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from support.hub import hub, point_at
from transformers import AutoModelForCausalLM

from sotlab import UserError
from sotlab.engines.config import ModelConfig
from sotlab.engines.files import locate
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.engines.transformers_engine.loading import load_model

IDS = torch.tensor([[0, 9, 17, 40, 5]])


@pytest.fixture(autouse=True)
def scratch_cache(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "cache"))


def adapt(base, folder, seed=0, **settings):
    """Save a random adapter, and return the logits of the model that wears it."""
    torch.manual_seed(seed)
    lora = LoraConfig(**{"target_modules": "all-linear", "init_lora_weights": False} | settings)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), lora).eval()
    model.save_pretrained(folder)
    return model(IDS).logits


def files(folder):
    return locate(ModelConfig(name=str(folder), engine={"device": "cpu"}))


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize(
    ("layout", "architecture", "settings"),
    [
        ("trl", "llama", {}),
        ("verl", "llama", {"use_rslora": True}),
        ("trl", "gpt2", {"target_modules": ["c_attn", "lm_head"]}),  # Its embeddings are tied.
    ],
)
def test_a_checkpoint_loads_with_its_adapter(tiny, tmp_path, layout, architecture, settings):
    base, step = tiny(architecture), tmp_path / "step"
    if layout == "verl":
        shutil.copytree(base, step)
    adapter = step / "lora_adapter" if layout == "verl" else step
    wanted, found = adapt(base, adapter, **settings), files(step)
    assert not torch.allclose(load_model(files(base))(IDS).logits, wanted, atol=0.1)
    assert torch.allclose(load_model(found)(IDS).logits, wanted, atol=1e-3)
    assert load_tokenizer(found).encode("a b") == load_tokenizer(files(base)).encode("a b")
    adapt(base, adapter, seed=1, **settings)
    assert len({found.fingerprint, files(step).fingerprint, files(base).fingerprint}) == 3


def test_an_adapter_s_tokenizer_wins_over_its_base_s(tiny, tmp_path):
    adapt(tiny(), tmp_path / "step")
    tokenizer = load_tokenizer(files(tiny()))
    tokenizer.chat_template = "As trained"
    tokenizer.save_pretrained(tmp_path / "step")
    assert load_tokenizer(files(tmp_path / "step")).chat_template == "As trained"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lora_alpha": 0}, "lora_alpha is 0"),
        ({"base_model_name_or_path": None}, "set base_model_name_or_path"),
        ({"base_model_name_or_path": "/gone/base"}, "needs its base model"),
        ({"target_modules": ["q_proj"]}, "cannot be merged"),
    ],
)
def test_an_adapter_that_would_not_act_is_refused(tiny, tmp_path, change, cause):
    adapt(tiny(), tmp_path / "step")
    path = tmp_path / "step" / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match=cause):
        files(tmp_path / "step").with_weights()


def test_an_adapter_that_may_be_merged_already_is_refused(tiny, tmp_path):
    adapt(tiny(), shutil.copytree(tiny(), tmp_path / "step"))
    with pytest.raises(UserError, match="both a model and a LoRA adapter"):
        files(tmp_path / "step")


@pytest.mark.parametrize("given", ["", "actor", "actor/huggingface"])
def test_verl_s_shards_are_refused_with_the_command_that_merges_them(tmp_path, given):
    (tmp_path / "actor" / "huggingface").mkdir(parents=True)
    (tmp_path / "actor" / "huggingface" / "config.json").write_text("{}")
    (tmp_path / "actor" / "model_world_size_2_rank_0.pt").touch()
    with pytest.raises(UserError, match=r"verl.model_merger merge --backend fsdp .*/actor "):
        files(tmp_path / given)


def test_a_hub_model_with_an_adapter_beside_it_is_not_run_as_its_base(monkeypatch, tmp_path):
    uploaded = dict.fromkeys(["config.json", "lora_adapter/adapter_config.json"], b"{}")
    with hub({"lab/model": uploaded}) as address:
        point_at(monkeypatch, address, tmp_path / "hub")
        with pytest.raises(UserError, match="hf download lab/model"):
            files("lab/model").with_weights()


def test_one_model_at_two_steps_is_refused(cli, tiny, tmp_path):
    shutil.copytree(tiny(), tmp_path / "copy")
    runs = {"mine": {"checkpoints": {0: tiny(), 200: "copy"}}}
    (tmp_path / "e.yaml").write_text(json.dumps({"study": "emergence", "imported": runs}))
    code, _, err = cli("run", "e.yaml")
    assert (code, "are the same model" in " ".join(err.split())) == (2, True)
