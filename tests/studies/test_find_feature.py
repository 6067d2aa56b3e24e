"""`Plan.find_feature` in a user's study: the example that draws a dose curve."""

import ast
import json
from pathlib import Path

import numpy as np
import pytest
from support.models import linked
from support.scripted import SCRIPT, behave
from support.studies import EXPERIMENTS, run_study

from sotlab import Model, Reply
from sotlab.runs.folder import Run

EXAMPLE = EXPERIMENTS / "examples" / "dose_curve.py"


def test_the_example_imports_only_sotlab():
    imports = [n for n in ast.walk(ast.parse(EXAMPLE.read_text())) if hasattr(n, "names")]
    assert {node.module for node in imports} == {"typing", "sotlab"}


def test_the_example_finds_a_feature_and_draws_its_dose_curve_with_bands(cli, tiny, tmp_path):
    tokenizer = Model(tiny()).reader.chat.tokenizer

    def surprised_by_enough_of_the_best_feature(call):
        text = "It is late. So it is. We go home."
        if call.steering:
            best = Run(tmp_path / "run").table("candidates").iloc[0]
            dose = call.steering.scale * np.linalg.norm(call.steering.vector) / best["median_norm"]
            if np.array_equal(call.steering.vector, best["vector"]) and dose > 0.99:
                text = "It is late. Oh, so it is. We go home."
        ids = tokenizer.encode(text, add_special_tokens=False)
        return Reply(text, "stop", 9, len(ids), ids, None, False, "scripted")

    behave(surprised_by_enough_of_the_best_feature)
    tree = {
        "study": str(EXAMPLE),
        "model": {"name": linked(tiny(), tmp_path), "script": SCRIPT},
        "sae": {"tokens": 2048, "features": 64, "k": 4, "steps": 10},
        "scan": {"tokens": 2048, "contexts": 2},
        "search": {"route": "gradient", "candidates": 2},
        "problems": {"sums": {"count": 12}},
        "search_problems": 2,
    }
    found, run, _ = run_study(cli, tmp_path, tree, "sae.least_explained_variance=null")
    assert found["marker: feature at 1 - random at 1"]["estimate"] == 1
    assert set(run.table("replies")["problem"]).isdisjoint(run.table("baseline")["problem"])
    sections = json.loads(run.views_path.read_text())["sections"]
    curve = next(view for part in sections for view in part["views"] if view["kind"] == "curve")
    feature, random = curve["series"]
    assert (feature["x"], feature["y"], random["y"]) == ([0, 0.5, 1, 1.5], [0, 0, 1, 1], [0] * 4)
    assert feature["high"][0] > 0
    assert feature["low"][2] < 1

    code, out, err = cli("steer", "run", "Hello?", "--dose", 1, "--only-at", "sentence_ends")
    assert (code, "Oh, so it is" in out) == (0, True), err
    code, out, err = cli("features", "show", "run", 7)
    assert (code, "Feature 7" in Path(out.strip()).read_text()) == (0, True), err


@pytest.mark.parametrize(
    ("override", "message"),
    [("corpus=own", "needs own_problems"), ("gate.only_at=[unpronounceable]", "is not one token")],
)
def test_a_dry_run_of_the_example_names_what_does_not_fit(cli, tiny, tmp_path, override, message):
    (tmp_path / "e.yaml").write_text(json.dumps({"study": str(EXAMPLE), "model": tiny()}))
    code, _, err = cli("run", "e.yaml", "--dry-run", override)
    assert (code, message in err) == (2, True), err
