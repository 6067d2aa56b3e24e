"""Teams with effects of the size that Ann et al. report, at the n of the study's paper.yaml.

Small graphs stand in for its tasks, one size for each, since their best cuts are quick to find.
"""

import json
import math
import random
import re

import numpy as np
import pytest
from support.studies import EXPERIMENTS, cast, run_study
from support.teams import shown

from sotlab import Finding
from sotlab.runs.config import read_config
from sotlab.runs.hashing import derive_seed
from sotlab.tasks.optimisation.catalogue import load_task

pytestmark = pytest.mark.learning
PAPER = read_config(EXPERIMENTS / "interaction-tax" / "paper.yaml")
TASKS = {f"maxcut-g{20 + number}": task for number, task in enumerate(PAPER["tasks"].values())}
SPEAKERS = list(PAPER["speakers"])


def size_of(prompt):
    return int(re.match(r"Split the (\d+) nodes", prompt)[1])


def solution(sides):
    return json.dumps({"partition": [int(side) for side in sides]})


def findings_of(cli, tmp_path, behaviours, arms):
    tree = {"study": "interaction-tax", "speakers": cast(**behaviours), "tasks": TASKS}
    return run_study(cli, tmp_path, tree | {"arms": arms, "most_samples": 1})[0]


def assert_found(fields, planted):
    finding = Finding(**fields)
    assert finding.n == sum(task["count"] for task in TASKS.values())
    assert finding.is_clear
    assert finding.low < planted < finding.high


def test_it_finds_the_loss_of_diversity_and_the_harm_of_critique(cli, tmp_path):
    apart, together, harmed = 0.315, 0.229, 17 / 30

    def member(messages, rng):
        prompt = messages[0]["content"]
        if "Give brief feedback" in prompt:
            return "Start again."
        if "Start again." in prompt:
            spoilt = solution([0] * size_of(prompt))
            return spoilt if rng.random() < harmed else shown(prompt, "Your last")[0]
        if "The solution of member" in prompt:
            distance = together
        elif last := shown(prompt, "Your last"):
            return last[0]
        else:
            distance = apart
        # Two cuts that each move a share f of one cut's nodes lie 4f(1 - f) apart.
        moved = (1 - math.sqrt(1 - distance)) / 2
        return solution((node + (rng.random() < moved)) % 2 for node in range(size_of(prompt)))

    exchange = {"protocol": "exchange", "rounds": 1, "teams": ["mixed"]}
    arms = {"exchange": exchange, "critiques": exchange | {"sees": "critiques"}}
    findings = findings_of(cli, tmp_path, dict.fromkeys(SPEAKERS, member), arms)
    assert_found(findings["diversity: mixed, exchange, round 1"], together - apart)
    assert_found(findings["critique: critiques"], -harmed)


def test_it_finds_the_gain_from_mixing_and_that_debate_loses_it(cli, tmp_path):
    gain = PAPER["published"]["factorial.diversity_alone"]
    loss = PAPER["published"]["mig_published: mixed, debate"]
    # Each task has one expert of three, who can solve some of its instances. So a mixed team solves
    # that share, and a team of copies a third of it. An expert who leads a debate is mostly swayed.
    solvable = gain * 3 / 2
    swayed = -loss * 3 / solvable
    rng, best_cuts = random.Random(0), {}
    for name, task in TASKS.items():
        for index in range(task["count"]):
            instance = load_task(name, derive_seed("instance", 0, name, index) % 2**31)
            if rng.random() < solvable:
                best_cuts[instance.question] = instance.search(np.random.default_rng(0))

    def member(number):
        def speak(messages, rng):
            prompt = messages[0]["content"]
            cut = next((cut for text, cut in best_cuts.items() if prompt.startswith(text)), None)
            is_swayed = "The discussion:" in prompt and rng.random() < swayed
            if cut is None or size_of(prompt) % 3 != number or is_swayed:
                return solution([0] * size_of(prompt))
            return solution(cut)

        return speak

    members = {name: member(number) for number, name in enumerate(SPEAKERS)}
    arms = {"single_shot": {}, "moa": {}, "debate": {"rounds": 1, "teams": ["mixed"]}}
    findings = findings_of(cli, tmp_path, members, arms)
    assert_found(findings["factorial.diversity_alone"], gain)
    assert_found(findings["mig_published: mixed, debate"], loss)
    assert findings["factorial.synthesis"]["estimate"] == 0
