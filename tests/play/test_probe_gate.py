"""A gate that a probe opens, in the playground."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from support.models import WIDTH

from sotlab import Reader, open_run, user
from sotlab.play.subject import RUN_PROBE, of_run

ROWS = np.random.default_rng(0).normal(size=(4, WIDTH)).astype(np.float32)
SETTING = {
    "directions": [{"name": "file", "dose": 2, "unit": "raw"}],
    "layer": 2,
    "when": {"name": "file", "layer": 1, "above": 0},
}


def test_the_steered_tokens_are_those_at_which_the_probe_fires(on_model, tiny):
    replies = on_model.replies(prompt="Why?", setting=SETTING, control="gate")
    steered = replies["steered"]
    with Reader(tiny()) as reader:  # Layer 1 lies before the steering, so it is read plain.
        stream = reader.stream([user("Why?")], steered["ids"], layers=[1])[1]
    fires = (stream[-12:-1] @ ROWS[1] > 0).tolist()
    assert 0 < sum(fires) < 11
    assert steered["steered"] == [*fires, False]
    assert replies["random"]["rate"] == pytest.approx(sum(fires) / 11)


def test_the_page_names_no_file_and_no_dose_without_its_unit(on_model):
    named = SETTING | {"gate": {"when": {"vector": "probe.npy", "layer": 1}}}
    assert "among the directions at hand" in on_model.refusal("replies", prompt="?", setting=named)
    bare = SETTING | {"directions": [{"name": "file", "dose": 0.3}]}
    assert "could take either" in on_model.refusal("replies", prompt="?", setting=bare)


def test_the_study_repeats_the_gate_and_its_run_opens_with_it(on_model, cli):
    prompts = [f"Tell me of the number {number}." for number in range(6)]
    setting = SETTING | {"when": SETTING["when"] | {"above": 0.25}, "max_tokens": 6}
    written = on_model.ask("study", setting=setting, problems="own", prompts=prompts)
    *arguments, run = shlex.split(written["command"])[1:]
    code, _, err = cli(*arguments, run)
    assert code == 0, err
    assert open_run(run).findings["control"].str.contains("random gate").any()
    probe = of_run(Path(run), []).vectors[RUN_PROBE].probe(1)
    assert probe.bias == -0.25
    assert probe.vector == pytest.approx(ROWS[1] / np.linalg.norm(ROWS[1]), abs=1e-6)
