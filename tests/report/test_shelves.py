import base64
import gzip
import json

import pytest

from sotlab.report import shelves
from sotlab.report.views import BrowsedProblem
from sotlab.runs.folder import Run


@pytest.fixture
def browse(cli, tmp_path, monkeypatch):
    """Runs the study on two samples of three problems, and gives its browser."""
    monkeypatch.setattr(shelves, "_CHARACTERS_PER_SHELF", 60)
    for model, words in (("a", "Wait, no. Is it odd? It is."), ("b", "Add.")):
        rows = [{"id": f"p{n % 3}", "response": f"{words} {model}{n}"} for n in range(6)]
        (tmp_path / f"{model}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    config = {
        "study": "traces",
        "imported": {model: {"path": f"{model}.jsonl"} for model in "ab"},
        "pairs": {"p": {"reasoning": "a", "instruct": "b"}},
        "judges": {"cues": {"instruments": ["conversational"]}},
    }
    (tmp_path / "e.yaml").write_text(json.dumps(config))

    def run(*settings):
        code, _, err = cli("run", "e.yaml", "--out", "run", *settings)
        assert code == 0, err
        return json.loads((tmp_path / "run" / "views.json").read_text())["sections"][-1]

    return run


def test_every_trace_is_in_the_page_or_on_one_shelf_with_its_own_spans(browse, tmp_path):
    section, folder = browse("browsed=2"), tmp_path / "run" / shelves.FOLDER
    (view,) = section["views"]
    assert "holds 4 of the traces" in section["text"]
    problems = view["problems"]
    for shelf in view["shelves"]:
        packed = (folder / f"{shelf['name']}.js").read_text().split('"')[1]
        own = json.loads(gzip.decompress(base64.b64decode(packed)))
        assert [card["id"] for card in shelf["problems"]] == [problem["id"] for problem in own]
        problems += own
    assert {path.stem for path in folder.iterdir()} == {s["name"] for s in view["shelves"]}
    assert len({problem["id"] for problem in problems}) == 6
    run = Run(tmp_path / "run")
    table = run.table("traces").merge(run.table("labels-cues"), on=["problem", "model", "sample"])
    expected = {
        row.text: list(map(list, zip(row.span_start, row.span_end, row.span_label, strict=True)))
        for row in table.itertuples()
    }
    traces = [trace for problem in problems for trace in problem["traces"]]
    assert (len(traces), any(expected.values())) == (12, True)
    assert {t["text"]: t["highlights"]["cues (lexical proxy)"] for t in traces} == expected


def test_only_shelves_that_no_page_wants_are_removed(tmp_path):
    problem = BrowsedProblem(id="p", group="g", question="q", traces=[])
    shelves.shelve([problem], [], tmp_path)
    (tmp_path / shelves.FOLDER / "mine.js").touch()
    (shelf,) = shelves.shelve([problem, problem], [], tmp_path)
    assert {path.stem for path in (tmp_path / shelves.FOLDER).iterdir()} == {shelf.name, "mine"}
