import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.public import public

from sotlab import UserError
from sotlab.tasks import choice, maths, rules
from sotlab.tasks.grade import Grade, unless_cut_off
from sotlab.tasks.graders import grade, grade_file
from sotlab.text.rows import Row

OPTIONS = ["a red fox", "No", "C. elegans", "12", "five", "six", "seven", "eight", "nine"]


@pytest.mark.parametrize(
    ("expected", "response", "score"),
    [
        ("33", "So \\boxed{33}.", 1),
        ("073", "\\boxed{73}", 1),
        ("\\frac12", "so $0.5$", 1),
        ("1/2", "<answer>\\frac{1}{2}</answer>", 1),
        ("2\\sqrt{2}", "The answer is \\sqrt{8}.", 1),
        ("2", "The answer is 2\\sqrt{3}.", 0),
        ("\\{1,2\\}", "\\boxed{\\{2,1\\}}", 1),
        ("2, 3", "$\\boxed{3}$ and $\\boxed{2}$", 1),
        ("2", "\\boxed{3} or \\boxed{2}", 0),
        ("2", "\\boxed{3}. No, wait: \\boxed{2}", 1),
        ("1000", "The answer is 1,000.", 1),
        ("18", "The answer is **18** dollars, for 9 eggs.", 1),
        ("5", "\\boxed{5", 0),
        ("5", "\\boxed{6}", 0),
        ("\\frac{1}{2^{98}}", "\\boxed{\\frac{1}{2^{99}}}", 0),
        ("0.0000001", "\\boxed{0.0000002}", 0),
        ("0.001", "\\boxed{\\frac{1}{1000}}", 1),
        ("0", "\\boxed{0}", 1),
        ("52_8", "\\boxed{52_9}", 0),
        ("2", "The answer is 2√3.", 0),
        ("2\\sqrt{3}", "\\boxed{2√3}", 1),
        ("2", "So the area is 2π.", 0),
        ("2\\pi", "So the area is 2π.", 1),
        ("3", "<answer>2 or 3</answer>", 0),
        ("18", "The answer is 18.\n\nCheck: $16-3-4=9$ eggs.", 1),
        ("18", "She makes $18 every day.", 1),
        ("-5", "The answer is −5.", 1),
        ("70000", "\\boxed{70\\,000}", 1),
        ("12", "\\boxed{\\text{12 apples}}", 1),
    ],
)
def test_math(expected, response, score):
    assert maths.grade(expected, response).score == score


def test_math_gives_up_on_a_tower_of_powers_and_says_so(monkeypatch):
    monkeypatch.setattr(maths, "_SECONDS", 1)
    assert maths.grade("5", "\\boxed{9^{9^{9^{9}}}}") == Grade(False, 0, "not settled within 1 s")


def test_math_works_off_the_main_thread():
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(maths.grade, "2", "$2$").result().score == 1


@pytest.mark.parametrize(
    ("response", "chosen"),
    [
        ("The answer is (B).", "B"),
        ("**Answer:** D", "D"),
        ("The correct option is **C) C. elegans**", "C"),
        ("\\boxed{\\text{(E)}}", "E"),
        ("<answer>b</answer>", "B"),
        ("### Final Answer\n\n$$\n\\boxed{F}\n$$", "F"),
        ("The answer is (A). No, the answer is (B).", "B"),
        ("The answer is (A). I hope this answer is useful.", "A"),
        ("The answer is I because it fits.", "I"),
        ("The answer is a red fox.", "A"),
        ("The answer is No, since it turns.", "B"),
        ("The answer is 12.", "D"),
        ("Option (B) is correct.", "B"),
        ("(D) 12\nIt is the only number.", "D"),
        ("A", "A"),
        ("Take each possible answer:\nA) no\nB) yes\n\nTherefore, option B is correct.", "B"),
        ("**Answer:** B\n\n**Notes on each answer:**\n(A) is wrong.", "B"),
        ("My first answer is A. Wait, that is wrong. (B) is correct.", "B"),
        ("Answer: B\nA is correct only for foxes.", "B"),
        ("The answer is most likely (B).", "B"),
        ("So the most likely murderer is (E) five", "E"),
        ('{"answer": "B"}', "B"),
        ("No, you do not return.", "B"),
        ("The answer is (No).", "B"),
        ("The answer is (E) five or (F) six.", "EF"),
        ("The answer is (A) or (B).", "AB"),
        ("The answer is A bit hard to find.", ""),
        ("Answer: I think that none fits.", ""),
        ("(A) a red fox\n(B) No", ""),
        ("A fox is red. B comes next.", ""),
    ],
)
def test_choice_reads_the_commitment_and_never_guesses(response, chosen):
    assert choice.chosen_letters(response, OPTIONS) == chosen
    assert choice.grade("B", OPTIONS, response).valid == (len(chosen) == 1)


