"""A person labels a sample in Chromium, and sotlab reads what they saved."""

import json

import pytest
from support.browser import HOSTILE, watched_page
from support.invented_traces import label_of, write_traces
from support.studies import run_study

pytestmark = pytest.mark.system

KEYS = {"verification": "1", "perspective_shift": "2"}


def open_sample(cli, page, tmp_path, source, *options):
    labels = [word for label in KEYS for word in ("--label", label)]
    code, _, err = cli("judge", "sample", source, "--out", "audit.html", *labels, *options)
    assert code == 0, err
    page.goto((tmp_path / "audit.html").as_uri())


def save(page, tmp_path):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(tmp_path / download.value.suggested_filename)
    return [json.loads(line) for line in (tmp_path / "audit.jsonl").read_text().splitlines()]


def test_a_blind_sample_is_marked_by_keyboard_and_read_back(cli, tmp_path):
    write_traces(tmp_path / "t.jsonl", 40, look_alikes=0.3)
    study = {"study": "traces", "imported": {"all": {"path": "t.jsonl"}}, "control": "base"}
    run_study(cli, tmp_path, study)
    with watched_page() as page:
        open_sample(cli, page, tmp_path, "run", "--traces", 26)
        assert "tuned" not in (tmp_path / "audit.html").read_text()
        for trace in range(24):
            for place, sentence in enumerate(page.locator("#sentences li").all_inner_texts()):
                if label := label_of(sentence):
                    page.keyboard.press(KEYS[label])
                if (trace, place) == (3, 5):
                    page.reload()
                page.keyboard.press("j")
            page.keyboard.press("Enter")
        page.keyboard.press("1")  # In a trace that is not finished.
        rows = save(page, tmp_path)
        page.evaluate("localStorage.clear()")
        page.reload()
        page.set_input_files("#load", tmp_path / "t.jsonl")
        page.wait_for_selector("#problem:has-text('not saved from this sample')")
        page.set_input_files("#load", tmp_path / "audit.jsonl")
        page.wait_for_selector("#progress:has-text('24 done')")
        assert save(page, tmp_path) == rows
    assert len(rows) == 24
    assert all(
        label_of(r["text"][s["start"] : s["end"]]) == s["label"] for r in rows for s in r["spans"]
    )

    code, out, _ = cli("judge", "validate", "audit.jsonl")
    assert (code, "perspective_shift" in out, "subgoal" in out) == (0, True, False)
    assert cli("judge", "train", "audit.jsonl", "--out", "judge")[0] == 0
    found, _, out = run_study(cli, tmp_path, study, "audit.labels=audit.jsonl")
    assert "24 audited traces" in found["cues.tuned.rate.perspective_shift.audited"]["labelled_by"]
    assert "cues.tuned.rate.conflict.audited" not in found
    assert "chosen at random" not in out


def test_text_stays_text_and_spans_count_characters(cli, page, tmp_path):
    text = f"<think>𝑥 is 😀 here.\n{HOSTILE}</think>Done."
    (tmp_path / "t.jsonl").write_text(json.dumps({"text": text}))
    open_sample(cli, page, tmp_path, "t.jsonl")
    assert page.locator("#sentences li").all_inner_texts() == ["𝑥 is 😀 here.", HOSTILE]
    for key in ("ArrowDown", "1", "2", "2", "Enter"):
        page.keyboard.press(key)
    ((span,),) = (row["spans"] for row in save(page, tmp_path))
    assert (text[span["start"] : span["end"]], span["label"]) == (HOSTILE, "verification")
