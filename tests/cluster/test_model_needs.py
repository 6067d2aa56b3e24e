"""What a model needs beside its weights is found missing before a job waits for it."""

import json
import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from sotlab.engines import harmony


@pytest.fixture
def downloaded(lab, queue, monkeypatch):
    """The folder of the hub model lab/first, which an offline job serves."""
    folder = lab.folder / "first"
    monkeypatch.setattr("sotlab.engines.hub.cached_folder", lambda *_: folder)
    monkeypatch.setattr(
        "sotlab.plan.downloads.locate", lambda *_: SimpleNamespace(with_weights=lambda: folder)
    )
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(lab.folder / "assets"))
    for name in harmony.VARIABLES:
        monkeypatch.delenv(name, raising=False)
    lab.experiment(speakers={"one": lab.speaker("lab/first")})
    lab.cluster(offline=True)
    return folder


def submit(lab, *more):
    return lab.cli("submit", "e.yaml", "--cluster", "c.yaml", "--out", "run", *more)


def test_a_tokenizer_that_is_code_must_be_trusted(lab, queue, downloaded):
    settings = {"tokenizer_class": "Odd", "auto_map": {"AutoTokenizer": ["odd.Odd", None]}}
    (downloaded / "tokenizer_config.json").write_text(json.dumps(settings))
    for code, _, err in (lab.cli("download", "e.yaml"), submit(lab)):
        assert (code, "trust_remote_code" in err, queue.sent) == (2, True, [])
    trusted = "speakers.one.model.trust_remote_code=true"
    assert lab.cli("download", "e.yaml", trusted)[0] == 0
    assert "refused" not in submit(lab, trusted, "--dry-run")[2]


def test_the_vocabulary_of_gpt_oss_is_downloaded_to_where_a_job_looks(
    lab, queue, downloaded, monkeypatch
):
    (downloaded / "config.json").write_text(json.dumps({"model_type": "gpt_oss"}))
    code, _, err = submit(lab)
    assert (code, "needs a vocabulary" in err, queue.sent) == (2, True, [])

    def load(_name):
        Path(os.environ["TIKTOKEN_RS_CACHE_DIR"], "vocabulary").touch()

    library = module_from_spec(ModuleSpec("openai_harmony", None))
    library.load_harmony_encoding = load
    library.HarmonyEncodingName = SimpleNamespace(HARMONY_GPT_OSS="")
    monkeypatch.setitem(sys.modules, "openai_harmony", library)
    assert lab.cli("download", "e.yaml")[0] == 0
    del os.environ["TIKTOKEN_RS_CACHE_DIR"]
    assert "refused" not in submit(lab, "--dry-run")[2]
    harmony.use_stored_vocabulary()
    assert Path(os.environ["TIKTOKEN_RS_CACHE_DIR"], "vocabulary").exists()
