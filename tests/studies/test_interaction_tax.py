import json
from pathlib import Path

import numpy as np
import pytest
from support.abstracts import (
    CANNOT_TELL,
    HIGHER,
    LOWER,
    LOWER_IN_DOUBT,
    answer_of,
)
from support.benchmarks import write_benchmark
from support.models import WIDTH
from support.scripted import behave, scripted
from support.studies import UNSERVED
from support.teams import copier, fresh, independent, script

from sotlab import CallFailed
from sotlab.runs.folder import Run

ROOT = Path(__file__).parents[2]


@pytest.fixture
def study(cli, tmp_path):
    speakers = {name: {"model": scripted(name)} for name in "ab"}
    tree = {
        "study": "interaction-tax",
        "speakers": speakers,
        "tasks": {"maxcut-g24": {"count": 16}},
    }
    (tmp_path / "e.yaml").write_text(json.dumps(tree))

    def run(*settings):
        code, _, err = cli("run", "e.yaml", "--out", "run", *settings)
        assert code == 0, err
        summary = json.loads((tmp_path / "run" / "summary.json").read_text())
        return {found["name"]: found for found in summary["findings"]}, Run(tmp_path / "run")

    return run


def test_copiers_show_the_collapse(study):
    script(copier)
    found, run = study("arms=[exchange, moa]")
    collapse = found["diversity: all teams, exchange, round 1"]
    assert (collapse["level"], collapse["n"], collapse["unit"]) == (0, 16, "instance")
    assert collapse["high"] < -0.6
    copying = found["copying: mixed, exchange"]
    assert copying["low"] > 0
    assert copying["level"] == pytest.approx(1 / 3, abs=0.05)  # Two of three, in one round of two.
    assert found["factorial.synthesis"]["estimate"] == pytest.approx(0, abs=0.005)  # But for ties.
    assert run.table("revisions").query("synthesis")["copied"].ne("").all()
    # Copying finds nothing new, so the same budget spent on fresh samples does better.
    assert found["equal_tokens: mixed, exchange"]["high"] < 0
    answer = answer_of(run.path)
    assert answer.headline == "Yes: talking cost the team diversity."
    assert "talk lowered diversity in round 1 (0 against" in answer.text
    worse = answer_of(run.path, LOWER, "interaction: *")
    assert worse.headline == "Yes: talking cost the team diversity, and quality too."
    assert "and quality (0.20 against 0.40), compared with working alone." in worse.text
    assert [line.name for line in answer.picture[0].series] == ["seeing solutions", "working alone"]
    assert answer_of(run.path, HIGHER).text.startswith(
        "No: talking cost the team no diversity. In the mixed team, talk raised diversity in round "
        "1 (0.70 against 0.40) and quality (0.70 against 0.40), compared with working alone."
    )
    assert answer_of(run.path, LOWER_IN_DOUBT).headline.startswith("This run cannot tell")
    assert answer_of(run.path, CANNOT_TELL).text == (
        "This run cannot tell whether talking costs diversity. In the mixed team, talk did not "
        "clearly change diversity in round 1 (0.50 against 0.40) and quality (0.50 against 0.40), "
        "compared with working alone. Mixed teams did not clearly differ from teams of one model "
        "in quality (0.50 against 0.40). Merging proposals did not clearly differ from selecting "
        "one in quality (0.50 against 0.40)."
    )


def test_teams_that_never_talk_are_not_asked_what_talking_costs(study):
    script(independent)
    _, run = study("arms=[single_shot, vote]", "tasks.maxcut-g24.count=6", "most_samples=9")
    answer = answer_of(run.path, LOWER)
    assert answer.question == "Does a team's protocol beat independent samples?"
    assert answer.text == (
        "No: independent samples did as well or better. “mixed team, majority vote” trailed "
        "independent samples at equal tokens in quality (0.20 against 0.40)."
    )
    assert "seeing" not in answer.method


def test_independent_speakers_show_none_and_a_replay_makes_no_call(study):
    script(independent)
    arms = "arms=[single_shot, best_of_n, self_refine, vgs, exchange, magicore, moa]"
    found, run = study(arms)
    for name in ("diversity: all teams, exchange, round 2", "equal_evaluations: mixed, exchange"):
        assert found[name]["low"] < 0 < found[name]["high"]
    assert found["copying: all teams, exchange"]["level"] == 0
    assert found["critique: magicore"]["low"] < 0 < found["critique: magicore"]["high"]
    assert found["mig: a, exchange"]["low"] > 0  # More draws than a single shot, and no more.
    assert found["mig_published: mixed, moa"]["estimate"] <= found["mig: mixed, moa"]["estimate"]
    assert found["meg_published: a, best_of_n"]["estimate"] <= 0
    episodes = run.table("episodes")
    assert (episodes["matched_evaluations"] == episodes["evaluations"]).all()
    assert (episodes["matched_tokens"] / episodes["tokens"]).between(0.85, 1.15).all()
    behave(None)
    assert study(arms)[0] == found


def test_a_strong_member_is_not_taken_for_a_gain_from_mixing(study):
    """Speaker b is useless, and a is not. Against b's team alone, mixing would look like a gain."""
    script(independent)
    behave(lambda _: "Eh?", "b")
    found, run = study("arms=[single_shot, moa]")
    quality = run.table("episodes").groupby(["team", "arm"])["q"].mean()
    assert quality["b", "moa"] == 0 < quality["a", "moa"]
    assert found["mixing: mixed, moa"]["control_level"] == pytest.approx(quality["a", "moa"] / 2)


