import pytest

from sotlab.report.maths import formulas_in


@pytest.mark.parametrize(
    "source",
    [
        "$x$",
        "$a < b$",
        "$$x^2$$",
        "\\(\\frac{1}{2}\\)",
        "\\[\n\\boxed{33}\n\\]",
        "$5\\%$",
        "$\\alpha\\text{ pears}$",
    ],
)
def test_each_usual_delimiter_is_read(source):
    assert list(formulas_in([f"So {source}, then."])) == [source]


@pytest.mark.parametrize(
    "text",
    [
        "It costs $5, or $6 with tax.",
        "From $5-$10, or US$4 and US$",
        "A pear is $15. Apples are 2$.",
        "An escaped \\$x\\$.",
        "```sh\necho $a$\n```",
        "$50% of y$",
        "$x^{1}^{2}$",
        "$\\nosuch{x}$",
        "$\\newcommand{\\a}{\\a\\a}\\a$",
        "\\[" + "\\sqrt{" * 200 + "x" + "}" * 200 + "\\]",
    ],
)
def test_money_code_and_what_would_be_drawn_wrong_stay_text(text):
    assert formulas_in([text]) == {}


def test_markup_in_a_formula_is_the_text_of_its_tree():
    (tree,) = formulas_in(["$\\text{<b>} < 2$"]).values()
    assert tree[2] == ["mrow", {}, ["mtext", {}, "<b>"], ["mo", {}, "<"], ["mn", {}, "2"]]
