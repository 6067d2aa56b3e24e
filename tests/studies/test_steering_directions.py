"""The study `steering` on directions that are no feature, behind gates, and for the user's aim."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from support.models import WIDTH, linked
from support.nulls import own_rng
from support.scripted import SCRIPT, behave
from support.studies import EXPERIMENTS, run_study

from sotlab import Model, Reply, SteeringConfig
from sotlab.studies.steering.search import promising

NO_CONTROLS = {"doses": {"residual": []}, "controls": [], "reseeded": False}


@pytest.fixture
def tree(tiny, tmp_path):
    np.save(tmp_path / "v.npy", np.random.default_rng(0).normal(size=WIDTH))
    return {
        "study": "steering",
        "model": {"name": linked(tiny(), tmp_path)},
        "direction": {"vector": "v.npy", "layers": [1]},
        "sampling": {"max_tokens": 10},
        "problems": {"sums": {"count": 7}},
        "selection": {"problems": 3, "doses": [0.5], "unit": "residual"},
        "steering": NO_CONTROLS,
    }


@pytest.fixture
def scripted(tree, tiny):
    """The same study for a behaviour that returns text. The model's own tokenizer counts it."""
    tokenizer = Model(tiny()).reader.chat.tokenizer

    def speaking(behaviour, **changes):
        def answer(call):
            text = behaviour(call)
            ids = tokenizer.encode(text, add_special_tokens=False)
            return Reply(call.prefill + text, "stop", 9, len(ids), ids, None, False, "scripted")

        behave(answer)
        model = {"model": tree["model"] | {"script": SCRIPT}, "sampling": {"max_tokens": 400}}
        return tree | model | {"reread": False} | changes

    return speaking


def is_the_vector(call):
    if not call.steering:
        return False
    vector, pushed = np.load("v.npy"), np.asarray(call.steering.vector)
    return bool(pushed @ vector > 0.99 * np.linalg.norm(pushed) * np.linalg.norm(vector))


def test_a_recipe_is_searched_by_layer_dose_and_gate_and_meets_every_control(
    cli, tmp_path, tree, monkeypatch
):
    pairs = str(EXPERIMENTS / "steering" / "doubt-pairs.jsonl")
    tree["direction"] = {"pairs": pairs, "layers": [0, 1]}
    gates = [{"tokens": "generated"}, {"window": [1, 6]}]
    tree["selection"] |= {"doses": [0.5, 1], "gates": gates, "sampled": 2, "recheck": True}
    tree["steering"] = {"doses": {"residual": []}, "multiples": [-1], "most_votes": 3}
    tree["beside"] = {"slope": {"gradient": True}}
    found, run, _ = run_study(cli, tmp_path, tree)
    forecasts, traces = run.table("forecasts"), run.table("traces")
    assert len(forecasts.groupby(["hook", "dose", "gate_name"])) == len(forecasts) == 8
    assert forecasts["targets"].nunique() == 8
    assert set(run.table("selection")["arm"]) == set(promising(forecasts)[:2])
    assert set(traces["problem"]).isdisjoint(run.table("selection")["problem"])
    dose = run.table("feature")["dose"].item()
    added = [
        f"{kind} at {sign * dose:g} residual"
        for kind in ("vector", "random", "slope")
        for sign in (1, -1)
    ]
    others = ["prompted “Wait”", "forced “Wait”", "vector ablated", "random direction ablated"]
    assert set(traces["arm"]) == {"unsteered", "unsteered, another seed", *added, *others}
    assert traces["dose_added_norm"].abs().dropna().round(3).nunique() == 1
    assert f"accuracy_within: {added[0]} - {added[2]}" in found
    assert run.report_path.read_text().count("Targets to expect in 100 tokens, steered at") >= 2

    summary = run.summary_path.read_text()
    monkeypatch.delattr("sotlab.engines.model.Model._start")
    monkeypatch.delattr("sotlab.engines.reader.Reader.model")
    run_study(cli, tmp_path, tree)
    assert run.summary_path.read_text() == summary