def test_a_failed_call_is_no_zero_in_a_finding_a_level_or_a_budget_curve(study):
    script(independent)

    def down(_):
        raise CallFailed("down")

    behave(down, "b")
    found, run = study("arms=[single_shot, moa]")
    episodes = run.table("episodes").set_index(["team", "arm"]).sort_index()
    assert episodes.loc[("b", "moa"), "q"].tolist() == [0] * 16
    assert episodes.loc[("mixed", "single_shot"), "valid"].tolist() == [True, False] * 8
    mixing = found["mixing: mixed, moa"]
    assert (mixing["estimate"], mixing["n"]) == (None, 0)  # Never a gain over b's zeros.
    assert mixing["caveat"]
    assert mixing["counts"]["calls failed"] == 16 * 3 + 8 * 3
    sections = json.loads(run.views_path.read_text())["sections"]
    views = {view["title"]: view for section in sections for view in section["views"]}
    levels = {row[0]: row[1] for row in views["Means per episode"]["rows"]}
    answered = episodes.loc[("mixed", "single_shot")].query("valid")
    assert levels["mixed, single_shot"] == f"{answered.groupby('task')['q'].mean().mean():.2f}"
    assert levels["b, moa"] == "all failed"
    curve = views["b: quality against budget"]
    assert (curve["series"][0]["y"], curve["marks"]) == ([], [])


def test_a_finding_does_not_change_when_other_arms_join(study):
    script(lambda prompt, rng: independent(prompt, rng) if rng.random() < 0.5 else "Eh?")
    few, _ = study("arms={best_of_n: {}, moa: {}}")
    others = "a2: {protocol: best_of_n, samples: 2}, single_shot: {attempts: 5}"
    many, _ = study(f"arms={{{others}, best_of_n: {{}}, moa: {{}}}}")
    assert {k: v["estimate"] for k, v in few.items()} == {k: many[k]["estimate"] for k in few}


def test_steered_clones_share_one_model_and_graded_problems_work(study, tmp_path):
    np.save(tmp_path / "v.npy", np.ones(WIDTH))
    seen = set()

    def watched(call):
        seen.add((call.model, call.steering and call.steering.scale))
        return fresh(call.prompt, call.rng) if "JSON" in call.prompt else "\\boxed{1003}"

    behave(watched)
    _, run = study(
        "speakers.b={model: a, steering: {vector: v.npy, layer: 1, dose: 2}}",
        f"problems.gsm8k={{source: {write_benchmark(tmp_path, 'gsm8k')}, count: 6}}",
        "arms=[vote]",
    )
    assert seen == {("a", None), ("a", 2)}
    assert (run.path / "log.txt").read_text().count("Starting a on scripted") == 1
    assert run.table("episodes").query("task == 'gsm8k'")["q"].mean() == pytest.approx(1 / 6)


def test_real_engines_keep_to_the_schema(study, tiny):
    _, run = study(
        *(
            f"speakers.{name}.model={{name: {tiny(seed=n)}, script: null}}"
            for n, name in enumerate("ab")
        ),
        "arms=[moa]",
        "tasks.maxcut-g24.count=1",
        "sampling.max_tokens=200",
        "most_samples=3",
    )
    assert run.table("episodes")["valid"].all()


def test_the_paper_s_run_goes_through_a_smoke_run(cli, tiny, tmp_path):
    architectures = {"llama": "llama", "qwen": "qwen2", "deepseek": "qwen3"}
    put_in = [
        f"speakers.{name}.model={{name: {tiny(architecture, layers=1)}, engine: {UNSERVED}}}"
        for name, architecture in architectures.items()
    ]
    paper = ROOT / "experiments" / "interaction-tax" / "paper.yaml"
    code, _, err = cli("run", paper, "--smoke", "--out", "run", *put_in)
    assert code == 0, err
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert sum(found["published"] is not None for found in summary["findings"]) == 10
    assert Run(tmp_path / "run").table("episodes")["task"].nunique() == 12


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("arms={moa: {sees: scores}}", "has no use for `sees`"),
        ("arms={moa: {lead: z}}", "'z' is not one of the speakers"),
        ("arms={moa: {teams: [z]}}", "'z' is not one of the teams"),
        ("arms={moa: {lead: a}}", "not in the team b"),
        ("arms={chain: {sees: critiques}}", "only `exchange`"),
        ("arms={exchange: {from_round: 3}}", "past the last round"),
        ("tasks={molecule-qed-9: {instances: paper}}", "the paper has no molecule-qed-9"),
        ("arms=[mao]", "Did you mean 'moa'"),
        ("tasks={tsp-9: {instances: paper}}", "no instance of tsp-9"),
        ("tasks={tsp-9999: {}}", "from 4 to 500"),
        ("speakers.a.steering={vector: no.npy, layer: 1, dose: 1}", "no.npy"),
        (
            "speakers={a: {model: {engine: {kind: vllm}}}, b: {model: {engine: {kind: vllm}}}}",
            "180% of one GPU",
        ),
    ],
)
def test_a_design_that_cannot_work_is_refused_by_a_dry_run(study, cli, setting, message):
    first = [] if setting.startswith("arms") else ["arms=[moa]"]
    code, _, err = cli("run", "e.yaml", "--dry-run", *first, setting)
    assert (code, message in err) == (2, True), err
