"""Answers that are given in a sentence, with no tag, box or "the answer is"."""

import pytest

from sotlab.tasks import choice, maths

LINE = "y=2x-7"
OPTIONS = ["iron", "granite", "dry cork", "lead"]


@pytest.mark.parametrize(
    ("expected", "response"),
    [
        (LINE, "Therefore the normal has the equation y = 2x - 7."),
        (LINE, "The normal at (4, 1) is the line y = 2x − 7."),
        (LINE, "Hence y = 2x - 7 is the required line."),
        (LINE, "So y=2x-7."),
        (LINE, "The curve is described by y = 2x - 7"),
        (LINE, "We end up with y = 2x - 7, which passes through (4, 1)."),
        (LINE, "The normal is y = 2x - 7 at the point where x = 4."),
        (LINE, "Its equation is y = 2x - 7, with slope 2. I hope that helps!"),
        (LINE, "It is y = 2x - 7, since the slope is 2."),
        (LINE, "Rearranging y - 1 = 2(x - 4) gives y = 2x - 7."),
        (LINE, "That makes y = 2(x - 4) + 1 = 2x - 7."),
        (LINE, "The normal is y = 2x - 7. Check: 2 * 4 - 7 = 1."),
        (LINE, "The line is $y = 2x - 7$, which meets the axis at $(0, -7)$."),
        (LINE, "The line is \\( y = 2x - 7 \\) for all real x."),
        (LINE, "The answer is y = 2x - 7, the normal at the point P."),
        (LINE, "So the line we want is **y = 2x - 7** here."),
        (LINE, "The line is y = 2x - 7, not y = 2x + 7."),
        (LINE, "In standard form the normal reads 2x - y = 7."),
        (LINE, "Step 3 finds the line:\n\ny = 2x - 7\n\nThat is all."),
        (LINE, "The slope is 2 when x = 4, so the line is y = 2x - 7."),
        (LINE, "y = 2x - 7. Its slope is 2."),
        (LINE, "The line is y = 2x - 7, so its slope is 2 and its intercept is -7."),
        (LINE, "We get $y = 2x - 7$.\n\nThe slope is **2**. It meets the axis at x = 3.5."),
        (LINE, "The normal is y = 2x - 7. It crosses the axis at \\frac{7}{2}."),
        ("y=3", "The tangent is y = 3. Its slope is 0."),
        ("x^2+y^2=25", "The circle is x^2 + y^2 = 25. It has radius 5 and centre (0, 0)."),
        ("3x^2+2", "The derivative is 3x^2 + 2. At 1 its value is 5."),
        ("x>3", "So x > 3. The smallest such integer is 4."),
        ("2", "y = 2x - 7. Its slope is 2."),
        ("x=4", "Try x = 3, which is too small. So the root is 4."),
        ("y=-\\frac{1}{2}x+3", "So the line has equation y = -1/2 x + 3."),
        ("y=ax^2+bx+c", "It has the form y = ax^2 + bx + c."),
        ("5", "The answer is 5, as x + 1 = 6."),
        ("50", "Then S = M/H, so S = 150 miles/3 hours = 50 mph"),
        ("y=x", "So the mirror line is y = x."),
        ("x^2+y^2=25", "The circle therefore satisfies x² + y² = 25."),
        ("3x^2+2", "The derivative of x^3 + 2x is 3x^2 + 2."),
        ("3x^2+2", "Differentiating, we find f'(x) = 3x^2 + 2 for every x."),
        ("2x", "So the derivative is 2x."),
        ("(x-2)(x+3)", "The quadratic factors as (x - 2)(x + 3)."),
        ("a^2+2ab+b^2", "The square expands to a^2 + 2ab + b^2."),
        ("\\frac{n(n+1)}{2}", "The sum of the first n numbers comes to n(n+1)/2."),
        ("2\\cos(2x)", "Its slope is given by 2 cos(2x)."),
        ("1+\\sqrt{2}", "The diagonal measures 1 + sqrt(2) units."),
        ("2\\sqrt{3}", "Each side is 2\\sqrt{3} metres long."),
        ("x>3", "The inequality holds exactly when x > 3."),
        ("1024", "There are 2^10 subsets in all."),
        ("2", "The slope of y = 2x - 7 is 2."),
        ("2", "The slope is 2 for the line y = 2x - 7."),
        ("2", "The line y = 2x - 7 has slope 2."),
        ("4", "Solving 2x - 7 = 1 for x gives 4."),
        ("4", "Since 2x - 7 = 1, x = 4."),
        ("5", "We get 2x + 1 = 11. He buys 5 apples."),
        ("12", "The area is 12 m^2."),
        ("12", "The area is 12 cm²."),
        ("12", "It moves at 12 m/s."),
        ("12", "The rope is 12m long."),
        ("12", "On the 3rd day of a 5-day trip she has 12."),
    ],
)
def test_a_formula_in_prose_is_read_whole(expected, response):
    assert maths.grade(expected, response).score == 1


