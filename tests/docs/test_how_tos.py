"""The examples with which the how-tos open, on tiny or scripted models.

Training and writing a study have files of their own, and the cluster's is in tests/cluster.
"""

import ast
import inspect
import json
from pathlib import Path

import pytest
from support.manual import DOCS, MODEL, blocks, commands, follow, save_files, section, succeed
from support.models import WIDTH
from support.scripted import behave
from support.teams import fresh, script

import sotlab

HOW_TOS = (
    "traces",
    "steering",
    "probes",
    "features",
    "training",
    "diff",
    "teams",
    "extending",
    "cluster",
)


@pytest.fixture
def deep(tiny):
    """It has the layers that the examples name."""
    return tiny(layers=17, extra_eos=())


@pytest.fixture
def scripted_model(tmp_path):
    (tmp_path / "model.py").write_text("from support.scripted import speak")
    return "model.py:speak"


async def run_cell(text):
    names, code = {}, compile(text, "cell", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if inspect.isawaitable(started := eval(code, names)):
        await started
    return names


@pytest.mark.parametrize("name", HOW_TOS)
def test_a_how_to_opens_with_an_example(name):
    assert blocks(section(DOCS / f"{name}.md"), "sh")


def test_traces_are_compared_from_a_file_or_from_models(cli, scripted_model):
    behave(lambda call: "Is it 4? No. " * ("Doubt" in call.prompt) + "It is 5.")
    *_, labelled = follow(DOCS / "traces.md", cli, scripted_model)
    rows = [json.loads(line) for line in labelled.splitlines() if line.startswith("{")]
    assert [row["counts"]["question_answering"] for row in rows] == [0, 1, 0, 0] + [0, 1] * 3
    compared = sotlab.open_run("runs/compare").findings
    asking = compared.loc["cues.tuned.prevalence.question_answering"]
    assert (asking["n"], asking["level"], asking["control_level"]) == (5, pytest.approx(0.8), 0)
    assert asking["low"] < asking["estimate"] < asking["high"]
    generated = sotlab.open_run("runs/generated").findings
    asking = generated.loc["cues.prompted.prevalence.question_answering"]
    assert (asking["n"], asking["level"], asking["control_level"]) == (8, 1, 0)


def test_pairs_lead_to_a_steered_reply_and_a_controlled_test(cli, deep, runner):
    page = DOCS / "steering.md"
    _, made, steered = follow(section(page), cli, deep)
    assert "try layers" in made
    assert steered.count("steered 59 of 60") == 2

    [cell] = blocks(section(page, "From Python"), "python")
    reply = runner.run(run_cell(cell.replace(MODEL, deep)))["reply"]
    assert sum(reply.steered) == reply.completion_tokens - 1

    [gated] = commands(*blocks(section(page, "Steering when a probe fires"), "sh"), deep)
    shown = succeed(cli, *gated)
    assert (shown.count("[steered "), "opens as often" in shown) == (2, True)

    study = section(page, "Test it against a control")
    save_files(study, Path(), deep)
    [run] = commands(*blocks(study, "sh"))
    succeed(cli, *run, "--smoke")
    planned = sotlab.open_run("runs/doubt").findings.query("planned")
    assert len(planned) == planned["control"].str.contains("random").sum() == 2


def test_a_feature_is_found_shown_and_steered(cli, deep):
    example = section(DOCS / "features.md")
    save_files(example, Path(), deep)
    find, show, steer = commands(*blocks(example, "sh"))
    small = "sae={tokens: 2048, features: 64, k: 4, steps: 10, least_explained_variance: null}"
    sizes = ["scan.tokens=2048", "sampling.max_tokens=8", "selection.problems=2"]
    assert "Chance, steered" in succeed(cli, *find, small, *sizes)
    assert Path(succeed(cli, *show).splitlines()[0]).suffix == ".html"
    assert "blocks.15.hook_resid_post" in succeed(cli, *steer)


def test_a_team_debates_and_is_compared_with_working_alone(cli, scripted_model):
    script(lambda prompt, rng: "No." if "Is 91 prime?" in prompt else fresh(prompt, rng))
    asked, _ = follow(section(DOCS / "teams.md"), cli, scripted_model)
    assert "- round 1:" in asked
    findings = sotlab.open_run("runs/team").findings
    assert findings.loc[findings.index.str.startswith("diversity"), "n"].tolist() == [6]
    answering = findings.query("planned")["description"].tolist()
    assert answering == ["Diversity in round 1: smol, exchange", "Quality: smol, exchange"]


async def test_the_examples_of_the_python_api_run(deep):
    _, calling, speaking, reading = blocks(
        (DOCS / "api.md").read_text().replace(MODEL, deep), "python"
    )
    await run_cell(calling)
    replies = (await run_cell(speaking))["replies"]
    assert len({reply.text for reply in replies}) == 4
    names = await run_cell(reading)
    assert (names["stream"].shape[1], len(names["likeliest"])) == (WIDTH, 5)


def test_a_file_of_replies_is_graded(cli):
    [printed] = follow(section(DOCS / "tasks.md"), cli)
    assert json.loads(printed.splitlines()[0])["score"] == 1


def test_a_codebook_gains_a_label(cli):
    Path("hedges.yaml").write_text(*blocks(section(DOCS / "judges.md", "Codebooks"), "yaml"))
    Path("trace.txt").write_text("It is more or less five. So the sum is odd.")
    printed = succeed(cli, "classify", "trace.txt", "--codebook=hedges.yaml", "--json")
    assert json.loads(printed.splitlines()[0])["counts"]["hedge"] == 1


def test_vectors_are_made_from_a_run_and_toward_words(cli, deep):
    follow(section(DOCS / "traces.md"), cli)
    follow(section(DOCS / "steering.md", "Making vectors"), cli, deep)
    for name in ("asking.gguf", "wait.safetensors"):
        assert sotlab.load_vectors(name)[15].shape == (WIDTH,)
