import json

import pytest
import yaml
from support.judge import asked, careful
from support.public import public

SENTENCES = [
    ("Let me double-check it.", "Verify"),
    ("It is 4.", "Verify"),
    ("I will verify the sum.", "Read"),
    ("It is blue.", "Read"),
    ("It is red.", "Read"),
]
TEXT = " ".join(sentence for sentence, _ in SENTENCES)


@pytest.fixture
def judge_file(server, tmp_path):
    server.answer = careful
    model = {"name": "served", "engine": {"url": server.url, "retries": 0}}
    (tmp_path / "j.yaml").write_text(json.dumps({"model": model, "embedder": None}))
    return "j.yaml"


def validated(cli, *arguments):
    code, out, err = cli("judge", "validate", "--json", *arguments)
    assert code == 0, err
    return json.loads(out)


def verdicts(result):
    return [control["verdict"] for control in result["controls"]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("l.jsonl", json.dumps({"sentences": [{"text": t, "label": n} for t, n in SENTENCES]})),
        ("l.csv", "text,label\n" + "\n".join(map(",".join, SENTENCES))),
        (
            "l.json",
            json.dumps(
                {
                    "text": TEXT,
                    "spans": [{"start": i, "end": i + 2, "label": "verification"} for i in (0, 24)],
                }
            ),
        ),
    ],
)
def test_every_form_of_labels_gives_the_worked_scores(cli, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    (found,) = validated(cli, name)["references"][0]["labels"]
    # One sentence in both, one in each alone, and two in neither.
    assert (found["label"], found["f1"]) == ("verification", 0.5)
    assert found["kappa"] == pytest.approx((0.6 - 0.52) / (1 - 0.52))


def test_counts_alone_give_an_icc_and_foreign_labels_can_be_named(cli, tmp_path):
    rows = [{"text": "I verify it. " * n, "counts": {"checks": n + 2}} for n in (1, 2, 5)]
    (tmp_path / "l.json").write_text(json.dumps(rows))
    code, _, err = cli("judge", "validate", "l.json")
    assert (code, "--label" in err) == (2, True)
    (found,) = validated(cli, "l.json", "--label", "checks=verification")["references"][0]["labels"]
    assert (found["f1"], found["icc"]) == (None, pytest.approx(1))


def test_cues_passes_the_controls_that_apply_to_it(cli):
    assert verdicts(validated(cli)) == ["passed", "passed", "does not apply"] * 2
    assert "lexical proxy" in cli("judge", "validate")[1]


def test_the_controls_catch_a_judge_that_takes_sums_for_conflict(cli, judge_file):
    assert verdicts(validated(cli, "--judge", judge_file)) == ["passed"] * 6
    loose = validated(cli, "--judge", judge_file, "--wording", "paper")
    assert verdicts(loose) == ["FAILED"] + ["passed"] * 5


def test_a_judge_that_fails_does_not_pass_by_finding_nothing(cli, judge_file, server):
    server.answer = lambda _: 500
    assert verdicts(validated(cli, "--judge", judge_file)) == ["FAILED"] * 6


def test_one_judge_against_another(cli, judge_file, tmp_path):
    rows = [{"text": "Is it so? It is. " * n} for n in (1, 2, 4)]
    (tmp_path / "t.json").write_text(json.dumps(rows))
    found = validated(cli, "t.json", "--judge", judge_file, "--against", "cues")
    first = found["references"][0]["labels"][0]
    assert (first["in_reference"], first["f1"], first["kappa"]) == (7, 1, 1)


def test_classify_with_an_llm_counts_failures_and_resumes(cli, judge_file, server, tmp_path):
    (tmp_path / "t.json").write_text(json.dumps([{"text": "Why? So."}, {"text": "Boom."}]))
    server.answer = lambda body: 500 if "Boom" in asked(body)[2] else careful(body)
    code, out, err = cli("classify", "t.json", "--judge", judge_file, "--json")
    good, bad = map(json.loads, out.splitlines())
    assert (code, good["counts"]["question_answering"], bad["counts"]["conflict"]) == (0, 1, None)
    assert "missing for 1 of 2" in err
    assert "100% 500.00" in cli("classify", "t.json", "--judge", judge_file)[1]
    server.answer, server.requests = careful, []
    assert cli("classify", "t.json", "--judge", judge_file, "--judge", "cues")[0] == 0
    assert {asked(body)[2] for body in server.requests} == {"Boom."}


def test_a_codebook_can_be_printed_and_extended(cli, judge_file, tmp_path):
    assert len(yaml.safe_load(cli("judge", "codebook")[1])["labels"]) == 20
    mine = {"extends": "default", "labels": {"hedge": {"group": "mine", "definition": "Softens."}}}
    (tmp_path / "mine.yaml").write_text(json.dumps(mine))
    (tmp_path / "t.txt").write_text("Sort of.")
    command = ["classify", "t.txt", "--codebook", "mine.yaml", "--json"]
    assert len(json.loads(cli(*command, "--judge", judge_file)[1])["counts"]) == 21
    code, _, err = cli(*command)
    assert (code, "'hedge' has no cues" in err) == (2, True)


def test_cues_reaches_its_target_on_schoenfeld_sentences(cli):
    (found,) = validated(cli, public("labelled/schoenfeld.jsonl"))["references"]
    assert len(found["labels"]) == 3
    assert found["mean_f1"] >= 0.58
