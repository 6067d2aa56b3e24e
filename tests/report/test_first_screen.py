"""A report's first screen in Chromium: its answer, its picture, and lines true of the run."""

import base64
import csv
import json
import random
import shutil

import pytest
from support.browser import HOSTILE, beside_browser

from sotlab import Curve, Plan, Series, StudyConfig, open_run, run_experiment
from sotlab.plan.core import Shared
from sotlab.report.comparison import Comparison
from sotlab.report.stored import Stored
from sotlab.report.views import Page
from sotlab.runs.folder import Run
from sotlab.studies.demo import wording

pytestmark = pytest.mark.system

USER_STUDY = '''"""Does a hint help?"""
from sotlab import StudyConfig as Config

def study(config, plan):
    rows = [
        {"problem": n, "arm": arm, "correct": float(n % 10 < solved)}
        | {"question": "?", "text": "So."}
        | {"failed": False, "truncated": False, "reason": "", "engine": "mine", "sample": 0}
        for n in range(60) for arm, solved in (("K3", 8), ("A", 3))
    ]
    plan.compare("Hints", plan.stage("rows", lambda: rows), ["correct"], "K3", ["A"])
'''
NAMES = {"K3": "With a hint", "A": "No hint"}


def finished(folder, tree, rows=()):
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "e.yaml").write_text(json.dumps(tree))
    beside_browser(run_experiment, folder / "e.yaml", folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def imported_rl(tmp_path_factory):
    """Accuracy rises from 10% to 60%, and the early rollouts' changes of mind vanish."""
    folder, rows = tmp_path_factory.mktemp("rl"), []
    for step, solved, aside in ((1, 1, "Alternatively, I could add them first. "), (2, 6, "")):
        for n in range(40):
            text = f"<think>{aside}{'I look at the numbers. ' * (2 + n % 3)}</think>"
            answer = f"\\boxed{{{7 if n % 10 < solved else 8}}}"
            rows.append({"step": step, "input": f"Sum {n}?", "output": text + answer, "gts": "7"})
    run = {"rollouts": str(folder / "rows.jsonl"), "grader": "math"}
    tree = {"study": "emergence", "imported": {"ppo": run}}
    return finished(folder, tree | {"judge": {"instruments": ["conversational"]}}, rows)


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    """Only `a` shifts its perspective. Three of its traces are cut off, and one loops."""
    folder, rows, rng = tmp_path_factory.mktemp("traces"), [], random.Random(0)
    for n in range(30):
        for model in "ab":
            steps = " ".join(f"Step {k} adds {k * n} to it." for k in range(rng.randint(8, 12)))
            shift = "Alternatively, I could halve it. " if model == "a" and n % 5 else ""
            text = f"<think>{shift}{steps}</think>It is 7."
            if model == "a" and n < 4:
                text = f"<think>{steps} And" if n else f"<think>{'So it is. ' * 200}</think>7."
            rows.append({"problem_id": n, "model": model, "text": text})
    tree = {
        "study": "traces",
        "imported": {"all": {"path": str(folder / "rows.jsonl")}},
        "pairs": {"p": {"arm": "a", "control": "b", "published": {"perspective_shift": -0.2}}},
        "judges": {"cues": {"instruments": ["conversational"]}},
    }
    return finished(folder, tree, rows)


@pytest.fixture(scope="module")
def users(tmp_path_factory):
    folder = tmp_path_factory.mktemp("users")
    (folder / "mine.py").write_text(USER_STUDY)
    return finished(folder, {"study": str(folder / "mine.py"), "arm_names": NAMES})


def restate(run, **fields):
    """Change what a stored run's page says."""
    page = Page.model_validate_json((run / "views.json").read_bytes())
    (run / "views.json").write_text(page.model_copy(update=fields).model_dump_json())


def header(page, run, part=""):
    page.goto((run / "report.html").as_uri())
    return " ".join(page.locator(f"header {part}").inner_text().split())


def drawn(page):
    """The text of the first screen's picture."""
    sources = page.locator("figure.lead img").evaluate_all("all => all.map((img) => img.src)")
    return "".join(base64.b64decode(source.partition(",")[2]).decode() for source in sources)


def test_rl_in_which_conversation_fell_does_not_read_as_yes(page, imported_rl):
    answer = header(page, imported_rl, ".answer")
    assert answer.startswith(
        "Apparently not: conversation did not grow with accuracy. Accuracy rose from 10% to 60%. "
        "Conversation fell from "
    )
    assert " to 0 per 1,000 words." in answer and "in doubt: one training seed" in answer
    assert "GRPO" not in header(page, imported_rl)
    assert "Accuracy" in drawn(page) and "Conversational" in drawn(page)


def test_traces_says_where_it_disagrees_with_the_paper_and_what_was_cut_off(page, traces):
    answer = header(page, traces, ".answer")
    assert "than b with perspective shift (70% against 0%)" in answer
    assert "excludes the published figure for perspective shift in a" in answer
    assert "−20 points published" in answer
    assert page.locator("header td", has_text="outside the interval").count() == 1
    assert "a: of 30 traces, 3 were cut off and 1 loops." in header(page, traces)


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (390, 844)])
def test_the_first_screen_holds_the_picture(page, imported_rl, traces, users, width, height):
    page.set_viewport_size({"width": width, "height": height})
    for run in (imported_rl, traces, users):
        header(page, run)
        box = page.locator("figure.lead img").first.bounding_box()
        assert box["height"] > 120 and box["y"] + box["height"] < height
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_users_study_gets_a_sentence_and_its_arms_go_by_their_names(page, users):
    assert header(page, users, ".answer").startswith(
        "Accuracy came out higher for “With a hint” than for “No hint”: 80% against 30%"
    )
    assert "With a hint: 80%" in drawn(page) and "K3" not in drawn(page)
    page.locator("details.section", has_text="Hints").first.evaluate("part => part.open = true")
    page.locator(".column", has_text="With a hint").first.wait_for()
    assert "K3" not in page.locator("body").inner_text()


