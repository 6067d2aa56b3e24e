import json
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.abstracts import (
    HIGHER,
    LOWER,
    answer_of,
)
from support.benchmarks import write_benchmark
from support.judge import asked, careful, verdict
from support.models import linked
from support.saes import serve_llama_scope
from support.scripted import SCRIPT, behave
from support.server import FakeServer

from sotlab import Reply
from sotlab.features.names import CONVERSATIONAL, OTHER
from sotlab.plan.experiment import Experiment
from sotlab.runs.folder import Run
from sotlab.stats.votes import majority_score
from sotlab.studies.steering.search import matched

EXPERIMENTS = Path(__file__).parents[2] / "experiments" / "steering"
SMALL = [
    "sae={tokens: 4096, features: 64, k: 4, steps: 20, least_explained_variance: null}",
    "scan={tokens: 4096, contexts: 4}",
    "search.candidates=2",
]


def findings(folder):
    return {f["name"]: f for f in json.loads((folder / "summary.json").read_text())["findings"]}


def excludes_zero(finding):
    return not finding["low"] <= 0 <= finding["high"]


@pytest.fixture
def study(cli, tiny, tmp_path):
    (tmp_path / "e.yaml").write_text("study: steering")
    model = linked(tiny(), tmp_path)

    def run(*options):
        code, out, err = cli("run", "e.yaml", "--out", "run", f"model={model}", *SMALL, *options)
        assert code == 0, err
        return out

    return run


