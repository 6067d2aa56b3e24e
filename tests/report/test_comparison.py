import re

from sotlab.report.comparison import Comparison
from sotlab.report.stored import Stored
from sotlab.report.views import Curve, Series
from sotlab.runs.folder import Run


def compare(*folders):
    return Comparison([Stored.read(Run(folder)) for folder in folders])


def curve(x_label="step", **lines):
    series = [Series(name=name, x=[0, 1], y=y) for name, y in lines.items()]
    return Curve(title="Accuracy", x_label=x_label, series=series)


def test_both_reports_are_rebuilt_and_each_figure_stands_by_its_own_run(
    cli, stored_run, finding, tmp_path
):
    stored_run("a", [finding("x", 0.25), finding("y", 0.75)], warnings=["A smoke run."])
    stored_run("b", [finding("z", 0.5), finding("x", -0.5, caveat="at the floor")])
    code, out, _ = cli("report", "a", "b")
    assert (code, out.split()) == (0, ["a/report.html", "b/report.html", "a/comparison.html"])
    assert "-0.50 [-0.62, -0.38]" in (tmp_path / "b" / "report.html").read_text()
    page = (tmp_path / "a" / "comparison.html").read_text()
    text = " ".join(re.sub("<[^>]*>", " ", page).split())
    assert "x against the coin a +0.25 [+0.12, +0.38] higher n = 9 puzzles b -0.50 [-0.62," in text
    assert "-0.38] in doubt n = 9 puzzles Caveat: at the floor" in text
    for words in ("a A smoke run.", "at the floor", "In one run only: 2", "not tested against"):
        assert words in text
    assert re.findall('<a href="([^#"]+)"', page) == ["./report.html", "./../b/report.html"]


def test_a_folder_named_twice_is_not_compared_with_itself(cli, stored_run):
    assert cli("report", "a", stored_run("a"))[1].count("report.html") == 2
    assert "comparison" not in cli("report", "a", "./a")[1]


def test_only_the_keys_and_weights_that_differ_are_listed(stored_run):
    a = stored_run("x/run", config={"model": {"name": "m", "k": 1}, "on": None}, models={"m": "1"})
    b = stored_run("y/run", config={"model": {"name": "m", "k": "1"}}, models={"m": "2"})
    comparison = compare(a, b)
    assert list(comparison.runs) == ["x/run", "y/run"]
    assert comparison.settings == {"model.k": ["1", '"1"'], "on": ["null", None]}
    assert comparison.origins == {"weights of m": ["1", "2"]}


def test_a_name_is_matched_only_within_a_study_and_another_control_is_flagged(
    cli, stored_run, finding, tmp_path
):
    a, b = stored_run("a", [finding("x")]), stored_run("b", [finding("x", control="the die")])
    other = stored_run("c", [finding("x")], config={"study": "norms"})
    (section,) = compare(a, b, other).sections
    assert [list(own.by_run) for own in (*section.shared, *section.alone)] == [["a", "b"], ["c"]]
    assert cli("report", a, b, other)[0] == 0
    page = (tmp_path / "a" / "comparison.html").read_text()
    assert (page.count("defined differently"), "against the die" in page) == (2, True)


def test_curves_are_overlaid_only_where_the_axis_and_the_series_match(stored_run):
    a = stored_run("a", views=[curve(rl=[0, 1], own=[1, 1]), curve("raw dose", rl=[0, 1])])
    b = stored_run("b", views=[curve(rl=[0, 0.5]), curve("dose in norms", rl=[0, 1])])
    (overlay,) = compare(a, b).sections[0].overlays
    assert (overlay.x_label, list(overlay.panels)) == ("step", ["rl"])
    assert {run: line.y for run, line in overlay.panels["rl"].items()} == {
        "a": [0, 1],
        "b": [0, 0.5],
    }


def test_an_unfinished_run_is_named(cli, stored_run):
    stored_run("a")
    (stored_run("b") / "summary.json").unlink()
    code, _, err = cli("report", "a", "b")
    assert (code, "b has no complete findings" in err) == (2, True)
