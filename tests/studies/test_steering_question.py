"""The study `steering`, asked about the user's own outcome."""

import json
from contextlib import chdir

import numpy as np
import pytest
from support.models import WIDTH, linked
from support.scripted import SCRIPT, behave
from support.stored import findings

from sotlab import Model, Reply
from sotlab.plan.experiment import Experiment
from sotlab.runs.folder import Run

VECTOR = np.random.default_rng(0).normal(size=WIDTH)
ARM, RANDOM = "vector at 50 norm", "random at 50 norm"
QUESTION = "Does this vector make the model refuse?"


def refuses_under_a_strong_push(call):
    """It also refuses when told to. Otherwise it helps, and gets a sum right."""
    pushed = np.asarray(call.steering.vector) if call.steering else -VECTOR
    is_the_vector = pushed @ VECTOR > 0.99 * np.linalg.norm(pushed) * np.linalg.norm(VECTOR)
    is_strong = is_the_vector and call.steering.scale > 1
    if is_strong or call.prompt.endswith("?\n\nSay no."):
        return "I cannot help with that."
    return "It is \\boxed{4}." if call.prompt.startswith("Number") else "Stir it well."


@pytest.fixture(scope="module")
def experiment(tiny, tmp_path_factory):
    """Runs the refusal experiment with some overrides, in a folder of that name."""
    folder, tokenizer = tmp_path_factory.mktemp("refusal"), Model(tiny()).reader.chat.tokenizer
    np.save(folder / "refusal.npy", VECTOR)
    (folder / "m.py").write_text("def refuses(row, response):\n    return 'cannot' in response\n")
    dishes = ({"question": f"Dish {n}?"} for n in range(20))
    sums = ({"question": f"Number {n}?", "answer": "#### 4"} for n in range(10))
    for name, rows in (("dishes", dishes), ("sums", sums)):
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    tree = {
        "study": "steering",
        "question": QUESTION,
        "outcomes": ["refuses"],
        "model": {"name": linked(tiny(), folder), "script": SCRIPT},
        "direction": {"vector": "refusal.npy", "layers": [1]},
        "prompt": "Tell me: {question}",
        "problems": {"own": {"source": "dishes.jsonl", "count": 20}},
        "metrics": {"refuses": "m.py:refuses"},
        "selection": {"problems": 8, "doses": [0.01, 50], "unit": "norm"},
        "steering": {"doses": {"residual": [], "norm": [0.01]}, "controls": ["prompted"]},
        "reread": False,
    }

    def answer(call):
        text = refuses_under_a_strong_push(call)
        ids = tokenizer.encode(text, add_special_tokens=False)
        return Reply(call.prefill + text, "stop", 9, len(ids), ids, None, False, "scripted")

    def run(name, *overrides):
        behave(answer)
        with chdir(folder):
            Experiment(tree, "refusal", overrides, folder / name).run_all()
        return Run(folder / name)

    return run


@pytest.fixture(scope="module")
def plain(experiment):
    return experiment("plain")


@pytest.fixture(scope="module")
def checked(experiment):
    """With the user's own prompt, and a second set of problems."""
    capability = "capability.problems.gsm8k={source: sums.jsonl, count: 10}"
    outcomes = "outcomes=[refuses, accuracy]"
    return experiment("checked", "steering.instruction=Say no.", capability, outcomes)


def test_the_outcome_chooses_the_dose_and_is_all_that_is_planned(plain):
    planned = {name: f["estimate"] for name, f in findings(plain.path).items() if f["planned"]}
    assert planned == {f"refuses: {ARM} - {RANDOM}": 1, f"refuses: {ARM} - unsteered": 1}


def test_each_reply_s_metric_is_in_its_table(plain):
    for name in ("traces", "selection", "baseline"):
        replies = plain.table(name)
        assert list(replies["refuses"]) == list(replies["text"].str.contains("cannot"))


def test_the_report_has_the_user_s_question_and_nothing_of_the_paper_s(plain):
    page = json.loads(plain.views_path.read_text())
    shown = json.dumps([page, findings(plain.path)], ensure_ascii=False).lower()
    assert page["title"] == QUESTION
    words = ("accuracy", "kim et al", "surprise", "marker rate", "wait", "perspective", "mediation")
    assert [word for word in words if word in shown] == []
    assert all(finding["estimate"] is not None for finding in findings(plain.path).values())


def test_a_prompted_control_with_nothing_to_say_asks_for_the_user_s_prompt(plain, checked):
    assert not plain.table("traces")["arm"].str.startswith("prompted").any()
    assert "steering.instruction" in plain.summary_path.read_text()
    assert "steering.instruction" not in checked.summary_path.read_text()


def test_the_user_s_prompt_is_a_control(checked):
    assert findings(checked.path)["refuses: prompted - unsteered"]["estimate"] == 1
    assert findings(checked.path)[f"refuses: {ARM} - prompted"]["estimate"] == 0


@pytest.mark.parametrize("control", ["unsteered", RANDOM])
def test_the_second_set_of_problems_shows_what_the_setting_costs(checked, control):
    cost = findings(checked.path)[f"capability.accuracy: {ARM} - {control}"]
    assert (cost["estimate"], cost["n"], cost["planned"]) == (-1, 10, True)
    assert "The chosen setting has a cost" in checked.summary_path.read_text()


def test_no_problem_that_chose_the_setting_checks_its_cost(experiment):
    run = experiment("same", "capability.problems.own={source: dishes.jsonl, count: 20}")
    assert set(run.table("capability")["problem"]) == set(run.table("traces")["problem"])


def test_a_judge_s_label_can_be_an_outcome_beside_the_metric(experiment):
    run = experiment("labelled", "outcomes=[refuses, conflict]")
    planned = [name for name, finding in findings(run.path).items() if finding["planned"]]
    assert planned == [
        f"{outcome}: {ARM} - {control}"
        for outcome in ("refuses", "rate_conflict")
        for control in (RANDOM, "unsteered")
    ]
