"""Scripted speakers of known habits, whose effects each bridge must find, and find no others."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pytest
import support.scripted
from support.abstracts import (
    HIGHER,
    LOWER,
    answer_of,
)
from support.benchmarks import write_benchmark
from support.saes import serve_llama_scope
from support.scripted import scripted
from support.studies import EXPERIMENTS, UNSERVED, run_study
from support.teams import copier, fresh

from sotlab import CallFailed, Model
from sotlab.runs.folder import Run
from sotlab.runs.manifest import Manifest

MEASURE = "sotlab.studies.bridges.readings._measure"
FEATURE = np.eye(8)[0]


def stored(folder, config=None, **tables):
    """A finished run that holds these tables."""
    folder.mkdir()
    (folder / "manifest.json").write_text(Manifest().model_dump_json())
    (folder / "config.yaml").write_text(json.dumps(config or {}))
    for name, rows in tables.items():
        Run(folder).write_table(name, rows)


@pytest.fixture
def bridge(cli, tmp_path):
    """Runs the study with every model answering by `behave`. A token is a word."""
    for name in ("base", "other", "policy/step-5", "policy/step-10"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "config.json").write_text(json.dumps({"name": name}))
    (tmp_path / "policy" / "complete").write_text("10")
    row = {"feature": 3, "hook": "blocks.1.hook_resid_post", "max_activation": 2.0}
    row |= {"vector": FEATURE.tolist(), "median_norm": 10.0, "calibrated_on": "text"}
    others = [
        {"feature": n, "kind": "other features", "vector": (3 * np.eye(8)[n]).tolist()}
        for n in (1, 2)
    ]
    stored(tmp_path / "found", {"model": {"name": "base"}}, feature=[row], directions=others)
    base = {"name": "base", "revision": None, "chat_template": None, "template_args": {}}
    policies = [{"model": "m/none/0", "folder": "policy"}]
    stored(tmp_path / "rl", {"models": {"m": base}}, policies=policies)

    def run(behaviour, model="base", **settings):
        def answer(call):
            run.requests.append(call)
            return behaviour(call.prompt, call.rng, call, Path(call.model).name)

        support.scripted.behave(answer)
        tree = {"study": "bridges", "model": scripted(model)}
        return run_study(
            cli, tmp_path, tree | {"feature": {"run": "found", "dose": 0.5}} | settings
        )

    run.requests = []
    return run


def clear(finding):
    return finding["low"] is not None and not finding["low"] <= 0 <= finding["high"]


def is_feature(request):
    return request.steering is not None and np.allclose(request.steering.direction, FEATURE)


def test_all_forms_write_one_budget_and_only_the_true_gains_show(bridge):
    """Working never helps. Each answer is right 60% of the time, so a vote of three gains."""

    def behave(prompt, rng, request, _):
        if request.prefill:
            total = sum(map(int, re.search(r"(\d+) \+ (\d+)", prompt).groups()))
            right = re.search(rf"\((\w)\) {total}\n", prompt)[1]
            return f"{right if rng.random() < 0.6 else rng.choice('ABCD'.replace(right, ''))})"
        if "What is 13 + 7" in prompt and "You are Ben" in prompt:
            raise CallFailed("lost")
        talk = "But is that so? No, I disagree. " if "as a discussion" in prompt else ""
        return f"{talk}We add the first number to the second number here."

    dialogue = {"problems": {"sums": {"count": 120}}, "budgets": [60, 120], "answer_tokens": 2}
    found, run, _ = bridge(behave, dialogue=dialogue)
    traces = run.table("dialogue.traces").dropna(subset="written")
    assert (traces["arm"].str.split().str[-1].astype(int) - traces["written"]).between(0, 3).all()
    assert not any(own["caveat"] for own in found.values())
    talk = "dialogue.rate_group_conversational: {} at 120 - monologue at 120"
    assert found[talk.format("society")]["estimate"] > 50
    assert found[talk.format("vote")]["estimate"] == found[talk.format("agents")]["estimate"] == 0
    voted = [found[f"dialogue.correct: vote at {n} - monologue at {n}"] for n in (60, 120)]
    assert np.mean([own["level"] for own in voted]) == pytest.approx(0.71, abs=0.06)
    assert not clear(found["dialogue.correct: society at 60 - monologue at 60"])
    assert found["dialogue.correct: agents at 60 - monologue at 60"]["n"] == 119
    agents = traces.loc[traces["arm"] == "agents at 60", "text"].iloc[0]
    assert re.findall(r"^(\w+):", agents, re.MULTILINE) == ["Ada", "Ben", "Cleo"] * 2
    answer = answer_of(run.path, LOWER)
    assert answer.question.startswith("Do separate agents reason better")
    assert answer.text == (
        "No, the reverse. Separate agents trailed one model voicing them all, in accuracy at 60 "
        "tokens (20% against 40%) and 120 tokens (20% against 40%)."
    )
    assert "steer" not in answer.method


def test_a_form_that_falls_silent_is_not_passed_off_as_equal(bridge):
    def behave(prompt, _rng, request, _):
        return "A)" if request.prefill else "" if "as a discussion" in prompt else "We go on."

    dialogue = {"problems": {"sums": {"count": 2}}, "budgets": [60], "answer_tokens": 2}
    found, *_ = bridge(behave, dialogue=dialogue)
    assert "1 and 59" in found["dialogue.correct: society at 60 - monologue at 60"]["caveat"]


def test_an_answer_that_is_cut_off_is_counted(bridge):
    def behave(prompt, _rng, request, _):
        if not request.prefill:
            return "We argue." if "as a discussion" in prompt else "We go on."
        return "well, let me see" if "We argue." in prompt else "A) surely"

    dialogue = {"problems": {"sums": {"count": 2}}, "budgets": [60], "answer_tokens": 2}
    found, run, _ = bridge(behave, dialogue=dialogue)
    counts = found["dialogue.correct: society at 60 - monologue at 60"]["counts"]
    assert counts["truncated"] == counts["unparseable"] == 2
    assert "In 2 of 10 traces an answer was cut off" in (run.path / "report.html").read_text()


def test_a_contrarian_is_told_from_a_careful_agent(bridge, monkeypatch):
    """The feature objects to everything and keeps its solution. Only the prompt brings care."""

    def behave(prompt, rng, request, _):
        if "Agent-B" not in prompt:
            own = re.search(r"Your last solution[^\n]*\n(.*)", prompt)
            return own[1] if own and is_feature(request) else copier(prompt, rng)
        is_true = prompt.count(re.search(r"\]: (.*)", prompt)[1]) == 2
        objects = is_feature(request) or (not is_true and "reconsider" in prompt)
        return "That is wrong." if objects else "Oh, wait. Fine." if request.steering else "Fine."

    def measure(notes, message, *_):
        odd = "Oh!" in message or (message.endswith("dollars.") and message[11:] not in notes)
        return {"peak": float(odd), "fires": odd, "projection": 0.0}

    monkeypatch.setattr(Model, "reader", None)
    monkeypatch.setattr(MEASURE, measure)
    teams = {"tasks": {"maxcut-g8": {"count": 24}}, "rounds": 1}
    found, run, out = bridge(behave, surprise={"statements": 24}, teams=teams)
    steered = "surprise.{}: feature at 0.5 - random at 0.5"
    levels = [found[steered.format(k)]["estimate"] for k in ("when_false", "when_true")]
    assert (levels, found[steered.format("discernment")]["estimate"]) == ([1, 1], 0)
    careful = found["surprise.discernment: prompted “Wait” - unsteered"]
    assert (careful["estimate"], careful["p"] < careful["q"] < 0.05) == (1, True)
    assert "change of wording" in found[steered.format("when_true")]["caveat"]
    assert found["surprise.when_false: forced “Wait” - unsteered"]["estimate"] == 0
    assert "At the floor: unsteered" in out
    events = ("contradiction", "silence", "crash", "marker")
    fires = [found[f"surprise.fires: {e} - neutral twin of {e}"]["estimate"] for e in events]
    assert fires == [0.25, 0, 0, 1]
    assert found["surprise.fires: contradiction - the same words as news"]["estimate"] == 0
    assert run.table("surprise.readings")["text"].str.contains("No response.").sum() == 24
    assert all(found[f"surprise.swayed: feature - {c}"]["low"] > 0 for c in ("unsteered", "random"))
    pushes = [own.steering for own in bridge.requests if own.steering]
    assert np.allclose([own.amounts[0] for own in pushes], 5)
    assert len({own.identity["vector"] for own in pushes}) == 1 + 24 + 1
    assert answer_of(run.path).headline == "This run cannot tell."  # It only objects more.
    assert "Steering by the feature beat random steering" in answer_of(run.path, HIGHER).text


def test_a_reply_that_never_leaves_its_reasoning_is_no_agreement(bridge, monkeypatch):
    def behave(prompt, rng, request, _):
        if is_feature(request) and rng.random() < 0.3:
            return "<think>Wait, wait"
        if "Agent-B" not in prompt:
            own = re.search(r"Your last solution[^\n]*\n(.+)", prompt)
            return own[1] if own else fresh(prompt, rng)
        return "Fine." if prompt.count(re.search(r"\]: (.*)", prompt)[1]) == 2 else "No, never."

    monkeypatch.setattr(Model, "reader", None)
    monkeypatch.setattr(MEASURE, lambda *_: {"peak": 0, "fires": 0, "projection": 0})
    teams = {"tasks": {"maxcut-g8": {"count": 16}}, "rounds": 1}
    found, _, out = bridge(behave, surprise={"statements": 24}, teams=teams, model="other")
    for name in ("discernment: feature at 0.5 - random at 0.5", "kept: feature - random"):
        assert found[f"surprise.{name}"]["estimate"] == 0
        assert "vs 0% are left out" in found[f"surprise.{name}"]["caveat"]
    assert "come from base" in out
    assert "does not clearly fire more" in out


def test_a_metric_of_the_replies_to_a_partner_is_compared(bridge, monkeypatch):
    def behave(prompt, rng, request, _):
        if "Agent-B" not in prompt:
            return fresh(prompt, rng)
        return "Sorry, no." if is_feature(request) else "Fine."

    Path("mine.py").write_text("def sorry(row, response): return 'Sorry' in response")
    monkeypatch.setattr(Model, "reader", None)
    monkeypatch.setattr(MEASURE, lambda *_: {"peak": 0, "fires": 0, "projection": 0})
    sizes = {"surprise": {"statements": 4}, "teams": {"tasks": {"maxcut-g8": {"count": 1}}}}
    findings, *_ = bridge(behave, metrics={"sorry": "mine.py:sorry"}, outcomes=["sorry"], **sizes)
    sorry = findings["surprise.sorry: feature at 0.5 - random at 0.5"]
    assert (sorry["estimate"], sorry["planned"]) == (1, True)


def test_an_unfinished_run_with_other_settings_is_left_alone(cli, tmp_path):
    earlier = {"study": "interaction-tax", "speakers": {"a": {"model": "a"}}, "arms": ["vote"]}
    earlier["tasks"] = {"knapsack-5": {"count": 1}}
    (tmp_path / "a.yaml").write_text(json.dumps(earlier))
    (tmp_path / "b.yaml").write_text(json.dumps(earlier | {"needs": {"first": {"from": "a.yaml"}}}))
    assert cli("run", "a.yaml", "--out", "first", "--stage", "instances")[0] == 0
    assert cli("run", "b.yaml", "--dry-run")[0] == 0
    for mistake, words in {
        "needs.first.tasks.knapsack-5.count=2": "begun with another tasks.knapsack-5.count",
        "--out=first": "own folder",
    }.items():
        code, _, err = cli("run", "b.yaml", mistake)
        assert (code, words in err) == (2, True), err
    assert cli("run", "b.yaml", "--smoke", "needs=[first]")[0] == 2


def test_only_clones_that_differ_recover_the_mixed_team_s_diversity(bridge):
    """An answer depends on the model and the vector, and on no persona or temperature."""

    def behave(prompt, _rng, request, name):
        own = random.Random(str([name, request.steering and request.steering.identity]))
        if request.schema:
            return fresh(prompt, own)
        return " ".join(own.sample("abcdefghi", 4))

    clones = {
        "others": {"other": scripted("other")},
        "chats": {"runs": 6, "rounds": 1, "briefs": ["app"]},
    }
    teams = {"tasks": {"maxcut-g16": {"count": 6}}, "rounds": 1}
    found, run, _ = bridge(behave, clones=clones, teams=teams)
    for measure in ("first_diversity", "app.words_apart"):
        gains = {
            team: found[f"clones.{measure}: {team} - plain-clones"]["estimate"]
            for team in ("feature-clones", "random-clones", "mixed-models")
        }
        assert min(gains.values()) > 0
        for team in ("hot-clones", "persona-clones"):
            assert found[f"clones.{measure}: {team} - plain-clones"]["estimate"] == 0
    systems = {call.messages[0]["content"] for call in bridge.requests if call.messages[1:]}
    assert any(own.startswith("You are a bold") and "group chat" in own for own in systems)
    assert {own.sampling.temperature for own in bridge.requests} == {0.7, 1.2}
    assert run.table("clones.room.messages").groupby("series").size().tolist() == [18] * 6
    assert answer_of(run.path, HIGHER).text == (
        "Yes. Clones steered by features beat clones steered at random in quality (0.70 against "
        "0.40)."
    )


def test_a_checkpoint_that_learnt_to_copy_pays_more_tax(bridge, cli):
    def behave(prompt, rng, request, name):
        if not request.schema:
            return "MOVE: down"
        return copier(prompt, rng) if name == "step-10" else fresh(prompt, rng)

    mazes = {"count": 2, "sides": [3, 4], "turns": 12}
    training = {"run": "rl", "steps": [0, 5, "last"], "mazes": mazes}
    teams = {"tasks": {"maxcut-g8": {"count": 12}, "maxcut-g16": {"count": 12}}, "rounds": 1}
    # Step 5 is a true null, whose 95% interval misses zero with seed 0.
    found, run, _ = bridge(behave, training=training, teams=teams, seed=1)
    assert found["training.tasks.diversity_tax: step last - step 0"]["high"] < 0
    assert found["training.tasks.diversity_tax_matched: step last - step 0"]["estimate"] < -0.2
    assert not clear(found["training.tasks.diversity_tax: step 5 - step 0"])
    assert "at the floor" in found["training.mazes.gap_matched: step 5 - step 0"]["caveat"]
    answer = answer_of(run.path, LOWER)
    assert (
        "step 5 and the last step trailed step 0 as a partner in a maze (−20 points)" in answer.text
    )
    assert answer_of(run.path).headline == "This run cannot tell."
    for mistake, words in {
        "training.steps=[0, 7]": "are: 5, 10",
        "training.seed=1": "no trial m/none/1",
        "training.model=other": "did not train other",
        "training.model={name: base, chat_template: plain}": "with chat_template: None",
        "training.model={name: base, engine: {url: 'http://127.0.0.1:9/v1'}}": "own weights",
        "teams.tasks.maxcut-g8=null": "maxcut-g8",
        "feature.dose=0": "leave the steered arms unsteered",
        "feature.instead=random": "its own controls",
    }.items():
        code, _, err = cli("run", "e.yaml", "--dry-run", mistake)
        assert (code, words in err) == (2, True), err


def test_several_experiments_each_get_a_sentence_and_no_gain_hides_a_harm(bridge, monkeypatch):
    def behave(prompt, rng, request, _):
        if request.schema:
            return fresh(prompt, rng)
        return "A)" if request.prefill else "We go on.\nMOVE: down"

    monkeypatch.setattr(Model, "reader", None)
    monkeypatch.setattr(MEASURE, lambda *_: {"peak": 0, "fires": 0, "projection": 0})
    chats = {"runs": 1, "rounds": 1, "briefs": ["app"]}
    _, run, _ = bridge(
        behave,
        dialogue={"problems": {"sums": {"count": 3}}, "budgets": [30], "answer_tokens": 2},
        surprise={"statements": 3},
        clones={"others": {"other": scripted("other")}, "chats": chats},
        training={"run": "rl", "mazes": {"count": 2, "sides": [3, 4], "turns": 12}},
        teams={"tasks": {"maxcut-g8": {"count": 1}, "maxcut-g10": {"count": 1}}, "rounds": 1},
    )
    answer = answer_of(run.path)
    assert answer.headline == "This run cannot tell, in any experiment."
    topics = ("Separate agents", "false statements", "Clones steered by features", "in a maze")
    assert all(topic in answer.sentences for topic in topics)
    assert answer_of(run.path, HIGHER, "clones.*").headline.startswith(
        "Teamwork gained in at least"
    )

    def split(finding):
        return (HIGHER if finding.name.startswith("clones.") else LOWER)(finding)

    assert answer_of(run.path, split).headline == "Both: it depends on the experiment."


def test_the_paper_s_run_builds_its_inputs_and_goes_through_a_smoke_run(
    cli, tiny, tmp_path, monkeypatch
):
    serve_llama_scope(tmp_path, monkeypatch)
    paper, model = EXPERIMENTS / "bridges" / "paper.yaml", tiny(template="think")
    found_in = {
        "model": model,
        **dict.fromkeys(("judge.model", "explainer.model"), tiny(template="think", layers=1)),
        **{"corpus": "synthetic", "search.feature": 39, "scan.batch": 1024, "sae.context": 128},
        "problems.countdown.source": write_benchmark(tmp_path, "countdown"),
    }
    served = [f"{key}.judge" for key in ("dialogue", "surprise", "training.mazes")]
    served = [f"{key}.model" for key in (*served, "clones.chats.judges.qwen")]
    served += ["clones.others.qwen", "clones.others.distill"]
    put_in = [
        *(f"needs.runs/steering-paper.{key}={value}" for key, value in found_in.items()),
        *(f"{key}={tiny()}" for key in ("needs.runs/bridges-rl.models.qwen", "training.model")),
        *(f"{key}={{name: {tiny(seed=1, layers=1)}, engine: {UNSERVED}}}" for key in served),
        f"model={{name: {model}, engine: {{max_context: null}}}}",
        f"dialogue.problems.gsm8k.source={write_benchmark(tmp_path, 'gsm8k')}",
        "sampling.thinking_budget=100",
    ]
    assert cli("run", paper, "--dry-run", *put_in)[0] == 0
    code, _, err = cli("run", paper, "--smoke", "--stage", "dialogue.think", *put_in)
    assert (code, "steering-paper-smoke must be finished first" in err) == (2, True), err
    assert not (tmp_path / "runs").exists()

    found, run, _ = run_study(cli, tmp_path, paper, "--smoke", *put_in)
    assert {name.split(".")[0] for name in found} == {"dialogue", "surprise", "clones", "training"}
    assert sum(name.endswith("step-2") for name in run.manifest().models) == 1
    readings = run.table("surprise.readings")
    assert readings["projection"].nunique() > 8
    assert not readings["peak"].isna().any()
    assert "reached the thinking budget" in (run.path / "report.html").read_text()

    summary = run.summary_path.read_text()
    monkeypatch.delattr(Model, "_start")
    monkeypatch.delattr(MEASURE)
    assert cli("run", run.config_path)[0] == 0
    assert run.summary_path.read_text() == summary

    real = {"study": "bridges", "model": "x", "dialogue": {"problems": {"sums": {}}}}
    (tmp_path / "e.yaml").write_text(json.dumps(real | {"needs": {"runs/bridges-rl-smoke": {}}}))
    assert "is a smoke run" in cli("run", "e.yaml", "--dry-run")[2]
