import json
import os
import subprocess
import sys
from itertools import count, islice
from pathlib import Path

import pytest
from support.benchmarks import write_benchmark
from support.hub import COMMIT, hub
from support.studies import EXPERIMENTS

from sotlab.errors import UserError
from sotlab.features import corpus
from sotlab.features.config import SYNTHETIC, TextSource

# `datasets` would also ask a second host, which this hub does not have.
SOTLAB = (
    "import datasets, sotlab.cli.app as a; datasets.config.USE_PARQUET_EXPORT = False; a.main()"
)


def listed(cli, *arguments):
    code, printed, errors = cli("download", *arguments, "--dry-run")
    assert code == 0, errors
    return {tuple(line.split()[:2]) for line in printed.splitlines()}


def test_all_that_the_stages_and_the_needed_runs_take_is_listed(cli):
    assert listed(cli, EXPERIMENTS / "bridges" / "paper.yaml") >= {
        ("model", "deepseek-ai/DeepSeek-R1-Distill-Llama-8B"),
        ("SAE", "llama_scope_r1_distill/l15r_800m_slimpajama"),
        ("corpus", "DKYoon/SlimPajama-6B"),
        ("dataset", "Jiayi-Pan/Countdown-Tasks-3to4"),
        ("dataset", "openai/gsm8k"),
    }
    assert listed(cli, EXPERIMENTS / "emergence" / "paper.yaml", "arms=[none]", "task=gsm8k") == {
        ("dataset", "openai/gsm8k"),
        ("model", "Qwen/Qwen2.5-3B"),
        ("model", "meta-llama/Llama-3.2-3B"),
        ("model", "Qwen/Qwen2.5-72B-Instruct"),
        ("embedder", "sentence-transformers/all-MiniLM-L6-v2"),
    }
    elsewhere = "speakers.member.model.engine.url=http://gpu7:8000"
    assert listed(cli, EXPERIMENTS / "norms" / "paper.yaml", elsewhere) == {
        ("dataset", "TIGER-Lab/MMLU-Pro"),
        ("model", "google/gemma-3-4b-it"),
        ("model", "Qwen/Qwen3-32B"),
    }


def test_an_offline_corpus_is_the_stream_s_opening_and_never_passes_for_all_of_it(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(corpus, "_stored_path", lambda own: tmp_path / own.split)
    endless, short = TextSource(name="lab/text"), TextSource(name="lab/text", split="test")
    monkeypatch.setattr(corpus, "_streamed", lambda _: (f"{n:09}\n" for n in count()))
    corpus.store_opening(endless, 20_000)
    corpus.store_opening(endless, 15_000)
    documents = corpus.documents(endless, 0)
    assert list(islice(documents, 2000)) == [f"{n:09}\n" for n in range(2000)]
    with pytest.raises(UserError, match="sotlab download"):
        next(documents)
    monkeypatch.setattr(corpus, "_streamed", lambda _: iter(["all", "of it"]))
    corpus.store_opening(short, 20_000)
    assert list(corpus.documents(short, 0)) == ["all", "of it"]


@pytest.mark.system
def test_after_a_download_the_run_needs_no_hub(tiny, tmp_path, monkeypatch):
    from support.saes import RELEASE, serve_llama_scope

    serve_llama_scope(tmp_path, monkeypatch)
    model = {own.name: own.read_bytes() for own in Path(tiny()).iterdir()}
    puzzles = Path(write_benchmark(tmp_path, "countdown"))
    texts = (json.dumps({"text": own}) for own in islice(corpus.documents(SYNTHETIC, 0), 1500))
    inside = "800M-Slimpajama-0-OpenR1-Math-220k/L15R"
    repositories = {
        "lab/speaker": model,
        "lab/judge": model,
        "lab/embedder": model,
        "lab/puzzles": {f"train{puzzles.suffix}": puzzles.read_bytes()},
        "lab/text": {"train.jsonl": "\n".join(texts).encode()},
        "fnlp/Llama-Scope-R1-Distill": {
            f"{inside}/{name}": (tmp_path / name).read_bytes()
            for name in ("config.json", "sae_weights.safetensors")
        },
    }
    experiment = {"study": "steering", "model": "lab/speaker", "corpus": "lab/text", "sae": RELEASE}
    experiment["judge"] = {"model": "lab/judge", "embedder": "lab/embedder", "personas": True}
    experiment["judge"] |= {"instruments": ["conversational"], "sampling": {"max_tokens": 8}}
    experiment["problems"] = {"countdown": {"source": "lab/puzzles"}}
    (tmp_path / "e.yaml").write_text(json.dumps(experiment | {"search": {"feature": 39}}))
    clean = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    clean |= {"HF_HOME": str(tmp_path / "cache"), "OMP_NUM_THREADS": "1", "no_proxy": "127.0.0.1"}

    def sotlab(*arguments, **more):
        command = [sys.executable, "-c", SOTLAB, *arguments, "e.yaml", "--smoke"]
        return subprocess.run(
            command, cwd=tmp_path, env=clean | more, capture_output=True, text=True
        )

    with hub(repositories) as url:
        fetched = sotlab("download", HF_ENDPOINT=url)
    assert fetched.returncode == 0, fetched.stderr
    assert len(fetched.stdout.splitlines()) == len(repositories)
    assert list(tmp_path.glob("cache/hub/models--lab--embedder/snapshots/*/model.safetensors"))
    ran = sotlab("run", "--out", "run", HF_ENDPOINT=url, HF_HUB_OFFLINE="1")
    assert ran.returncode == 0, ran.stderr
    pinned = json.loads((tmp_path / "run/manifest.json").read_text())["models"]
    assert pinned["lab/speaker"] == pinned["lab/judge"] == COMMIT


def test_one_that_fails_does_not_hold_up_the_others(lab, monkeypatch):
    fetched = []

    def locate(config, _pinned):
        if config.name == "lab/gated":
            raise UserError("lab/gated is gated.")
        return type("Files", (), {"with_weights": lambda: fetched.append(config.name)})

    monkeypatch.setattr("sotlab.plan.downloads.locate", locate)
    lab.experiment(speakers={"a": {"model": "lab/gated"}, "b": {"model": "lab/open"}})
    code, _, errors = lab.cli("download", "e.yaml")
    assert (code, fetched) == (2, ["lab/open"])
    assert "1 of 2 were not fetched.\nlab/gated is gated." in errors
