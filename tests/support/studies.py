"""Running a study on scripted speakers, each with a behaviour of its own."""

import json
import random
from pathlib import Path

from sotlab import Model, Reply
from sotlab.runs.folder import Run

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
UNSERVED = "{url: null, max_context: null}"


def cast(monkeypatch, tmp_path, **behaviours):
    """Speakers' settings by name. A behaviour takes the messages and a seeded generator."""

    async def generate(self, request):
        text = behaviours[Path(self.name).name](request.prompt, random.Random(request.seed))
        return Reply(text, "stop", 9, len(text) // 4, None, None, False, "scripted")

    monkeypatch.setattr(Model, "generate", generate)
    for name in behaviours:
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "config.json").write_text(json.dumps({"name": name}))
    return {name: {"model": str(tmp_path / name)} for name in behaviours}


def run_study(cli, tmp_path, tree, *options):
    """Its findings by name, its run, and what it printed."""
    if isinstance(tree, dict):
        (tmp_path / "e.yaml").write_text(json.dumps(tree))
    code, out, err = cli(
        "run", "e.yaml" if isinstance(tree, dict) else tree, "--out", "run", *options
    )
    assert code == 0, err
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    return {found["name"]: found for found in summary["findings"]}, Run(tmp_path / "run"), out


def local(tiny, *keys):
    """Overrides that put a tiny model in place of each server."""
    return [
        f"{key}.model={{name: {tiny(seed=n % 2, layers=1)}, engine: {UNSERVED}}}"
        for n, key in enumerate(keys)
    ]
