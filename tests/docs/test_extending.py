"""The snippets of extending.md, as they are written."""

import csv
from pathlib import Path
from textwrap import indent

import pytest
from support.manual import DOCS, blocks, commands, save_files, section, succeed
from support.scripted import scripted
from support.studies import run_study
from support.teams import independent, script

import sotlab

PAGE = DOCS / "extending.md"


@pytest.fixture
def snippets(tmp_path):
    save_files(PAGE, tmp_path, "fake.py:guess")


def test_every_command_runs_and_gives_what_the_page_says(cli, snippets):
    for words in commands("".join(blocks(PAGE, "sh"))):
        succeed(cli, *words)
    careful = sotlab.open_run("runs/careful").findings
    assert careful.loc["correct: advised - plain", "n"] == 40
    assert sotlab.open_run("runs/digits").findings.loc["digits: advised - plain", "estimate"] == 0
    assert sotlab.open_run("runs/task").table("traces")["correct"].isna().sum() == 2
    assert sotlab.open_run("runs/short").table("traces")["correct"].tolist() == [1] * 6
    planned = sotlab.open_run("runs/digits").findings.query("planned").index
    assert list(planned) == ["digits: advised - plain", "tokens: advised - plain"]
    with Path("swept/findings.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["finding"] == "correct: advised - plain"]
    assert len({(row["sampling.temperature"], row["advice"]) for row in rows}) == len(rows) == 4


def test_the_additions_to_the_study_run_as_they_are_written(cli, tiny, snippets):
    with Path("careful.py").open("a") as file:
        file.write(indent("".join(blocks(section(PAGE, "The plan"), "python")), "    "))
    model = f"model={{name: {tiny()}, script: 'fake.py:guess'}}"
    printed = succeed(cli, "run", "careful.yaml", model, "problems.sums.count=2", "--out", "run")
    assert "We cannot tell whether asking for care helps" in " ".join(printed.split())
    assert sotlab.open_run("run").findings.loc["loss: advised - plain", "level"] > 0
    assert len(sotlab.open_run("run").table("longest")) == 3
    assert "The longest replies" in Path("run/report.html").read_text()


def test_the_protocol_takes_its_settings(cli, tmp_path, snippets):
    script(independent)
    arm = {"protocol": "mine.py:underdogs", "settings": {"rounds": 1}}
    tree = {"study": "interaction-tax", "speakers": {"a": {"model": scripted("a")}}}
    tree |= {"tasks": {"maxcut-g8": {"count": 2}}, "arms": {"underdogs": arm}}
    _, run, _ = run_study(cli, tmp_path, tree)
    assert set(run.table("episodes")["calls"]) == {5}
    _, run, _ = run_study(cli, tmp_path, tree, "arms.underdogs.settings.rounds=2")
    assert run.table("episodes")["calls"].min() >= 7
    code, _, err = cli("run", "e.yaml", "--dry-run", "arms.underdogs.settings.round=2")
    assert (code, "unexpected keyword argument 'round'" in err) == (2, True)
