import pytest
from hypothesis import given
from hypothesis import strategies as st

from sotlab.text.damage import is_degenerate
from sotlab.text.markers import marker_spans
from sotlab.text.reasoning import opens_reasoning, split_reasoning
from sotlab.text.sentences import sentences


@pytest.mark.parametrize(
    ("text", "reasoning", "answer"),
    [
        ("just an answer", "", "just an answer"),
        ("<think>why</think>what", "why", "what"),
        ("why</think>what", "why", "what"),
        ("<think>never closed", "never closed", ""),
        ("<think>\n\n</think>\n\nwhat", "", "what"),
        ("<think>a</think>b<think>c</think>d", "a\nc", "b\nd"),
        ("a</think>b</think>c", "a\nb", "c"),
        ("<think>a</think>b<think>c", "a\nc", "b"),
    ],
)
def test_split(text, reasoning, answer):
    split = split_reasoning(text)
    assert (split.reasoning, split.answer) == (reasoning, answer)


@given(
    st.lists(st.sampled_from(["<think>", "</think>", "x", " ", "\n"])).map("".join), st.booleans()
)
def test_the_split_loses_and_repeats_nothing(text, opened):
    split = split_reasoning(text, opened=opened)
    assert (split.reasoning + split.answer).count("x") == text.count("x")


@pytest.mark.parametrize(
    ("prompt", "opened"),
    [
        ("assistant:<think>\n", True),
        ("assistant:<think>\n\n</think>\n\n", False),
        ("user: use <think> tags\nassistant:", False),
    ],
)
def test_a_prompt_opens_reasoning_only_at_its_end(prompt, opened):
    assert opens_reasoning(prompt) == opened


def test_a_raw_prompt_may_start_the_reasoning():
    assert opens_reasoning("Assistant: <think>\nLet me solve", raw=True)
    assert not opens_reasoning("Start with:\n<think>\nAssistant:", raw=True)
    assert not opens_reasoning("Use <think> tags. Go on", raw=True)


def test_sentences_keep_decimals_and_abbreviations_whole():
    text = ' It is 3.5, e.g. here. "Really?" Yes\r\n\r\n1. First item'
    found = [text[start:end] for start, end in sentences(text)]
    assert found == ["It is 3.5, e.g. here.", '"Really?"', "Yes", "1. First item"]


@given(st.text(alphabet="ab1 .?\n\"'"))
def test_sentences_cover_all_of_the_text_in_order(text):
    assert "".join("".join(text[s:e].split()) for s, e in sentences(text)) == "".join(text.split())


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("Oh! But wait, that is odd. Hmm, no.", 3),
        ('She said, "Wow."', 1),
        ("We wait for the bus in Ohio with the waiter.", 0),
        ("The hydroxide is OH- here.", 0),
        ("- Wait, no\n1) Hmmm, yes… wait, no. Ohh!", 4),
        ("It is also wait, at the casino wait.", 0),
        ("Step 1: wait for the bus, and          wait some more, so wait", 0),
    ],
)
def test_markers_count_only_as_interjections(text, count):
    assert len(marker_spans(text)) == count


def test_loops_and_silence_are_degenerate():
    assert is_degenerate("Oh, oh, oh! " * 9)
    assert is_degenerate(" ... ")
    assert is_degenerate("What a time, a, wait, what a, a, a, a... What a... a, a. Let me think!")
    assert is_degenerate("Oh, oh, oh! Wow, oh, oh, oh! Ah, wow, oh, wow!")
    assert not is_degenerate(
        " ".join(f"word{n} here" for n in "abcdefghijk") + " xy - xy - xy = -xy"
    )
    assert not is_degenerate("Oh, I see. Twelve and three make fifteen, so one more is needed.")
