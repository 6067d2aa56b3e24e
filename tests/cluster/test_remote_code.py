"""A model's untrusted code is found before a job waits for it."""

import json
from types import SimpleNamespace


def test_a_tokenizer_that_is_code_must_be_trusted(lab, queue, monkeypatch):
    folder = lab.folder / "first"
    settings = {"tokenizer_class": "Odd", "auto_map": {"AutoTokenizer": ["odd.Odd", None]}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    monkeypatch.setattr("sotlab.engines.hub.cached_folder", lambda *_: folder)
    monkeypatch.setattr(
        "sotlab.plan.downloads.locate", lambda *_: SimpleNamespace(with_weights=lambda: folder)
    )
    lab.experiment(speakers={"one": lab.speaker("lab/first")})
    submit = ("submit", "e.yaml", "--cluster", "c.yaml", "--out", "run")
    for code, _, err in (lab.cli("download", "e.yaml"), lab.cli(*submit)):
        assert (code, "trust_remote_code" in err, queue.sent) == (2, True, [])
    trusted = "speakers.one.model.trust_remote_code=true"
    assert lab.cli("download", "e.yaml", trusted)[0] == 0
    assert "refused" not in lab.cli(*submit, trusted, "--dry-run")[2]
