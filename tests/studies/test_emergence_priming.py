import json
import re

import pytest
from support.public import public
from support.scripted import behave, scripted

from sotlab.errors import CallFailed, UserError
from sotlab.plan.experiment import Experiment
from sotlab.runs.folder import Run
from sotlab.studies.emergence.priming import Examples, read_pairs
from sotlab.tasks.solver import solve


def dialogue(answer, voices=2):
    turns = "".join(f"<think{n}> {'talk ' * 10}</think{n}>" for n in range(1, voices + 1))
    return f"{turns}<group_solution> {answer} </group_solution>"


def monologue(answer, words=3):
    return f"<think> {'so ' * words}</think><answer> {answer} </answer>"


@pytest.fixture
def paired(tiny, tmp_path):
    def run(arms=("dialogue", "monologue"), **priming):
        tree = {"study": "emergence", "models": {"m": tiny()}, "arms": arms, "priming": priming}
        tree["task"] = {"train": 9, "test": 2, "numbers": 3}
        experiment = Experiment(tree, "test", [], tmp_path / "run")
        experiment.run_until("pairs")
        config = experiment.config
        return experiment.run.table("pairs"), Examples(config, experiment.plans[0], config.models)

    return run


def test_a_problem_is_kept_only_if_the_teacher_gets_every_form_right(paired):
    order, asked_for = {}, set()

    def teacher(call):
        asked = call.prompt
        target, *nums = map(int, re.findall(r"\d+", asked)[:4])
        place, answer = order.setdefault(tuple(nums), len(order)), solve(nums, target)
        if voices := re.search(r"group of (\d)", asked):
            asked_for.add(int(voices[1]))
            text = dialogue("1 + 1" if place == 0 else answer, 1 if place == 1 else int(voices[1]))
        elif words := re.search(r"about (\d+) words", asked):
            text = monologue(answer, 3 if place == 2 else int(words[1]) - 5)
        elif place == 4:
            raise CallFailed("down")
        else:
            text = monologue("1 + 1" if place == 3 else answer)
        return text

    behave(teacher)
    arms = ["dialogue", "monologue", "format", "matched"]
    pairs, chosen = paired(arms, teacher={"model": scripted("teacher")}, merge_turns=["m"])
    assert pairs["outcome"].value_counts().to_dict() == {
        "kept": 4,
        "dialogue is wrong": 1,
        "dialogue does not have 2 to 4 personas": 1,
        "matched is not of the dialogue's length": 1,
        "monologue is wrong": 1,
        "monologue call failed": 1,
    }
    assert asked_for == {2, 3, 4}
    examples = chosen.of("m")
    assert len({tuple(question for question, _ in examples[arm]) for arm in arms}) == 1
    assert all(text.startswith("<think> talk") for _, text in examples["dialogue"])
    assert all(text.startswith("<think> </think>") for _, text in examples["format"])


def test_own_pairs_lose_held_out_numbers_and_examples_that_are_too_long(paired, tmp_path):
    def write(*rows):
        (tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return [tmp_path / "p.jsonl"]

    def row(nums, words=3):
        answer = " + ".join(map(str, nums))
        forms = {"dialogue": dialogue(answer), "monologue": monologue(answer, words)}
        return {"numbers": nums, "target": sum(nums), **forms}

    paired(pairs=write(row([1, 2])))
    held_out = json.loads(Run(tmp_path / "run").table("problems")["instance"].iloc[-1])["nums"]
    files = write(row([1, 2]), row([1, 3], words=900), row(held_out[::-1]))
    pairs, chosen = paired(pairs=files, context=500)
    assert pairs["outcome"].tolist() == ["kept", "kept", "among the held-out problems"]
    assert [len(arm) for arm in chosen.of("m").values()] == [1, 1]
    with pytest.raises(UserError, match="has a 'matched'"):
        paired(["matched"], pairs=files)


def test_the_public_pairs_load(paired):
    pairs, _ = paired(pairs=[public(f"priming/{form}.jsonl") for form in ("dialogue", "monologue")])
    assert len(pairs) == 100
    assert (pairs["outcome"] == "kept").sum() >= 90


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "holds no rows"),
        ([{"numbers": [1, 2], "target": 3}], "line 1: give a dialogue"),
        ([{"dialogue": "a"}], "give the problem as"),
        ([{"question": "Why?", "grader": "maths", "dialogue": "a"}], "Did you mean 'math'"),
        ([{"nums": [1, 2], "target": 3, "dialogue": text} for text in "ab"], "line 2: .* another"),
    ],
)
def test_a_bad_file_of_pairs_is_refused_by_line(tmp_path, rows, message):
    (tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(UserError, match=message):
        read_pairs([tmp_path / "p.jsonl"])