def test_new_names_rerun_nothing_and_stay_text(page, cli, users, tmp_path):
    run = shutil.copytree(users, tmp_path / "run")
    before = open_run(run).findings.drop(columns="warnings")
    names = json.dumps({"K3": HOSTILE, "B": "A slip"})
    command = "run", run / "config.yaml", "--out", run, f"arm_names={names}"
    code, out, err = beside_browser(cli, *command)
    assert code == 0, err
    assert open_run(run).findings.drop(columns="warnings").equals(before)
    assert "rows: done" not in err
    assert HOSTILE in header(page, run, ".answer")
    assert "arm_names: the report has no arm 'B'" in out


def test_the_terminal_and_the_comparison_say_the_same(page, cli, traces, users):
    answers = [header(page, run, ".answer") for run in (traces, users)]
    code, out, err = cli("report", traces, users, "--findings")
    assert code == 0, err
    page.goto((traces / "comparison.html").as_uri())
    compared = " ".join(page.locator("header").inner_text().split())
    assert all(answer in compared and answer in " ".join(out.split()) for answer in answers)


def test_exports_have_names_both_levels_and_labelled_axes(page, cli, users, tmp_path):
    assert cli("report", users, "--export", "paper")[0] == 0
    table = (tmp_path / "paper" / "findings.tex").read_text()
    assert "Accuracy: With a hint & No hint & 0.80 & 0.30 & $+$0.50" in table
    with (tmp_path / "paper" / "findings.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert (row["control"], row["level"], row["control_level"]) == ("A", "0.8", "0.3")
    page.goto((tmp_path / "paper" / "the-answer-accuracy.svg").as_uri())
    assert {"arm", "Accuracy", "No hint: 30%"} <= set(page.locator("text").all_text_contents())


def test_the_demo_tells_of_steering_and_rl_beside_what_it_cannot_tell(
    page, cli, stored_run, finding, tmp_path
):
    plan = Plan(StudyConfig(study="demo"), Shared(Run(tmp_path / "none")))
    wording.say_of_the_organism(plan)
    wording.say_of_the_model(plan, "makers/Tiny", "a surprise marker")
    rise = {"planned": True, "level": 0.75, "control_level": 0.5}
    findings = [
        finding("fluent_marker_rate: a - b", 0.05, planned=True, level=0.1, control_level=0.05),
        finding("organism.accuracy: a - b", **rise),
        finding("rl.accuracy: a - b", caveat="one training seed", **rise),
    ]
    run = stored_run("run", findings)
    restate(run, sayings=plan.words.sayings)
    assert cli("report", run)[0] == 0
    assert header(page, run, ".answer").startswith(
        "Steering helped it: it solved 75% of the puzzles, against 50%. Under RL its accuracy rose "
        "from 50% to 75%. That is in doubt: one training seed. In Tiny, the run cannot tell"
    )


def test_runs_are_compared_by_key_whatever_their_arms_are_called(page, cli, stored_run, finding):
    curve = Curve(title="Wins", x_label="step", series=[Series(name="A", x=[0, 1], y=[0, 1])])
    runs = [stored_run(name, [finding("a", description="Wins: A")], [curve]) for name in "xy"]
    restate(runs[1], arm_names={"A": "Clones"})
    (section,) = Comparison([Stored.read(Run(run)) for run in runs]).sections
    assert [list(overlay.panels) for overlay in section.overlays] == [["Clones"]]
    assert cli("report", *runs)[0] == 0
    page.goto((runs[0] / "comparison.html").as_uri())
    shown = page.locator(".compared").inner_text()
    assert "Wins: Clones" in shown and "defined differently" not in shown


def test_an_audit_of_some_labels_is_told_as_that(page, cli, stored_run, finding):
    judged = {"planned": True, "labelled_by": "measures the judge"}
    findings = [
        finding("a", description="Conflict: x", **judged),
        finding("a.audited", planned=True, labelled_by="corrected by 40 audited traces"),
        finding("b", description="Doubt: x", **judged),
    ]
    run = stored_run("run", findings)
    assert cli("report", run)[0] == 0
    context = header(page, run, ".context")
    assert "An audit corrects 1 of the 2 planned findings" in context
    assert "The rest, on doubt, measure the judge." in context and "No audit" not in context
