"""The examples of docs/diff.md, on two tiny models."""

from pathlib import Path

from support.manual import DOCS, MODEL, blocks, follow

from sotlab import load_vectors
from sotlab.runs.replaying import only_replaying


def test_the_command_and_then_python_give_one_diff(cli, tiny, monkeypatch):
    base, trained = (tiny(layers=17, extra_eos=(), seed=seed) for seed in (1, 0))
    page = (DOCS / "diff.md").read_text().replace(MODEL, trained)
    page = page.replace(MODEL.removesuffix("-Instruct"), base)
    printed, steered = follow(page, cli)
    assert "KL from the base model" in printed
    assert "in the unit raw" in steered
    assert len(load_vectors("runs/diff/shift.safetensors")) == 17

    stored = Path("runs/diff/summary.json").read_text()
    # In this process, since another would spend its time importing torch.
    monkeypatch.setattr("sotlab.api.diffing.run_command", lambda arguments: cli(*arguments))
    Path("runs/diff/summary.json").unlink()
    with only_replaying():
        exec(*blocks(page, "python"), names := {})
    assert Path("runs/diff/summary.json").read_text() == stored
    assert names["run"].findings.loc["kl", "n"] == 4
