import json

import pytest
from support.viewers import viewers

from sotlab.report import shelves
from sotlab.report.transcripts import Entry, Viewer
from sotlab.report.views import Page, Section
from sotlab.runs.folder import Run


def shelved(folder, *ids):
    entries = [Entry(id=name, prompt="$x$", transcripts=[]) for name in ids]
    return shelves.filled(Viewer(title="t"), entries, folder, held=0)


def test_every_trace_is_in_the_page_or_on_one_shelf_with_its_own_spans(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(shelves, "_CHARACTERS_PER_SHELF", 60)
    for model, words in (("a", "Wait, no. Is it odd? It is."), ("b", "Add.")):
        rows = [{"id": f"p{n % 3}", "response": f"{words} {model}{n}"} for n in range(6)]
        (tmp_path / f"{model}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    config = {
        "study": "traces",
        "imported": {model: {"path": f"{model}.jsonl"} for model in "ab"},
        "pairs": {"p": {"arm": "a", "control": "b"}},
        "judges": {"cues": {"instruments": ["conversational"]}},
    }
    (tmp_path / "e.yaml").write_text(json.dumps(config))
    code, _, err = cli("run", "e.yaml", "--out", "run", "browsed=2")
    assert code == 0, err
    run = Run(tmp_path / "run")
    view = viewers(run.path)["Traces"]
    assert sum(len(shelf.cards) for shelf in view.shelves) == 4
    assert len({entry.id for entry in view.entries}) == 6
    table = run.table("traces").merge(run.table("labels-cues"), on=["problem", "arm", "sample"])
    expected = {
        row.text: list(zip(row.span_start, row.span_end, row.span_label, strict=True))
        for row in table.itertuples()
    }
    messages = [own.messages[0] for entry in view.entries for own in entry.transcripts]
    assert (len(messages), any(expected.values())) == (12, True)
    assert {own.text: own.judged["cues (lexical proxy)"] for own in messages} == expected
    assert view.labels["conflict"].startswith("One view disputes")
    assert cli("run", "e.yaml", "--out", "run", "browsed=1")[0] == 0
    wanted = {shelf.name for shelf in viewers(run.path)["Traces"].shelves}
    assert wanted != {shelf.name for shelf in view.shelves}
    assert {path.stem for path in (run.path / shelves.FOLDER).iterdir()} == wanted


def test_only_shelves_that_no_viewer_of_the_page_wants_are_removed(tmp_path):
    shelved(tmp_path, "stale")
    (tmp_path / shelves.FOLDER / "mine.js").touch()
    views = [shelved(tmp_path, "a"), shelved(tmp_path, "b")]
    sections = [Section(title="s", text="", views=[view]) for view in views]
    shelves.remove_unused(Page(title="t", sections=sections), tmp_path)
    left = {path.stem for path in (tmp_path / shelves.FOLDER).iterdir()}
    assert left == {"mine", *(view.shelves[0].name for view in views)}


def test_a_shelf_that_is_there_is_not_typeset_again(tmp_path, monkeypatch):
    first = shelved(tmp_path, "a")
    monkeypatch.setattr(shelves, "formulas_in", lambda _: pytest.fail("typeset twice"))
    assert shelved(tmp_path, "a") == first


def test_no_two_entries_share_an_id(tmp_path):
    (shelf,) = shelved(tmp_path, "a", "a (2)", "a", "a", "a (3)").shelves
    assert [card.id for card in shelf.cards] == ["a", "a (2)", "a (3)", "a (4)", "a (3) (2)"]