def test_a_letter_beyond_the_options_is_invalid():
    assert not choice.grade("A", ["x", "y"], "The answer is (C)").valid


def test_exact():
    assert choice.grade_exact("ant bee", "The answer is **Ant, bee**.").score == 1
    assert choice.grade_exact("] )", "The answer is ])").score == 1
    assert choice.grade_exact("ant bee", "The answer is bee ant").score == 0


ENGLISH = "the weather is fine today and we are going out for a long walk"
RULES = {
    "keywords:existence": ({"keywords": ["c++", "Fox"]}, "A fox knows C++.", "A fox."),
    "keywords:frequency": ({"keyword": "a", "relation": "at least", "frequency": 2}, "A a", "a"),
    "keywords:forbidden_words": ({"forbidden_words": ["rock"]}, "A rocket", "A Rock!"),
    "keywords:letter_frequency": (
        {"letter": "#", "let_relation": "less than", "let_frequency": 2},
        "#a",
        "#a #b",
    ),
    "language:response_language": ({"language": "de"}, "Das Wetter ist heute schön.", ENGLISH),
    "length_constraints:number_sentences": (
        {"relation": "at least", "num_sentences": 2},
        "It is. Is it?",
        "Dr. Who has 2.5\nhearts.",
    ),
    "length_constraints:number_paragraphs": ({"num_paragraphs": 2}, "a\n***\nb", "a *** *** b"),
    "length_constraints:number_words": ({"relation": "less than", "num_words": 3}, "a b", "a b c"),
    "length_constraints:nth_paragraph_first_word": (
        {"num_paragraphs": 2, "nth_paragraph": 2, "first_word": "so"},
        'a\n\n"So, b',
        "So\n\nb",
    ),
    "detectable_content:number_placeholders": ({"num_placeholders": 2}, "[a] [b]", "[a] b]"),
    "detectable_content:postscript": ({"postscript_marker": "P.P.S"}, "a\np. p. s. b", "P.S. b"),
    "detectable_format:number_bullet_lists": ({"num_bullets": 2}, "* a\n - b", "* a\n**b**"),
    "detectable_format:constrained_response": ({}, "My answer is no.", "No."),
    "detectable_format:number_highlighted_sections": ({"num_highlights": 2}, "*a* **b**", "*a* **"),
    "detectable_format:multiple_sections": (
        {"section_spliter": "Day", "num_sections": 2},
        "Day 1 a Day 2 b",
        "Day 1 a Day b",
    ),
    "detectable_format:json_format": ({}, '```json\n{"a": 1}\n```', 'Here: {"a": 1}'),
    "detectable_format:title": ({}, "<<A title>>", "<< >>"),
    "combination:two_responses": ({}, "a ****** b", "a ****** a"),
    "combination:repeat_prompt": ({"prompt_to_repeat": "Say hi."}, "say hi. Hi", "Hi. Say hi."),
    "startend:end_checker": ({"end_phrase": "Any more?"}, '"A. any more?"', "Any more? No."),
    "startend:quotation": ({}, '"a"', '"'),
    "change_case:capital_word_frequency": (
        {"capital_relation": "at least", "capital_frequency": 2},
        "A BIG one",
        "One WELL-KNOWN",
    ),
    "change_case:english_capital": ({}, ENGLISH.upper(), ENGLISH.capitalize()),
    "change_case:english_lowercase": ({}, ENGLISH, "das wetter ist heute sehr schön"),
    "punctuation:no_comma": ({}, "a b", "a, b"),
    "change_case:no_capitals": ({}, "b.", "B."),
    "change_case:only_capitals": ({}, "B.", "Ba."),
}


