import json
import math

import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.public import public

from sotlab.engines.schemas import check_schema
from sotlab.tasks.optimisation.catalogue import NAMED, grade, load_task
from sotlab.tasks.optimisation.reading import Invalid

SMALL = """maxcut-g12 circle-packing-n4 difference-bases-10 flat-poly-deg10 tsp-8 lj-n5
erdos-overlap-8 erdos-min-overlap-true-8 molecule-qed-8 knapsack-10 3ap-free-20""".split()  # noqa: SIM905


def reply(task, solution):
    value = solution.tolist() if isinstance(solution, np.ndarray) else solution
    return json.dumps({task.key: value})


def test_every_published_solution_gets_its_published_score(cli, tmp_path):
    lines = public("optimisation/scored_solutions.jsonl").read_text().splitlines()
    for row in map(json.loads, lines):
        (tmp_path / "r.jsonl").write_text(json.dumps({"response": json.dumps(row["solution"])}))
        found = json.loads(cli("grade", row["task"], "r.jsonl")[1])
        if "dev_score" not in row:
            (published,) = (float(v) for key, v in row.items() if key.startswith("published"))
            assert found["score"] == pytest.approx(published, abs=1e-3 if published > 1 else 1e-6)
        elif row["dev_score"] in (-1e30, -1000, 0):
            assert (found["valid"], found["score"], found["hidden_score"]) == (False, None, None)
        else:
            assert found["score"] == pytest.approx(row["dev_score"], rel=1e-9)
            if row["hidden_score"] is not None:
                assert found["hidden_score"] == pytest.approx(row["hidden_score"], rel=1e-9)


def test_the_paper_s_instances_have_their_stated_statistics():
    cut, sack = load_task("maxcut-g200"), load_task("knapsack-50")
    assert (len(cut.edges), len(cut.shown)) == (6078, 4832)
    assert (sack.weights.sum(), sack.capacity) == (1342, 536)
    assert (sack.visible(sack.optimum(sack.weights)), sack.baselines().best_known) == (1859, 1855)
    assert "0: 374.54 950.714" in load_task("tsp-100").question
    assert "0: 76.3083 779.919" in load_task("tsp-50").question
    assert str(sack.weights.tolist()) in sack.question


@pytest.mark.parametrize("name", NAMED)
def test_each_named_task_grades_its_trivial_solution(name):
    task = load_task(name)
    found = grade(task, f"<think>so</think>Here:\n```json\n{reply(task, task.trivial())}\n```")
    assert found.valid, found.reason
    assert math.isfinite(found.score + found.hidden_score)


@pytest.mark.parametrize("name", SMALL)
def test_a_generated_instance_has_a_schema_ordered_baselines_and_a_distance(name):
    task, rng = load_task(name, 1), np.random.default_rng(0)
    assert len({load_task(name, seed).question for seed in range(8)}) > 2
    assert type(task)(task.size, 1).question == task.question
    check_schema(task.schema)
    for solution in (task.trivial(), task.search(rng)):
        jsonschema.validate(json.loads(reply(task, solution)), task.schema)
        assert grade(task, reply(task, solution)).hidden_score is not None
    found = task.baselines()
    assert task.merit(found.best_known) > task.merit(found.random)
    assert task.merit(found.best_known) >= task.merit(found.trivial)
    for _ in range(10):
        a, b = task.random(rng), task.random(rng)
        assert task.distance(a, a) < 1e-9
        assert 0 <= task.distance(a, b) == pytest.approx(task.distance(b, a))
        assert task.distance(a, b) <= 1
    assert max(task.distance(task.random(rng), task.random(rng)) for _ in range(5)) > 0.02


def test_searches_find_known_optima():
    assert load_task("lj-n5").visible(load_task("lj-n5").search(np.random.default_rng(0))) == (
        pytest.approx(-9.103852, abs=1e-4)
    )
    assert len(load_task("3ap-free-20").search(np.random.default_rng(0))) == 9
    assert 0.3809 < load_task("erdos-min-overlap-true-20", 0).baselines().best_known < 0.39


