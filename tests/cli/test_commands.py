import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.public import public

from sotlab import ModelConfig
from sotlab.runs.config import read_config, validate

ROOT = Path(__file__).parents[2]
SELF_CONTAINED = [
    p for p in sorted(ROOT.glob("experiments/*/*.yaml")) if "data/" not in p.read_text()
]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def lines(out):
    return [json.loads(line) for line in out.splitlines()]


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "sotlab", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "classify" in done.stdout
    assert "typer" in loaded
    assert loaded.isdisjoint({"torch", "numpy", "pandas", "pydantic", "transformers"})


def test_grade_prints_a_line_per_row_whatever_the_response(cli, tmp_path):
    responses = ["<answer>2*3</answer>", "2 + 3", "no idea", None]
    rows = [{"nums": [2, 3], "target": 6, "response": response} for response in responses]
    code, out, _ = cli("grade", "countdown", write_rows(tmp_path / "r.jsonl", rows))
    assert code == 0
    assert list(lines(out)[0]) == ["valid", "score", "reason"]
    assert [(row["valid"], row["score"]) for row in lines(out)] == [
        (True, 1),
        (True, 0),
        *[(False, 0)] * 2,
    ]


def test_classify_follows_the_contract(cli, tmp_path):
    rows = [{"id": "x", "response": "Why? Because."}, {"text": "", "model": "named"}]
    code, out, _ = cli(
        "classify", write_rows(tmp_path / "mine.jsonl", rows), "--json", "--out", "o"
    )
    first, second = lines(out)
    assert code == 0
    assert list(first) == ["id", "model", "words", "counts", "voices", "spans"]
    assert (first["id"], first["model"], first["words"], first["voices"]) == ("x", "mine", 2, None)
    assert {"start": 0, "end": 4, "label": "question_answering"} in first["spans"]
    assert (second["id"], second["model"], list(second["counts"].values())) == (
        1,
        "named",
        [None] * 20,
    )
    assert (tmp_path / "o" / "labels.jsonl").read_text() == out


def test_the_summary_calls_the_judge_a_proxy_and_defuses_escape_codes(cli, tmp_path):
    _, out, _ = cli(
        "classify", write_rows(tmp_path / "m.jsonl", [{"text": "a", "model": "\x1b[2J"}])
    )
    assert "lexical proxy" in out
    assert "\x1b" not in out


def test_classify_labels_the_public_traces(cli):
    code, out, _ = cli("classify", *sorted(public("traces").glob("*.jsonl")), "--json")
    assert (code, len(lines(out))) == (0, 4 * 119)
    assert all(row["words"] for row in lines(out))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["grade", "countdwn", "r.jsonl"], "Did you mean 'countdown'"),
        (["grade", "countdown", "r.jsonl"], "r.jsonl, line 1: no 'nums'"),
        (["classify", "gone.jsonl"], "gone.jsonl: cannot be read"),
        (["classify", "r.jsonl", "--judge", "oracle"], "Choose from: cues"),
        (["classify", "r.jsonl", "--codebook", "defalt"], "Did you mean 'default'"),
        (["demo", "sead=1"], "Did you mean 'seed'"),
        (["demo", "corpus=gone.txt"], "gone.txt: cannot be read"),
        (["demo", "study=nope"], "unknown study"),
        (["demo", "--out", "r.jsonl"], "is a file"),
        (["run", "gone.yaml"], "gone.yaml: cannot be read"),
        (["run", "e.yaml", "--shard", "0/2"], "goes with --stage"),
        (["report", "."], "not a run folder"),
        (["serve", "a/b", "engine.tensor_paralel=2"], "Did you mean 'tensor_parallel'"),
    ],
)
def test_a_mistake_exits_2_with_one_message(cli, tmp_path, arguments, message):
    write_rows(tmp_path / "r.jsonl", [{"response": "1"}])
    (tmp_path / "e.yaml").write_text("study: demo")
    code, out, err = cli(*arguments)
    assert (code, out) == (2, "")
    assert message in err
    assert len(err.splitlines()) == 1


def test_a_stage_that_is_run_too_early_names_the_one_before_it(cli, tmp_path):
    (tmp_path / "e.yaml").write_text("study: demo")
    code, out, err = cli("run", "e.yaml", "--stage", "steer")
    assert (code, out) == (2, "")
    assert "needs the table 'test-problems', which the stage 'problems'" in err.splitlines()[-1]


@pytest.mark.parametrize("experiment", SELF_CONTAINED, ids=lambda p: f"{p.parent.name}-{p.stem}")
def test_a_dry_run_downloads_nothing_and_writes_nothing(cli, tmp_path, monkeypatch, experiment):
    monkeypatch.delattr("sotlab.engines.hub._asking_for")
    (tmp_path / "experiments").symlink_to(ROOT / "experiments")  # Some name problems there.
    code, out, _ = cli("run", experiment, "--dry-run")
    assert (code, [own.name for own in tmp_path.iterdir()]) == (0, ["experiments"])
    assert all(word in out for word in ("calls", "tokens", "GPU memory", "Disk"))


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/models/*.yaml")), ids=lambda p: p.name)
def test_the_shipped_model_configs_are_valid(path):
    assert "/" in validate(ModelConfig, read_config(path), path.name).name
