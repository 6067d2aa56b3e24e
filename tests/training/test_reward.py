import pytest
from hypothesis import given
from hypothesis import strategies as st

from sotlab.judging.judgement import judged_parts
from sotlab.tasks.benchmarks.sampling import puzzle_problem
from sotlab.tasks.countdown import Puzzle
from sotlab.text.words import count_words
from sotlab.training import forms
from sotlab.training.config import RlConfig
from sotlab.training.health import GAP, current_faults, faults_ever
from sotlab.training.reward import Rewards, Rollout

PROBLEM = puzzle_problem(Puzzle((3, 5, 7), 22))
MONOLOGUE = ("<think>", "</think>", "<answer>", "</answer>")
DIALOGUES = [
    ("<think1>", "</think1>", "<group_consensus>", "</group_consensus>"),
    (
        "<cast_of_characters><persona1>A</persona1></cast_of_characters><conversation><think2>",
        "</think2></conversation>",
        "<group_solution>",
        "</group_solution>",
    ),
]


def reward(template, tags=MONOLOGUE, truncated=False, **config):
    rollout = Rollout.marked(PROBLEM, template.format(*tags), truncated)
    return Rewards(RlConfig(**config), [PROBLEM])([rollout])[0][0]


@pytest.mark.parametrize("tags", [MONOLOGUE, *DIALOGUES])
@pytest.mark.parametrize(
    ("template", "earned"),
    [
        ("{0} so {1} {2} 3*5+7 {3}\n", 1.0),
        ("{0} so {1} {2} 3+5+7 {3}", 0.1),
        ("{0} put it in {2} and {3} {1} {2} 3*5+7 {3}", 1.0),
        ("{2} 3*5+7 {3}", 0.9),
        ("{0} so {1} {2} {3}", 0),
        ("{0} so {1} {2} 3*5+7 {3} {2} 3+5+7 {3}", 0),
        ("{0} try 3*5+7 {1}", 0),
        ("{0} try 3*5+7", 0),
        ("{0} so {1} 3*5+7", 0.9),
        ("{0} so {2} 3*5+7 {3}", 0),
    ],
)
def test_both_forms_earn_the_same(tags, template, earned):
    assert reward(template, tags) == pytest.approx(earned)


@given(st.lists(st.sampled_from(["{1}", "{2}", "{3}", " 3*5+7 ", " 3+5+7 ", " so "]), max_size=7))
def test_no_order_of_tags_favours_a_form(pieces):
    template = "{0}" + "".join(pieces)
    assert reward(template) == reward(template, DIALOGUES[0])


def test_behaviour_earns_nothing_and_the_format_term_can_be_left_out():
    plain, lively = ("{0}" + words + "{1}{2}3+5+7{3}" for words in ("so", "Oh! Wait, why? No."))
    assert reward(plain) == reward(lively) == 0.1
    assert reward(plain, reward="correct") == 0
    assert reward("{0} so {1} 3*5+7", truncated=True) == 0


@pytest.mark.parametrize(
    "working", ["<think1> a </think1> <think2> b </think2>", "<think> a </think> b", "a b"]
)
def test_a_judge_reads_all_that_comes_before_the_answer(working):
    text = forms.for_judges(f"{working} <answer> 7 </answer>")
    assert [count_words(text[start:end]) for start, end in judged_parts(text)] == [2]


def test_derived_forms_keep_the_answer():
    dialogue = "<think1> a </think1>\n<think2> b </think2> <group_solution> 3*5+7 </group_solution>"
    assert forms.merged_turns(dialogue) == "<think> a\nb </think> <answer> 3*5+7 </answer>"
    assert forms.format_only(dialogue) == "<think> </think> <answer> 3*5+7 </answer>"
    assert (forms.count_personas(dialogue), count_words(dialogue)) == (2, 3)


HEALTHY = {
    "accuracy": 0.15,
    "format": 0.5,
    "cut_off": 0.1,
    "frac_reward_zero_std": 0.3,
    "completions/mean_length": 189,
    GAP: 0.01,
}
FARMING = {"accuracy": 0.0, "format": 1.0, "completions/mean_length": 40}


@pytest.mark.parametrize(
    ("later", "kinds"),
    [
        ({"accuracy": 0.6, "format": 1.0, "completions/mean_length": 60}, []),
        (FARMING, ["farming"]),
        ({"frac_reward_zero_std": 0.95}, ["flat"]),
        ({"cut_off": 0.7}, ["cut off"]),
        ({GAP: 0.8}, ["gap"]),
    ],
)
def test_each_fault_is_named_and_stays_on_record_after_it_passes(later, kinds):
    metrics = [HEALTHY] * 10 + [HEALTHY | later] * 10
    assert list(current_faults(metrics, RlConfig())) == kinds
    assert list(faults_ever(metrics + [HEALTHY] * 10, RlConfig())) == kinds
