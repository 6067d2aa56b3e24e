"""On an offline node, a dataset is the revision that was asked for."""

import os
import subprocess
import sys

import pytest
from support import hub

# `datasets` would also ask a second host, which this hub does not have.
LOAD = """
import sys, datasets
from sotlab.errors import UserError
from sotlab.text.hub import load_dataset
datasets.config.USE_PARQUET_EXPORT = False
for revision in sys.argv[1:]:
    try:
        print(load_dataset("sums", "lab/sums", split="train", revision=revision or None)[0]["text"])
    except UserError:
        print("refused")
"""


@pytest.mark.system
def test_a_later_download_does_not_stand_in_for_an_earlier_revision(tmp_path, monkeypatch):
    variables = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    variables |= {"HF_HOME": str(tmp_path), "no_proxy": "127.0.0.1"}

    def load(*revisions, **more):
        command = [sys.executable, "-c", LOAD, *revisions]
        return subprocess.check_output(command, env=variables | more, text=True).split()

    earlier = hub.COMMIT
    with hub.hub({"lab/sums": {"train.jsonl": b'{"text": "old"}'}}) as url:
        assert load(earlier, HF_ENDPOINT=url) == ["old"]
    monkeypatch.setattr(hub, "COMMIT", "e" * 40)
    with hub.hub({"lab/sums": {"train.jsonl": b'{"text": "new"}'}}) as url:
        assert load("", HF_ENDPOINT=url) == ["new"]
    offline = load(earlier, "", "f" * 40, HF_ENDPOINT=url, HF_HUB_OFFLINE="1")
    assert offline == ["old", "new", "refused"]
