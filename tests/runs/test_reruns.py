"""What running again does to a finished run."""

import json
import os
import shutil
from itertools import count
from pathlib import Path

import pytest
from support.scripted import SCRIPT, behave

import sotlab

STUDY = '''"""How long are the replies?"""
import logging
from pathlib import Path
from sotlab import *

class Config(StudyConfig):
    model: ModelConfig
    problems: ProblemsConfig = {"sums": {"count": 3}}
    sampling: Sampling = Sampling(max_tokens=20)
    ending: str = "well"

async def ask(speaker, problem):
    return await speaker.reply([user(problem.question)], draw=problem.id)

def study(config, plan):
    speaker = plan.speaker(config.model, config.sampling)
    traces = plan.generate("traces", ask, config.problems, {"plain": speaker})

    def tally():
        print("TALLYING")
        logging.getLogger("sotlab.study").warning("Few replies.")
        if config.ending != "well":
            raise {"typo": UserError, "fault": EngineError}[config.ending]("No.")
        return {"replies": len(traces.read())}

    tallied = plan.stage("tally", tally)
    plan.view("Replies", lambda: f"There are {tallied.read()['replies'][0]}.")
'''
MORE = "problems.sums.count=4"


def results(folder="run"):
    names = ("config.yaml", "summary.json", "views.json", "report.html", "tables/*")
    return {path: path.read_bytes() for name in names for path in Path(folder).glob(name)}


@pytest.fixture
def rerun(cli):
    """Runs the study of a finished run again."""
    behave(lambda _: "It is four.")
    Path("mine.py").write_text(STUDY)
    Path("e.yaml").write_text(
        json.dumps({"study": "mine.py", "model": {"name": "m", "script": SCRIPT}})
    )

    def run(*options):
        return cli("run", "e.yaml", "--out=run", *options)

    code, out, err = run()
    assert (code, "TALLYING" in out) == (0, True), err
    return run


def test_a_mistake_or_a_fault_leaves_the_results_and_the_config(rerun, cli):
    before = results()
    assert rerun(MORE, "ending=typo")[0] == 2
    assert not Path("run/draft-results").exists()
    assert rerun(MORE, "ending=fault")[0] == 1
    assert json.loads(cli("status", "run", "--json")[1])["state"] == "failed"
    assert results() == before
    assert rerun("--analyse")[0] == 0
    assert not Path("run/draft-results").exists()


def test_stages_run_one_by_one_change_nothing_until_the_report(rerun):
    before = results()
    for options in (["traces", "--shard=0/2"], ["traces", "--shard=1/2"], ["traces"], ["tally"]):
        assert rerun(MORE, "--stage", *options)[0] == 0
        assert rerun("ending=typo")[0] == 2
        assert results() == before
    assert rerun(MORE, "--analyse")[0] == 0
    assert sotlab.open_run("run").table("tally")["replies"].tolist() == [4]
    assert "Few replies." in json.loads(Path("run/summary.json").read_text())["warnings"]


def test_a_kill_at_any_step_leaves_the_old_results_or_the_new(rerun, monkeypatch):
    """A copy of the folder before each rename is what a kill at that moment would leave."""
    copies, numbers = [], count()

    def copying_first(rename):
        def renamed(source, target):
            if "progress" not in str(target):
                copies.append(shutil.copytree("run", f"killed-{next(numbers)}"))
            rename(source, target)

        return renamed

    with monkeypatch.context() as patched:
        for name in ("rename", "replace"):
            patched.setattr(os, name, copying_first(getattr(os, name)))
        assert rerun(MORE)[0] == 0
    sizes = []
    for copy in copies:
        run = sotlab.open_run(copy)
        sizes.append(size := len(run.table("traces")))
        assert run.findings.empty
        assert run.table("tally")["replies"].tolist() == [size]
        assert f"There are {size}." in run._run.views_path.read_text()
        assert f"count: {size}" in run._run.config_path.read_text()
        if Path(copy, "summary.json").exists():  # As other programs see it.
            assert f"count: {size}" in Path(copy, "config.yaml").read_text()
    assert (sizes, set(sizes)) == (sorted(sizes), {3, 4})
    for folder in Path(copies[sizes.index(4) + 1]).glob(".lock-*"):
        folder.unlink()
    code, out, _ = rerun(MORE, f"--out={copies[sizes.index(4) + 1]}")
    assert (code, "TALLYING" in out) == (0, False)


def test_a_user_s_stage_is_kept_until_something_changes(rerun):
    def runs(*options):
        code, out, err = rerun(*options)
        assert code == 0, err
        return "TALLYING" in out

    summary = Path("run/summary.json").read_text()
    assert not runs()
    assert (Path("run/summary.json").read_text(), "Few replies." in summary) == (summary, True)
    Path("mine.py").write_text(STUDY + "# Edited.\n")
    assert (runs(), runs(), runs(MORE)) == (True, False, True)
    behave(lambda _: "It is five.")
    shutil.rmtree("run/journal")
    assert runs(MORE)
    Path("run/tables/tally.parquet").unlink()
    assert runs(MORE)


def test_a_user_s_stage_runs_again_when_a_file_that_it_opens_changes(rerun):
    Path("mine.py").write_text(STUDY.replace("len(traces.read())", 'Path("n.txt").read_text()'))
    for text, runs in (("1", True), ("1", False), ("2", True)):
        Path("n.txt").write_text(text)
        assert ("TALLYING" in rerun()[1]) == runs
        assert sotlab.open_run("run").table("tally")["replies"].tolist() == [text]


def test_other_sampling_another_model_and_a_namesake_are_refused(rerun):
    for folder, text in (("other", STUDY + "# Another.\n"), ("moved", STUDY)):
        Path(folder).mkdir()
        Path(folder, "mine.py").write_text(text)
    before = results()
    for change, cause in [
        ("sampling.temperature=1.3", "sampling.temperature"),
        ("model.name=n", "model.name"),
        ("study=other/mine.py", "another file"),
    ]:
        code, _, err = rerun(change)
        assert (code, cause in err, results()) == (2, True, before), err
    assert rerun("study=moved/mine.py")[0] == 0


def test_a_run_with_no_journal_is_guarded_like_any_other(cli):
    for name in ("one", "two"):
        rows = (
            {"step": step, "prompt": f"{name} {n}?", "completion": "It is so.", "correct": n % 2}
            for step in (1, 2)
            for n in range(4)
        )
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path("e.yaml").write_text("{study: emergence, imported: {x: {rollouts: one.jsonl}}}")
    Path("mine.py").write_text(STUDY)
    Path("mine.yaml").write_text(f"{{study: mine.py, model: '{SCRIPT}'}}")
    code, _, err = cli("run", "e.yaml", "--out=run")
    assert code == 0, err
    before = results()
    for arguments, cause in [
        (["run/config.yaml", "--smoke"], "smoke (False then"),
        (["mine.yaml", "--out=run"], "study ('emergence' then"),
        (["run/config.yaml", "imported.x.rollouts=two.jsonl"], "another experiment"),
    ]:
        code, _, err = cli("run", *arguments)
        assert (code, cause in err, results()) == (2, True, before), err
