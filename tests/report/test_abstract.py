"""The answer's sentences: a study's words, grouping, units, and published figures."""

from functools import partial
from itertools import product
from types import SimpleNamespace

import pytest

from sotlab import Plan, UserError
from sotlab.plan.core import Words
from sotlab.report.answer import Answer
from sotlab.report.names import Names
from sotlab.report.quantities import Scale
from sotlab.report.views import Coefficients, Curve, Grid, Page, Section, Series
from sotlab.stats.finding import Finding, point_suffix
from sotlab.studies.emergence.wording import _say_change


@pytest.fixture
def plan():
    """As much of a plan as its words need."""
    return SimpleNamespace(words=Words())


def found(what, level, base=0.3, arm="new", control="old", reach=0.05, **fields):
    gap, point = level - base, point_suffix(fields["point"]) if "point" in fields else ""
    usual = {
        "name": f"{what}: {arm} - {control}{point}",
        "description": f"{what.capitalize()}: {arm}{point}",
        **{"estimate": gap, "low": gap - reach, "high": gap + reach, "n": 50, "unit": "problem"},
        **{"level": level, "control_level": base, "is_share": True, "planned": True},
    }
    return Finding(control=control, **usual | fields)


def answer_to(findings, plan=None, views=(), **fields):
    names = [finding.name for finding in findings]
    if plan:
        fields |= {"sayings": plan.words.sayings, "conclusions": plan.words.conclusions}
    section = Section(title="Results", text="", findings=names, views=list(views))
    page = Page(title="?", sections=[section], **fields)
    return Answer.of(page, {finding.name: finding for finding in findings})


@pytest.mark.parametrize(
    ("finding", "text"),
    [
        (found("wins", 0.54), "Yes. Wins rose from 30% to 54%."),
        (found("wins", 0.1), "Wins fell by 20%."),
        (found("wins", 0.3, reach=0.01), "Wins stood still."),
        (found("wins", 0.32), "Who knows: −3 to +7 points."),
        (found("wins", 0.1, caveat="one seed"), "Perhaps down. That is in doubt: one seed."),
        (found("wins", 0.5, caveat="one seed"), "Perhaps up. That is in doubt: one seed."),
        (
            found("wins", 0.54, q=0.3),
            "Who knows: +19 to +29 points. "
            "The interval excludes zero, but among so many comparisons that may be chance.",
        ),
        (
            found("wins", 0.54, low=None, high=None),
            "The run cannot tell whether wins differed between “new” and “old”: 54% against 30%. "
            "The data give no interval, so that may be chance.",
        ),
    ],
)
def test_each_verdict_has_the_studys_sentence(plan, finding, text):
    Plan.say(
        plan,
        "wins: *",
        higher="{what} rose {change}.",
        lower="{what} fell by {size}.",
        no_effect="{what} stood still.",
        cannot_tell="Who knows: {interval}.",
        in_doubt=("Perhaps up.", "Perhaps down."),
    )
    Plan.conclude(plan, "Yes.", {"wins: *": "higher"})
    Plan.conclude(plan, "Of no finding.", {"losses: *": "higher"})
    assert answer_to([finding], plan).text == text


def test_a_conclusion_needs_every_finding_that_fits(plan):
    Plan.conclude(plan, "Yes.", {"wins: *": "higher"})
    assert answer_to([found("wins", 0.5), found("wins", 0.31, arm="other")], plan).headline == ""


@pytest.mark.parametrize(
    ("fields", "headline"),
    [
        ({"reach": 0.3}, "Unclear."),
        ({"caveat": "one seed"}, "Unclear."),
        ({"caveat": "one seed", "base": 0.9}, "Unclear."),
        ({}, ""),
        ({"base": 0.5, "reach": 0.01}, ""),
    ],
)
def test_unclear_stands_for_cannot_tell_and_in_doubt(plan, fields, headline):
    Plan.conclude(plan, "Unclear.", {"*": "unclear"})
    assert answer_to([found("wins", 0.5, **fields)], plan).headline == headline


