"""A person labels a sample in Chromium, and sotlab reads what they saved."""

import json
import re

import pytest
from support.browser import HOSTILE, beside_browser, is_in_sight, shows
from support.invented_traces import label_of, write_traces
from support.studies import run_study

pytestmark = pytest.mark.system

KEYS = {"verification": "1", "perspective_shift": "2"}
CHECK, SHIFT = KEYS
SHORT = [f"Trace {name} begins. It goes on. It ends." for name in "ABC"]


def open_sample(cli, page, tmp_path, source, *options):
    labels = [word for label in KEYS for word in ("--label", label)]
    code, _, err = cli("judge", "sample", source, "--out", "audit.html", *labels, *options)
    assert code == 0, err
    page.goto((tmp_path / "audit.html").as_uri())


@pytest.fixture
def sample(cli, page, tmp_path):
    """Opens a page of those texts or rows, and returns its rows in its order."""

    def open_rows(*rows):
        lines = (json.dumps({"text": row} if isinstance(row, str) else row) for row in rows)
        (tmp_path / "t.jsonl").write_text("\n".join(lines))
        open_sample(cli, page, tmp_path, "t.jsonl")
        return [trace["row"] for trace in json.loads(page.text_content("#task"))["traces"]]

    return open_rows


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def sign(page, name):
    page.fill("#labeller", name)
    page.keyboard.press("Enter")


def save(page, tmp_path):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(tmp_path / download.value.suggested_filename)
    return [json.loads(line) for line in (tmp_path / "audit.jsonl").read_text().splitlines()]


def verdicts(page, tmp_path):
    """Each saved row as its trace's number, its labeller and its labels."""
    return [
        (int(row["id"][-1]), row["labeller"], [span["label"] for span in row["spans"]])
        for row in save(page, tmp_path)
    ]


def labelled(row, labeller, *labels, looked_for=KEYS):
    """A row as a page saves it, with the labels on its first sentence."""
    spans = [{"start": 0, "end": row["text"].index(".") + 1, "label": label} for label in labels]
    counts = {label: labels.count(label) for label in looked_for}
    return row | {"labeller": labeller, "counts": counts, "spans": spans}


def load(page, *rows, name="theirs.jsonl"):
    """Loads the rows as Windows would save them."""
    contents = "\r\n\r\n".join(map(json.dumps, rows)).encode("utf-8-sig")
    page.set_input_files("#load", {"name": name, "mimeType": "text/plain", "buffer": contents})


def test_a_blind_sample_is_marked_by_keyboard_and_read_back(cli, page, tmp_path):
    write_traces(tmp_path / "t.jsonl", 40, look_alikes=0.3)
    study = {"study": "traces", "imported": {"all": {"path": "t.jsonl"}}, "control": "base"}
    beside_browser(run_study, cli, tmp_path, study)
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
    shows(page, "#said", "Saved 24 rows. Not in the file: 1 unfinished trace.")
    page.evaluate("localStorage.clear()")
    page.reload()
    page.set_input_files("#load", tmp_path / "t.jsonl")
    page.wait_for_selector("#problem:has-text('not saved from this sample')")
    page.set_input_files("#load", tmp_path / "audit.jsonl")
    shows(page, "#progress", "Trace 25 of 26 (24 done)")
    assert save(page, tmp_path) == rows
    assert len(rows) == 24
    assert all(
        label_of(r["text"][s["start"] : s["end"]]) == s["label"] for r in rows for s in r["spans"]
    )

    code, out, _ = beside_browser(cli, "judge", "validate", "audit.jsonl")
    assert (code, "perspective_shift" in out, "subgoal" in out) == (0, True, False)
    assert beside_browser(cli, "judge", "train", "audit.jsonl", "--out", "judge")[0] == 0
    found, _, out = beside_browser(run_study, cli, tmp_path, study, "audit.labels=audit.jsonl")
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


def test_no_second_enter_held_key_or_double_click_finishes_a_trace(sample, page, tmp_path):
    sample(*SHORT)
    press(page, "Enter")
    shows(page, "#progress", "Trace 1 of 3 (0 done)")
    for key in ("1", "Enter"):
        for _ in range(4):
            page.keyboard.down(key)
        page.keyboard.up(key)
    press(page, "Enter Enter")
    shows(page, "#problem", "Trace 2 is not finished. Go through it first, with ↓ or a click.")
    page.click("#sentences li >> nth=2")
    page.dblclick("#finish")
    page.focus("#finish")
    press(page, "Enter Space")
    shows(page, "#progress", "Trace 3 of 3 (2 done)")
    assert verdicts(page, tmp_path) == [(1, "a person", [CHECK]), (2, "a person", [])]


