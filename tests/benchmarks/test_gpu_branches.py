"""Each benchmark as it runs on a GPU, with a narrow model and a stand-in for vLLM."""

import importlib
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from sotlab.engines.chat import Chat

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
NARROW = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 16, "vocab_size": 20_000}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1}


class StubEngine:
    """Renders each prompt as the real engine does, so a wrong template or context raises."""

    width = None

    def __init__(self, files, layers):
        self._chat, self._context = Chat(files), files.config.engine.max_context
        assert self._context <= files.shape("max_position_embeddings")
        assert (files.config.dtype, files.config.variant) == ("bfloat16", {"load_format": "dummy"})

    async def generate(self, request):
        rendered = self._chat.render(request, self._context)
        ids = [300 + request.seed % 1000] * request.sampling.max_tokens
        steered = [False] * (len(rendered.ids) + len(ids) - 1)
        return self._chat.reply(request, rendered, ids, None, "stub", steered=steered)

    async def close(self):
        pass


class StubLlm:
    llm_engine = SimpleNamespace(engine_core=SimpleNamespace(shutdown=lambda: None))

    def __init__(self, enforce_eager, **_):
        assert not enforce_eager

    def generate(self, _prompts, parameters, use_tqdm):
        outputs = [SimpleNamespace(token_ids=[0] * own.max_tokens) for own in parameters]
        return [SimpleNamespace(outputs=[output]) for output in outputs]


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setenv("VLLM_CPU_NUM_OF_RESERVED_CPU", "0")
    models = importlib.import_module("models")
    monkeypatch.setattr(models, "has_gpu", lambda: True)
    monkeypatch.setattr(models, "LLAMA_8B", models.LLAMA_8B | NARROW | HEADS)
    monkeypatch.setattr("sotlab.engines.vllm_engine.engine.VllmEngine", StubEngine)
    monkeypatch.setattr(importlib.import_module("lens_peer"), "FOLDER", tmp_path)
    vllm = SimpleNamespace(LLM=StubLlm, SamplingParams=SimpleNamespace)
    monkeypatch.setattr(importlib.import_module("steering_speed"), "import_vllm", lambda: vllm)

    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, "--rounds=1", *arguments])
        importlib.import_module(name).main()
        return capsys.readouterr().out

    yield run
    for path in BENCHMARKS.glob("*.py"):
        sys.modules.pop(path.stem, None)


def rivals(out):
    results = [json.loads(line) for line in out.splitlines()[1:]]
    return [result["against"] for result in results if result.get("ratio", 0) > 0]


def test_steering_speed(run):
    out = run("steering_speed", "--requests=2", "--new-tokens=2")
    assert rivals(out) == [
        "unsteered",
        "unsteered",
        "the same with no probe",
        "eager",
        "transformers",
    ]
    assert "it is not installed" in out


def test_team_speed(run):
    assert rivals(run("team_speed", "--episodes=4")) == ["one call at a time", "lock-step"]


def test_scan_speed(run):
    out = run("scan_speed", "--tokens=1024", "--features=64", "--batch=512")
    assert rivals(out) == ["truncated", "full"]
