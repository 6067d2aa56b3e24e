import json
from pathlib import Path

import pytest
from support.scripted import behave, scripted
from support.studies import run_study

import sotlab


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
        "pairs": {"p": {"reasoning": "a", "instruct": "b"}},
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