@pytest.mark.parametrize("width", [1280, 390])
def test_a_long_trace_is_finished_only_once_all_of_it_has_been_shown(sample, page, width):
    page.set_viewport_size({"width": width, "height": 720})
    text = " ".join(f"Step {n} follows." for n in range(60)) + " And so on" * 400
    sample({"question": "How far?", "text": text})
    press(page, "1 End Enter")
    shows(page, "#problem", re.compile(r"\d+ sentences had not been on screen"))
    press(page, "Enter " * 12)
    shows(page, "#progress", "Trace 1 of 1 (0 done)")
    page.evaluate("localStorage.clear()")
    page.reload()
    press(page, "Space Space")
    page.reload()
    press(page, "Space " * 14)
    for control in ("#progress", "#finish", "#save", "#question", "[data-label]"):
        assert is_in_sight(page, control)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    press(page, "Enter")
    shows(page, "#progress", "Trace 1 of 1, finished (1 done)")


def test_labels_and_finishing_are_undone_and_redone(sample, page, tmp_path):
    sample(*SHORT)
    press(page, "1 j 2 Enter z")
    shows(page, "#progress", "Trace 1 of 3 (0 done)")
    press(page, "Control+z")
    shows(page, "#sentences mark", [CHECK])
    press(page, "Shift+Z Shift+Z")
    page.reload()
    assert verdicts(page, tmp_path) == [(1, "a person", [CHECK, SHIFT])]
    page.click("#reopen")
    shows(page, "#progress", "Trace 1 of 3 (0 done)")
    shows(page, "#sentences mark", [CHECK, SHIFT])


def test_a_file_is_merged_and_its_conflicts_are_settled_by_the_person(sample, page, tmp_path):
    rows = sample(*SHORT, "A fourth.")
    sign(page, "Ann")
    press(page, "1 Enter 1 Enter 1")
    theirs = [(rows[0], "Ann", SHIFT), (rows[1], "Ann", CHECK), (rows[2], "Bo"), (rows[3], "Bo")]
    load(page, *(labelled(*row) for row in theirs))
    merged = "1 trace added; 1 already here; 2 in conflict with this page's, for you to settle"
    shows(page, "#said", f"Merged theirs.jsonl: {merged}.")
    page.reload()
    shows(page, "#sentences mark", [CHECK, f"other: {SHIFT}"])
    rest = [(2, "Ann", [CHECK]), (3, "Bo", []), (4, "Bo", [])]
    assert verdicts(page, tmp_path) == [(1, "Ann", [CHECK]), (1, "Ann", [SHIFT]), *rest]
    shows(page, "#choice button", ["Next difference", "Keep this one", "Take the other"])
    page.click("[name=mine]")
    press(page, "z")
    page.click("[name=theirs]")
    page.click("#conflicts")
    shows(page, "#sentences mark", [CHECK, "other: no label"])  # It was in progress.
    page.click("[name=both]")
    press(page, "j Enter")
    assert page.is_hidden("#conflicts")
    rest.insert(1, (3, "Ann", [CHECK]))
    assert verdicts(page, tmp_path) == [(1, "Ann", [SHIFT]), *rest]

    page.evaluate("localStorage.clear()")
    page.reload()
    page.set_input_files("#load", tmp_path / "audit.jsonl")
    shows(page, "#said", "Merged audit.jsonl: 4 traces added; 1 kept beside another labeller's.")
    assert verdicts(page, tmp_path) == [(1, "Ann", [SHIFT]), *rest]
    press(page, "z")
    shows(page, "#progress", re.compile(r"\(0 done\)"))


def test_each_row_keeps_its_labeller(sample, page, tmp_path):
    rows = sample(*SHORT)
    press(page, "j Enter")
    page.fill("#labeller", "Ann")
    press(page, "Escape 2 Enter")
    load(page, labelled(rows[2], "Bo", CHECK))
    shows(page, "#by", "by Bo")
    press(page, "2")  # It starts Ann's own version, and leaves Bo's.
    shows(page, "#conflicts", "1 conflict")
    assert page.input_value("#labeller") == "Ann"
    for name in ("", "Cy"):
        sign(page, name)
        assert verdicts(page, tmp_path) == [(1, "Ann", []), (2, "Ann", [SHIFT]), (3, "Bo", [CHECK])]


