"""Vectors that are made in the page, and the study that repeats a setting."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml
from support.playground import playing

from sotlab import Model, Reader, load_vectors, vectors_from_pairs
from sotlab.engines.calls import user_turn
from sotlab.play.subject import of_run
from sotlab.runs.folder import Run

PAIRS = [("Oh, wait!", "It is so."), ("Hmm, no.", "Yes, it is."), ("But wait, why?", "It is done.")]
PROMPTS = [f"Tell me of the number {n}." for n in range(6)]
OWN = {"problems": "own", "prompts": PROMPTS}


def run_written(cli, written, *options):
    code, _, err = cli(*shlex.split(written["command"])[1:], *options)
    assert code == 0, err
    return Run(Path(shlex.split(written["command"])[-1]))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("bars", "\n\n".join(" | ".join(pair) for pair in PAIRS)),
        ("cells", "\r\n".join("\t".join(pair) for pair in PAIRS)),
        ("csv", "Positive,Negative\n" + "\n".join(f'"{a}","{b}"' for a, b in PAIRS)),
        ("jsonl", "\n".join(json.dumps({"chosen": a, "rejected": b}) for a, b in PAIRS)),
    ],
)
def test_pasted_pairs_give_the_vector_of_sotlab_vector(on_model, tiny, name, text):
    card, expected = on_model.ask("vector", name=name, text=text), vectors_from_pairs(tiny(), PAIRS)
    saved = load_vectors(card["path"])
    assert all(np.allclose(saved[layer], expected[layer]) for layer in range(4))
    assert card["separation"]["2"] == pytest.approx(expected.about.separation[2])
    assert Path(card["path"]).with_name(saved.about.calibrated_on).is_file()
    assert name in [own["name"] for own in on_model.status()["vectors"]]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a", " \n", "Paste some pairs"),
        ("a", "yes | no\n\nno bar", "The pairs, line 3"),
        ("a", "\nsame | same", "The pairs, line 2: its two sides are the same"),
        ("a", "{oops", "The pairs, line 1: not valid JSON"),
        ("file", "yes | no", "already"),
        ("../up", "yes | no", "name"),
    ],
)
def test_bad_pairs_are_named_by_line(on_model, name, text, words):
    assert words in on_model.refusal("vector", name=name, text=text)


def test_the_yaml_runs_and_repeats_the_very_setting(on_model, cli, monkeypatch):
    on_model.ask("vector", name="doubt", text="\n".join(f"Well? | {a} | {b}" for a, b in PAIRS))
    setting = {
        "directions": [
            {"name": "doubt", "dose": 1.25, "unit": "residual"},
            {"name": "file", "dose": -2, "unit": "norm"},
        ],
        "layer": 2,
        "gate": {"tokens": "all", "window": [-3, None]},
        "system": "Think: twice.",
        "temperature": 0,
        "max_tokens": 6,
    }
    request = {"setting": setting, **OWN, "words": ["number"]}
    written = on_model.ask("study", **request)
    assert written["command"] != on_model.ask("study", **request)["command"]
    assert "The vector doubt at 1.25 residual" in written["yaml"].replace("\n#", "")

    requests, generate = [], Model.generate
    monkeypatch.setattr(Model, "generate", lambda m, own: requests.append(own) or generate(m, own))
    run = run_written(cli, written)
    in_study = {json.dumps(own.steering.identity) for own in requests if own.steering}
    assert len(in_study) == 1 + 4  # The setting, and a random direction for each test problem.
    row = run.table("traces").query("arm == 'vector at 1 raw'").iloc[0]
    prompt, ids = row["prompt"], row["token_ids"].tolist()
    requests.clear()
    in_page = on_model.replies(prompt=prompt, setting=setting)
    assert json.dumps(requests[1].steering.identity) in in_study
    assert in_page["steered"]["ids"] == ids != in_page["plain"]["ids"]
    findings = [own["name"] for own in json.loads(run.summary_path.read_text())["findings"]]
    assert "marker_rate: vector at 1 raw - random at 1 raw" in findings
    assert "a listed word" in run.report_path.read_text()

    # That run steered a vector, and opens with it.
    with playing(of_run(run.path, []), Path("play")) as client:
        start = client.status()["chosen"]
        again = {"directions": [{"name": start["card"]["name"], "dose": 1, "unit": start["unit"]}]}
        again |= {"layer": start["layer"], "gate": start["gate"], "system": "Think: twice."}
        assert client.replies(prompt=prompt, setting=again)["steered"]["ids"] == ids


def test_a_base_model_s_study_sends_the_same_raw_text(subject_of, tiny, tmp_path):
    setting = {"directions": [{"name": "file", "dose": 1, "unit": "raw"}], "temperature": 0}
    with playing(subject_of(tiny(template=None)), tmp_path) as client:
        tree = yaml.safe_load(client.ask("study", setting=setting)["yaml"])
        in_page = client.events(prompt="Once upon", setting=setting)[0]["prompt_tokens"]
        in_study = Reader(tree["model"]).tokens(user_turn("Once upon"))
        assert (in_page, "".join(in_page)) == (in_study, "<s>Once upon")
        assert "no system prompt" in client.refusal("study", setting=setting | {"system": "Hi"})


def test_a_run_s_study_tests_on_the_run_s_own_test_problems(on_run, released, cli, monkeypatch):
    monkeypatch.chdir(released)
    layer = on_run.status()["chosen"]["layer"]
    setting = {"directions": [{"name": "sae", "feature": 3, "dose": 0.5}], "layer": layer}
    written = on_run.ask("study", setting=setting, problems="run")
    run, earlier = run_written(cli, written, "--stage", "problems"), Run(Path("runs/steering"))
    assert set(run.table("test-problems")["id"]) == set(earlier.table("traces")["problem"])
    added = load_vectors(yaml.safe_load(written["yaml"])["direction"]["vector"])[layer]
    assert np.linalg.norm(added) == pytest.approx(0.5 * earlier.table("saes")["median_norm"].item())


def test_a_study_needs_a_direction_and_enough_prompts(on_model):
    setting = {"directions": [{"name": "file", "dose": 1, "unit": "raw"}]}
    assert "nothing to test" in on_model.refusal("study", setting={})
    few = OWN | {"prompts": ["Hi"] * 9}
    assert "at least 6" in on_model.refusal("study", setting=setting, **few)
    assert "Only a run" in on_model.refusal("study", setting=setting, problems="run")
    tree = yaml.safe_load(on_model.ask("study", setting=setting)["yaml"])
    assert tree["problems"] == {"countdown": {"count": 100}}
