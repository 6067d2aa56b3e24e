"""A study's audit, where a cheap judge is fooled by one model's wording."""

import json

import pytest
from support.invented_traces import knowing_judge, write_traces
from support.manual import ROOT
from support.studies import run_study

SHIFTS = "cues.tuned.rate.perspective_shift"


@pytest.fixture
def study(tmp_path, server):
    server.answer = knowing_judge
    write_traces(tmp_path / "t.jsonl", 150, look_alikes=0.3)
    strong = {"model": server.url, "personas": False, "instruments": ["conversational"]}
    (tmp_path / "strong.yaml").write_text(json.dumps(strong))
    tree = {"study": "traces", "imported": {"all": {"path": "t.jsonl"}}, "control": "base"}
    return tree | {"judges": {"cues": {"instruments": ["conversational"]}}}


def test_a_strong_judge_and_its_file_correct_a_false_finding_alike(cli, tmp_path, study, server):
    found, _, _ = run_study(cli, tmp_path, study)
    assert (found[SHIFTS]["low"] > 0, found[SHIFTS]["labelled_by"]) == (
        True,
        "measures the judge, with no audit",
    )
    found, run, _ = run_study(
        cli, tmp_path, study, "audit={judge: {from: strong.yaml}, traces: 80}"
    )
    corrected = found[f"{SHIFTS}.audited"]
    assert corrected["low"] < 0 < corrected["high"] < found[SHIFTS]["low"]
    assert corrected["labelled_by"].startswith("corrected by 80 audited traces; a width of")
    assert found["cues.tuned.prevalence.perspective_shift.audited"]["planned"]
    assert found["cues.tuned.equal_length.perspective_shift.audited"]["low"] < 0
    assert (len(server.requests), run.table("audit")["problem"].nunique()) == (80, 40)

    assert cli("judge", "sample", "run", "--traces", 80, "--out", "sample.jsonl")[0] == 0
    assert not {"base", "tuned"} & set((tmp_path / "sample.jsonl").read_text().split('"'))
    cli("classify", "sample.jsonl", "--judge", "strong.yaml", "--out", "labelled")
    found, _, out = run_study(cli, tmp_path, study, "audit.labels=labelled")
    assert (found[f"{SHIFTS}.audited"], "chosen at random" in out) == (corrected, False)


def test_labels_that_are_not_the_drawn_sample_are_doubted_or_refused(cli, tmp_path, study):
    lines = (tmp_path / "t.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "picked.jsonl").write_text("".join(lines[:60]))
    cli("classify", "picked.jsonl", "--judge", "strong.yaml", "--out", "picked")
    findings, _, _ = run_study(cli, tmp_path, study, "audit.labels=picked")
    doubted = {name for name, found in findings.items() if "not the sample" in found["caveat"]}
    assert doubted == {name for name in findings if name.endswith(".audited")} != set()

    cli("judge", "train", "picked", "--out", "fast")
    (tmp_path / "e.yaml").write_text(json.dumps(study | {"judges": {"fast": "fast"}}))
    code, _, err = cli("run", "e.yaml", "audit.labels=picked")
    assert (code, "was trained on 100% of the audited traces" in err) == (2, True)

    (tmp_path / "other.jsonl").write_text(json.dumps({"text": "Hm.", "counts": {"conflict": 0}}))
    code, _, err = cli("run", "e.yaml", "audit.labels=other.jsonl")
    assert (code, "none of its texts is a trace of this run" in err) == (2, True)


def test_a_study_that_labels_no_sentences_refuses_an_audit(cli, study):
    file = ROOT / "experiments" / "collaboration-gap" / "small.yaml"
    code, _, err = cli("run", file, "--dry-run", "audit.judge.from=strong.yaml")
    assert (code, "labels no sentences" in err) == (2, True)


def test_a_user_s_study_gets_corrected_findings(cli, tmp_path, study):
    (tmp_path / "mine.py").write_text(
        """
import json
from sotlab import StudyConfig as Config

def study(config, plan):
    def read():
        rows = map(json.loads, open("t.jsonl"))
        return [dict(r, problem=r["problem_id"], arm=r["model"], sample=0) for r in rows]

    labelled = plan.judge(plan.stage("read", read))
    plan.compare("Shifts", labelled, ["count_perspective_shift"], "tuned", ["base"])
"""
    )
    tree = {"study": "mine.py", "audit": {"judge": {"from": "strong.yaml"}, "traces": 60}}
    found, _, _ = run_study(cli, tmp_path, tree)
    plain, corrected = found.values()
    assert corrected["name"] == plain["name"] + ".audited"
    assert corrected["low"] < 0 < corrected["high"] < plain["low"]
