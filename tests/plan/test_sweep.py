import json
import re
from pathlib import Path

import pytest
from support.scripted import behave, scripted
from support.studies import run_study

import sotlab
from sotlab.runs.bundled import bundled


@pytest.fixture
def calls():
    made = []

    def answer(call):
        made.append(call)
        size = call.steering.scale * call.sampling.temperature if call.steering else 0
        return " ".join(f"w{n}" for n in range(1 + int(size)))

    behave(answer)
    return made


def views(kind):
    first = json.loads(Path("run/views.json").read_text())["sections"][0]
    return [view for view in first["views"] if view["kind"] == kind]


def test_points_share_one_load_and_their_common_calls(study, calls):
    settings = {"sampling": {"temperature": 1}, "sweep": {"dose": [4, 1, 2]}}
    code, _, err = study(**settings)
    assert code == 0, err
    assert (len(calls), err.count("Starting a on")) == (12 * (1 + 3), 1)
    ((line,),) = (view["series"] for view in views("curve"))
    assert line["x"] == line["y"] == [1, 2, 4]
    found = sotlab.open_run("run").findings.query("finding == 'tokens: pushed - plain'")
    assert found["dose"].tolist() == found["estimate"].tolist() == [4, 1, 2]
    assert study("sweep.dose=[8, 4]", **settings)[0] == 0
    assert len(calls) == 12 * (1 + 4)


def test_two_keys_give_a_heat_map_and_its_stored_config_gives_it_again(study, cli, calls):
    assert study("sweep.dose=[2, 4]", "sweep.sampling.temperature=[1, 2]")[0] == 0
    assert views("heat_map")[0]["values"] == [[2, 4], [4, 8]]
    summary = Path("run/summary.json").read_text()
    assert cli("run", "run/config.yaml")[0] == 0
    assert Path("run/summary.json").read_text() == summary


def test_an_override_replaces_or_removes_a_dotted_key(study):
    def calls_with(override):
        out = study("--dry-run", override, sweep={"dose": [1, 2], "sampling.top_k": [1, 2]})[1]
        return int(re.search(r"In all: (\d+) calls", out)[1])

    assert calls_with("sweep.sampling.top_k=null") == 2 * 24
    assert calls_with("sweep.sampling.top_k=[1, 2, 3]") == 6 * 24


def test_each_model_has_a_stage_of_its_own(study, calls):
    code, _, err = study(sweep={"dose": [1, 2], "model.name": ["a", "b"]})
    assert code == 0, err
    assert (err.count("Starting a on"), err.count("Starting b on")) == (1, 1)
    assert json.loads(Path("run/progress/stages.json").read_text()) == ["traces", "traces.2"]


def test_a_built_in_study_is_swept_over_a_fixed_key(cli, tmp_path):
    behave(lambda call: f"Is it so? Yes. The answer is ({call.rng.choice('ABCD')}).")
    tree = {"study": "traces", "speakers": {name: {"model": scripted(name)} for name in "ab"}}
    tree |= {
        "problems": {"sums": {"count": 6}},
        "pairs": {"p": {"arm": "a", "control": "b"}},
    }
    tree["judges"] = {"cues": {"instruments": ["conversational"]}}
    run_study(cli, tmp_path, tree, "sweep.seed=[0, 1]")
    found, run, _ = run_study(cli, tmp_path, tree, "sweep.seed=[1, 2]")
    swept = found["accuracy.p [seed=1]"]
    assert swept["point"] == {"seed": 1}
    assert len(run.table("point-1.traces")) == 12
    assert cli("run", "e.yaml", "seed=1", "--out=alone")[0] == 0
    assert sotlab.open_run("alone").findings.loc["accuracy.p", "level"] == swept["level"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["sweep.does=[1, 2]"], "Did you mean 'dose'"),
        (["sweep.dose=1"], "give a list"),
        (["sweep.dose=[1, 1]"], "each once"),
        (["sweep.dose=[1, x]"], "(given: 'x')"),
        (["sweep.study=[a, b]"], "the same for a whole run"),
        (["sweep.dose=[1, 2]", "dose=3"], "dose is swept"),
    ],
)
def test_a_mistake_is_named_in_a_dry_run(study, options, message):
    code, _, err = study("--dry-run", *options)
    assert (code, message in err) == (2, True), err


@pytest.mark.parametrize("smoke", [[], ["--smoke"]])
def test_no_point_inherits_from_another_in_the_stored_config(study, cli, calls, smoke):
    sweep = {"sampling": [{"top_k": 5, "max_tokens": 50}, {"max_tokens": 30}]}
    assert study("sampling.temperature=1", *smoke, sweep=sweep)[0] == 0
    wanted = {(1, 5, 8), (1, None, 8)} if smoke else {(1, 5, 50), (1, None, 30)}
    assert cli("run", "run/config.yaml", "--out=again")[0] == 0
    cluster = f"--cluster={bundled('configs') / 'clusters' / 'local.yaml'}"
    assert (
        cli(
            "submit",
            "e.yaml",
            "sampling.temperature=1",
            *smoke,
            "--out=queued",
            cluster,
            "--dry-run",
        )[0]
        == 0
    )
    assert cli("run", *Path("queued/slurm").glob("config-*.yaml"), "--out=frozen")[0] == 0
    assert {
        (c.sampling.temperature, c.sampling.top_k, c.sampling.max_tokens) for c in calls
    } == wanted
    assert Path("again/summary.json").read_text() == Path("run/summary.json").read_text()


def test_every_point_s_files_are_watched_and_found_beside_the_experiment(cli, tmp_path):
    (folder := tmp_path / "far").mkdir()
    (folder / "s.py").write_text(
        "from pathlib import Path\nfrom sotlab import ModelConfig, StudyConfig\n"
        "class Config(StudyConfig):\n  data: Path\n  model: ModelConfig\n"
        "def say(call): pass\n"
        "def study(config, plan):\n  plan.stage('t', lambda: {'script': config.model.script})"
    )
    sweep = {"data": ["a.txt", "b.txt"], "model": [{"script": "s.py:say"}]}
    (folder / "e.yaml").write_text(json.dumps({"study": "s.py", "sweep": sweep}))
    for name in sweep["data"]:
        Path(name).write_text("old")
    assert cli("run", "far/e.yaml", "--out=run")[0] == 0
    assert sotlab.open_run("run").table("point-1.t")["script"][0] == "far/s.py:say"
    Path("b.txt").write_text("new")
    assert "b.txt has changed" in cli("run", "far/e.yaml", "--out=run", "--analyse")[2]