def test_a_person_with_no_name_cannot_change_a_named_person_s_labels(sample, page, tmp_path):
    rows = sample(*SHORT)
    press(page, "1 Enter")
    load(page, labelled(rows[1], "Bo", CHECK))
    shows(page, "#by", "by Bo")
    press(page, "2")
    page.click("#reopen")
    assert verdicts(page, tmp_path) == [(1, "a person", [CHECK]), (2, "Bo", [CHECK])]
    press(page, "2")
    shows(page, "#problem", "These labels are Bo's. Type your name before you change them.")
    sign(page, "Bo")
    press(page, "2")
    assert verdicts(page, tmp_path)[1:] == [(2, "Bo", [CHECK, SHIFT])]


def test_a_colleague_with_no_name_keeps_their_labels(sample, page, tmp_path):
    rows = sample(*SHORT)
    sign(page, "Ann")
    load(page, *(labelled(row, "a person", CHECK) for row in rows))
    shows(page, "#by", "by a person")
    press(page, "2 Enter")
    assert verdicts(page, tmp_path)[:2] == [(1, "Ann", [CHECK, SHIFT]), (1, "a person", [CHECK])]


def test_a_name_that_was_being_typed_as_the_page_closed_keeps_its_traces(sample, page, tmp_path):
    sample(*SHORT)
    press(page, "1 Enter")
    page.evaluate("""() => Object.assign(document.getElementById("labeller"), { value: "Ann" })
        .dispatchEvent(new Event("input"))""")
    page.reload()
    sign(page, "Bo")
    assert verdicts(page, tmp_path) == [(1, "Ann", [CHECK])]


def test_a_colleague_who_agrees_so_far_does_not_take_over_a_trace(sample, page, tmp_path):
    rows = sample(*SHORT)
    sign(page, "Ann")
    press(page, "1")
    load(page, labelled(rows[0], "Bo", CHECK))
    shows(page, "#said", "Merged theirs.jsonl: 1 kept beside another labeller's.")
    press(page, "Enter")
    assert verdicts(page, tmp_path) == [(1, "Ann", [CHECK]), (1, "Bo", [CHECK])]


def test_a_colleague_s_correction_conflicts_with_their_own_version(sample, page, tmp_path):
    rows = sample(*SHORT)
    sign(page, "Ann")
    press(page, "1 Enter")
    load(page, labelled(rows[0], "Bo"))
    page.click("[name=both]")
    load(page, labelled(rows[0], "Bo", SHIFT), name="corrected.jsonl")
    shows(page, "#conflicts", "1 conflict")
    shows(page, "#choice > *", ["Conflict: Bo has two versions.", "Show Bo's"])
    page.click("[name=show]")
    shows(page, "#sentences mark", [f"other: {SHIFT}"])
    page.click("[name=theirs]")
    assert page.is_hidden("#conflicts")
    assert verdicts(page, tmp_path) == [(1, "Bo", [SHIFT]), (1, "Ann", [CHECK])]


def test_rows_that_the_page_cannot_show_are_saved_again_unchanged(sample, page, tmp_path):
    rows = sample(*SHORT)
    kept = [
        labelled(rows[0], "Bo", CHECK) | {"note": "unsure"},
        labelled(rows[1], "Bo", CHECK, looked_for=[CHECK]),
        labelled(rows[2], "Bo", CHECK) | {"spans": [{"start": 2, "end": 5, "label": CHECK}]},
        labelled({"id": "trace-9", "text": "Of a larger sample."}, "Bo"),
    ]
    load(page, *kept)
    shows(page, "#said", re.compile("1 trace added; 3 rows of other traces, labels or sentences"))
    load(page, *kept)
    shows(page, "#said", re.compile("1 already here"))
    (tmp_path / "cut.jsonl").write_text(json.dumps(labelled(rows[1], "Cy")) + '\n{"id": ')
    page.set_input_files("#load", tmp_path / "cut.jsonl")
    shows(page, "#problem", re.compile("line 2 is not JSON, so nothing was changed"))
    assert save(page, tmp_path) == kept
    shows(page, "#said", "Saved 4 rows.")
    load(page, corrected := labelled(rows[1], "Bo", looked_for=[CHECK]), name="corrected.jsonl")
    shows(page, "#said", re.compile("Merged corrected.jsonl"))
    assert save(page, tmp_path) == [*kept, corrected]
    shows(page, "#said", re.compile("in two versions by one labeller: 1 trace"))


