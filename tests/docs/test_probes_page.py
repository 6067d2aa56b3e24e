"""probes.md, as it is written, on a tiny model: one file as a gate, a metric and a reward."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.manual import DOCS, ROOT, follow, section, succeed

import sotlab

PAGE = DOCS / "probes.md"
FILE = "doubting.safetensors"


@pytest.fixture
def model(cli, tiny):
    """A tiny model, once the page's probe has been trained on it."""
    name = tiny(layers=17, extra_eos=())
    _, printed = follow(section(PAGE), cli, name)
    assert "trained on 8 problems and tested on 4" in printed
    return name


def readings(model, row):
    probes = sotlab.load_vectors(FILE)
    probe = probes.probe(probes.about.best_layer)
    with sotlab.Reader(model) as reader:
        [read] = reader.read([(json.loads(row["chat"]), row["text"])], layers=[probe.layer])
    return read.streams[probe.layer][len(read.prompt_ids) :].numpy() @ probe.vector + probe.bias


def test_it_opens_a_gate_in_steer_and_in_a_study(cli, model):
    printed = follow(section(PAGE, "As a gate"), cli, model)[-1]
    assert 0 < int(re.search(r"steered (\d+) of 40", printed)[1]) < 39
    assert "random" in printed
    experiment = {
        "study": "steering",
        "model": model,
        "direction": {"vector": "doubt.safetensors", "layers": [16]},
        "problems": {"sums": {"count": 4}},
        "sampling": {"max_tokens": 8},
        "selection": {"problems": 2, "doses": [0.5]},
        "steering": {"when": {"vector": FILE}, "doses": {}, "controls": []},
        "metrics": {"doubting": {"vector": FILE}},
        "outcomes": ["doubting"],
    }
    Path("e.yaml").write_text(json.dumps(experiment))
    succeed(cli, "run", "e.yaml", "--out=run")
    findings = sotlab.open_run("run").findings
    assert findings.filter(regex="^doubting.*random.gate", axis=0)["n"].tolist() == [2]


def test_it_is_a_metric_that_is_read_once_and_has_a_gpu(cli, model, monkeypatch):
    follow(section(PAGE, "As a metric"), cli, model)
    run = sotlab.open_run("runs/probed")
    traces = run.table("traces")
    by_token = [readings(model, row) for row in traces.to_dict("records")]

    def check(summary):
        by_arm = traces.assign(value=list(map(summary, by_token))).groupby("arm")["value"].mean()
        findings = sotlab.open_run("runs/probed").findings
        [estimate] = findings[findings["planned"]]["estimate"]
        assert estimate == pytest.approx(by_arm["unsure"] - by_arm["plain"], abs=1e-3)

    check(np.mean)
    with monkeypatch.context() as patch:
        patch.delattr(sotlab.Reader, "model")
        for over, summary in (("max", np.max), ("last", lambda values: values[-1])):
            succeed(cli, "run", "probed.yaml", "--out=runs/probed", f"metrics.doubting.over={over}")
            check(summary)

    Path("c.yaml").write_text("{gpus_per_node: 1, check_software: false}")
    succeed(cli, "submit", "probed.yaml", "--cluster=c.yaml", "--dry-run", "--out=runs/slurm")
    scripts = [path.read_text() for path in Path("runs/slurm").rglob("*grade-doubting*.sbatch")]
    assert any(re.search(r"#SBATCH --g\S+[=:]1", script) for script in scripts)

    for mistake, message in (
        ("ovr=max", "unknown key 'metrics.doubting.ovr'. Did you mean 'over'?"),
        ("layer=all", "metrics.doubting has 17 layers"),
        ("vector=none.safetensors", "none.safetensors"),
    ):
        code, _, err = cli("run", "probed.yaml", "--dry-run", f"metrics.doubting.{mistake}")
        assert (code, message in err) == (2, True), err

    outcome = ["--replies=runs/probed", "--outcome=sample", "--arm=plain"]
    code, _, err = cli("probe", model, *outcome, "--out=other.safetensors")
    assert (code, "0 different problems have a positive example, and 6" in err) == (2, True)


@pytest.mark.learning
def test_it_is_a_reward_and_a_metric_of_what_the_policy_wrote(cli, model):
    follow(section(PAGE, "As a reward"), cli, model)
    succeed(cli, "run", "rewarded.yaml", "--out=runs/both", f"metrics.again={{vector: {FILE}}}")
    both = sotlab.open_run("runs/both")
    rows = both.table("traces").assign(text=lambda rows: rows["as_written"]).to_dict("records")
    [table] = Path("runs/both/tables").glob("*-again.parquet")
    expected = [readings(model, row).mean() for row in rows]
    assert both.table(table.stem)["again_mean"].tolist() == pytest.approx(expected, abs=1e-3)
    [rollouts] = json.loads(sotlab.open_run("runs/rewarded").table("policies")["rollouts"][0])
    for rollout in rollouts:
        reading = rollout["probes"]["doubting"]["frozen"]
        assert reading != 0
        assert rollout["rewards"]["probe doubting"] == pytest.approx(0.1 * reading)


def test_the_gated_experiment_runs_on_the_files_that_its_commands_make(cli, tiny):
    shutil.copytree(ROOT / "experiments" / "steering", "experiments/steering")
    shutil.copytree(ROOT / "configs", "configs")
    model, data = tiny(layers=21, template="switched", extra_eos=()), "data"
    texts = (f"It is {n} pears. So we add them. Wait, that is wrong." for n in range(6))
    Path("t.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    succeed(cli, "classify", "t.jsonl", "--out=labels")
    spans = [model, "--spans=labels", "--label=conflict", "--at=before", "--layer=20"]
    succeed(cli, "vector", *spans, f"--out={data}/backtracking.safetensors")
    succeed(cli, "probe", *spans, "--layer=12", f"--out={data}/backtracking-probe.safetensors")
    rows = ({"question": f"Add {n} and 1.", "answer": f"#### {n + 1}"} for n in range(110))
    Path("p.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    run = ["run", "experiments/steering/probe-gate.yaml", "problems.gsm8k.source=p.jsonl"]
    run += [f"model.name={model}", "model.dtype=float32"]
    assert "In all:" in succeed(cli, *run, "--dry-run")
    succeed(cli, *run, "--smoke", "--out=run")
    findings = sotlab.open_run("run").findings
    assert list(findings.index[findings["planned"]]) == ["marker_density: gated - random gate"]
