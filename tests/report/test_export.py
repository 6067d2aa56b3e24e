import csv
import io
import re
from xml.etree import ElementTree

import pandas as pd
import pytest

from sotlab.report.latex import escape
from sotlab.report.spreadsheet import to_csv
from sotlab.report.views import Coefficients, Curve, HeatMap, Series

HOSTILE = "</text><script>1</script>--> $\\oops$ & \x07"
SVG = "{http://www.w3.org/2000/svg}"


def curve(title="Accuracy", name="rl"):
    return Curve(title=title, x_label=name, series=[Series(name=name, x=[0, 1], y=[0, 1])])


def texts(path):
    root = ElementTree.parse(path).getroot()
    assert not root.findall(f".//{SVG}script")
    return [element.text for element in root.iter(f"{SVG}text")]


def test_figures_are_valid_files_in_which_text_is_text(cli, stored_run, finding, tmp_path):
    views = [
        curve("../../Accuracy", HOSTILE),
        Coefficients(title="Accuracy", x_label="x", rows={HOSTILE: {HOSTILE: HOSTILE}}),
        HeatMap(title="Pairs", rows=[HOSTILE], columns=["b", "c"], values=[[0.5, None]]),
    ]
    stored_run("a", [finding(HOSTILE)], views, warnings=["A smoke run."])
    code, out, err = cli("report", "a", "--export", "paper")
    assert code == 0, err
    stems = ["results-accuracy", "results-accuracy-2", "results-pairs"]
    figures = [f"paper/{stem}.{form}" for stem in stems for form in ("svg", "pdf")]
    assert out.split() == ["a/report.html", "paper/findings.csv", "paper/findings.tex", *figures]
    for stem in stems:
        found = texts(tmp_path / "paper" / f"{stem}.svg")
        assert {HOSTILE.replace("\x07", " "), "A smoke run."} <= set(found)
        pdf = (tmp_path / "paper" / f"{stem}.pdf").read_bytes()
        assert (pdf[:5], b"/Type3" in pdf) == (b"%PDF-", False)


def test_a_comparison_exports_every_run_s_findings_in_full(cli, stored_run, finding, tmp_path):
    stored_run("a", [finding("x", -1 / 3, counts={"failed": 2})], [curve()], warnings=["Smoke."])
    stored_run("b", [finding("x", 1e-7, low=None, high=None, control="=1+1")], [curve()])
    assert cli("report", "a", "b", "--export", "paper")[0] == 0
    table = pd.read_csv(tmp_path / "paper" / "findings.csv", converters={"estimate": float})
    assert table[["run", "estimate", "control"]].values.tolist() == [
        ["a", -1 / 3, "the coin"],
        ["b", 1e-7, "'=1+1"],
    ]
    assert table["low"].isna().tolist() == [False, True]
    assert (table["count_failed"][0], table["warnings"][0]) == (2, "Smoke.")
    latex = (tmp_path / "paper" / "findings.tex").read_text()
    assert r"x & the coin & a & $-$0.33 {[}$-$0.46, $-$0.21{]} & 9 & 2 failed \\" in latex
    assert all(words in latex for words in ("no interval", "a: Smoke.", "not tested"))
    assert {"a", "b"} <= set(texts(tmp_path / "paper" / "results-accuracy.svg"))


@pytest.mark.parametrize(
    "text", ["=A1", "+cmd", "-2+3", "@SUM(1)", " =A1", "\t1", "\r=A1", "\n=A1", "＝A1", "-1;=A1"]
)
def test_a_formula_is_disarmed_in_a_cell_and_in_a_heading(text):
    written = to_csv([{text: text}], [])
    assert list(csv.reader(io.StringIO(written, newline=""))) == [[f"'{text}"], [f"'{text}"]]


def test_negative_numbers_and_ordinary_text_are_left_alone():
    row = {"a": -0.5, "b": -3, "c": "-0.4", "d": 'x = "y",\nz', "e": None}
    assert to_csv([row], []).partition("\n")[2] == '-0.5,-3,"-0.4","x = ""y"",\nz",""\n'


def test_no_text_becomes_a_latex_command():
    assert escape("\\input{x} 5% a_b ^^5c $&#~") == (
        r"\textbackslash{}input\{x\} 5\% a\_b \textasciicircum{}\textasciicircum{}5c "
        r"\$\&\#\textasciitilde{}"
    )
    assert escape("[1]\n\n* é < κ 中\x00") == r"{[}1{]} {*} é $<$ $\kappa$ {[}U+4E2D{]}{[}U+0000{]}"


def test_no_field_reaches_the_latex_unescaped(cli, stored_run, finding, tmp_path):
    text = "\\evil&"
    fields = dict.fromkeys(("description", "control", "unit", "caveat"), text)
    for name in ("a", text):
        stored_run(name, [finding("x", counts={text: 1}, **fields)], title=text, warnings=[text])
    assert cli("report", "a", text, "--export", "paper")[0] == 0
    latex = (tmp_path / "paper" / "findings.tex").read_text()
    assert set(re.findall(r".evil..", latex)) == {r"}evil\&"}


def test_an_export_replaces_only_its_own_files(cli, stored_run, tmp_path):
    stored_run("a", views=[curve()])
    stored_run("b")
    paper = tmp_path / "paper"
    assert cli("report", "a", "--export", paper)[0] == 0
    (paper / "mine.svg").write_text("mine")
    assert cli("report", "b", "--export", paper)[0] == 0
    assert {p.name for p in paper.glob("[!.]*")} == {"findings.csv", "findings.tex", "mine.svg"}
    (tmp_path / "findings.tex").write_text("mine")
    for target, message in ((".", "no record that"), ("findings.tex/x", "Give --export a")):
        code, _, err = cli("report", "b", "--export", target)
        assert (code, message in err) == (2, True)
    assert (tmp_path / "findings.tex").read_text() == "mine"


@pytest.mark.parametrize(("y_label", "titles"), [("Refusals", 1), ("", 2)])
def test_a_curve_leads_with_its_title_and_names_its_axis(
    cli, stored_run, finding, tmp_path, y_label, titles
):
    stored_run("a", [finding("x")], [curve("By dose").model_copy(update={"y_label": y_label})])
    assert cli("report", "a", "--export", "paper")[0] == 0
    shown = texts(tmp_path / "paper" / "results-by-dose.svg")
    assert shown[-2:] == ["By dose", "Results"]
    assert (shown.count("By dose"), "Refusals" in shown) == (titles, bool(y_label))
