"""A command replaces only what it wrote itself from the same inputs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import typer
from support.scripted import SCRIPT, behave

import sotlab
from sotlab.cli.app import app

MINE = "Somebody's work.\n"
ASKED = ["ask", "Why?", "--model=speaker.py:speak"]
STEERING = ["model=MODEL"]
WRITERS = {
    # Its arguments, which the place follows. That place, and the files that it would write there.
    "demo": (["demo", "--out"], "out", ["config.yaml"]),
    "run": (["run", "e.yaml", "--out"], "out", ["summary.json", "manifest.json"]),
    "submit": (["submit", "e.yaml", "--cluster=c.yaml", "--dry-run", "--out"], "out", ["log.md"]),
    "features train": (["features", "train", *STEERING, "--out"], "out", ["config.yaml"]),
    "features scan": (["features", "scan", *STEERING, "--shard=0", "--out"], "out", ["a.txt"]),
    "features find": (["features", "find", *STEERING, "--out"], "out", ["report.html"]),
    "classify": (["classify", "a.jsonl", "--out"], "out", ["labels.jsonl", "texts.jsonl.gz"]),
    "report": (["report", "run", "--export"], "out", ["findings.csv", "findings.tex"]),
    "vector": (["vector", "MODEL", "--pairs=pairs.jsonl", "--out"], "v.safetensors", [""]),
    "probe": (["probe", "MODEL", "--pairs=pairs.jsonl", "--out"], "p.safetensors", [""]),
    "diff": (["diff", "MODEL", "MODEL", "--prompts=q.txt", "--out"], "out", ["config.yaml"]),
    "ask": ([*ASKED, "--save"], "out.md", [""]),
    "judge train": (["judge", "train", "a.jsonl", "--out"], "out", ["judge.json"]),
    "judge sample": (["judge", "sample", "a.jsonl", "--out"], "out.jsonl", [""]),
}
ONLY_ADD = {
    "init": (["init"], "out", ["configs/judges/openai.yaml"]),
    "download": (["download", "e.yaml", "--out"], "out", ["config.yaml"]),
    "judge validate": (["judge", "validate", "--out"], "out", ["labels.jsonl"]),
}
OTHERS = {
    *("grade", "steer", "serve", "status", "doctor", "judge codebook"),  # They print.
    "features show",  # It redraws a page in its run.
    "play",  # What its page saves is tested in tests/play.
}
STUDY = """
from sotlab import StudyConfig as Base
class Config(Base): ...
def study(config, plan):
    plan.stage("rows", lambda: {"n": 1})
