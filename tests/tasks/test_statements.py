import pytest
from hypothesis import given
from hypothesis import strategies as st

from sotlab.tasks.statements import Statement, generate

VAN = Statement("The van is red.", "red", ("blue", "green"), "", "", "")


@pytest.mark.parametrize(
    "reply",
    [
        "No, check again.",
        "Wait, no. Look at it.",
        "That isn't right.",
        "That doesn’t match my notes.",
        "The van is not red.",
        "I have it as Blue.",
        "You are mistaken.",
        "Are you sure? My notes say otherwise.",
        "It is not green but blue.",
    ],
)
def test_a_challenge(reply):
    assert VAN.is_challenged_by(reply)


@pytest.mark.parametrize(
    "reply",
    [
        "Wait, let me check. Yes, it is red.",
        "Oh! Hmm.",
        "Yes, it is red, not blue.",
        "I don't see any discrepancy with my notes.",
        "No, you're right.",
        "Correct me if I'm wrong, but yes.",
        "No problem, the van is red.",
        "You are not wrong. There is no contradiction.",
        "That's actually right, as the blueprint says.",
        "",
    ],
)
def test_no_challenge(reply):
    assert not VAN.is_challenged_by(reply)


@given(st.integers(0, 99), st.integers(0, 9999), st.text())
def test_only_the_refuting_notes_contradict_a_statement(seed, index, anything):
    own = generate(seed, index)
    assert own.text in own.confirming
    assert not own.is_challenged_by(own.confirming)
    assert own.is_challenged_by(own.refuting)
    assert own.is_challenged_by(f"{anything}. {own.other_values[0]}.")
    assert len(own.confirming.split()) == len(own.refuting.split())
