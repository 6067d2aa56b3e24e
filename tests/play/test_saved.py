"""Which saved vectors a start lists, and which files a removal may delete."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
from support.playground import playing

from sotlab import Reader, load_vectors, vectors_from_pairs
from sotlab.runs.hashing import digest
from sotlab.vectors.about import About
from sotlab.vectors.layered import Vectors


def cards(client):
    return {card["name"]: card for card in client.status()["vectors"]}


def save_as_the_release_did(model, folder, name, pairs):
    """Pairs as JSON Lines, and no receipts. It left out texts of one token."""
    text = "".join(f"{json.dumps({'positive': a, 'negative': b})}\n" for a, b in pairs)
    stem = f"{name}-{digest([text, Reader(model).files.fingerprint, 'auto'])[:8]}"
    (folder / f"{stem}.jsonl").write_text(text)
    vectors = vectors_from_pairs(model, pairs)
    vectors.about.method = "mean at span, of 1 positive and 2 negative examples"
    vectors.save(path := folder / f"{stem}.safetensors")
    os.utime(path, (0, 0))
    return path


def test_a_start_lists_this_model_s_and_deletes_only_what_it_wrote(subject_of, tiny, tmp_path):
    with playing(subject_of(tiny()), tmp_path) as client:
        made = {
            name: Path(client.ask("vector", name=name, text=f"{name} | no")["path"])
            for name in ("mood", "changed", "given")
        }
    folder = tmp_path / "vectors"
    released = save_as_the_release_did(tiny(), folder, "mood", [("a", "b b"), ("c c", "d d")])
    shutil.copyfile(made["mood"], made["changed"])
    Vectors({0: np.ones(3)}, About(model="another")).save(folder / "theirs-0123abcd.safetensors")
    (folder / "broken-0123abcd.safetensors").write_text("not tensors")
    subject = subject_of(tiny())
    subject.add_vectors(load_vectors(made["given"]))

    with playing(subject, tmp_path) as client:
        listed = cards(client)
        assert listed.keys() == {"file", "mood", "changed", released.stem, made["given"].stem}
        assert (listed["mood"]["path"], listed["mood"]["caveat"]) == (str(made["mood"]), "")
        assert "only 1 positive and 2 negative" in listed[released.stem]["caveat"]
        assert client.ask("pairs", name=released.stem) == {"text": "a | b b\nc c | d d"}
        broken, foreign = client.status()["unlisted"]
        assert ("broken-0123abcd" in broken, foreign.endswith("not listed: 1.")) == (True, True)
        before = set(folder.iterdir())
        outcomes = {name: client.ask("remove", name=name)["outcome"] for name in listed}
        assert {path.name for path in before - set(folder.iterdir())} == {
            made["mood"].name,
            f".{made['mood'].name}.sotlab",
        }
        assert [name for name in listed if "left as it is" not in outcomes[name]] == ["mood"]
        client.ask("put-back", name="changed")
        assert "no vector" in client.refusal("remove", name="../vectors/given")

    with playing(subject_of(tiny()), tmp_path) as client:
        assert cards(client).keys() == {"file", "changed", "given"}
    with playing(subject_of(tiny("qwen2")), tmp_path) as client:
        assert cards(client).keys() == {"file"}
