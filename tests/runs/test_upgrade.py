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
    file = {"vector": "v.safetensors", "dose": 0.3, "unit": None}
    steerings = [file, file | {"mode": "ablate"}, {"run": str(tmp_path), "dose": 1, "unit": None}]
    stored = {"study": "traces", "speakers": {"a": {"steering": steerings}}}
    upgraded = upgrade.settings(stored)["speakers"]["a"]["steering"]
    assert [steering["unit"] for steering in upgraded] == ["raw", None, "residual"]
    single = {f"speakers.b.steering.{key}": value for key, value in file.items()}
    fixed = upgrade.fixed_settings({"speakers.a.steering": steerings} | single)
    assert (fixed["speakers.a.steering"], fixed["speakers.b.steering.unit"]) == (upgraded, "raw")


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