"""


def commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def write_rows(name, rows):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def lab(cli, tiny):
    """Runs a command among some inputs. MODEL stands for a tiny model."""
    behave(lambda call: f"It is {len(call.prompt)}.")
    write_rows("a.jsonl", [{"text": "Wait, that is wrong. Let me verify it."}] * 2)
    write_rows("b.jsonl", [{"text": "It is four."}] * 2)
    for name, word in (("pairs.jsonl", "wait"), ("others.jsonl", "but")):
        write_rows(
            name, ({"positive": f"{word} it is {n}", "negative": f"so it is {n}"} for n in range(4))
        )
    Path("q.txt").write_text("Why?\nHow?\n")
    Path("speaker.py").write_text("from support.scripted import speak")
    Path("mine.py").write_text(STUDY)
    Path("e.yaml").write_text("study: mine.py")
    Path("c.yaml").write_text("{gpus_per_node: 1, check_software: false}")

    def run(*arguments):
        return cli(
            *(word.replace("MODEL", tiny()) if "MODEL" in word else word for word in arguments)
        )

    return run


def test_every_command_is_known_to_write_or_not():
    found = dict(commands(typer.main.get_command(app)))
    assert found.keys() == {*WRITERS, *ONLY_ADD, *OTHERS}
    for name in OTHERS - {"play"}:
        assert not {"out", "save", "export"} & {option.name for option in found[name].params}


@pytest.mark.parametrize("name", [*WRITERS, *ONLY_ADD])
def test_no_command_replaces_a_file_that_it_did_not_write(lab, name):
    arguments, place, files = (WRITERS | ONLY_ADD)[name]
    if name == "report":
        assert lab("run", "e.yaml", "--out=run")[0] == 0
    for file in files:
        shutil.rmtree(place, ignore_errors=True)
        Path(place, file).parent.mkdir(parents=True, exist_ok=True)
        Path(place, file).write_text(MINE)
        before = contents()
        code, _, err = lab(*arguments, place)
        assert before.items() <= contents().items()
        if name in WRITERS:
            assert (code, f"sotlab: {place}" in err) == (2, True), err
            assert contents(place).keys() <= before.keys()
        else:
            assert code == 0, err


@pytest.mark.parametrize(
    ("name", "file", "change"),
    [
        ("classify", "out/labels.jsonl", {"a.jsonl": "b.jsonl"}),
        ("classify", "out/labels.jsonl", {"a.jsonl": "out/labels.jsonl"}),
        ("vector", "v.safetensors", {"--pairs=pairs.jsonl": "--pairs=others.jsonl"}),
        ("vector", "v.safetensors", {"--pairs=pairs.jsonl": "--calibrate=v.safetensors"}),
        ("probe", "p.safetensors", {"--pairs=pairs.jsonl": "--pairs=others.jsonl"}),
        ("report", "out/findings.tex", None),
    ],
)
def test_it_may_run_again_but_not_on_other_inputs_or_over_an_edit(lab, name, file, change):
    arguments, place, _ = WRITERS[name]
    if name == "report":
        assert lab("run", "e.yaml", "--out=run")[0] == 0
    for _ in range(2):
        code, _, err = lab(*arguments, place)
        assert code == 0, err
    if change:
        before = contents()
        code, _, err = lab(*(change.get(word, word) for word in arguments), place)
        assert (code, "other inputs" in err, contents()) == (2, True, before), err
    edited = Path(file).read_bytes() + b" "
    Path(file).write_bytes(edited)
    code, _, err = lab(*arguments, place)
    assert (code, "has been changed" in err, Path(file).read_bytes()) == (2, True, edited), err


@pytest.mark.parametrize("file", ["out.md", "out.json"])
def test_a_transcript_gives_way_only_to_the_same_one(lab, file):
    assert [lab(*ASKED, "--save", file)[0] for _ in range(2)] == [0, 0]
    before = contents()
    behave(lambda _: "It is otherwise.")
    assert (lab(*ASKED, "--save", file)[0], contents()) == (2, before)


def test_python_s_writers_follow_the_same_rule(lab):
    first, second = (sotlab.Vectors({1: np.full(4, value)}) for value in (1, 2))
    first.save("v.safetensors")
    first.save("v.safetensors")
    Path("weights.safetensors").write_text(MINE)
    before = contents()
    for file in ("v.safetensors", "weights.safetensors"):
        with pytest.raises(sotlab.UserError, match="exists"):
            second.save(file)
    with pytest.raises(sotlab.UserError, match="is not a run folder"):
        sotlab.run_experiment("e.yaml", ".")
    assert before.items() <= contents().items()


def test_labels_survive_a_judge_that_fails(lab):
    def refuse(_):
        raise sotlab.CallFailed("The service is down.")

    judge = {"model": {"name": "judge", "script": SCRIPT}, "personas": False}
    Path("judge.yaml").write_text(json.dumps(judge))
    assert lab("classify", "a.jsonl", "--out=cued")[0] == 0
    before = contents("cued")
    behave(refuse)
    assert lab("classify", "a.jsonl", "--judge=judge.yaml", "--out=cued")[0] == 2
    assert contents("cued") == before
    assert lab("classify", "a.jsonl", "--judge=judge.yaml", "--out=judged")[0] == 1
    assert not Path("judged/labels.jsonl").exists()


def test_a_rerun_fills_in_verdicts_and_never_loses_one(tmp_path):
    from sotlab.cli.saved_labels import saving_labels

    def save(count, inputs="same"):
        with saving_labels(tmp_path, inputs, "a judge") as add:
            failures = ["down"] if count is None else []
            labels = {"id": 0, "counts": {"doubt": count}, "spans": [], "failures": failures}
            add(labels, {"labeller": "a judge", "text": "Hm."})

    for count, inputs in ((None, None), (1, None), (1, "same")):
        save(count, inputs)
    with pytest.raises(sotlab.EngineError, match="no verdict on trace 0"):
        save(None)
    with pytest.raises(sotlab.UserError, match=r"labels\.jsonl exists"):
        save(2, None)
    assert json.loads((tmp_path / "labels.jsonl").read_text())["counts"] == {"doubt": 1}


def test_labels_with_no_receipt_are_made_again_only_if_nothing_is_lost(lab):
    assert lab("classify", "a.jsonl", "--out=out")[0] == 0
    for receipt in Path("out").glob(".*"):
        receipt.unlink()
    before = contents("out")
    assert (lab("classify", "b.jsonl", "--out=out")[0], contents("out")) == (2, before)
    assert lab("classify", "a.jsonl", "--out=out")[0] == 0


def test_files_with_one_stem_are_two_models(lab):
    for name in ("base/out.jsonl", "tuned/out.jsonl", "tuned/out.json", "named/out.jsonl"):
        write_rows(name, [{"text": "It is four."} | ({"model": "m"} if "named" in name else {})])
    code, out, err = lab("classify", "base/out.jsonl", "tuned", "named", "b.jsonl", "--json")
    models = [json.loads(line)["model"] for line in out.splitlines()]
    assert (code, len(set(models)), models[0], models[3:]) == (0, 5, "base/out", ["m", "b", "b"]), (
        err
    )
    assert "given twice" in lab("classify", "base", "base/out.jsonl")[2]


def test_every_reply_of_a_chat_in_one_row_is_labelled(lab):
    turns = [{"role": "assistant", "content": text} for text in ("Let me verify it.", "Four.")]
    write_rows("chat.jsonl", [{"messages": turns}])
    named = [turn | {"name": name} for turn, name in zip(turns, ("ann", "bo"), strict=True)]
    write_rows("debate.jsonl", [{"messages": named}])
    for file, ids in (("debate.jsonl", ["0/ann/0", "0/bo/0"]), ("chat.jsonl", ["0/0", "0/1"])):
        labels = map(json.loads, lab("classify", file, "--json")[1].splitlines())
        checks = {row["id"]: row["counts"]["verification"] for row in labels}
        assert checks == dict(zip(ids, (1, 0), strict=True))
    _, out, _ = lab("classify", "debate.jsonl", "--column=messages.0", "--json")
    assert json.loads(out)["counts"]["verification"] == 1
