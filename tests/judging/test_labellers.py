"""Files of labels from several people, or typed by hand."""

import json
from pathlib import Path

import pytest
from support.studies import run_study

from sotlab.errors import UserError
from sotlab.judging.codebook import load_codebook
from sotlab.judging.references import from_files, from_labels

CHECK, SHIFT = "verification", "perspective_shift"


def text(number):
    return f"Let me check case {number} again. The total is {number * 7}."


def row(number, counts, **fields):
    spans = [{"start": 0, "end": 10, "label": label} for label, count in counts.items() if count]
    return {"id": f"t{number}", "text": text(number), "counts": counts, "spans": spans} | fields


def write(path, rows):
    Path(path).write_text("".join(json.dumps(each) + "\n" for each in rows))
    return Path(path)


def counts_in(path):
    return [trace.counts for trace in from_labels(path, load_codebook("default"), [], None).traces]


def test_a_row_counts_only_for_the_labels_in_its_counts(tmp_path):
    stray = row(1, {SHIFT: 0}, spans=row(1, {CHECK: 1})["spans"])
    path = write(tmp_path / "l.jsonl", [row(0, {CHECK: 1}), stray, row(2, {CHECK: 0, SHIFT: 1})])
    assert counts_in(path) == [{CHECK: 1}, {SHIFT: 0}, {CHECK: 0, SHIFT: 1}]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([row(0, {CHECK: 1}), row(1, {})], "List each label that was looked for"),
        ([row(0, {CHECK: 2}, spans=[])], "`spans` has none"),
        ([row(0, {"verifcation": 1})], "very like 'verification'"),
        ([row(0, {CHECK: 1}) | {"counts": None}, row(1, {SHIFT: 0})], f"never marks {SHIFT}"),
        ([row(0, {label: 1}) | {"counts": None} for label in (CHECK, SHIFT)], "never marks"),
        (
            [
                row(0, {CHECK: 1}, labeller="Ann") | {"counts": None},
                row(1, {SHIFT: 1}, labeller="Bo") | {"counts": None},
            ],
            f"never marks {SHIFT}",
        ),
    ],
)
def test_a_file_that_leaves_it_open_is_refused(tmp_path, rows, cause):
    with pytest.raises(UserError, match=cause):
        counts_in(write(tmp_path / "l.jsonl", rows))


@pytest.mark.parametrize(
    "cell",
    [
        *(
            f"verification{between}subgoal"
            for between in (", ", ";", " | ", "/", " ", "\n", " and ")
        ),
        *(
            "[Verification, Subgoal]",
            "verification, other, subgoal,",
            "['verification', 'subgoal']",
        ),
    ],
)
def test_a_cell_may_list_several_labels(tmp_path, cell):
    path = tmp_path / "l.csv"
    path.write_text(f'id,text,label\na,Check it.,"{cell}"\nb,Or else.,Perspective shift\n')
    assert counts_in(path) == [
        {CHECK: 1, "subgoal": 1, SHIFT: 0},
        {CHECK: 0, "subgoal": 0, SHIFT: 1},
    ]


def test_labellers_whose_sentences_alternate_are_told_apart(tmp_path):
    path = tmp_path / "l.csv"
    lines = [f"a,One.,{CHECK},Ann", "a,One.,,Bo", f"a,Two.,{CHECK},ANN ", f",Two.,{CHECK},Bo"]
    path.write_text("\n".join(["id,text,label,labeller", *lines]))
    assert counts_in(path) == [{CHECK: 2}, {CHECK: 1}]


def test_a_rename_of_a_label_that_no_file_has_is_refused(tmp_path):
    path = write(tmp_path / "l.jsonl", [row(0, {"Check": 1, SHIFT: 0})])
    with pytest.raises(UserError, match="Did you mean 'Check'"):
        from_files([path], load_codebook("default"), [f"Chek={CHECK}"], None)


def test_validation_scores_a_label_only_where_it_was_looked_for(cli):
    rows = [row(n, {CHECK: 1}) for n in range(4)] + [row(n, {SHIFT: 0}) for n in range(6)]
    scored = json.loads(cli("judge", "validate", write("l.jsonl", rows), "--json")[1])
    found = {each["label"]: each for each in scored["references"][0]["labels"]}
    assert [found[CHECK][key] for key in ("traces", "failed", "f1")] == [4, 0, 1]
    assert found[SHIFT]["traces"] == 6


def test_a_judge_learns_from_what_was_looked_for_and_is_tested_on_other_traces(cli):
    taught = [row(n, {CHECK: 1}) for n in range(10)] + [row(n, {SHIFT: 0}) for n in range(10, 40)]
    assert cli("judge", "train", write("taught.jsonl", taught), "--out", "fast")[0] == 0
    (held_out,) = json.loads(Path("fast/judge.json").read_text())["held_out"]["labels"]
    assert (held_out["traces"], held_out["f1"]) == (10, 1)
    code, _, err = cli("judge", "validate", "taught.jsonl", "--judge", "fast")
    assert (code, "trained on all 40 traces" in err) == (2, True)
    mixed = write("mixed.jsonl", taught + [row(n, {CHECK: 1}) for n in range(40, 43)])
    scored = json.loads(cli("judge", "validate", mixed, "--judge", "fast", "--json")[1])
    assert scored["references"][0]["labels"][0]["traces"] == 3


def test_an_audit_keeps_every_labeller_and_takes_their_mean(cli, tmp_path):
    traces = [{"problem_id": n // 2, "model": "ab"[n % 2], "text": text(n)} for n in range(40)]
    write("traces.jsonl", traces)
    labels = [
        *(row(n, {CHECK: 1}, labeller="Ann") for n in range(40)),
        *(row(n, {SHIFT: 0}) for n in range(40)),
        *(row(n, {CHECK: 1 - n % 2}, labeller="Bo") for n in range(40)),
    ]
    config = {"study": "traces", "imported": {"all": {"path": "traces.jsonl"}}, "control": "b"}
    config["audit"] = {"labels": str(write("labels.jsonl", labels))}
    findings, run, _ = run_study(cli, tmp_path, config)
    for kind in ("prevalence", "equal_length"):
        (found,) = (f for name, f in findings.items() if name.endswith(f"{kind}.{CHECK}.audited"))
        assert (found["level"], found["control_level"]) == pytest.approx((1, 0.5))
        assert "not the sample" not in found["caveat"]
    assert "not traces of this run" not in (run.path / "log.txt").read_text()