def test_the_gradient_raises_the_chance_of_a_marker_and_its_opposite_lowers_it(cli, tmp_path, tree):
    tree["direction"] = {"gradient": True, "layers": [1]}
    tree["selection"] |= {"doses": [-0.1, 0.1], "sampled": 1}
    _, run, _ = run_study(cli, tmp_path, tree)
    down, up = run.table("forecasts").itertuples()
    assert down.targets < down.plain_targets < up.targets


def test_the_model_s_own_sentences_make_a_vector_on_problems_that_serve_nothing_else(
    cli, tmp_path, scripted
):
    tree = scripted(lambda _: "It is four. Wait, it is not. It is five.", own_problems=2)
    tree["direction"] = {"spans": "own", "at": "before", "layers": [1]}
    _, run, _ = run_study(cli, tmp_path, tree)
    parts = [set(run.table(name)["problem"]) for name in ("own-replies", "selection", "traces")]
    assert ([len(part) for part in parts], len(set.union(*parts))) == ([2, 3, 2], 7)
    assert np.linalg.norm(run.table("feature")["vector"].item()) > 0

    tree = scripted(
        lambda _: "It is four. So it is.", **{k: tree[k] for k in ("own_problems", "direction")}
    )
    (tmp_path / "e.yaml").write_text(json.dumps(tree))
    code, _, err = cli("run", "e.yaml", "--out", "unmarked")
    assert (code, "none of the model's own replies" in err) == (2, True)


def test_the_user_s_prompts_and_metric_choose_the_dose(cli, tmp_path, scripted):
    def answer(call):
        assert call.messages[0] == {"role": "system", "content": "Be kind."}
        assert call.prompt.startswith("Tell me: Dish")
        return "Thanks. " * (is_the_vector(call) and bool(call.steering.scale > 1)) + "Stir it."

    (tmp_path / "q.jsonl").write_text("".join(f'{{"question": "Dish {n}?"}}\n' for n in range(24)))
    (tmp_path / "m.py").write_text("def thanks(row, response):\n    return 'Thanks' in response\n")
    tree = scripted(
        answer,
        system="Be kind.",
        prompt="Tell me: {question}",
        problems={"own": {"source": "q.jsonl", "count": 24}},
        metrics={"thanks": "m.py:thanks"},
        selection={"problems": 12, "doses": [0.01, 50], "unit": "norm", "metric": "thanks"},
    )
    found, run, out = run_study(cli, tmp_path, tree)
    thanks = found["thanks: vector at 50 norm - random at 50 norm"]
    assert (thanks["estimate"], thanks["planned"]) == (1, True)
    assert run.table("traces")["correct"].isna().all()
    assert "may be luck" not in out


@pytest.mark.parametrize("recheck", [False, True])
def test_a_winner_by_luck_is_called_so(cli, tmp_path, scripted, recheck):
    def answer(call):
        return "It is late. " + "Wait, no. " * (own_rng(call).random() < 0.2) + "So be it."

    selection = {"problems": 12, "doses": [n / 10 for n in range(1, 25)], "recheck": recheck}
    selection["unit"] = "residual"
    tree = scripted(answer, selection=selection, problems={"sums": {"count": 14}})
    _, run, out = run_study(cli, tmp_path, tree)
    assert (
        run.table("selection")["text"]
        .str.contains("Wait")
        .groupby(run.table("selection")["arm"])
        .mean()
        .max()
        > 0.4
    )
    assert "may be luck" in out