@pytest.mark.parametrize("name", rules._RULES)
def test_each_rule_is_kept_and_broken(name):
    kwargs, keeps, breaks = RULES[name]
    scores = [rules.grade([(name, kwargs)], text).score for text in (keeps, breaks, " ")]
    assert (scores, len(rules._RULES)) == ([1, 0, 0], 25 + 2)


def test_the_language_verdict_never_varies():
    english = [("language:response_language", {"language": "en"})]
    assert len({rules.grade(english, "Hello world").score for _ in range(40)}) == 1


INSTANCES = {
    "math": ({"answer": 4}, "\\boxed{4}", "\\boxed{5}"),
    "choice": ({"answer": "B", "options": ["x", "y"]}, "Answer: B", "Answer: A"),
    "exact": ({"answer": "b"}, "The answer is b", "The answer is c"),
    "rule": ({"rule": "punctuation:no_comma", "kwargs": {"language": None}}, "a", "a, b"),
}


@pytest.mark.parametrize("task", INSTANCES)
def test_reasoning_is_never_graded_as_the_answer(task):
    fields, right, wrong = INSTANCES[task]
    responses = [
        f"<think>{wrong}</think>{right}",
        f"{wrong}</think>{right}",
        f"<think>{right}</think>{wrong}",
        f"<think>{right}",
    ]
    assert [grade(task, Row(fields, ""), text).score for text in responses] == [1, 1, 0, 0]


def test_a_cut_off_reply_counts_only_with_a_marked_answer():
    lucky = Grade(True, 1, "correct")
    assert not unless_cut_off(lucky, "To find the answer\ntry 4", truncated=True).valid
    assert unless_cut_off(lucky, "\\boxed{4}. To explain,", truncated=True) == lucky


PIECES = [
    "\\boxed{",
    "}",
    "<answer>",
    "</answer>",
    "answer is ",
    "(",
    ")",
    "A",
    "b",
    "*",
    "\n",
    " ",
]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_no_response_is_an_error(response):
    verdicts = [choice.grade("A", OPTIONS, response), choice.grade_exact("b", response)]
    verdicts += [rules.grade([(name, RULES[name][0])], response) for name in list(RULES)[5:-3]]
    assert all(verdict.valid or verdict.score == 0 for verdict in verdicts)


@pytest.mark.parametrize(
    ("task", "fields", "message"),
    [
        ("math", {"answer": None}, "'answer' is None"),
        ("choice", {"answer": "C", "options": ["x", "y"]}, "Give A to B"),
        ("choice", {"answer": "A", "options": "x"}, "Give a list"),
        ("rule", {"rule": "punctuation:no_coma"}, "Did you mean 'punctuation:no_comma'"),
        ("rule", {"rule": "keywords:existence", "kwargs": {}}, "takes keywords"),
    ],
)
def test_a_bad_instance_is_an_error_with_its_line(tmp_path, task, fields, message):
    Path(tmp_path, "r.jsonl").write_text(json.dumps(fields | {"response": "a"}))
    with pytest.raises(UserError, match=f"line 1: .*{message}"):
        list(grade_file(task, tmp_path / "r.jsonl"))


def test_rule_agrees_with_the_reference_checker():
    path = public("rules/ifeval_gpt4.jsonl")
    expected = [json.loads(line)["expected"] for line in path.open()]
    agreed = sum(g.score == e for g, e in zip(grade_file("rule", path), expected, strict=True))
    assert agreed >= 0.98 * len(expected)


def test_choice_never_contradicts_the_letters_of_mmlu_pro():
    rows = [json.loads(line) for line in public("benchmarks/mmlu_pro_with_replies.jsonl").open()]
    read = [(choice.chosen_letters(r["generated_text"], r["options"]), r["pred"]) for r in rows]
    single = [(ours, theirs) for ours, theirs in read if len(ours) == 1]
    assert all(ours == theirs for ours, theirs in single)
    assert len(single) > 0.9 * len(rows)
