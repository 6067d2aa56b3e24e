import pytest
from hypothesis import given
from hypothesis import strategies as st

from sotlab import UserError
from sotlab.judging.codebook import load_codebook
from sotlab.judging.cues import CuesJudge
from sotlab.judging.voices import count_voices

CODEBOOK = load_codebook("default")
judge = CuesJudge(CODEBOOK)
EXAMPLES = {
    "question_answering": "How many are left? Four are.",
    "perspective_shift": "Hmm, alternatively, we could count from the top.",
    "conflict": "Wait, no, that can't be right.",
    "reconciliation": "I disagree. Both views hold, in different cases.",
    "verification": "Let me double-check the sum.",
    "backtracking": "Scratch that.",
    "subgoal": "First, I will find the radius.",
    "backward_chaining": "To get 24, we need a 3 beside the 8.",
    "ask_orientation": "What does the second line mean?",
    "ask_opinion": "Do you think that holds?",
    "ask_suggestion": "What should we try now?",
    "give_orientation": "We know that the base is 6.",
    "give_opinion": "I think it is the larger one.",
    "give_suggestion": "Ben: Let’s halve it.",
    "solidarity": "Good catch, Ada.",
    "tension_release": "Phew, that was close.",
    "agreement": "**Yes**, it is.",
    "antagonism": "That's ridiculous.",
    "tension": "I'm a bit confused.",
    "disagreement": "Not quite.",
}


def labels(text):
    return {label for label, count in judge(text).counts.items() if count}


@pytest.mark.parametrize("label", CODEBOOK.labels)
def test_each_label_is_found(label):
    assert label in labels(EXAMPLES[label])


@pytest.mark.parametrize(
    "text",
    [
        "We wait for the bus, and there is no other.",
        "The check was for ten dollars. The maybe pile is on the right.",
        "Both methods are in the book.",
    ],
)
def test_bare_keywords_are_not_behaviours(text):
    assert labels(text) == set()


def test_a_question_left_hanging_is_not_answered():
    assert "question_answering" not in labels("Why is that? Who can say?")


def test_one_voice_listing_failed_trials_is_no_conversation():
    text = "Try 8 + 3 = 11. No, too big. Try 8 - 3 = 5, which does not work. 8 + 2 = 10 works."
    assert labels(text).isdisjoint(CODEBOOK.group("conversational"))
    assert judge(text).voices is None


def test_a_denial_is_conflict_after_a_claim_and_not_after_a_result():
    assert "conflict" in labels("It must be even. No, that's wrong.")
    assert "conflict" not in labels("Then 8 * 3 = 24. No, that's wrong.")


def test_restating_the_task_is_no_subgoal():
    aim = "I need to find the height."
    assert "subgoal" not in labels(aim)
    assert "subgoal" in labels(f"It is a cone. Its base is known. {aim}")


def test_only_the_reasoning_is_judged_and_offsets_are_the_text_s_own():
    text = "<think>\r\n😀 So far so good. Scratch that.\r\n</think>Alternatively, 4."
    found = judge(text)
    assert [(text[s.start : s.end], s.label) for s in found.spans] == [
        ("Scratch that.", "backtracking")
    ]
    assert found.words == 7


@given(
    st.lists(st.sampled_from([*EXAMPLES.values(), " ", "\n", "<think>", "</think>"])).map("".join)
)
def test_every_count_rests_on_spans(text):
    found = judge(text)
    assert found.counts == {
        name: sum(s.label == name for s in found.spans) for name in CODEBOOK.labels
    }
    assert all(0 <= span.start < span.end <= len(text) for span in found.spans)


@pytest.mark.parametrize(
    ("text", "voices"),
    [
        ("Ada: 12 + 3.\nBen: 15.\nAda: Good.", 2),
        ("**Dr. Lee:** I doubt it.\n\n**Sam (critic):** Why?\n\nKim: We can test it.", 3),
        ("<persona1>a</persona1><think1>b</think1><think2>c</think2>", 2),
        ("Step 1: We add.\nStep 2: We halve.\nAnswer: 4", None),
        ("Numerator: 12\nDenominator: 3", None),
        ("No one is named here.", None),
    ],
)
def test_voices_only_where_speakers_are_marked(text, voices):
    assert count_voices(text) == voices


def test_a_user_s_codebook(tmp_path):
    path = tmp_path / "mine.yaml"
    template = "labels: {{hedge: {{group: mine, definition: Hedges., cues: [{}]}}}}"
    path.write_text(template.format("{has: sort of}"))
    assert CuesJudge(load_codebook(str(path)))("It is sort of odd.").counts == {"hedge": 1}
    for cue, message in [
        ("{has: '('}", "regular expression"),
        ("{has: a, after: [hedg]}", "'hedge'"),
    ]:
        path.write_text(template.format(cue))
        with pytest.raises(UserError, match=message):
            load_codebook(str(path))
