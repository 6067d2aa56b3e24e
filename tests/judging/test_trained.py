import csv
import json
import random

import pytest
from support.invented_traces import knowing_judge, sentences, write_traces

from sotlab.judging.trained.card import Card

NEW = "So we carry the 5. A fresh route is to halve 8. Does 3 hold up under a recount."


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def traces(count=40):
    rng = random.Random(1)
    return [list(sentences(rng)) for _ in range(count)]


def by_sentence(path, count=40):
    rows = [[{"text": text, "label": label} for text, label in trace] for trace in traces(count)]
    return write_rows(
        path, ({"id": n, "labeller": "rules", "sentences": s} for n, s in enumerate(rows))
    )


def classified(cli, tmp_path, text=NEW, judge="judge"):
    write_rows(tmp_path / "new.jsonl", [{"text": text}])
    code, out, err = cli("classify", "new.jsonl", "--judge", judge, "--json")
    assert code == 0, err
    found = json.loads(out)
    return found, [(text[s["start"] : s["end"]], s["label"]) for s in found["spans"]]


EXPECTED = [
    ("A fresh route is to halve 8.", "perspective_shift"),
    ("Does 3 hold up under a recount.", "verification"),
]


def test_it_learns_wording_that_no_cue_has_and_leaves_other_labels_null(cli, tmp_path):
    code, out, err = cli("judge", "train", by_sentence(tmp_path / "l.jsonl"), "--out", "judge")
    assert (code, "40 traces, labelled by rules" in out, "Mean F1: 1.000" in out) == (
        0,
        True,
        True,
    ), err
    found, spans = classified(cli, tmp_path)
    assert spans == EXPECTED
    assert (found["counts"]["verification"], found["counts"]["conflict"]) == (1, None)
    assert {file.suffix for file in (tmp_path / "judge").iterdir()} == {".json", ".safetensors"}
    assert (
        classified(cli, tmp_path, "这是一个很难的问题，我们需要仔细想一想。")[0]["counts"][
            "verification"
        ]
        is None
    )

    code, out, _ = cli("judge", "validate", "--judge", "judge")
    assert (code, "FAILED" in out) == (0, False)
    code, _, err = cli("judge", "validate", "l.jsonl", "--judge", "judge")
    assert (code, "trained on all 40 traces" in err) == (2, True)
    code, _, err = cli("judge", "train", "l.jsonl", "--out", "judge")
    assert (code, "exists" in err) == (2, True)


def test_labels_of_paragraphs_teach_it_which_sentence_has_them(cli, tmp_path):
    def paragraph(pair):
        labels = [label.upper() for _, label in pair if label]
        return {"text": " ".join(text for text, _ in pair), "label": "first", "labels": labels}

    rows = ({"sentences": [paragraph(t[i : i + 2]) for i in range(0, 10, 2)]} for t in traces(150))
    assert cli("judge", "train", write_rows(tmp_path / "l.jsonl", rows), "--out", "judge")[0] == 0
    assert classified(cli, tmp_path)[1] == EXPECTED


def test_it_sees_the_sentence_before(cli, tmp_path):
    rng, rows = random.Random(0), []
    for _ in range(60):
        texts = rng.choices(["Now for the test.", "The sum is 4.", "The sum is 9."], k=12)
        labels = [None] + ["Check" if "test" in before else None for before in texts[:-1]]
        rows.append(
            {"sentences": [{"text": t, "label": x} for t, x in zip(texts, labels, strict=True)]}
        )
    file = write_rows(tmp_path / "l.jsonl", rows)
    assert cli("judge", "train", file, "--label", "Check=verification", "--out", "judge")[0] == 0
    text = "The sum is 1. The sum is 2. Now for the test. The sum is 3. The sum is 4."
    assert classified(cli, tmp_path, text)[1] == [("The sum is 3.", "verification")]


def test_held_out_scores_are_split_by_problem(cli, tmp_path):
    """Labels that can only be memorised score well if a problem is on both sides."""
    rng, rows = random.Random(0), []
    for problem in range(20):
        words = ["".join(rng.choices("abcdefgh", k=9)) for _ in range(10)]
        marked = [{"text": f"{word}.", "label": rng.random() < 0.2 and "subgoal"} for word in words]
        rows += [{"problem_id": problem, "sentences": marked}] * 4
    assert cli("judge", "train", write_rows(tmp_path / "l.jsonl", rows), "--out", "judge")[0] == 0
    card = Card.read(tmp_path / "judge")
    assert (card.problems, card.held_out.mean_f1 < 0.45) == (20, True)


@pytest.mark.parametrize("mode", ["quotes", "sentences"])
def test_classify_s_own_folder_teaches_and_validates(cli, server, tmp_path, mode):
    server.answer = knowing_judge
    judge = {"model": server.url, "mode": mode, "personas": False, "window": 200}
    (tmp_path / "strong.yaml").write_text(json.dumps(judge))
    write_traces(tmp_path / "t.jsonl", 15)
    _, printed, _ = cli(
        "classify", "t.jsonl", "--judge", "strong.yaml", "--out", "strong", "--json"
    )
    code, _, err = cli("judge", "train", "strong", "--out", "judge")
    assert (code, "conflict (0)" in err) == (0, True), err
    assert classified(cli, tmp_path)[1] == EXPECTED

    _, out, _ = cli("judge", "validate", "strong/labels.jsonl", "--json")
    (scored,) = json.loads(out)["references"]
    shift = next(each for each in scored["labels"] if each["label"] == "perspective_shift")
    assert (shift["precision"], 0.2 < shift["recall"] < 0.8) == (1, True)
    assert shift["intervals"]["recall"][0] < shift["recall"] < shift["intervals"]["recall"][1]
    assert scored["worst"][0]["missed"] + scored["worst"][0]["extra"] >= 2

    (tmp_path / "printed.jsonl").write_text(printed)
    code, _, err = cli("judge", "validate", "printed.jsonl")
    assert (code, "labels without their texts" in err) == (2, True)


def test_a_spreadsheet_of_sentences_is_read(cli, tmp_path):
    with (tmp_path / "l.csv").open("w", encoding="utf-8-sig", newline="") as file:
        rows = [(n, text, label) for n, trace in enumerate(traces()) for text, label in trace]
        csv.writer(file, delimiter=";").writerows([("Trace ID", "Text", "Label"), *rows])
    assert cli("judge", "train", "l.csv", "--out", "judge")[0] == 0
    assert classified(cli, tmp_path)[1] == EXPECTED


def test_too_few_labels_and_a_damaged_folder_are_named(cli, tmp_path):
    code, _, err = cli("judge", "train", by_sentence(tmp_path / "l.jsonl", 3), "--out", "judge")
    assert (code, "at least 5 problems" in err, (tmp_path / "judge").exists()) == (2, True, False)
    cli("judge", "train", by_sentence(tmp_path / "l.jsonl"), "--out", "judge")
    (tmp_path / "judge" / "weights.safetensors").write_text("cut")
    code, _, err = cli("classify", write_traces(tmp_path / "t.jsonl", 1), "--judge", "judge")
    assert (code, "is damaged" in err) == (2, True)
