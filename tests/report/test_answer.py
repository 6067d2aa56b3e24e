"""The first screen says what was found, and no more."""

import html
import re
import shutil
from pathlib import Path

import pytest

from sotlab.report.answer import SMOKE_WARNING, Answer
from sotlab.report.axes import Axis, in_tables
from sotlab.report.glossary import glossary
from sotlab.report.verdicts import verdict
from sotlab.report.views import Page, Section

STORED = Path(__file__).parents[1] / "fixtures" / "format-1"
LEVELS = {"level": 0.75, "control_level": 0.5}


def answer_to(findings, **page):
    section = Section(title="Results", text="", findings=[found.name for found in findings])
    page = Page(**{"title": "Does it help?", "sections": [section]} | page)
    return Answer.of(page, {found.name: found for found in findings})


@pytest.mark.parametrize(
    ("estimate", "fields", "expected", "says"),
    [
        (0.25, LEVELS, "higher", "A came out higher than “the coin”: 0.75 against 0.50"),
        (-0.25, {}, "lower", "came out lower than “the coin”: a difference of −0.25"),
        (0.25, {"caveat": "one seed"}, "in doubt", "That is in doubt: one seed."),
        (0.25, {"q": 0.2}, "cannot tell", "among so many comparisons"),
        (0.25, {"q": 0.2, "caveat": "one seed"}, "cannot tell", "among so many comparisons"),
        (0.25, {"low": None, "high": None}, "cannot tell", "no interval"),
        (0.0, LEVELS, "cannot tell", "could be anything from −0.12 to +0.12"),
        (0.0, LEVELS | {"low": -0.04, "high": 0.04}, "no effect", "to within 10%"),
        (0.0, LEVELS | {"low": -0.06, "high": 0.01}, "cannot tell", "cannot tell"),
        (0.0, LEVELS | {"low": -0.01, "high": 0.01, "caveat": "x"}, "cannot tell", "caveat: x"),
        (0.0, {"low": 0, "high": 0, "level": 0, "control_level": 0}, "cannot tell", "cannot tell"),
    ],
)
def test_each_verdict(finding, estimate, fields, expected, says):
    found = finding("a", estimate, planned=True, **fields)
    assert verdict(found) == expected
    assert says in answer_to([found]).text


def test_a_sentence_has_the_effect_its_control_and_its_interval(finding):
    found = finding("a", low=0.1, high=0.4, description="Wins: mine", planned=True, **LEVELS)
    assert answer_to([found.model_copy(update={"is_share": True})]).text == (
        "Wins came out higher for “mine” than for “the coin”: 75% against 50% "
        "(95% interval of the difference: +10 to +40 points)."
    )
    adjusted = finding("a", 0.5, planned=True, **LEVELS)
    assert "an adjusted difference of +0.50" in answer_to([adjusted]).text
    nothing = found.model_copy(update={"estimate": None, "low": None, "high": None})
    assert answer_to([nothing]).text.endswith("The run has no data on it.")


def test_only_planned_findings_answer_and_each_is_told_however_it_came_out(finding):
    planned = [
        finding(name, size, planned=True) for name, size in zip("abc", (0, 0.5, -0.5), strict=True)
    ]
    text = answer_to([finding("lucky", 0.9), *planned]).text
    assert text.startswith("The run cannot tell whether a differed")
    assert "B came out higher" in text and "C came out lower" in text
    assert "lucky" not in text


@pytest.mark.parametrize("point", ["", " [dose=2]"])
def test_an_audited_finding_answers_in_place_of_the_judges_own(finding, point):
    plain = finding(f"a{point}", planned=True, labelled_by="measures the judge")
    audited = finding(f"a.audited{point}", 0, planned=True, labelled_by="corrected by 40 traces")
    assert "No audit" in answer_to([plain], judges=["cues"]).judge
    answer = answer_to([plain, audited], judges=["cues"])
    assert answer.planned == [audited]
    assert answer.text.startswith("The run cannot tell")
    assert "cues" in answer.judge and "corrected by an audit" in answer.judge


def test_a_smoke_run_gives_no_answer(finding):
    answer = answer_to([finding("a", planned=True)], warnings=[SMOKE_WARNING])
    assert (answer.text, answer.planned) == (SMOKE_WARNING, [])


def test_warnings_about_planned_findings_come_first(finding):
    sections = [
        Section(title="Aside", text="", warnings=["minor", "of the run"]),
        Section(title="Main", text="", findings=["a"], warnings=["major"]),
    ]
    answer = answer_to([finding("a", planned=True)], sections=sections, warnings=["of the run"])
    assert answer.caveats == ["of the run", "major", "minor"]


def test_a_table_has_one_axis_and_lengths_do_not_share_it_with_shares(finding):
    share = finding("a", description="Accuracy: x", **LEVELS)
    other = finding("b", -0.5, description="Doubt: x", **LEVELS)
    length = finding("c", 90, description="Tokens: x", level=290, control_level=200)
    short = finding("d", 0.5, description="Tokens: y", level=1, control_level=0.5)
    assert in_tables([share, length, other, short]) == [[share, other], [length, short]]
    axis = Axis.holding([share, other])
    assert (axis.reach, axis.place(0), axis.place(-0.4)) == (pytest.approx(0.8), "50.0%", "25.0%")


def test_the_terms_that_a_table_shows_are_defined(finding):
    found = finding("a", description="Question answering: x", counts={"truncated": 2, "failed": 0})
    terms = glossary([found], {"question_answering": "Asks and answers.", "conflict": "Argues."})
    assert terms["question_answering"] == "Asks and answers."
    assert "truncated" in terms
    assert not {"conflict", "failed", "q"} & set(terms)


def test_a_study_file_gives_the_question_and_the_terminal_prints_only_the_summary(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        '''"""Is <b>more</b> better?

Two arms
on forty problems.

Not for the report.
"""
from sotlab import StudyConfig as Config

PAPER = "Nobody has asked."

def study(config, plan):
    rows = [
        {"problem": n, "arm": arm, "score": n % 7 + (2 + n % 2) * (arm == "more"), "aside": n}
        for n in range(40) for arm in ("more", "less")
    ]
    plan.name_judge("a ruler")
    plan.compare("Scores", plan.stage("rows", lambda: rows), ["score", "aside"], "more", ["less"])
'''
    )
    (tmp_path / "mine.yaml").write_text("study: mine.py")
    code, out, err = cli("run", "mine.yaml", "--out", "run")
    assert code == 0, err
    page = (tmp_path / "run" / "report.html").read_text()
    header = html.unescape(page.partition("<header>")[2].partition("</header>")[0])
    for text in (
        "Is <b>more</b> better?",
        "Score came out higher for “more” than for “less”",
        "5.4 against 2.9",
        "Two arms on forty problems.",
        "a ruler",
        "Nobody has asked.",
    ):
        assert text in " ".join(out.split()) and text in header
    assert "aside" not in (out + header).lower() and "Not for the report" not in page
    assert "<b>more" not in page
    assert not re.search("<details[^>]* open", page)
    assert "aside" in cli("report", "run", "--findings")[1].lower()


def test_a_report_stored_without_planned_findings_says_so_and_is_open(cli, tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "old")
    assert cli("report", folder)[0] == 0
    page = (folder / "report.html").read_text()
    assert re.search('class="answer">This (run has no planned finding|is a smoke run)', page)
    assert '<details class="section" open>' in page
