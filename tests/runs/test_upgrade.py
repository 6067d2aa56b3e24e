import base64
import gzip
import json
import shutil
from pathlib import Path

import pytest

from sotlab.report import shelves
from sotlab.report.stored import Stored
from sotlab.runs import upgrade
from sotlab.runs.folder import Run

TRACES = Path(__file__).parents[1] / "fixtures" / "format-1"
SHELF = f"{shelves.FOLDER}/{'0' * 32}.js"


@pytest.fixture
def shelved_run(tmp_path):
    """A run of format 1 with 40 long traces in a file beside its report."""
    run = Path(shutil.copytree(TRACES, tmp_path / "run"))
    page = json.loads((run / "views.json").read_text())
    (browser,) = (v for s in page["sections"] for v in s["views"] if v["kind"] == "browser")
    browser["shelves"] = [{"name": "0" * 32, "problems": []}]
    (run / "views.json").write_text(json.dumps(page))
    spans = {"cues": [[0, 4, "conflict"]]}
    trace = {"model": "aloud", "correct": None, "text": "Wait" * 25_000, "note": ""}
    problem = {"id": "p", "group": "g", "question": "Q", "traces": [trace | {"highlights": spans}]}
    packed = base64.b64encode(gzip.compress(json.dumps([problem] * 40).encode())).decode()
    (run / shelves.FOLDER).mkdir()
    (run / SHELF).write_text(f'document.currentScript.packed = "{packed}";\n')
    return run, len(browser["problems"])


def viewer_section(run):
    sections = Stored.read(Run(run)).page.sections
    return next((s, view) for s in sections for view in s.views if view.kind == "viewer")


def test_traces_beside_an_old_report_are_all_shown_and_stay_out_of_the_page(cli, shelved_run):
    run, in_page = shelved_run
    _, viewer = viewer_section(run)
    assert len({entry.id for entry in viewer.entries}) == in_page + 40
    assert viewer.entries[-1].transcripts[0].messages[0].judged == {"cues": [(0, 4, "conflict")]}
    assert cli("report", run)[0] == 0
    assert (run / "report.html").stat().st_size < 1_500_000
    assert (run / SHELF).exists()
    assert len(list((run / shelves.FOLDER).iterdir())) > 1


def test_a_lost_file_of_traces_is_named(shelved_run):
    run, in_page = shelved_run
    (run / SHELF).unlink()
    section, viewer = viewer_section(run)
    assert len(viewer.entries) == in_page
    assert f"{SHELF} is missing" in section.warnings[-1]


def test_a_dose_keeps_the_unit_that_it_had(tmp_path):
    (tmp_path / "config.yaml").write_text("selection: {unit: activation}")
    defaults = dict.fromkeys(["run", "vector", "layer", "unit"]) | {"mode": "add", "tokens": "all"}
    file = defaults | {"vector": "v.safetensors", "dose": 0.3}
    steerings = [file, file | {"mode": "ablate"}, defaults | {"run": str(tmp_path), "dose": 1}]
    stored = {"study": "traces", "speakers": {"a": {"steering": steerings}}}
    upgraded = upgrade.settings(stored)["speakers"]["a"]["steering"]
    assert [steering["unit"] for steering in upgraded] == ["raw", None, "residual"]
    single = {f"speakers.b.steering.{key}": value for key, value in file.items()}
    fixed = upgrade.fixed_settings({"speakers.a.steering": steerings} | single)
    assert (fixed["speakers.a.steering"], fixed["speakers.b.steering.unit"]) == (upgraded, "raw")


def test_only_a_steering_is_given_a_unit():
    written = {"vector": "v.safetensors", "dose": 0.3}
    needed = {"study": "mine.py", **written, "steering": written}
    stored = {"study": "mine.py", **written, "push": written}
    assert upgrade.settings(stored | {"needs": {"earlier": needed}}) == stored | {
        "needs": {"earlier": needed | {"steering": written | {"unit": "raw"}}}
    }


def test_a_sweep_keeps_the_units_and_gates_that_it_had_by_default():
    file, run = {"vector": "v.safetensors", "layer": 1}, {"run": "found", "dose": 1}
    speakers = {"a": {"steering": file, "probes": [file]}, "b": {"steering": run}}
    sweep = {"speakers.a.steering.dose": [1, 2], "speakers.c.steering": [file | {"dose": 1}]}
    upgraded = upgrade.settings({"study": "traces", "speakers": speakers, "sweep": sweep})
    assert upgraded["speakers"] == {
        "a": {"steering": file | {"unit": "raw"}, "probes": [file]},
        "b": {"steering": run | {"tokens": "generated"}},
    }
    assert upgraded["sweep"]["speakers.c.steering"] == [file | {"dose": 1, "unit": "raw"}]
    without_dose = {
        "a.steering.vector": "v.gguf",
        "a.steering.mode": "add",
        "a.steering.unit": None,
    }
    assert upgrade.fixed_settings(without_dose)["a.steering.unit"] == "raw"


def test_a_sweep_of_the_demo_s_puzzles_tests_as_many_as_it_did():
    upgraded = upgrade.settings({"study": "demo", "sweep": {"puzzles.count": [12, 24]}})
    assert upgraded["sweep"] == {"problems.countdown.count": [20, 32]}
    assert upgraded["selection"]["problems"] == 8


def test_renamed_keys_move_in_the_config_its_sweep_and_what_it_needs():
    old = {
        "study": "war-room",
        "imports": {"v1.5": "a.jsonl"},
        "published": {"other": 1},
        "published_cosines": {"A": 0.56},
    }
    new = {
        "study": "war-room",
        "imported": {"v1.5": {"path": "a.jsonl"}},
        "published": {"other": 1, "cosine: A": 0.56},
    }
    stored = old | {"sweep": {"imports.b": ["x", "y"]}, "needs": {"runs/earlier": old}}
    assert upgrade.settings(stored) == new | {
        "sweep": {"imported.b.path": ["x", "y"]},
        "needs": {"runs/earlier": new},
    }