def test_two_tabs_share_their_work_and_not_their_place(sample, page, tmp_path):
    sample(*SHORT)
    other = page.context.new_page()
    other.goto(page.url)
    press(other, "ArrowRight 2 Enter")
    shows(page, "#progress", "Trace 1 of 3 (1 done)")
    press(page, "1 Enter")
    shows(other, "#progress", "Trace 3 of 3 (2 done)")
    press(other, "ArrowLeft ArrowLeft 2")
    press(page, "ArrowLeft ArrowLeft")
    shows(page, "#sentences mark", [CHECK, SHIFT])
    press(page, "z")
    shows(page, "#problem", "Another tab has changed it since, so this stands: finishing trace 1.")
    assert verdicts(page, tmp_path) == [(1, "a person", [CHECK, SHIFT]), (2, "a person", [SHIFT])]


FILL = """() => {
  for (let size = 1 << 22, n = 0; size; ) {
    try { localStorage.setItem(`filler-${n++}`, "x".repeat(size)); } catch { size >>= 1; }
  }
}"""
BLOCK = "Object.defineProperty(window, 'localStorage', { get() { throw new Error('blocked'); } })"


@pytest.mark.parametrize("fault", ["full", "blocked"])
def test_work_that_the_browser_cannot_keep_is_still_saved(sample, page, tmp_path, fault):
    if fault == "blocked":
        page.add_init_script(BLOCK)
    sample(*SHORT)
    if fault == "full":
        page.evaluate(FILL)
    press(page, "1 Enter 2 Enter")
    with page.expect_event("dialog") as leaving:
        page.once("dialog", lambda dialog: dialog.dismiss())
        page.evaluate("setTimeout(() => location.reload())")
    assert leaving.value.type == "beforeunload"
    expected = [(1, "a person", [CHECK]), (2, "a person", [SHIFT])]
    assert verdicts(page, tmp_path) == expected
    assert page.is_visible("#unkept")
    if fault == "full":
        page.evaluate("localStorage.removeItem('filler-0')")
        press(page, "j")
        assert page.is_hidden("#unkept")
        page.reload()
        assert verdicts(page, tmp_path) == expected


def test_the_labels_that_a_released_page_left_in_the_browser_are_taken_up(sample, page, tmp_path):
    sample(*SHORT)
    marks = {"0": {"0": [SHIFT, CHECK], "1": []}, "1": {"2": [CHECK]}}
    work = {"trace": 1, "sentence": 2, "labeller": "Ann", "marks": marks, "finished": {"0": True}}
    key = "sotlab-marks-ca3477e9dd975ab15d5b04686c50393f"  # As the release names this sample.
    leave = f"(work) => localStorage.setItem('{key}', JSON.stringify(work))"
    page.evaluate("localStorage.clear()")
    page.evaluate(leave, work)
    page.reload()
    shows(page, "#progress", "Trace 2 of 3 (1 done)")
    shows(page, "[aria-current] mark", [CHECK])
    press(page, "2 Enter")
    page.evaluate(leave, work | {"finished": {"0": True, "2": True}})
    page.reload()
    shows(page, "#said", "Merged an earlier page's work: 1 trace added.")
    both = [CHECK, SHIFT]
    assert verdicts(page, tmp_path) == [(1, "Ann", both), (2, "Ann", both), (3, "Ann", [])]


def test_the_problem_is_shown_blind_and_maths_is_typeset(sample, page):
    text = "😀 So $x^2$ is it.\n\\[\n\\frac{a}{b}\n\\]\nDone."
    question = f"Is $y<1$? {HOSTILE}"
    sample(
        {"problem_id": 1, "question": f"{question} Think aloud.", "text": text},
        {"problem_id": 1, "question": question, "text": text},
    )
    for _ in range(2):
        shows(page, "#question", f"Is y<1? {HOSTILE}")
        shows(page, "#sentences li", ["😀 So x2 is it.", "⋯", "ab", "⋯", "Done."])
        press(page, "ArrowRight")
    press(page, "1 m")
    shows(page, "#sentences li", [f"😀 So $x^2$ is it.{CHECK}", *text.splitlines()[1:]])


def test_a_key_changes_only_the_sentences_that_it_is_about(sample, page):
    sample(" ".join(f"Step {n} follows." for n in range(1139)))
    page.evaluate(
        """() => {
          window.changed = new Set();
          const note = (records) => records.forEach(({ target }) => changed.add(target));
          const all = { subtree: true, childList: true, attributes: true };
          new MutationObserver(note).observe(document.getElementById("sentences"), all);
        }"""
    )
    press(page, "j 1 j 2 z")
    assert page.evaluate("[...changed].map((item) => item.dataset.number)") == ["1", "2", "3"]