def test_pairs_that_the_study_names_by_what_share_a_sentence(plan):
    for size in "sml":
        words = {"higher": "It won at {what_levels}.", "lower": "It lost at {what_levels}."}
        Plan.say(plan, f"wins: {size}*", what=f"size {size}", **words)
    levels = {"s": 0.5, "m": 0.1, "l": 0.6}
    findings = [found("wins", v, arm=size, control=f"old {size}") for size, v in levels.items()]
    assert answer_to(findings, plan).text == (
        "It won at size s (50% against 30%) and size l (60% against 30%). "
        "It lost at size m (10% against 30%)."
    )
    two_of_a_size = [findings[0], found("wins", 0.1, arm="s2", control="old s")]
    assert answer_to(two_of_a_size, plan).text.startswith("For s, it won at size s")


def test_a_shared_sentence_claims_no_combination_that_was_not_found(plan):
    Plan.say(plan, "*", higher="{arm} had more {what}.", lower="{arm} had less {what}.")
    levels = {
        ("wit", "a"): 0.5,
        ("joy", "a"): 0.5,
        ("wit", "b"): 0.6,
        ("joy", "b"): 0.1,
        ("wit", "c"): 0.7,
    }
    findings = [found(what, level, arm=arm) for (what, arm), level in levels.items()]
    text = answer_to(findings, plan).text
    assert text == "a had more wit and joy. b and c had more wit. b had less joy."


def test_two_outcomes_share_no_range(plan):
    Plan.say(plan, "*", higher="{what} rose {change}.")
    text = answer_to([found("wit", 0.5), found("joy", 0.9)], plan).text
    assert text == "Wit rose from 30% to 50%. Joy rose from 30% to 90%."


def test_a_sentence_that_leaves_out_what_differs_is_given_it(plan):
    Plan.say(plan, "*", higher="It helped.", lower="It hurt.")
    findings = [found("wins", 0.5, arm="a"), found("wins", 0.1, arm="b")]
    assert answer_to(findings, plan).text == "For a, it helped. For b, it hurt."


def test_many_findings_stay_short_and_the_one_that_went_wrong_is_told():
    pairs = product([f"outcome{n}" for n in range(8)], [f"arm{n}" for n in range(10)])
    findings = [found(what, 0.5, arm=arm) for what, arm in pairs]
    findings[33] = found("outcome3", 0.1, arm="arm3")
    text = answer_to(findings).text
    assert "Outcome3 came out lower for “arm3” than for “old”: 10% against 30%." in text
    assert len(text.split()) < 60


def test_a_sweep_says_at_which_points():
    def at(*levels):
        points = enumerate(levels, 1)
        return answer_to([found("wins", level, point={"dose": n}) for n, level in points]).text

    assert at(0.5, 0.6, 0.7, 0.8) == (
        "At every point of the sweep, wins came out higher for “new” than for “old”: "
        "50–80% against 30%."
    )
    mixed = at(0.5, 0.6, 0.7, 0.1)
    assert mixed.startswith("At dose=1, dose=2 and dose=3, wins came out higher")
    assert "At dose=4, wins came out lower" in mixed


def test_two_shares_are_never_said_to_differ_by_over_100_points():
    text = answer_to([found("wins", 0.8, 0, estimate=0.88, low=0.19, high=1.56)]).text
    assert text.endswith("+19 to +100 points).")


def test_an_estimate_beyond_100_points_is_not_cut_to_another():
    beyond = found("wins", 0.9, 0, estimate=1.2, low=1.05, high=1.35, published=0.2)
    answer = answer_to([beyond])
    assert "+120 points (95% interval of the difference: +105 to +135 points)" in answer.text
    assert "(+105 to +135 points here" in answer.against_paper


def test_raw_levels_that_lie_the_other_way_are_said_to_be_unadjusted():
    text = answer_to([found("wins", 0.2, estimate=0.1, low=0.05, high=0.15)]).text
    assert "20% against 30% before adjustment, and +10 points after it" in text


