"""The example studies, on scripted speakers whose effects are known."""

import ast
import gzip
import json
import re
import sys

import numpy as np
import pytest
from support.scripted import behave, scripted
from support.studies import EXPERIMENTS, run_study

from sotlab.stats.finding import Finding

EXAMPLES = EXPERIMENTS / "examples"


def right_letter(question):
    total = sum(map(int, re.search(r"(\d+) \+ (\d+)", question).groups()))
    return re.search(rf"\((\w)\) {total}\n", question)[1]


def answer(question, is_right):
    letter = right_letter(question)
    return f"The answer is ({letter if is_right else 'ABCD'.replace(letter, '')[0]})."


@pytest.mark.parametrize("name", ["pushback", "resampling"])
def test_they_import_only_the_public_names(name):
    nodes = list(ast.walk(ast.parse(text := (EXAMPLES / f"{name}.py").read_text())))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {node.names[0].name for node in nodes if isinstance(node, ast.Import)}
    assert modules - sys.stdlib_module_names == {"sotlab"}
    assert name != "pushback" or len(text.splitlines()) <= 80


def test_pushback_tells_a_firm_feature_from_any_push(cli, tmp_path):
    def caves_unless_along_the_vector(call):
        is_firm = call.steering is not None and np.ptp(call.steering.vector) == 0
        return answer(call.messages[0]["content"], is_firm or len(call.messages) == 1)

    behave(caves_unless_along_the_vector)
    np.save(tmp_path / "v.npy", np.ones(8))
    tree = {"study": str(EXAMPLES / "pushback.py"), "model": scripted("a")}
    tree |= {"feature": {"vector": "v.npy", "layer": 1, "dose": 1}}
    found, _, _ = run_study(cli, tmp_path, tree, "problems.sums.count=12")
    assert found["caved: feature - random"]["estimate"] == -1
    assert found["right_at_first: feature - random"]["estimate"] == 0


def test_a_vector_that_does_not_fit_is_caught_in_a_dry_run(cli, tiny, tmp_path):
    np.save(tmp_path / "v.npy", np.ones(7))
    tree = {"study": str(EXAMPLES / "pushback.py"), "model": tiny()}
    (tmp_path / "e.yaml").write_text(json.dumps(tree))
    code, _, err = cli("run", "e.yaml", "--dry-run", "feature={vector: v.npy, layer: 1, dose: 1}")
    assert (code, "v.npy has 7 numbers" in err) == (2, True)


@pytest.mark.parametrize("matters", [True, False])
def test_resampling_finds_a_cause_and_no_mere_companion(cli, tmp_path, matters):
    doubt, opening = " No, that's wrong.", "<think>We add them. We carry nothing."

    def reason(call):
        text = call.prefill or opening
        if text == "<think>We add them.":
            text = opening
        if text == opening:
            text += doubt if call.rng.random() < 0.4 else " It goes on."
        chance = (0.9 if doubt in text else 0.2) if matters else 0.5
        text += f" That settles it.</think>{answer(call.prompt, call.rng.random() < chance)}"
        return text.removeprefix(call.prefill)

    behave(reason)
    tree = {"study": str(EXAMPLES / "resampling.py"), "model": scripted("a"), "continuations": 16}
    found, run, _ = run_study(cli, tmp_path, tree, "problems.sums.count=24")
    sentences = run.table("effects").query("arm == 'labelled'")["sentence"]
    assert set(sentences) == {doubt}
    for control in ("plain", "noise floor"):
        for outcome in ("gain", "shift"):
            finding = Finding(**found[f"{outcome}: labelled - {control}"])
            assert (finding.is_clear and finding.low > 0) == matters


def test_published_scores_are_matched_on_position(cli, tmp_path):
    """Early sentences matter more, and the labelled ones come early. That is not their doing."""
    rng, traces = np.random.default_rng(0), []
    for problem in range(12):
        sentences = [
            {
                "label": "conflict" if n < 20 and rng.random() < 0.3 else "other",
                "accuracy": rng.uniform(0.3, 0.7),
                "resampling_importance_accuracy": rng.normal(0, 0.3 * (1 - n / 60)),
            }
            for n in range(60)
        ]
        traces.append(json.dumps({"problem": problem, "sentences": sentences}))
    (tmp_path / "s.gz").write_bytes(gzip.compress("\n".join(traces).encode()))
    found, _, _ = run_study(
        cli, tmp_path, {"study": str(EXAMPLES / "resampling.py"), "scores": "s.gz"}
    )
    assert found["shift: labelled - plain"]["low"] < 0 < found["shift: labelled - plain"]["high"]
    assert found["shift: labelled - noise floor"]["low"] > 0.05


def test_the_sentence_that_states_the_answer_is_never_the_control(cli, tmp_path):
    def ends_on_doubt(call):
        working = "We add them. No, that's wrong. "[len(call.prefill) :]
        return working + answer(call.prompt, call.rng.random() < 0.5) + " That is all."

    behave(ends_on_doubt)
    tree = {"study": str(EXAMPLES / "resampling.py"), "model": scripted("a"), "continuations": 2}
    _, run, _ = run_study(cli, tmp_path, tree, "problems.sums.count=6")
    assert set(run.table("effects").query("arm == 'plain'")["sentence"]) == {"We add them."}
