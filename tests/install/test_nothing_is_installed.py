"""sotlab never changes the environment that it runs in."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

import sotlab
from sotlab import Model
from sotlab.features.readers import Bridge, open_reader


@pytest.fixture
def multimodal(tiny, tmp_path):
    """A Gemma 3 with a vision tower and no preprocessor, so that its processor fails to load."""
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(tiny())
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    text = {"num_hidden_layers": 2, "num_key_value_heads": 2, "vocab_size": len(tokenizer)}
    config = transformers.Gemma3Config(
        text_config=shape | text | {"head_dim": 16},
        vision_config=shape | {"num_hidden_layers": 1, "image_size": 28, "patch_size": 14},
        mm_tokens_per_image=4,
    )
    transformers.Gemma3ForConditionalGeneration(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    return Model(str(tmp_path)).files


def test_a_multimodal_model_s_features_open_with_no_installer_run(multimodal, monkeypatch):
    import transformer_lens.model_bridge  # noqa: F401

    started = []

    def refuse(command, *_, **__):
        started.append(command)
        raise subprocess.CalledProcessError(1, command)

    monkeypatch.setitem(sys.modules, "torchvision", None)
    monkeypatch.setattr(subprocess, "Popen", refuse)
    ids, hook = torch.tensor([[5, 6, 7]]), "blocks.0.hook_resid_post"
    stream = Bridge(multimodal, hook).read(ids)
    assert started == []
    assert stream.allclose(open_reader(multimodal, hook).read(ids), atol=1e-4)


def test_no_command_in_the_source_names_an_installer():
    for path in Path(sotlab.__file__).parent.rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text()))
        words = {node.value for node in nodes if isinstance(node, ast.Constant)}
        assert not words & {"pip", "uv", "conda", "micromamba", "ensurepip"}, path
