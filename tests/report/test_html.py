import json
import re

from sotlab.plan.config import StudyConfig
from sotlab.report.html import write_report
from sotlab.report.transcripts import Entry, Message, Transcript, Viewer
from sotlab.report.views import Curve, Grid, Page, Section, Series
from sotlab.runs.folder import Run
from sotlab.stats.finding import Finding, Summary

HOSTILE = "<script>alert(1)</script>$\\oops$"


def page_of(tmp_path, views, findings=()):
    run = Run(tmp_path)
    section = Section(title=HOSTILE, text=HOSTILE, views=views, findings=[f.name for f in findings])
    with run.opened(StudyConfig(study=HOSTILE)):
        run.views_path.write_text(Page(title="t", sections=[section]).model_dump_json())
        run.summary_path.write_text(Summary(findings=findings).model_dump_json())
        return write_report(run).read_text()


def viewer_of(text, spans):
    transcript = Transcript(name=text, messages=[Message(text=text, spans=spans)])
    entry = Entry(id=text, prompt=text, transcripts=[transcript])
    return Viewer(title=text, labels={label: text for _, _, label in spans}, entries=[entry])


def test_text_stays_text_and_the_page_needs_nothing_else(tmp_path):
    views = [
        Grid(title=HOSTILE, columns=[HOSTILE], rows=[[HOSTILE]]),
        Curve(title=HOSTILE, x_label=HOSTILE, series=[Series(name=HOSTILE, x=[0, 1], y=[None, 1])]),
        viewer_of(HOSTILE, [(0, 4, HOSTILE)]),
    ]
    html = page_of(tmp_path, views)
    assert "<script>alert" not in html
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"]*)', html)} == {"data:"}


def test_overlapping_highlights_keep_the_text_and_both_labels(tmp_path):
    html = page_of(tmp_path, [viewer_of("abcdefg", [(0, 4, "one"), (2, 6, "two")])])
    viewer = json.loads(re.search('<script type="application/json">(.*?)</script>', html)[1])
    (message,) = viewer["entries"][0]["transcripts"][0]["messages"]
    assert (message["text"], message["spans"]) == ("abcdefg", [[0, 4, "one"], [2, 6, "two"]])


def test_a_finding_shows_its_control_and_a_missing_one_says_so(tmp_path):
    common = {"n": 9, "unit": "puzzle", "control": "the coin"}
    findings = [
        Finding(name="a", estimate=0.25, low=0.1, high=0.4, counts={"failed": 2}, **common),
        Finding(name="b", estimate=None, low=None, high=None, **common),
    ]
    html = page_of(tmp_path, [], findings)
    for expected in ("+0.25 [+0.10, +0.40]", "the coin", "9 puzzles", "2 failed", "no data"):
        assert expected in html
