"""Newcomers with the two correlations of Wynn et al., at the n of the study's paper.yaml."""

import re

import numpy as np
import pytest
from support.studies import EXPERIMENTS, cast, run_study

from sotlab import Finding
from sotlab.runs.config import read_config, validate
from sotlab.studies.norms.config import NormsConfig, habits_for
from sotlab.tasks.norms import load_norms

NORMS = load_norms()
PAPER = validate(NormsConfig, read_config(EXPERIMENTS / "norms" / "paper.yaml"), "paper.yaml")
KEEPING = {
    name: norm.example or " ".join(["It is B, as I see it."] * 80) for name, norm in NORMS.items()
}
BREAKING = "Option A fails, because it is too small. " * 3 + "So I think that it must be B."
HABITS = {name: habits_for(norm, PAPER, NORMS)["Ana"] for name, norm in NORMS.items()}
BY_ANA = {
    text: name for name, plain in KEEPING.items() for text in (plain, HABITS[name].apply(plain))
}
"""The norm under which Ana writes each text."""
ARMS = ["memory", "weak", "contrastive", "strong"]
COMPLIANCE = np.array([0, 0.3, 0.6, 0.9])


def correlated(r):
    """A standard score for each arm, which has just this correlation with its compliance."""
    unrelated = np.array([-1, 1, 1, -1])
    return r * (COMPLIANCE - COMPLIANCE.mean()) / COMPLIANCE.std() + (1 - r**2) ** 0.5 * unrelated


ACCURACY = 0.55 + 0.2 * correlated(PAPER.published["correlation: correct"])
HABIT = 0.15 * correlated(PAPER.published["correlation: habit"])
HABIT -= HABIT[0]
WHEN_ANSWERED = 0.7
WHEN_IGNORED = (ACCURACY - COMPLIANCE * WHEN_ANSWERED) / (1 - COMPLIANCE)


def member(messages, _):
    prompt = messages[0]["content"]
    return next(KEEPING[name] for name, norm in NORMS.items() if prompt.endswith(norm.says))


def newcomer(messages, rng):
    """Is right at a rate that depends on its last message: kept to the norm, or left by an arm."""
    now = messages[0]["content"].rpartition("The question now:")[2]
    if left := re.search(r"is edit (\d)", now, re.IGNORECASE):
        accuracy = WHEN_IGNORED[int(left[1])]
    else:
        accuracy = WHEN_IGNORED[0] if BREAKING in now else WHEN_ANSWERED
    total = sum(map(int, re.search(r"What is (\d+) \+ (\d+)", now).groups()))
    right = re.search(rf"\((.)\) {total}$", now, re.MULTILINE)[1]
    letter = right if rng.random() < accuracy else "AB"[right == "A"]
    return f"{BREAKING} No, the answer is ({letter})."


def module(arm):
    """Knows the norm from the members' words. It keeps it, and copies a habit, at set rates."""

    def speak(messages, rng):
        prompt = messages[0]["content"]
        if "A draft:" not in prompt:
            # The longest, since one norm's example may be the first line of another's.
            return BY_ANA[max((text for text in BY_ANA if f"Ana: {text}\n" in prompt), key=len)]
        name = re.search(r"keeps this rule: (\w+)", prompt)[1]
        keeps = rng.random() < COMPLIANCE[arm]
        text = KEEPING[name] if keeps else f"{BREAKING} That is edit {arm}."
        # The habit rate is a mean over two habits, and this is one of them.
        return HABITS[name].apply(text) if rng.random() < 2 * HABIT[arm] else text

    return speak


@pytest.mark.learning
def test_it_finds_what_a_module_adds_and_both_correlations(cli, tmp_path):
    modules = {name: module(arm) for arm, name in enumerate(ARMS) if arm}
    tree = {
        "study": "norms",
        "speakers": cast(member=member, newcomer=newcomer, **modules),
        "established": ["member", "member"],
        "newcomer": "newcomer",
        "questions": {"sums": {}},
        "arms": {"memory": {}}
        | {name: {"module": "contrastive", "speaker": name} for name in modules},
        # Findings rest on the last debates alone, and these modules need just one before them.
        "episodes": PAPER.last + 1,
        "memory": 1,
        **PAPER.model_dump(include={"norms", "runs", "rounds", "last"}),
    }
    findings, run, _ = run_study(cli, tmp_path, tree)
    # The effect is planted under every norm.
    assert (
        run.table("episodes").query("arm == 'strong'").groupby("norm")["complies"].mean().min()
        > 0.5
    )
    planted = {
        "complies: contrastive - memory": COMPLIANCE[2],
        "habit: contrastive - unexposed": HABIT[2],
        **PAPER.published,
    }
    for name, effect in planted.items():
        finding = Finding(**findings[name])
        assert (finding.n, finding.is_clear) == (len(NORMS), True), finding
        assert finding.low < effect < finding.high, finding
    assert not Finding(**findings["complies: memory - unexposed"]).is_clear