def test_every_control_keeps_to_the_gate(cli, tmp_path, scripted):
    gates, sentences = set(), ["One.", " Two.", " Three.", " Four.", " Five."]

    def answer(call):
        gates.add(call.steering and call.steering.gate.only_at)
        if is_the_vector(call):
            return " Wait, no.".join(sentences)
        return " no." * bool(call.prefill) + "".join(s for s in sentences if s not in call.prefill)

    steering = {"only_at": "sentence_ends", "controls": ["prompted", "forced", "ablation"]}
    tree = scripted(answer, steering=NO_CONTROLS | steering, problems={"sums": {"count": 23}})
    _, run, _ = run_study(cli, tmp_path, tree)
    assert gates == {None, "sentence_ends"}
    assert run.table("feature")["chance_added"].item() == 0.5
    traces = run.table("traces").set_index("arm")
    assert traces.loc["prompted “Wait”", "prompt"].str.contains("sentence").all()
    forced = traces.loc["forced “Wait”", "text"]
    assert forced.str.count(r"\. Wait,").tolist() == forced.str.count("Wait").tolist()
    assert 2.5 < forced.str.count("Wait").mean() < 5.5  # The vector's replies have 4.


def test_a_gain_that_takes_more_tokens_goes_at_a_cap_and_under_a_budget(cli, tmp_path, scripted):
    def answer(call):
        thinks = is_the_vector(call) and not call.sampling.thinking_budget
        return "So. Wait, let me see. It is \\boxed{4}" if thinks else "It is \\boxed{5}"

    rows = ({"question": f"Number {n}?", "answer": "#### 4"} for n in range(15))
    (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    tree = scripted(answer, problems={"gsm8k": {"source": "q.jsonl", "count": 15}})
    others = {"thinking_budgets": [8], "other_gates": {"early": {"window": [0, 4]}}}
    found, _, _ = run_study(cli, tmp_path, tree | {"steering": NO_CONTROLS | others})
    arm, random = "vector at 0.5 residual", "random at 0.5 residual"
    assert found[f"accuracy: {arm} - {random}"]["estimate"] == 1
    assert found[f"accuracy: {arm}, early - {random}, early"]["estimate"] == 1
    assert found[f"accuracy_within: {arm} - {random}"]["estimate"] == 0
    assert (
        found[f"accuracy: {arm}, thinking budget 8 - {random}, thinking budget 8"]["estimate"] == 0
    )


def test_a_gate_that_stays_shut_is_counted(cli, tmp_path, scripted):
    tree = scripted(lambda _: "no end to it", steering=NO_CONTROLS | {"only_at": "sentence_ends"})
    assert "The gate never opened in 4 of 4 replies" in run_study(cli, tmp_path, tree)[2]


def test_no_gradient_is_taken_at_a_gate_that_stays_shut(cli, tmp_path, scripted):
    tree = scripted(lambda _: "no end to it", direction={"gradient": True, "layers": [1]})
    tree["steering"] = NO_CONTROLS | {"only_at": "sentence_ends"}
    (tmp_path / "e.yaml").write_text(json.dumps(tree))
    code, _, err = cli("run", "e.yaml", "--out=run")
    assert (code, "that gate never opens" in " ".join(err.split())) == (2, True), err


def test_a_smoke_run_says_that_its_gate_stayed_shut(cli, tmp_path, scripted):
    tree = scripted(lambda _: "no end to it", direction={"gradient": True, "layers": [1]})
    tree |= {"steering": NO_CONTROLS | {"only_at": "sentence_ends"}}

    _, run, _ = run_study(cli, tmp_path, tree, "--smoke")
    assert "never opens in this smoke run" in run.summary_path.read_text()


def test_a_setting_that_loops_is_passed_over_in_sight_and_its_run_lends_its_gate(
    cli, tmp_path, scripted
):
    def answer(call):
        loops = is_the_vector(call) and call.steering.scale > 1
        return "Thanks " * 20 if loops else "Thanks. Stir it."

    (tmp_path / "m.py").write_text("def thanks(row, response):\n    return response.count('Th')\n")
    selection = {"problems": 3, "doses": [0.01, 50], "unit": "norm", "metric": "thanks"}
    selection["gates"] = [{"tokens": "all", "window": [2, 50]}]
    tree = scripted(answer, metrics={"thanks": "m.py:thanks"}, selection=selection)
    _, run, _ = run_study(cli, tmp_path, tree)
    warnings = " ".join(json.loads(run.summary_path.read_text())["warnings"])
    assert run.table("feature")["dose"].item() == 0.01
    assert "has a higher thanks than the chosen setting, 20 against 1" in warnings

    def gate(**keys):
        stored = SteeringConfig(run=run.path, dose=0.3, unit="norm", **keys).model_dump(mode="json")
        [steering] = SteeringConfig.model_validate(stored).resolve()
        return steering.tokens, steering.only_at, steering.window

    assert gate() == ("all", None, (2, 50))
    assert gate(tokens="generated") == ("generated", None, None)
    assert gate(only_at="sentence_ends") == ("generated", "sentence_ends", None)

    selection["most_degenerate"] = 1
    assert run_study(cli, tmp_path, tree)[1].table("feature")["dose"].item() == 50


def test_an_unlikely_reply_is_garbled_only_if_its_order_adds_little(
    cli, tmp_path, tree, monkeypatch
):
    gains = itertools.cycle([6.0, 1.0])
    monkeypatch.setattr("sotlab.features.replay.log_perplexity", lambda *_: 50.0)
    monkeypatch.setattr("sotlab.features.word_order.order_gain", lambda *_: next(gains))
    replays = run_study(cli, tmp_path, tree)[1].table("replays")
    assert set(zip(replays["order_gain"], replays["garbled"], strict=True)) == {
        (6, False),
        (1, True),
    }


def test_an_earlier_run_s_choice_can_be_the_direction(cli, tmp_path, scripted):
    tree = scripted(lambda call: "Wait, no." if is_the_vector(call) else "So be it.")
    run_study(cli, tmp_path, tree | {"outcomes": ["marker_rate"]})
    (tmp_path / "run").rename(tmp_path / "earlier")
    tree |= {"direction": {"run": "earlier"}, "outcomes": ["marker_rate"]}
    found, _, _ = run_study(cli, tmp_path, tree)
    assert found["marker_rate: vector at 0.5 residual - random at 0.5 residual"]["estimate"] == 1


def test_a_dose_of_an_uncalibrated_file_needs_its_unit(cli, tmp_path, tree):
    del tree["selection"]["unit"]
    (tmp_path / "e.yaml").write_text(json.dumps(tree))
    code, _, err = cli("run", "e.yaml", "--dry-run")
    assert (code, "selection.unit: Give the dose's unit" in err) == (2, True), err


def test_doses_take_turns_and_a_harmful_setting_comes_last():
    rows = [("a", 2, 9, 0.5), ("b", 2, 5, 0.1), ("c", 2, 4, 0.1), ("d", 1, 2, 0), ("e", 1, 3, 0)]
    forecasts = pd.DataFrame(rows, columns=["arm", "dose", "targets", "damage"])
    assert promising(forecasts) == list("becda")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("direction.vector=narrow.npy", "has 3 numbers"),
        ("direction.layers=[40]", "layer 40"),
        ("direction.gradient=true", "give one of"),
        ("steering.only_at=[unpronounceable]", "is not one token"),
        ("sae.layer=1", "takes the place of the SAE"),
        ("selection.metric=thanks", "selection.metric"),
        ("prompt=Hello", "{question}"),
        ("metrics.degenerate=m.py:f", "the study measures that"),
        ("steering.thinking_budgets=[9]", "leaves no room"),
    ],
)
def test_a_dry_run_names_what_does_not_fit(cli, tmp_path, tree, override, message):
    np.save(tmp_path / "narrow.npy", np.ones(3))
    (tmp_path / "e.yaml").write_text(json.dumps(tree))
    assert cli("run", "e.yaml", "--dry-run", "steering.only_at=['.']")[0] == 0
    code, _, err = cli("run", "e.yaml", "--dry-run", override)
    assert (code, message in err) == (2, True), err