def test_a_gain_that_only_length_buys_is_exposed_and_two_seeds_show_nothing(study, tmp_path):
    """The scripted speaker answers the majority of its tries. Steering buys it nine, not one."""

    def answer(call):
        rng, pushed = call.rng, call.steering is not None
        tries = [4 if rng.random() < 0.45 else rng.randint(5, 12) for _ in range(1 + 8 * pushed)]
        text = f"It is late. Oh, so it is. \\boxed{{{max(tries, key=tries.count)}}}"
        return Reply(text, "stop", 9, 3 * len(tries), [7] * 3, None, False, "scripted")

    behave(answer)
    rows = ({"question": f"Number {n}?", "answer": "#### 4"} for n in range(104))
    (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    study(
        f"model.script={SCRIPT}",
        "problems={gsm8k: {source: q.jsonl, count: 104}}",
        "selection={problems: 4, features: 1, doses: [0.5]}",
        "steering={doses: {residual: []}, controls: [vote, forced]}",
    )
    found, arm = findings(tmp_path / "run"), "feature at 0.5 residual"
    assert found[f"accuracy: {arm} - unsteered"]["low"] > 0.2
    vote = found[f"accuracy: {arm} - unsteered vote at equal tokens"]
    assert not excludes_zero(vote)
    assert vote["high"] < 0.2
    assert found[f"tokens: {arm} - unsteered vote at equal tokens"]["estimate"] == 0
    seeds = found["accuracy: unsteered, another seed - unsteered"]
    assert not excludes_zero(seeds)
    assert seeds["high"] - seeds["low"] > 0.1
    forced = Run(tmp_path / "run").table("traces").query("arm == 'forced “Wait”'")
    assert all(prefill.endswith("}\nWait,") for prefill in forced["prefill"])
    assert set(forced["tokens"]) == {6}
    # A random direction buys as many tries, so only the unsteered model is beaten.
    assert not answer_of("run").headline.startswith("Yes")
    answer = answer_of("run", HIGHER)
    assert answer.headline == "Yes: this direction made the answers better."
    assert "raised accuracy: 70%, against 40% with a random direction" in answer.text
    assert answer_of("run", LOWER).headline.startswith("No: it gave worse answers")


def test_a_search_that_found_nothing_says_so_and_less_harm_is_no_gain(study, tmp_path):
    behave(lambda _: Reply("It is \\boxed{4}.", "stop", 9, 3, [7] * 3, None, False, "scripted"))
    rows = ({"question": f"Number {n}?", "answer": "#### 4"} for n in range(6))
    (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    study(
        f"model.script={SCRIPT}",
        "problems={gsm8k: {source: q.jsonl, count: 6}}",
        "selection={problems: 2, features: 2, doses: [0.5]}",
        "steering={doses: {residual: []}, controls: []}",
        "reread=false",
    )
    headline = answer_of("run").headline
    assert headline.startswith("No setting that the search tried produced")
    assert "so this run tests an arbitrary feature" in headline
    assert answer_of("run", HIGHER).headline.endswith("did not clearly beat the unsteered model.")


def explains_and_judges(body):
    (name, *_), _, text = asked(body)
    lines = text.splitlines()
    scripted = {
        "scores": {"scores": [100 * ("?" in line or "Oh" in line) for line in lines]},
        "explanation": {"explanation": "Oh", "personality": 80, "expertise": 10},
        "fits": {"fits": [True] * len(lines)},
    }
    return verdict(scripted[name]) if name in scripted else careful(body)


@pytest.fixture(scope="module")
def whole(tiny, tmp_path_factory):
    """A finished run with a search over two SAEs, every control, an llm judge and an explainer."""
    folder = tmp_path_factory.mktemp("whole")
    with FakeServer() as server, chdir(folder):
        server.answer = explains_and_judges
        served = json.dumps({"name": "served", "engine": {"url": server.url}})
        instruments = "instruments: [conversational, cognitive]"
        settings = [
            *(f"model={linked(tiny(), folder)}", *SMALL, f"checkpoints={folder / 'checkpoints'}"),
            *("search.layers=[1,2]", "sampling.max_tokens=12", "problems.countdown.count=8"),
            *("selection.problems=3", "steering.doses={raw: [-2], norm: [5]}"),
            f"judge={{model: {served}, personas: false, {instruments}}}",
            f"explainer={{model: {served}, features: 6, contexts: 2}}",
        ]
        Experiment({"study": "steering"}, "whole", settings, folder / "run").run_all()
        yield Run(folder / "run")


def test_every_sae_is_searched_on_problems_that_the_test_never_sees(whole):
    selection = whole.table("selection")
    assert set(selection["sae"]) == {"layer1", "layer2"}
    assert set(whole.table("traces")["problem"]).isdisjoint(selection["problem"])


def test_every_arm_answers_each_problem_once_within_the_token_limit(whole):
    traces = whole.table("traces")
    assert set(traces.groupby("arm").size()) == {5}
    assert "model" not in traces
    assert traces["tokens"].max() == 12


def test_every_direction_at_a_dose_adds_the_same_norm(whole):
    traces, (chosen,) = whole.table("traces"), whole.table("feature").itertuples()
    at_chosen = traces[traces["arm"].str.endswith(" residual")]
    assert at_chosen["arm"].nunique() >= 4
    assert np.allclose(at_chosen["dose_added_norm"], chosen.dose * chosen.median_norm)
    assert np.allclose(traces.loc[traces["arm"] == "random at 5 norm", "dose_added_norm"], 5)


def test_an_explainer_that_always_agrees_scores_chance_and_its_classes_are_counted(whole):
    assert set(whole.table("explanations")["score"].dropna()) == {0.5}
    assert "coverage_personality: feature at -2 raw - unsteered" in findings(whole.path)


@pytest.mark.parametrize(
    "words", ["Where it fires most", "logit lens", "known nature", "feature ablated", "Kim et al."]
)
def test_the_report_has_the_feature_s_page_the_controls_and_the_paper(whole, words):
    assert words in whole.report_path.read_text()


def test_any_feature_of_the_run_can_be_steered(whole, cli):
    with chdir(whole.path.parent):
        code, out, err = cli("steer", "run", "Hello?", "--dose", 0, "--dose", 4, "--feature", 7)
    assert code == 0, err
    titles = out.splitlines()[2]
    assert ("0 (adds 0)" in titles, "4 (adds" in titles) == (True, True)


def test_any_feature_of_the_run_has_a_page(whole, cli):
    with chdir(whole.path.parent):
        _, out, _ = cli("features", "show", "run", 7, "--sae", "layer1")
        assert "Feature 7 of layer1" in Path(out.strip()).read_text()
        assert cli("features", "show", "run", 64)[0] == 2


def test_the_run_resumes_without_a_model_to_the_same_summary(whole, cli, monkeypatch):
    summary = whole.summary_path.read_text()
    monkeypatch.delattr("sotlab.engines.model.Model._start")
    monkeypatch.delattr("sotlab.features.readers.load_for_inference")
    monkeypatch.delattr("sotlab.features.replay.replay")
    with chdir(whole.path.parent):
        code, _, err = cli("run", whole.config_path)
    assert code == 0, err
    assert whole.summary_path.read_text() == summary


def test_features_commands_stop_at_their_stage_and_a_label_can_be_the_target(cli, tiny, tmp_path):
    settings = [f"model={tiny()}", *SMALL, "search.label=question_answering", "scan.shards=2"]
    settings += ["sampling.max_tokens=8", "selection.problems=2"]
    assert "Spliced loss" in cli("features", "train", *settings)[1]
    assert len(cli("features", "scan", *settings, "--shard", 1)[1].splitlines()) == 2
    assert "Contrast" in cli("features", "scan", *settings)[1]
    code, out, err = cli("features", "find", *settings)
    assert (code, "Chance, steered" in out) == (0, True), err
    assert "question_answering" in err
    assert not Run(tmp_path / "runs" / "features").table_path("traces").exists()


def test_the_paper_s_run_goes_through_a_smoke_run(cli, tiny, tmp_path, monkeypatch):
    serve_llama_scope(tmp_path, monkeypatch)
    put_in = [
        f"model={tiny(template='think')}",
        *(f"{key}.model={tiny(template='think', layers=1)}" for key in ("judge", "explainer")),
        *("corpus=synthetic", "search.feature=39", "scan.batch=1024", "sae.context=128"),
        f"problems.countdown.source={write_benchmark(tmp_path, 'countdown')}",
    ]
    code, out, err = cli("run", EXPERIMENTS / "paper.yaml", "--smoke", "--out", "run", *put_in)
    assert code == 0, err
    published = [f for f in findings(tmp_path / "run").values() if f["published"] is not None]
    assert len(published) >= 12
    assert "15-llamascope-slimpj-res-32k/39" in (tmp_path / "run" / "report.html").read_text()
    assert "smoke run" in out


def test_a_vote_does_not_depend_on_order():
    def said(answer):
        return {"answer": answer, "correct": float(answer == "4"), "unparseable": answer is None}

    assert majority_score([said("4"), said("5")]) == majority_score([said("5"), said("4")]) == 0.5
    assert majority_score([said(None), said(None), said("4")]) == 1
    assert majority_score([said("5"), said("4"), said("5")]) == majority_score([said(None)]) == 0


def test_control_features_are_matched_on_density_and_never_the_chosen_one():
    features = pd.DataFrame(
        {
            "density": [0.01, 0.011, 0.3, 0.009, 0.2, 0.01, 0.01],
            "ratio": [0.9, 0.9, 0.9, 0.0, 0.0, 0.9, None],
            "onset_share": [0.9, 0.9, 0.9, 0.1, 0.1, 0.1, 0.9],
        }
    )
    assert matched(features, 0, 5) == {CONVERSATIONAL: [1], OTHER: [3]}
