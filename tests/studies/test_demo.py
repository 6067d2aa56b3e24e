import json
from itertools import islice

from sotlab.features.config import SYNTHETIC
from sotlab.features.corpus import documents
from sotlab.runs.folder import Run


def test_the_demo_runs_end_to_end_and_resumes_without_a_model(cli, tiny, tmp_path, monkeypatch):
    command = ["demo", "--smoke", "--out", "run", f"model={tiny(template='think')}"]
    command += ["selection.doses=[0.6]", "steering.doses={residual: [0.4, 0.8]}"]
    code, out, err = cli(*command)
    run = Run(tmp_path / "run")
    assert code == 0, err
    assert {path.name for path in run.path.glob("[!.]*")} == {
        *("config.yaml", "manifest.json", "summary.json", "views.json", "report.html", "log.txt"),
        *("journal", "progress", "tables"),
    }
    summary, report = run.summary_path.read_text(), run.report_path.read_text()
    findings = {finding["name"]: finding for finding in json.loads(summary)["findings"]}
    assert {
        "marker_rate: feature at 0.6 residual - random at 0.6 residual",
        "rl.accuracy: after RL - before RL",
        "rl.doubt: after RL - before RL",
    } < findings.keys()
    assert "one training seed" in findings["rl.accuracy: after RL - before RL"]["caveat"]
    contract = {"name", "estimate", "low", "high", "n", "unit", "control", "published"}
    assert all(contract <= finding.keys() and finding["control"] for finding in findings.values())
    for words in ("synthetic", "smoke run"):
        assert words in report
        assert words in out + err
    assert "lexical proxy" in report
    assert next(iter(findings)).startswith("organism.accuracy: feature at")
    steered = run.table("traces").dropna(subset="dose_raw")
    assert steered.groupby("arm")["dose_residual"].first().round(6).tolist() == [0.4, 0.6, 0.8] * 2
    assert set(steered["problem"]).isdisjoint(run.table("baseline")["problem"])

    monkeypatch.delattr("sotlab.engines.model.Model._start")
    monkeypatch.delattr("sotlab.features.readers.load_for_inference")
    assert cli("run", run.config_path)[0] == 0
    assert run.summary_path.read_text() == summary
    run.report_path.unlink()
    assert cli("report", "run")[0] == 0
    assert "Reward-only RL" in run.report_path.read_text()
    code, _, err = cli(*command, "sampling.temperature=1")
    assert (code, "sampling.temperature" in err) == (2, True)


def test_a_corpus_of_real_text_is_named_and_not_called_synthetic(cli, tiny, tmp_path):
    (tmp_path / "mine.txt").write_text("\n".join(islice(documents(SYNTHETIC, 5), 120)))
    settings = [
        f"model={tiny()}",
        "corpus=mine.txt",
        "organism=null",
        "selection.unit=max_activation",
    ]
    assert cli("demo", "--smoke", "--out", "run", *settings)[0] == 0
    report = (tmp_path / "run" / "report.html").read_text()
    assert "tokens of mine.txt" in report
    assert "synthetic" not in report
