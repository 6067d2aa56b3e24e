import json
import shutil
from pathlib import Path

import pytest
from support.benchmarks import write_benchmark
from support.saes import RELEASE, serve_llama_scope

from sotlab.runs.folder import Run
from sotlab.studies.emergence import problems
from sotlab.studies.emergence.config import TaskConfig

EXPERIMENTS = Path(__file__).parents[2] / "experiments" / "emergence"


def findings(folder):
    return {f["name"]: f for f in json.loads((folder / "summary.json").read_text())["findings"]}


@pytest.mark.learning
def test_a_shortened_organism_gains_by_doubt_and_not_without_it(cli, tmp_path):
    short = ["organism.steps=1600", "rl={steps: 30, learning_rate: 2e-4}", "evaluation.every=30"]
    code, _, err = cli("run", EXPERIMENTS / "interventions.yaml", "--out", "run", *short, "seeds=1")
    assert code == 0, err
    found = findings(tmp_path / "run")
    assert found["organism.correct: none - step 0"]["estimate"] > 0.08
    doubt = found["organism.count_doubt: none - step 0"]
    assert doubt["level"] > 2 * doubt["control_level"]
    gain = {
        arm: found[f"organism.correct: {arm} - step 0"]["estimate"]
        for arm in ("penalty", "ban", "idle_ban")
    }
    assert max(gain["penalty"], gain["ban"]) < 0.08 < gain["idle_ban"]


def test_the_paper_s_run_goes_through_a_smoke_run(cli, tiny, tmp_path):
    put_in = [
        f"models.qwen.name={tiny('qwen2', template=None)}",
        f"models.llama.name={tiny(template=None)}",
        f"priming.teacher.model={tiny()}",
        f"judge={{model: {tiny()}, embedder: null, personas: false}}",
        *("judged_problems=1", "judge.sampling.max_tokens=4"),
    ]
    code, _, err = cli("run", EXPERIMENTS / "paper.yaml", "--smoke", "--out", "run", *put_in)
    assert code == 0, err
    run = Run(tmp_path / "run")
    assert run.table("traces").groupby(["base", "arm"]).size().tolist() == [3 * 4] * 10
    assert len(run.table("labels-judge")) == 3 * 10
    assert findings(run.path)["qwen.correct: none - step 0"]["published"] == 0.58
    assert "llama.steps: dialogue - matched" in findings(run.path)


def test_transfer_runs_in_shards_follows_a_feature_and_is_never_trained_twice(
    cli, tiny, tmp_path, monkeypatch
):
    serve_llama_scope(tmp_path, monkeypatch)
    feature = {"model": "qwen", "index": 3, "sae": RELEASE}
    command = [
        *("run", EXPERIMENTS / "transfer.yaml", "--smoke", "--out", "run"),
        *(f"models.qwen.name={tiny('qwen2')}", f"priming.teacher.model={tiny()}"),
        *(f"task.source={write_benchmark(tmp_path, 'claims')}", "arms=[none, monologue]"),
        *(f"feature={json.dumps(feature)}", "seeds=2", "keep.last=2"),
    ]
    for stage in ("problems", "pairs", "prime"):
        assert cli(*command, "--stage", stage)[0] == 0
    assert cli(*command, "--stage", "train", "--shard", "1/2")[0] == 0
    assert len(list(tmp_path.glob("checkpoints/rl-*"))) == 2
    code, out, err = cli(*command)
    assert code == 0, err
    assert (err.count("Training qwen"), "Always answering" in out) == (2, True)
    run = Run(tmp_path / "run")
    assert run.table("pairs")["question"].str.startswith("Make").all()
    assert run.table("traces")["question"].str.contains("Half true").all()
    assert run.table("activity")["step"].tolist() == [0, 1, 2] * 4
    assert findings(run.path)["qwen.firing: none - step 0"]["n"] == 2
    summary = run.summary_path.read_text()
    for primed in tmp_path.glob("checkpoints/primed-*"):
        shutil.rmtree(primed)
    monkeypatch.delattr("sotlab.plan.policies.run_job")
    monkeypatch.delattr("sotlab.plan.training_runs.run_job")
    assert cli(*command)[0] == 0
    assert run.summary_path.read_text() == summary
    traces = next(tmp_path.glob("checkpoints/rl-*/traces/step-2.jsonl"))
    assert len(cli("classify", traces, "--json")[1].splitlines()) == 4
    label = {"group": "mine", "definition": "Any word.", "cues": [{"has": r"\w+"}]}
    (tmp_path / "mine.yaml").write_text(json.dumps({"labels": {"doubt": label}}))
    code, _, err = cli(*command, "codebook=mine.yaml")
    assert code == 0, err
    assert findings(run.path)["qwen.count_doubt: none - step 0"]["level"] > 0


def test_no_numbers_are_on_both_sides_in_any_order(tmp_path):
    rows = [
        {"nums": order, "target": n + sum(order)}
        for n in (1, 2)
        for i in range(9)
        for order in ([i, 20, 30], [30, i, 20])
    ]
    (tmp_path / "c.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for task in (
        TaskConfig(source=str(tmp_path / "c.jsonl"), test=3),
        TaskConfig(train=40, test=20, largest=7),
        TaskConfig(name="organism", test=256),
    ):
        sides = [
            {tuple(sorted(json.loads(problem.instance)["nums"])) for problem in side}
            for side in problems.split(task, 0)
        ]
        assert all(sides)
        assert sides[0].isdisjoint(sides[1])


def test_more_training_problems_leave_the_held_out_ones_alone():
    few, more = (problems.split(TaskConfig(train=count, test=9), 0) for count in (5, 50))
    assert few[1] == more[1]
    assert {len(json.loads(problem.instance)["nums"]) for problem in few[1]} == {3, 4}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([], "give either `models`"),
        (["models.m=a/b", "arms=[dialogue]"], "needs priming.teacher or priming.pairs"),
        (["models.m=http://127.0.0.1:9/v1"], "cannot be trained"),
        (["task=organism", "compare_at=[15]"], "step 15 is not tested"),
        (["task=organism", "keep.every=25"], "multiple of evaluation.every"),
        (["task=organism", "hardware.processes=3"], "multiple of hardware.processes"),
        (["task=organism", "hardware.rollouts=server"], "and `url` together"),
        (["task=organism", "priming.merge_turns=[llama]"], "'llama' is not one of the models"),
        (["task={name: gsm8k, difficulty: hard}", "models.m=a/b"], "only for Countdown"),
        (["task=own", "models.m=a/b"], "need a `source`"),
    ],
)
def test_a_design_that_cannot_work_is_refused(cli, tmp_path, settings, message):
    (tmp_path / "e.yaml").write_text("study: emergence")
    code, _, err = cli("run", "e.yaml", *settings)
    assert (code, message in err) == (2, True), err