@pytest.mark.parametrize(
    ("level", "base", "unit", "texts"),
    [
        (0.996, 0.004, "%", ("99.6%", "0.4%")),
        (0.0, 0.914, "", ("0", "0.91")),
        (2.44, 2.46, "", ("2.44", "2.46")),
        (1234.5, 200.2, "", ("1,234", "200")),
    ],
)
def test_rounding_hides_no_difference(level, base, unit, texts):
    scale = Scale.of([found("x", level, base, reach=0.001)], unit)
    assert (scale.levels([level]), scale.levels([base])) == texts


def test_the_answer_names_each_published_figure_that_an_interval_excludes(plan):
    Plan.say(plan, "other scale: *", comparable=False)
    findings = [
        found("size", 0.8, published=0.2),
        found("agrees", 0.5, published=0.21),
        found("unplanned", 0.3, published=0.19, planned=False),
        found("other scale", 0.3, published=7),
        found("constant", 0.3, reach=0, published=0.1),
        found("judged", 0.9, published=0.2),
        found(
            "judged",
            0.5,
            published=0.2,
            name="judged: new - old.audited",
            labelled_by="corrected by 9",
        ),
    ]
    assert answer_to(findings, plan).against_paper == (
        "The 95% interval excludes the published figure for unplanned in new (−5 to +5 points "
        "here, +19 points published). It does so too, though the direction agrees, for size in new."
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda plan: Plan.say(plan, "*", higher="{levle}"), "level"),
        (lambda plan: Plan.say(plan, "*", lower="{level:.2f}"), "only a name"),
        (lambda plan: Plan.say(plan, "*", in_doubt="a { b"), "write two"),
        (lambda plan: Plan.conclude(plan, "No.", {"*": "lowr"}), "lower"),
        (lambda plan: Plan.conclude(plan, "No.", {}), "must name"),
    ],
)
def test_a_mistake_in_the_words_is_refused_before_any_work(plan, call, message):
    with pytest.raises(UserError, match=message):
        call(plan)


def test_a_name_takes_the_place_of_a_whole_key_and_of_nothing_else():
    names = Names({"A": "Seven models", "none": "plain RL", "A 2": "Clones"})
    assert names.label("none, step 80") == "plain RL, step 80"
    assert names.label("A 2 minus A") == "Clones minus Seven models"
    assert names.label("A third of none") == "A third of none"
    assert names.prose("A judge found none in “none”.") == "A judge found none in “plain RL”."
    grid = names.view(Grid(title="", columns=["arm", "faults"], rows=[["none", "none"]]))
    assert grid.rows == [["plain RL", "none"]]


def test_the_picture_is_the_studys_or_the_outcomes_curve_or_the_levels():
    def curve(title, **fields):
        return Curve(title=title, x_label="dose", series=[Series(name="a", x=[0], y=[1])], **fields)

    wins, other, lead = curve("Wins"), curve("Other"), curve("Chosen", lead=True)
    findings = [found("wins", 0.5)]
    assert answer_to(findings, views=[wins, lead]).picture == [lead]
    assert answer_to(findings, views=[other, wins]).picture == [wins]
    (levels,) = answer_to(findings, views=[other]).picture
    assert [(bar.label, bar.text) for bar in levels.bars] == [("old", "30%"), ("new", "50%")]
    assert levels.bars[1].whisker == pytest.approx((0.45, 0.55))
    (adjusted,) = answer_to([found("wins", 0.5, estimate=0.17)]).picture
    assert isinstance(adjusted, Coefficients)


def test_training_does_not_call_equal_levels_a_change(plan):
    plan.say = partial(Plan.say, plan)
    _say_change(plan, "wins: *", "accuracy", "", unit="%")
    text = answer_to([found("wins", 0.3, reach=0.2)], plan).text
    assert text == "The run cannot tell whether accuracy changed (from 30% to 30%)."


def test_arms_that_share_a_sentence_are_quoted_one_by_one(plan):
    Plan.say(plan, "wins: *", higher="“{arm}” won more.")
    findings = [found("wins", 0.6, arm=arm) for arm in ("mixed, debate", "mixed, vote")]
    assert answer_to(findings, plan).text == "“mixed, debate” and “mixed, vote” won more."
