"""Every study, on a model that opens a think block and never closes it."""

import pytest
from support.studies import EXPERIMENTS, run_study

from sotlab import Sampling
from sotlab.engines.thinking import CLOSING, limited
from sotlab.runs.folder import Run

SMOKE_BUDGET = 8


@pytest.fixture
def smoke(cli, tiny, tmp_path):
    """The budget is in the file, as a user's is, so the smoke run must shrink it."""

    def run(study, model_keys, *settings):
        model = tiny(template="think", layers=2, extra_eos=())
        tree = {"from": str(EXPERIMENTS / study / "small.yaml")}
        tree["sampling"] = {"max_tokens": 200, "thinking_budget": 100}
        put_in = [f"{key}={model}" for key in model_keys]
        found, run, _ = run_study(cli, tmp_path, tree, "--smoke", *put_in, *settings)
        assert "reached the thinking budget" in (run.path / "report.html").read_text()
        return found, run

    return run


def speakers(*names):
    return [f"speakers.{name}.model" for name in names]


def test_traces(smoke):
    cues_only = ("judges=null", "judges={cues: {}}")
    found, run = smoke("traces", speakers("prompted", "plain"), *cues_only)
    traces = run.table("traces")
    assert traces["forced"].all()
    assert all(CLOSING in text for text in traces["text"])
    assert found["accuracy.prompt"]["counts"]["forced"] == 2


def test_steering_and_its_arm_that_is_made_to_go_on(smoke):
    _, run = smoke("steering", ["model"], "explainer=null", "sae.layer=0")
    traces = run.table("traces")
    assert traces["forced"].mean() > 0.5
    # Only a word put in after the forced close finds the reasoning closed.
    closed = traces[traces["forced"] & traces["prefill"].str.contains("</think>")]
    assert set(closed["arm"]) <= {"forced “Wait”"}
    assert closed["prefill"].str.endswith("Wait,").all()
    assert traces["tokens"].max() <= 2 * SMOKE_BUDGET + len(CLOSING)


@pytest.mark.parametrize(
    ("study", "names", "table"),
    [
        ("interaction-tax", ["smol135", "smol360"], "episodes"),
        ("collaboration-gap", ["smol135", "smol360"], "games"),
        ("norms", ["smol135", "smol360", "helper"], "episodes"),
        ("war-room", ["smol135", "smol360"], "messages"),
    ],
)
def test_the_team_studies(smoke, study, names, table):
    settings = ["constrained=false"] if study == "interaction-tax" else []
    assert smoke(study, speakers(*names), *settings)[1].table(table)["forced"].any()


def test_the_demo(cli, tiny, tmp_path):
    model = tiny(template="think", layers=2, extra_eos=())
    settings = (f"model={model}", "organism=null", "sampling.thinking_budget=40", "sae.layer=0")
    code, _, err = cli("demo", "--smoke", "--out", "run", *settings)
    assert code == 0, err
    assert Run(tmp_path / "run").table("traces")["forced"].any()


def test_the_held_out_tests_of_rl(cli, tiny, tmp_path):
    model = tiny(template="think", layers=1, extra_eos=())
    tree = {"study": "emergence", "models": {"own": model}, "arms": ["none"]}
    tree["evaluation"] = {"thinking_budget": 20}
    traces = run_study(cli, tmp_path, tree, "--smoke")[1].table("traces")
    assert traces["forced"].mean() > 0.5
    assert all(CLOSING in text for text in traces.loc[traces["forced"], "text"])


def test_ask(cli, tiny):
    model = tiny(template="think", layers=2, extra_eos=())
    options = ("--protocol", "moa", "--max-tokens", 20, "--thinking-budget")
    code, out, err = cli("ask", "Why?", "--model", model, *options, 5)
    assert (code, "turns reached --thinking-budget" in out) == (0, True), err
    code, _, err = cli("ask", "Why?", "--model", model, *options, 20)
    assert (code, "leaves none of max_tokens" in err) == (2, True)


@pytest.mark.parametrize(
    ("max_tokens", "thought", "budget"), [(90, 0, 50), (90, 30, 20), (90, 70, 1), (55, 0, None)]
)
def test_a_piece_of_a_reply_has_what_is_left_of_the_budget(max_tokens, thought, budget):
    piece = limited(Sampling(max_tokens=100, thinking_budget=50), max_tokens, thought)
    assert (piece.max_tokens, piece.thinking_budget) == (max_tokens, budget)
