import pytest

from sotlab.tasks.maths import grade


@pytest.mark.parametrize(
    ("key", "boxed", "score"),
    [
        ("83", "83 crates", 1),
        ("68", "68 years old", 1),
        ("1200", "$1,200 per month", 1),
        ("3", "The tip is 3.", 1),
        ("83", "84 crates", 0),
        ("5", "5 million", 0),
        ("5", "more than 5 crates", 0),
        ("14", "14 bags or 15 bags", 0),
        ("2", "2 x", 0),
        ("2", "2xyz", 0),
        ("2xyz", "2 xyz", 1),
    ],
)
def test_words_around_a_boxed_number_are_no_variables(key, boxed, score):
    assert grade(key, f"So it is \\boxed{{{boxed}}}.").score == score