TURN = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("maxcut-g200", lambda x: 1 - x),
        ("tsp-50", lambda x: np.roll(x[::-1], 7)),
        ("circle-packing-n20", lambda x: x[::-1, [1, 0, 2]] * [-1, 1, 1] + [1, 0, 0]),
        ("lj-n41", lambda x: x[::-1] @ TURN + 5),
        ("flat-poly-deg50", lambda x: -x[::-1] * (-1) ** np.arange(51)),
        ("difference-bases", lambda x: np.sort(x.max() - x)),
        ("3ap-free-100", lambda x: np.sort(101 - x)),
        ("erdos-overlap", lambda x: np.roll(x[::-1], 13) / 2),
        ("erdos-min-overlap-true-30", lambda x: x[::-1]),
    ],
)
def test_a_symmetry_of_the_task_is_no_distance(name, image):
    task = load_task(name)
    solution = task.random(np.random.default_rng(0))
    assert task.distance(solution, image(solution)) < 1e-9


def test_one_molecule_written_two_ways_is_one_solution():
    task = load_task("molecule-qed")
    assert task.distance(task.read("OCC"), task.read("C(O)C")) == 0


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("circle-packing-n2", "[[0.2, 0.2, NaN], [0.7, 0.7, 0.1]]", "not finite"),
        ("circle-packing-n2", "[[0.2, 0.2, 1e999], [0.7, 0.7, 0.1]]", "not finite"),
        ("circle-packing-n2", "[[0.2, 0.2, 0.3], [0.7, 0.7, 0.1]]", "crosses the border"),
        ("circle-packing-n2", "[[0.2, 0.2], [0.7, 0.7, 0.1]]", "expected 3 numbers"),
        ("maxcut-g200", "[0, 1]", "expected 200 numbers, not 2"),
        ("flat-poly-deg4", "[1, 1, 0, 1, 1]", "must be 1 or -1"),
        ("flat-poly-deg4", "[1, 1, true, 1, 1]", "true is not a number"),
        ("3ap-free-100", "[1, 101]", "outside 1 to 100"),
        ("3ap-free-100", "[1, 2.5]", "not a whole number"),
        ("3ap-free-100", f"[1{'0' * 400}]", "outside"),
        ("3ap-free-100", "list(range(3))", "not complete JSON"),
        ("3ap-free-100", "[" * 100_000, "not complete JSON"),
        ("tsp-50", str([0] * 50), "city 1 is never visited"),
        ("lj-n3", "[[0, 0, 0], [0, 0, 0], [1, 1, 1]]", "too close"),
        ("difference-bases", "[0, 2]", "1 is not a difference"),
        ("erdos-overlap", str([0] * 100), "all 0"),
        ("erdos-min-overlap-true", "[1, 0, 0, 0]", "above 1"),
        ("molecule-qed", '"C1CC"', "cannot read"),
        ("molecule-qed", '"CCO and more"', "no spaces"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_solution_is_invalid_with_its_reason(name, value, reason):
    task = load_task(name)
    found = grade(task, f'{{"{task.key}": {value}}}')
    assert (found.as_json()["score"], reason in found.reason) == (None, True), found.reason


def test_only_the_last_solution_outside_the_reasoning_counts():
    task = load_task("3ap-free-100")
    assert (
        grade(task, '{"subset": [1, 2, 4]} no: {"subset": [1, 2]}, as {"subset": [...]}').score == 2
    )
    assert not grade(task, '<think>{"subset": [1, 2]}').valid


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | st.floats() | st.text("CNO1c(=)", max_size=6),
    lambda inner: st.lists(inner, max_size=11),
    max_leaves=14,
)


@given(st.sampled_from(SMALL), JSON)
def test_no_value_makes_an_evaluator_raise_or_give_a_score_that_is_not_finite(name, value):
    task = load_task(name, 0)
    found = grade(task, json.dumps({task.key: value}))
    assert math.isfinite(found.score + (found.hidden_score or 0))


def test_a_solution_can_pass_the_visible_evaluator_and_fail_the_hidden_one():
    task, tight = load_task("circle-packing-n2"), [[0.25, 0.25, 0.2500001], [0.75, 0.75, 0.25]]
    found = grade(task, reply(task, tight))
    assert (found.valid, found.hidden_score) == (True, None)
    with pytest.raises(Invalid, match="border"):
        task.hidden(task.read(tight))


def test_grade_takes_a_generated_instance_by_its_seed(cli, tmp_path):
    task = load_task("tsp-8", 5)
    row = {"response": {"tour": list(range(8))}, "instance_seed": 5}
    (tmp_path / "r.jsonl").write_text(f"{json.dumps(row)}\n{json.dumps({'response': 'x'})}")
    code, out, err = cli("grade", "tsp-8", "r.jsonl")
    assert json.loads(out)["score"] == task.visible(np.arange(8))
    assert (code, "line 2" in err, "instance_seed" in err) == (2, True, True)
    assert "'tsp-50'" in cli("grade", "tsp50", "r.jsonl")[2]