@pytest.mark.parametrize(
    ("expected", "response"),
    [
        (LINE, "Therefore the normal has the equation y = 3x - 7."),
        (LINE, "The normal is not y = 2x - 7."),
        (LINE, "The normal is y = 2x - 7 or y = 2x + 7."),
        (LINE, "The tangent is y = 2x - 7, so the normal is y = 3 - x/2."),
        (LINE, "I tried y = 2x - 7. The line is y = x + 1."),
        (LINE, "y = 2x + 7. Its slope is 2."),
        (LINE, "y = 2x - 7. That is wrong. The slope is 3."),
        (LINE, "I tried y = 2x - 7. The line is y = x + 1. Its slope is 1."),
        (LINE, "I tried y = 2x - 7. The line is y = 5."),
        (LINE, "y = 2x - 7. The answer is 2."),
        (LINE, "The slope of y = 2x - 7 is 2."),
        ("3x^2+2", "We get 3x^2 + 2. This simplifies to 5."),
        ("x=4", "First x = 4. Then the root is 5."),
        ("7", "Therefore the normal has the equation y = 2x - 7."),
        ("-7", "Therefore the normal has the equation y = 2x - 7."),
        ("2", "The derivative turns out to be 3x^2 + 2."),
        ("2", "So the derivative is 2x."),
        ("1", "The diagonal measures 1 + sqrt(2) units."),
    ],
)
def test_another_formula_or_a_piece_of_one_is_wrong(expected, response):
    assert maths.grade(expected, response).score == 0


@pytest.mark.parametrize(
    "response",
    [
        "It floats, so I would go with C.",
        "Cork is light, so I’d probably pick option C here.",
        "Given all that, I'm going with (C).",
        "On balance I am leaning towards **C**, since it floats.",
        "I'll have to say C!",
        "I choose C because it floats.",
        "I'd pick C over A.",
        "I would go with C, but I am not sure.",
        "hmm, i'd go with c",
        "It floats, so I would go with dry cork.",
        "It floats, so I'd opt for (C) dry cork.",
        "I'd go for the third option.",
        "My vote goes to C.",
        "My best guess would be C.",
        "Let's go with C then.",
        "If it floats, I would go with C.",
        "It floats, so it must be C.",
        "It's not A, it's C.",
        "The others sink, which leaves C.",
        "Only cork floats, which corresponds to option C.",
        "That makes C the right choice.",
        "I would go with C in this case, although B is tempting.",
        "It floats, so C.",
        "It floats. C.",
        "C, because it floats.",
        "C. It floats, and the others sink.",
        "The others sink, so C it is.",
        "Of these, C seems the most plausible.",
        "It floats, so I think C is the answer.",
        "The answer has to be C.",
        "I'm fairly sure it's C.",
        "I would not pick A. I would pick C.",
        "Some would say it's A, but I believe it's C.",
        "The answer is A. Wait, iron sinks, so I'll go with C.",
        "I'd pick A. No, the answer is C.",
        "The answer is C. If it sank, I would go with A.",
        "\\boxed{C}\nFor an anchor I'd pick A.",
    ],
)
def test_a_choice_in_conversation_is_read(response):
    assert choice.chosen_letters(response, OPTIONS) == "C"


@pytest.mark.parametrize(
    "response",
    [
        "I would not go with C.",
        "I wouldn't pick C.",
        "I don't think it's C.",
        "It can't be C.",
        "Should I go with C?",
        "I would go with B or C.",
        "I'd say C, or maybe B.",
        "I'd say C is wrong.",
        "I think C sinks.",
        "I would go with C, but that is wrong.",
        "You might be tempted to go with C.",
        "I would go with a lighter one.",
        "I would go with A lot of care.",
        "It is rich in vitamin C.",
        "Neither B nor C seems right.",
        "If it sinks, it's A. If it floats, it's C.",
        "A. It sinks.\nB. It sinks.\nC. It may float.",
        "C. Wrong, as it may be wet.",
    ],
)
def test_a_mention_a_denial_or_a_hedge_is_no_choice(response):
    assert not choice.grade("C", OPTIONS, response).valid
